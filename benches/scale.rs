//! How costs grow with sessions, values, source, output, variables, tools and past cells. It needs Linux.
//!
//! Run it with `cargo bench --bench scale`. It exits with 1 if a target is missed.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use evalcell::{Cell, Options, Registry, Session, Status, ToolError, ToolSpec};

use crate::common::{KERNELS, Samples, add, status_bytes};

const ROUNDS: u64 = 15;
/// Each with its smaller size, and the most that ten times that may cost. A ratio of 1 has room for noise.
const GROWTHS: [(&str, u64, f64); 6] = [
    ("Items of the value", 1_000_000, 1.5),
    ("Lines of source", 1000, 10.0),
    ("Lines of output", 2000, 10.0),
    ("Variables", 1000, 10.0),
    ("Tools", 100, 10.0),
    ("Past cells", 1000, 1.5),
];

async fn many_sessions() -> bool {
    let busy_ns = || {
        let threads =
            std::fs::read_dir("/proc/self/task").unwrap().map(|thread| thread.unwrap().path().join("schedstat"));
        threads
            .filter_map(|file| std::fs::read_to_string(file).ok()?.split(' ').next()?.parse::<u64>().ok())
            .collect::<Vec<_>>()
    };
    let registry = Registry::new();
    let before = status_bytes("self", "VmRSS:");
    let mut sessions = Vec::new();
    for n in 0..1000 {
        sessions.push(registry.open(Options::new()).await.unwrap());
        add(sessions.last().unwrap(), "quickjs", n).await;
    }
    let mib = (status_bytes("self", "VmRSS:") - before) / 1000.0 / 1024.0 / 1024.0;
    tokio::time::sleep(Duration::from_millis(100)).await;
    let earlier = busy_ns();
    tokio::time::sleep(Duration::from_secs(2)).await;
    // The first thread is this one, which reads the figures.
    let woken = earlier.iter().zip(busy_ns()).skip(1).filter(|(then, now)| *then != now).count();
    println!("1,000 QuickJS sessions: {mib:.2} MiB each, and {woken} of their threads ran in 2 idle seconds\n");
    mib < 1.0 && woken == 0
}

async fn run(session: &Session, kernel: &str, code: String) {
    assert_eq!(session.eval(Cell::new(kernel, code)).await.unwrap().status, Status::Ok);
}

/// A session that has grown to `size`, and the cell to time in it.
async fn grown(kernel: &str, what: &str, size: u64) -> (Session, String) {
    let tool = |n| ToolSpec::new(format!("t{n}")).handler(async |n: u64| Ok::<_, ToolError>(n));
    let tools = (0..if what == "Tools" { size } else { 0 }).map(tool);
    let session = Registry::new().open(tools.fold(Options::new(), Options::tool)).await.unwrap();
    let either = |python: String, js: String| if kernel == "python" { python } else { js };
    let lines = |line: fn(u64) -> String| (0..size).map(line).collect::<String>();
    let (setup, cell) = match what {
        "Items of the value" => {
            (either(format!("v = [1] * {size}"), format!("v = Array({size}).fill(1); 0")), "v".into())
        }
        "Lines of source" => (String::new(), lines(|n| format!("v = {n} + 1\n"))),
        "Lines of output" => (
            String::new(),
            either(
                format!("for n in range({size}): print(n)"),
                format!("for (let n = 0; n < {size}; n++) console.log(n)"),
            ),
        ),
        "Variables" => (lines(|n| format!("v{n} = {n}\n")), "v1 + 1".into()),
        "Tools" => (String::new(), either("tools.t1(1)".into(), "await tools.t1(1)".into())),
        _ => {
            for n in 0..size {
                add(&session, kernel, n).await;
            }
            (String::new(), "1 + 1".into())
        }
    };
    run(&session, kernel, setup).await;
    (session, cell)
}

async fn growth(kernel: &str, what: &str, size: u64) -> f64 {
    let mut sides = [
        (grown(kernel, what, size).await, Samples::default()),
        (grown(kernel, what, size * 10).await, Samples::default()),
    ];
    // Quick cells need more samples.
    for round in 0..if what.contains(" of ") { ROUNDS } else { ROUNDS * 20 } {
        for ((session, cell), samples) in &mut sides {
            samples.time(run(session, kernel, format!("{round}\n{cell}"))).await;
        }
    }
    let [small, large] = sides.map(|(_, mut samples)| samples.median_ms());
    large / small
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut met = many_sessions().await;
    println!("| Ten times the | From | {} |\n|---|--:|--:|--:|--:|--:|", KERNELS.join(" | "));
    for (what, size, most) in GROWTHS {
        print!("| {what} | {size} |");
        for kernel in KERNELS {
            let ratio = growth(kernel, what, size).await;
            met &= ratio <= most;
            print!(" {ratio:.1}{} |", if ratio <= most { "" } else { " (missed)" });
        }
        println!();
    }
    ExitCode::from(u8::from(!met))
}
