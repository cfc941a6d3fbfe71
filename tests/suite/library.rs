//! Sessions, queues and streams, through the Rust API.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use evalcell::{Cell, ErrorKind, KernelOptions, Options, Registry, State, Status};
use serde_json::json;

use crate::common::KERNELS;
use crate::support::{block_on, data, either, open, spinning, value};

fn js(code: &str) -> Cell {
    Cell::new("js", code)
}

#[apply(trial!)]
#[each(KERNELS)]
fn cells_run_in_the_order_of_the_calls_on_both_runtimes(kernel: &str) {
    for mut builder in [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()] {
        builder.enable_all().build().unwrap().block_on(async {
            let session = open(Options::new()).await;
            let mut runs = vec![session.eval(Cell::new(kernel, "s = ''; s"))];
            runs.extend((1..10).map(|digit| session.eval(Cell::new(kernel, format!("s += '{digit}'; s")))));
            for (index, run) in runs.into_iter().enumerate().rev() {
                let outcome = tokio::spawn(run).await.unwrap().unwrap();
                assert_eq!((outcome.cell, data(&outcome)), (index as u64 + 1, json!("123456789"[..index])));
            }
        });
    }
}

#[apply(trial!)]
#[each(["python"])]
fn a_busy_kernel_holds_neither_the_runtime_nor_another_kernel(kernel: &str) {
    block_on(async {
        let session = open(Options::new().timeout_ms(0)).await;
        let _busy = spinning(&session, "js").await;
        assert_eq!(value(&session, Cell::new(kernel, "6 * 7")).await, 42);
        let running: Vec<_> =
            session.running().into_iter().map(|kernel| (kernel.name, kernel.pid.is_some(), kernel.busy)).collect();
        assert_eq!(running, [("quickjs".into(), false, true), ("python".into(), true, false)]);
    });
}

#[apply(trial!)]
#[each(KERNELS)]
fn dropping_a_run_cancels_its_cell(kernel: &str) {
    block_on(async {
        let session = open(Options::new().timeout_ms(0)).await;
        session.eval(Cell::new(kernel, "v = 1")).await.unwrap();
        drop(spinning(&session, kernel).await);
        assert_eq!(value(&session, Cell::new(kernel, "v")).await, 1);
    });
}

#[apply(trial!)]
#[each(["python"])]
fn a_loss_that_nobody_heard_of_is_told_to_the_next_cell(kernel: &str) {
    block_on(async {
        let session = open(Options::new().grace_ms(50)).await;
        let deaf = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); print()\nwhile True: pass";
        let (run, mut chunks) = session.stream(Cell::new(kernel, deaf));
        chunks.next().await.unwrap();
        drop(run);
        assert!(session.eval(Cell::new(kernel, "1")).await.unwrap().restarted.unwrap().reason.contains("abandoned"));

        // This time the outcome is there, but is dropped unread.
        let (run, mut chunks) = session.stream(Cell::new(kernel, "import os; os._exit(3)"));
        assert_eq!(chunks.next().await, None);
        drop(run);
        assert!(session.eval(Cell::new(kernel, "1")).await.unwrap().restarted.unwrap().reason.contains("exit code 3"));
        assert_eq!(session.eval(Cell::new(kernel, "1")).await.unwrap().restarted, None);
    });
}

#[apply(trial!)]
fn a_queued_cell_is_cancelled_at_once_and_never_runs() {
    block_on(async {
        let session = open(Options::new().timeout_ms(0)).await;
        let busy = spinning(&session, "js").await;
        let queued = session.eval(js("ran = true"));
        queued.canceller().cancel();
        let outcome = queued.await.unwrap();
        assert_eq!((outcome.cell, outcome.status, outcome.state), (2, Status::Cancelled, State::Kept));
        drop(busy);
        assert_eq!(value(&session, js("typeof ran")).await, "undefined");
    });
}

#[apply(trial!)]
#[each(KERNELS)]
fn reset_cancels_every_earlier_cell_and_no_later_one(kernel: &str) {
    block_on(async {
        let session = open(Options::new().timeout_ms(0).checkpoint(true)).await;
        session.eval(Cell::new(kernel, "v = 1")).await.unwrap();
        let earlier = [spinning(&session, kernel).await, session.eval(Cell::new(kernel, "v = 2"))];
        let reset = session.reset(kernel);
        let later = session.eval(either(kernel, "'v' in globals()", "'v' in globalThis"));
        let later = later.await.unwrap();
        assert_eq!((later.cell, data(&later), later.restarted), (4, json!(false), None));
        reset.await.unwrap();
        for run in earlier {
            let outcome = run.await.unwrap();
            assert_eq!((outcome.status, outcome.state), (Status::Cancelled, State::Lost));
        }
    });
}

