//! The library under several runtimes, under none, and at the end of one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use evalcell::{
    Cell, Error, Exit, ForkOptions, Instance, Job, Kernel, Launch, McpServer, Options, Registry, Reply, async_trait,
};
use futures_util::FutureExt;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

use crate::common::eventually;
use crate::support::{block_on, data};

/// Waits for a future on a thread that has no runtime.
fn off_runtime<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    let mut output = None;
    eventually("the future is ready", || {
        output = future.as_mut().now_or_never();
        output.is_some()
    });
    output.unwrap()
}

#[apply(trial!)]
#[each(["mcp"])]
fn a_shared_server_outlives_the_runtime_that_started_it(_: &str) {
    let server = McpServer::new("python3")
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/mcp_server.py")])
        .shared(true);
    let options = || Options::new().mcp_server("db", server.clone()).start_timeout_ms(0);
    let registry = Registry::new();
    // Nothing drives this runtime after the call.
    let idle = Builder::new_current_thread().enable_all().build().unwrap();
    let first = idle.block_on(registry.open(options())).unwrap();
    let pid = idle.block_on(first.call("db.pid", json!({}))).unwrap();
    let mut idle = Some(idle);
    for _ in 0..2 {
        block_on(async {
            let session = registry.open(options()).await.unwrap();
            assert_eq!(session.call("db.pid", json!({})).await.unwrap(), pid);
            session.close().await;
        });
        drop(idle.take());
    }
}

#[apply(trial!)]
fn methods_work_off_the_runtime_and_fail_plainly_after_its_end() {
    let registry = Registry::new();
    assert!(off_runtime(registry.open(Options::new())).unwrap_err().to_string().contains("runtime"));
    let runtime = Runtime::new().unwrap();
    let session = runtime.block_on(registry.open(Options::new())).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("saved");
    let use_all = || {
        assert_eq!(off_runtime(session.kernels())[0].name, "quickjs");
        assert!(off_runtime(session.call("none", json!({}))).is_err());
        [
            off_runtime(session.set("js", "x", json!(1))).is_ok(),
            off_runtime(session.eval(Cell::new("js", "x"))).is_ok_and(|outcome| data(&outcome) == 1),
            off_runtime(session.get("js", "x")).is_ok(),
            off_runtime(session.inspect("js")).is_ok(),
            off_runtime(session.snapshot("js")).is_ok(),
            off_runtime(session.snapshot_to_file("js", file.clone())).is_ok(),
            off_runtime(session.restore_from_file("js", file.clone(), false)).is_ok(),
            off_runtime(session.fork(ForkOptions::new())).is_ok(),
        ]
    };
    assert_eq!(use_all(), [true; 8]);
    drop(runtime);
    assert_eq!(use_all(), [false; 8]);
    off_runtime(session.reset_all());
    off_runtime(session.close());
}

/// Counts the kills of its instances.
#[derive(Clone, Default)]
struct Mortal(Arc<AtomicUsize>);

#[async_trait]
impl Kernel for Mortal {
    fn language(&self) -> &'static str {
        "none"
    }

    async fn start(&self, _: Launch) -> Result<Box<dyn Instance>, Error> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Instance for Mortal {
    async fn run(&mut self, _: Job) -> Result<Reply, Exit> {
        Ok(Reply::default())
    }

    async fn kill(&mut self) {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

#[apply(trial!)]
fn a_registered_instance_is_killed_when_its_runtime_ends() {
    let kernel = Mortal::default();
    let _still_open = block_on(async {
        let session = Registry::new().register("mortal", kernel.clone()).open(Options::new()).await.unwrap();
        session.eval(Cell::new("mortal", "")).await.unwrap();
        session
    });
    eventually("it is killed once", || kernel.0.load(Ordering::SeqCst) == 1);
}
