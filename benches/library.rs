//! The library's common operations under Criterion, for comparing one commit with another.

mod common;

use criterion::Criterion;
use evalcell::{Cell, Options, Registry, Status, ToolError, ToolSpec};

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let echo = || ToolSpec::new("echo").handler(async |n: u64| Ok::<_, ToolError>(n));
    let open = |checkpoint| {
        runtime.block_on(Registry::new().open(Options::new().checkpoint(checkpoint).tool(echo()))).unwrap()
    };
    let mut numbers = 0..;
    for (kernel, checkpoint) in
        [("quickjs", false), ("python", false), ("python", true), ("node", false), ("bun", false)]
    {
        let mut group =
            criterion.benchmark_group(format!("{kernel}{}", if checkpoint { " with checkpoints" } else { "" }));
        let mut add = |session| runtime.block_on(common::add(&session, kernel, numbers.next().unwrap()));
        group.bench_function("start, cell and close", |bencher| {
            bencher.iter(|| {
                let session = open(checkpoint);
                add(session.clone());
                runtime.block_on(session.close());
            });
        });
        let session = open(checkpoint);
        group.bench_function("warm cell", |bencher| bencher.iter(|| add(session.clone())));
        let calls = if kernel == "python" {
            "for n in range(100): tools.echo(n)"
        } else {
            "for (let n = 0; n < 100; n++) await tools.echo(n)"
        };
        group.bench_function("100 tool calls", |bencher| {
            bencher.iter(|| {
                let outcome = runtime.block_on(session.eval(Cell::new(kernel, calls))).unwrap();
                assert_eq!((outcome.status, outcome.calls.len()), (Status::Ok, 100));
            });
        });
        runtime.block_on(session.close());
    }
    criterion.final_summary();
}