#[apply(trial!)]
fn a_closed_session_refuses_cells() {
    block_on(async {
        let session = open(Options::new()).await;
        session.eval(js("1")).await.unwrap();
        session.clone().close().await;
        session.close().await;
        assert_eq!(session.running(), []);
        for lang in ["js", "python"] {
            assert_eq!(session.eval(Cell::new(lang, "1")).await.unwrap_err().kind(), ErrorKind::UnknownSession);
        }
    });
}

#[apply(trial!)]
fn a_full_queue_refuses_more() {
    block_on(async {
        let session = open(Options::new().timeout_ms(0)).await;
        let busy = spinning(&session, "js").await;
        let queued: Vec<_> = (0..1024).map(|_| session.eval(js("1"))).collect();
        assert_eq!(session.eval(js("1")).await.unwrap_err().kind(), ErrorKind::TooMany);
        drop(busy);
        for run in queued {
            assert_eq!(run.await.unwrap().status, Status::Ok);
        }
    });
}

#[apply(trial!)]
fn max_kernels_counts_across_sessions_until_one_closes() {
    block_on(async {
        let registry = Registry::new().max_kernels(1);
        let first = registry.open(Options::new()).await.unwrap();
        let second = registry.open(Options::new()).await.unwrap();
        first.eval(js("1")).await.unwrap();
        assert_eq!(second.eval(js("1")).await.unwrap_err().kind(), ErrorKind::TooMany);
        first.close().await;
        assert_eq!(second.eval(js("1")).await.unwrap().cell, 1);
    });
}

#[apply(trial!)]
#[each(KERNELS)]
fn a_reader_that_never_reads_does_not_stop_the_timeout(kernel: &str) {
    block_on(async {
        let session = open(Options::new().max_stdout_bytes(0)).await;
        let printer =
            either(kernel, "v = 1\nwhile True: print('x' * 999)", "let v = 1; for (;;) console.log('x'.repeat(999))");
        let (run, mut chunks) = session.stream(printer.timeout(Duration::from_millis(700)));
        let outcome = run.await.unwrap();
        assert_eq!((outcome.status, outcome.state), (Status::Timeout, State::Kept));
        let mut streamed = 0;
        while let Some(chunk) = chunks.next().await {
            streamed += chunk.text.len() as u64;
        }
        assert!((1..5 << 20).contains(&streamed), "{streamed} bytes were held for the reader");
        assert!(
            streamed == outcome.omitted.stdout
                || outcome.notes[0].contains(&(outcome.omitted.stdout - streamed).to_string())
        );
        assert_eq!(value(&session, Cell::new(kernel, "v")).await, 1);
    });
}

/// Bun is left out: its interrupt is best effort at these edges.
#[apply(trial!)]
#[each(["quickjs", "python", "node"])]
fn an_interrupt_at_a_cells_edge_never_hits_the_next(kernel: &str) {
    block_on(async {
        let session = open(Options::new().grace_ms(20_000)).await;
        session.eval(either(kernel, "import time; v = 1", "let v = 1")).await.unwrap();
        for round in 0..120 {
            let ms = f64::from(round % 30) / 4.0;
            let python = format!("end = time.monotonic() + {ms} / 1000\nwhile time.monotonic() < end: pass");
            let edge = either(
                kernel,
                &python,
                &format!("for (const end = performance.now() + {ms}; performance.now() < end; );"),
            );
            let edge = session.eval(edge.timeout(Duration::from_millis(1)));
            let next = session.eval(Cell::new(kernel, "v"));
            let edge = edge.await.unwrap();
            assert!(matches!((edge.status, edge.state), (Status::Ok | Status::Timeout, State::Kept)), "{edge:?}");
            assert_eq!(data(&next.await.unwrap()), 1);
        }
    });
}

