//! Variables and snapshots, through the Rust API and the command line.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use evalcell::{Cell, ErrorKind, ForkOptions, Options, Snapshot};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::common::KERNELS;
use crate::support::{Program, block_on, either, open, value};

/// JavaScript can't tell 1.0 from 1, so no float here is whole.
fn plain_data() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        prop_oneof![-70_000..70_000i64, any::<i64>()].prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_filter("whole", |float| float.is_finite() && float.fract() != 0.0).prop_map(Value::from),
        prop_oneof![any::<String>(), "[\0\n\r\"'\\\\\u{2028}\u{1e}🙂a]{0,300}"].prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 6, |inner| {
        let fields = prop::collection::vec(("__proto__|constructor|[0-9a-cé]{0,2}", inner.clone()), 0..6);
        prop_oneof![
            prop::collection::vec(inner, 0..6).prop_map(Value::from),
            fields.prop_map(|fields| fields.into_iter().collect())
        ]
    })
}

#[apply(trial!)]
#[each(["python+node+bun"])]
fn any_plain_data_survives_set_copy_snapshot_and_restore(_: &str) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let session = runtime.block_on(open(Options::new()));
    let config = Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let checked = TestRunner::new(config).run(&plain_data(), |data| {
        runtime.block_on(async {
            for (from, to) in KERNELS.into_iter().flat_map(|from| KERNELS.map(|to| (from, to))) {
                session.set(from, "v", data.clone()).await.unwrap();
                session.copy("v", from, to).await.unwrap();
                prop_assert_eq!(&session.get(to, "v").await.unwrap(), &data, "copied from {} to {}", from, to);
                let bytes = session.snapshot(from).await.unwrap().as_bytes().to_vec();
                session.set(to, "v", json!("stale")).await.unwrap();
                session.restore(to, &Snapshot::from_bytes(bytes).unwrap(), false).await.unwrap();
                prop_assert_eq!(&session.get(to, "v").await.unwrap(), &data, "restored from {} in {}", from, to);
            }
            Ok(())
        })
    });
    checked.unwrap();
}

/// `tests/fixtures/README.md` has the cells that made them.
#[apply(trial!)]
#[each(KERNELS)]
fn the_fixtures_of_version_1_open_whole(kernel: &str) {
    let fixture = |python| {
        PathBuf::from(format!(
            "{}/tests/fixtures/{}-v1.snap",
            env!("CARGO_MANIFEST_DIR"),
            if python { "python" } else { "javascript" }
        ))
    };
    block_on(async {
        let session = open(Options::new()).await;
        let own = session.restore_from_file(kernel, fixture(kernel == "python"), false).await.unwrap();
        assert_eq!(own.skipped, []);
        let python = "rate = 3; [box.size(), isinstance(box, Box), loop[0] is loop, Side(2).name, math.floor(1.5), step(), fib(10)]";
        let js = "rate = 3; [box.size(), box instanceof Box, loop[0] === loop, table.get(2), floor(1.5), bytes[1], api.go()]";
        assert_eq!(value(&session, either(kernel, python, js)).await, json!([15, true, true, "R", 1, 2, 55]));
        let other = session.restore_from_file(kernel, fixture(kernel != "python"), true).await.unwrap();
        assert_eq!(other.restored, ["plain", "rate"]);
        assert_eq!(
            session.get(kernel, "plain").await.unwrap(),
            json!({"id": 1_152_921_504_606_846_977u64, "list": [1.5, null, "é"]})
        );
    });
}

#[apply(trial!)]
#[each(["pandas"])]
fn a_data_frame_and_an_array_survive_a_new_process(_: &str) {
    block_on(async {
        let first = open(Options::new()).await;
        let second = open(Options::new()).await;
        let make = "import numpy as np, pandas as pd\ngrid = np.arange(6.0).reshape(2, 3).T\nframe = pd.DataFrame({'a': [1, 2], 'b': ['x', 'y']}); total = frame.a.sum()";
        first.eval(Cell::new("python", make)).await.unwrap();
        let snapshot = first.snapshot("python").await.unwrap();
        first.close().await;
        assert_eq!(
            second.restore("python", &snapshot, false).await.unwrap().restored,
            ["frame", "grid", "np", "pd", "total"]
        );
        let check = "grid[0, 0] = 9; [grid.tolist(), frame.to_dict('list'), isinstance(frame, pd.DataFrame)]";
        assert_eq!(
            value(&second, Cell::new("python", check)).await,
            json!([[[9.0, 3.0], [1.0, 4.0], [2.0, 5.0]], {"a": [1, 2], "b": ["x", "y"]}, true])
        );
        assert_eq!(second.restore("js", &snapshot, false).await.unwrap().restored, ["total"]);
    });
}

