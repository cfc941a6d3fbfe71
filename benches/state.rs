//! What checkpoints, forks, snapshots and `state_dir` cost. It needs Linux, and a Python with pandas.
//!
//! Run it with `cargo bench --bench state`. It exits with 1 if a target is missed.

mod common;

use std::fs;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use evalcell::{Cell, ForkOptions, Options, Registry, Session};

const CYCLES: u64 = 2000;
const ROUNDS: usize = 9;

async fn python(session: &Session, code: &str) -> serde_json::Value {
    let outcome = session.eval(Cell::new("python", code)).await.unwrap();
    assert_eq!(outcome.error, None);
    outcome.value.and_then(|value| value.json).unwrap_or_default()
}

async fn started(code: &str) -> Session {
    let session = Registry::new().open(Options::new()).await.unwrap();
    python(&session, code).await;
    session
}

async fn forked(template: &Session) -> Session {
    template.fork(ForkOptions::new()).await.unwrap().session
}

/// The host's descriptors, and the live processes that run the driver.
fn resources() -> [usize; 2] {
    let is_driver = |entry: &fs::DirEntry| {
        fs::read_to_string(entry.path().join("cmdline")).is_ok_and(|line| line.contains("evalcell's Python"))
    };
    [fs::read_dir("/proc/self/fd").unwrap().count(), fs::read_dir("/proc").unwrap().flatten().filter(is_driver).count()]
}

async fn cycles() -> bool {
    let template = started("n = 1").await;
    let before = resources();
    let clock = Instant::now();
    for cycle in 0..CYCLES {
        let fork = forked(&template).await;
        assert_eq!(python(&fork, &format!("n += {cycle}; n")).await, cycle + 1);
        fork.close().await;
    }
    let each = clock.elapsed().as_secs_f64() * 1e3 / 2000.0;
    let after = resources();
    println!(
        "{CYCLES} cycles of fork, cell and close: {each:.1} ms each; descriptors and processes {before:?} before, {after:?} after"
    );
    template.close().await;
    before == after
}

async fn head_start() -> bool {
    const FIRST: &str = "import pandas; pandas.isna(None)";
    let template = started(FIRST).await;
    let mut times = [Vec::new(), Vec::new()];
    for is_fork in (0..2 * ROUNDS).map(|round| round % 2 == 1) {
        let clock = Instant::now();
        let session = if is_fork { forked(&template).await } else { started("").await };
        assert_eq!(python(&session, FIRST).await, true);
        times[usize::from(is_fork)].push(clock.elapsed());
        session.close().await;
    }
    let [new, fork] = times.map(|mut times: Vec<Duration>| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e3);
    println!(
        "First result with pandas: a new kernel {new:.0} ms, a fork {fork:.1} ms, which is {:.0} times sooner",
        new / fork
    );
    template.close().await;
    new / fork >= 30.0
}

/// A checkpoint's cost is what it adds to cells that come back to back.
async fn idle_threads() -> bool {
    const POOL: &str = "import concurrent.futures, threading
pool, all_there = concurrent.futures.ThreadPoolExecutor(40), threading.Barrier(inputs + 1)
for _ in range(inputs): pool.submit(all_there.wait)
all_there.wait();";
    let mut sessions = Vec::new();
    for (checkpoint, threads) in [(false, 0), (true, 0), (true, 40)] {
        let session = Registry::new().open(Options::new().checkpoint(checkpoint)).await.unwrap();
        assert_eq!(session.eval(Cell::new("python", POOL).inputs(threads)).await.unwrap().error, None);
        sessions.push((session, common::Samples::default()));
    }
    for _ in 0..ROUNDS {
        for (session, samples) in &mut sessions {
            for n in 0..100 {
                samples.time(common::add(session, "python", n)).await;
            }
        }
    }
    let [cell, none, forty] = [0, 1, 2].map(|index| sessions[index].1.median_ms());
    let none = none - cell;
    let forty = forty - cell;
    println!(
        "A checkpoint: {none:.2} ms, and with 40 idle threads {forty:.2} ms, which is {:.2} times as long",
        forty / none
    );
    for (session, _) in sessions {
        session.close().await;
    }
    forty / none <= 2.0
}

/// The seconds that a snapshot of this many MB takes, and the extra memory of host and kernel over its size.
async fn snapshot(megabytes: u32) -> (f64, f64) {
    let session = started(&format!("rows = [str(n).ljust(1000) for n in range({megabytes} * 1000)]")).await;
    let processes = ["self".to_owned(), session.running()[0].pid.unwrap().to_string()];
    let bytes = |name| processes.iter().map(|process| common::status_bytes(process, name)).sum::<f64>();
    for process in &processes {
        // This sets the peak back to the present size.
        fs::write(format!("/proc/{process}/clear_refs"), "5").unwrap();
    }
    let before = bytes("VmRSS:");
    let clock = Instant::now();
    assert_eq!(session.snapshot("python").await.unwrap().saved(), ["rows"]);
    let seconds = clock.elapsed().as_secs_f64();
    let extra = (bytes("VmHWM:") - before) / (f64::from(megabytes) * 1e6);
    println!("A snapshot of {megabytes} MB: {seconds:.2} s, and {extra:.2} times its size in extra memory");
    session.close().await;
    (seconds, extra)
}

/// Cells with 200 MB of variables, some of which come while a save is under way.
async fn saving() -> bool {
    const ROWS: &str = "rows = [str(n).ljust(1000) for n in range(200_000)]
class Counted:
    def __reduce__(self):
        with open('saves', 'a') as file: file.write('x')
        return int, ()
counted = Counted()";
    let folder = tempfile::tempdir().unwrap();
    let saves = || fs::read(folder.path().join("saves")).map_or(0, |marks| marks.len());
    let mut times = Vec::new();
    let mut burst_saves = 0;
    for options in [Options::new(), Options::new().state_dir(folder.path().join("state"))] {
        let session = Registry::new().open(options.cwd(folder.path())).await.unwrap();
        python(&session, ROWS).await;
        let [mut quick, mut paced] = <[common::Samples; 2]>::default();
        for n in 0..100 {
            quick.time(common::add(&session, "python", n)).await;
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
        burst_saves = saves();
        for n in 0..60 {
            paced.time(common::add(&session, "python", n)).await;
            tokio::time::sleep(Duration::from_millis(50 + n * 137 % 500)).await;
        }
        times.push([quick.median_ms(), paced.median_ms(), paced.0[59].as_secs_f64() * 1e3]);
        session.close().await;
    }
    let ratios = [0, 1, 2].map(|index| times[1][index] / times[0][index]);
    println!("With 200 MB, a cell in a burst, one after a pause, and the longest of those take, in ms:");
    println!("  {:.2?} with no state_dir, and {:.2?} with it: {ratios:.1?} times as long", times[0], times[1]);
    println!("Saves for 100 quick cells: {burst_saves}; with 60 more and the close: {}", saves());
    ratios[0] <= 3.0 && ratios[1] <= 3.0 && (1..=3).contains(&burst_saves)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let threads_are_cheap = idle_threads().await;
    let saves_are_cheap = saving().await;
    let no_leak = cycles().await;
    let is_soon = head_start().await;
    let (small, _) = snapshot(50).await;
    let (large, extra) = snapshot(250).await;
    let met = threads_are_cheap && saves_are_cheap && no_leak && is_soon && extra < 1.5 && large / small < 7.5;
    println!(
        "Five times the size takes {:.1} times as long\n\nTargets: {}",
        large / small,
        if met { "met" } else { "MISSED" }
    );
    ExitCode::from(u8::from(!met))
}
