//! Plots, and displays among the output.

use evalcell::{Cell, Options, Outcome, Session, Status};

use crate::common::KERNELS;
use crate::support::{block_on, data, either, open};

async fn python(session: &Session, code: &str) -> Outcome {
    session.eval(Cell::new("python", code)).await.unwrap()
}

fn images(outcome: &Outcome) -> usize {
    outcome.displays.iter().filter(|bundle| bundle.contains_key("image/png")).count()
}

#[apply(trial!)]
#[each(["python+matplotlib"])]
fn figures_are_shown_once_and_closed(_: &str) {
    block_on(async {
        let session = open(Options::new().env("MPLBACKEND", "TkAgg")).await;
        assert_eq!(data(&python(&session, "import sys; display(1); 'matplotlib' in sys.modules").await), false);
        for (code, count) in [
            ("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show(); plt.plot([2, 1]);", 2),
            ("plt.show()", 0),
            ("fig, axes = plt.subplots(); fig", 1),
            ("fig", 1),
            ("plt.switch_backend('svg'); plt.plot([1]); plt.show(block=True)", 1),
            ("plt.plot([1]); 1 / 0", 1),
            ("plt.figure();", 0),
        ] {
            let outcome = python(&session, code).await;
            assert_eq!((images(&outcome), &*outcome.stderr), (count, ""), "{code}: {:?}", outcome.error);
        }
    });
}

#[apply(trial!)]
#[each(["python+matplotlib"])]
fn savefig_in_a_later_cell_saves_the_plot(_: &str) {
    let folder = tempfile::tempdir().unwrap();
    block_on(async {
        let session = open(Options::new().cwd(folder.path())).await;
        python(&session, "import matplotlib.pyplot as plt; plt.plot([1, 3, 2], color='#123456')").await;
        for code in ["plt.savefig('a.svg')", "plt.tight_layout(); plt.savefig('a.svg')"] {
            assert!(python(&session, code).await.displays.is_empty());
            let file = folder.path().join("a.svg");
            assert!(std::fs::read_to_string(&file).unwrap().contains("#123456"), "{code}");
            std::fs::remove_file(file).unwrap();
        }
    });
}

#[apply(trial!)]
#[each(["python+matplotlib"])]
fn a_figure_that_cannot_be_drawn_fails_one_cell(_: &str) {
    block_on(async {
        let session = open(Options::new()).await;
        let bad = python(&session, r"import matplotlib.pyplot as plt; plt.title(r'$\nonesuch$')").await;
        assert_eq!(bad.error.unwrap().name, "ValueError");
        assert_eq!(python(&session, "1").await.status, Status::Ok);
    });
}

#[apply(trial!)]
#[each(["python+IPython"])]
fn ipythons_own_shell_does_not_replace_main(_: &str) {
    let code = "import IPython, sys; IPython.InteractiveShell.instance(); vars(sys.modules['__main__']) is globals()";
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new().env("IPYTHONDIR", folder.path().to_str().unwrap());
    assert_eq!(data(&block_on(async { python(&open(options).await, code).await })), true);
}

#[apply(trial!)]
#[each(KERNELS)]
fn displays_are_streamed_in_their_place(kernel: &str) {
    block_on(async {
        let session = open(Options::new()).await;
        let (run, mut chunks) = session.stream(either(
            kernel,
            "print('a'); display(1); print('b')",
            "console.log('a'); display(1); console.log('b')",
        ));
        let mut seen = String::new();
        while let Some(chunk) = chunks.next().await {
            seen += chunk.display.as_ref().map_or(&*chunk.text, |bundle| bundle["text/plain"].as_str().unwrap());
        }
        assert_eq!((&*seen, run.await.unwrap().displays.len()), ("a\n1b\n", 1));
    });
}