#[apply(trial!)]
fn every_damaged_byte_and_every_cut_is_refused() {
    let good = include_bytes!("../fixtures/javascript-v1.snap");
    let refusal = |bytes: Vec<u8>| Snapshot::from_bytes(bytes).unwrap_err();
    for at in 0..good.len() {
        let mut damaged = good.to_vec();
        damaged[at] ^= 1;
        assert_eq!([refusal(damaged).kind(), refusal(good[..at].to_vec()).kind()], [ErrorKind::BadSnapshot; 2]);
    }
    assert!(refusal([&good[..8], &[2], &good[9..]].concat()).to_string().contains("upgrade"));
}

#[apply(trial!)]
fn a_failed_write_leaves_the_old_file_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.snap");
    let save = |limit: &str, code| {
        // A limit on the size of files stands in for a full disk. The records fit in it, but not with the header.
        let script = format!("trap '' XFSZ; ulimit -f {limit}; exec \"$@\"");
        let mut command = std::process::Command::new("bash");
        command
            .args(["-c", &script, "-", crate::support::PROGRAM, "eval", code, "--snapshot"])
            .arg(&path)
            .output()
            .unwrap()
    };
    assert!(save("unlimited", "v = 1").status.success());
    let old = std::fs::read(&path).unwrap();
    let failed = save("1", "void (v = 'x'.repeat(990))");
    assert!(
        failed.status.code() == Some(2) && String::from_utf8_lossy(&failed.stderr).contains("can't write the snapshot"),
        "{failed:?}"
    );
    assert_eq!((std::fs::read(&path).unwrap(), folder.path().read_dir().unwrap().count()), (old, 1));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[apply(trial!)]
fn requests_keep_their_order_and_a_close_waits_for_a_snapshot() {
    block_on(async {
        let session = open(Options::new()).await;
        let set = session.set("js", "v", json!(1));
        let run = session.eval(Cell::new("js", "v += 1"));
        let fork = session.fork(ForkOptions::new());
        let later = session.eval(Cell::new("js", "v += 1"));
        let (fork, ..) = tokio::try_join!(fork, later, run, set).unwrap();
        assert_eq!(fork.session.get("js", "v").await.unwrap(), 2);
        let snapshot = session.snapshot("js");
        let closed = session.close();
        closed.await;
        assert_eq!(snapshot.await.unwrap().saved(), ["v"]);
    });
}

#[apply(trial!)]
#[each(["python"])]
fn a_snapshot_that_hangs_ends_and_keeps_the_state(kernel: &str) {
    block_on(async {
        let session = open(Options::new().timeout_ms(1500)).await;
        session
            .eval(Cell::new(
                kernel,
                "class Slow:\n    def __reduce__(self):\n        while True: pass\nslow = Slow(); v = 1",
            ))
            .await
            .unwrap();
        assert!(session.snapshot(kernel).await.unwrap_err().to_string().contains("timeout_ms"));
        assert_eq!(session.get(kernel, "v").await.unwrap(), 1);
    });
}

#[apply(trial!)]
fn the_command_line_saves_and_restores() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.snap").display().to_string();
    assert_eq!(Program::start(&["eval", "--snapshot", &path, "const half = n => n / 2", "nope"]).exit_code(), Some(1));
    assert_eq!(Program::start(&["eval", "--restore", &path, "half(84)"]).line(), "42\n");
}

#[apply(trial!)]
#[each(KERNELS)]
fn a_later_session_of_the_same_name_has_the_variables_in_state_dir(kernel: &str) {
    block_on(async {
        let folder = tempfile::tempdir().unwrap();
        let options = |name| Options::new().state_dir(folder.path()).name(name);
        let first = open(options("work")).await;
        first.eval(Cell::new(kernel, "n = 41")).await.unwrap();
        // The next one waits for this, though nobody else does.
        drop(first.close());
        let (second, other) = (open(options("work")).await, open(options("other")).await);
        assert_eq!(value(&second, Cell::new(kernel, "n + 1")).await, 42);
        assert!(other.eval(Cell::new(kernel, "n")).await.unwrap().error.is_some());
        tokio::join!(second.close(), other.close());
    });
}