#[apply(trial!)]
fn a_spill_file_has_the_stream_up_to_its_limit() {
    block_on(async {
        let folder = tempfile::tempdir().unwrap();
        let session =
            open(Options::new().spill_dir(folder.path()).max_stdout_bytes(10).max_stderr_bytes(4).max_spill_bytes(100))
                .await;
        assert_eq!(session.eval(js("console.log('small')")).await.unwrap().spill, None);
        let outcome =
            session.eval(js("for (let i = 0; i < 60; i++) console.log(i % 10); console.error('whole')")).await.unwrap();
        let spill = outcome.spill.unwrap();
        assert_eq!(
            std::fs::read_to_string(spill.stdout.as_ref().unwrap()).unwrap(),
            "0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n".repeat(5)
        );
        assert_eq!(std::fs::read_to_string(spill.stderr.unwrap()).unwrap(), "whole\n");
        assert_eq!(spill.stdout.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(matches!(&outcome.notes[..], [note] if note.contains("max_spill_bytes")));
    });
}

#[apply(trial!)]
fn a_spill_folder_that_cannot_be_made_is_a_note() {
    block_on(async {
        let session = open(Options::new().spill_dir("/dev/null/spill").max_stdout_bytes(10)).await;
        let outcome = session.eval(js("console.log('x'.repeat(1e6))")).await.unwrap();
        assert_eq!((outcome.status, outcome.spill), (Status::Ok, None));
        assert!(outcome.notes[0].contains("spill_dir"));
    });
}

#[apply(trial!)]
fn bad_options_name_the_option() {
    for (options, named) in [
        (Options::new().cwd("/dev/null"), "cwd"),
        (Options::new().env("A=B", "c"), "env"),
        (Options::new().kernel("ml", KernelOptions::new()), "driver"),
        (Options::new().kernel("python", KernelOptions::new().command([""])), "kernels.python.command"),
    ] {
        let error = block_on(Registry::new().open(options)).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidParams && error.to_string().contains(named), "{error}");
    }
}

#[apply(trial!)]
#[each(["python"])]
fn python_is_found_in_the_order_of_the_environments(kernel: &str) {
    let folder = tempfile::tempdir().unwrap();
    let [active, local, conda] =
        ["active", ".venv", "conda"].map(|name| folder.path().join(name).display().to_string());
    assert!(
        std::process::Command::new("python3")
            .args(["-m", "venv", "--without-pip", &active, &local, &conda])
            .status()
            .unwrap()
            .success()
    );
    let found = |options: Options| {
        let cell = Cell::new(kernel, "import os, sys; [sys.prefix, os.environ['PATH'].split(':')[0]]");
        block_on(async { value(&open(options.cwd(folder.path()).env("CONDA_PREFIX", &conda)).await, cell).await })
    };
    assert_eq!(found(Options::new().env("VIRTUAL_ENV", &active)), json!([active, format!("{active}/bin")]));
    assert_eq!(found(Options::new().env_remove("VIRTUAL_ENV"))[0], local);
    std::fs::remove_dir_all(&local).unwrap();
    assert_eq!(found(Options::new().env_remove("VIRTUAL_ENV"))[0], conda);
}

#[apply(trial!)]
#[each(["numpy"])]
fn numpy_scalars_are_plain_data(_: &str) {
    block_on(async {
        let session = open(Options::new()).await;
        let scalars = Cell::new(
            "python",
            "import numpy as np; [np.uint64(2**64 - 1), np.float32(0.5), np.bool_(1), np.str_('s')]",
        );
        assert_eq!(value(&session, scalars).await, json!([u64::MAX, 0.5, true, "s"]));
        for other in ["np.float64('nan')", "np.longdouble(1)", "np.datetime64(1, 'ns')", "np.arange(2)"] {
            assert_eq!(session.eval(Cell::new("python", other)).await.unwrap().value.unwrap().json, None, "{other}");
        }
    });
}

#[apply(trial!)]
#[each(["bun"])]
fn system_js_is_bun_where_there_is_no_node(kernel: &str) {
    block_on(async {
        let session = open(Options::new().kernel("node", KernelOptions::new().command(["no-such-node"]))).await;
        assert_eq!(session.eval(Cell::new("System-JS", "1")).await.unwrap().kernel, kernel);
    });
}

#[apply(trial!)]
#[each(["python", "node"])]
fn a_wrapper_command_survives_an_interrupt(kernel: &str) {
    block_on(async {
        let program = if kernel == "python" { "python3" } else { kernel };
        let wrapper = KernelOptions::new().command(["sh", "-c", "\"$@\"; exit", "wrapper", program]);
        let session = open(Options::new().kernel(kernel, wrapper)).await;
        let run = spinning(&session, kernel).await;
        run.canceller().cancel();
        let outcome = run.await.unwrap();
        assert_eq!((outcome.status, outcome.state), (Status::Cancelled, State::Kept));
    });
}

#[apply(trial!)]
fn debug_shows_no_secret() {
    let server = evalcell::McpServer::new("server").args(["--key=hunter2"]).env("TOKEN", "hunter2");
    let options = Options::new().redact(["hunter2"]).env("KEY", "hunter2");
    let session = block_on(open(options.clone()));
    let shown = format!("{server:?} {session:?} {:?}", options.mcp_server("db", server.clone()));
    assert!(!shown.contains("hunter2") && shown.contains("server"), "{shown}");
}
