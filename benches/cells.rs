//! What a cell costs beside a bare pipe to the same interpreter, and how the host holds up.
//!
//! Run it with `cargo bench --bench cells`. It exits with 1 if a target is missed.

mod common;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};
use std::time::Duration;

use evalcell::{Cell, KernelOptions, Options, Registry, Sandbox, Session, State, Status};

use crate::common::{Samples, add};

const STARTS: usize = 15;
const ROUNDS: u64 = 20;
const CELLS: u64 = 200;

const BARE_PYTHON: &str =
    "import json, sys\nfor line in sys.stdin: print(json.dumps(eval(json.loads(line))), flush=True)";
const BARE_JS: &str = "const fs = require('fs'), bytes = Buffer.alloc(65536)
for (let n; (n = fs.readSync(0, bytes)); ) fs.writeSync(1, JSON.stringify((0, eval)(JSON.parse(bytes.toString('utf8', 0, n)))) + '\\n')";

/// The least that could evaluate an expression in another process.
struct Bare(Child, BufReader<ChildStdout>);

impl Bare {
    fn start(kernel: &str, program: &Path) -> Self {
        let args = if kernel == "python" { ["-c", BARE_PYTHON] } else { ["-e", BARE_JS] };
        let mut child = Command::new(program).args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self(child, stdout)
    }

    fn add(&mut self, n: u64) {
        self.0.stdin.as_mut().unwrap().write_all(format!("\"{n} + 1\"\n").as_bytes()).unwrap();
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        assert_eq!(line.trim().parse(), Ok(n + 1));
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

async fn started(kernel: &str, options: &Options) -> Session {
    let session = Registry::new().open(options.clone()).await.unwrap();
    add(&session, kernel, 0).await;
    session
}

/// Prints a row of the first table.
async fn costs(kernel: &str, program: Option<&Path>, options: &Options) {
    let [mut cold, mut bare_cold, mut warm, mut bare_warm] = <[Samples; 4]>::default();
    let start = || started(kernel, options);
    let start_bare = |program| {
        let mut bare = Bare::start(kernel, program);
        bare.add(0);
        bare
    };
    for _ in 0..STARTS {
        cold.time(start()).await.close().await;
        if let Some(program) = program {
            bare_cold.time(async { start_bare(program) }).await;
        }
    }
    let session = start().await;
    let mut bare = program.map(start_bare);
    for numbers in (0..ROUNDS).map(|round| round * CELLS..(round + 1) * CELLS) {
        for n in numbers.clone() {
            warm.time(add(&session, kernel, n)).await;
        }
        if let Some(bare) = &mut bare {
            for n in numbers {
                bare_warm.time(async { bare.add(n) }).await;
            }
        }
    }
    session.close().await;
    let [cold, bare_cold, warm, bare_warm] = [cold, bare_cold, warm, bare_warm].map(|mut samples| samples.median_ms());
    let row = format!(
        "{cold:.1} | {bare_cold:.1} | {:.1} | {warm:.3} | {bare_warm:.3} | {:.1}",
        cold / bare_cold,
        warm / bare_warm
    );
    println!("| {kernel} | {} |", row.replace("NaN", ""));
}

/// The median and the longest time, in ms, from a busy loop's deadline to its outcome.
async fn lateness(session: &Session, kernel: &str) -> (f64, f64) {
    const TIMEOUT: Duration = Duration::from_millis(200);
    let mut samples = Samples::default();
    add(session, kernel, 0).await;
    for _ in 0..STARTS {
        let cell =
            Cell::new(kernel, if kernel == "python" { "while True: pass" } else { "for (;;) {}" }).timeout(TIMEOUT);
        let outcome = samples.time(async { session.eval(cell).await.unwrap() }).await;
        assert_eq!((outcome.status, outcome.state), (Status::Timeout, State::Kept));
    }
    let late = |ms: f64| ms - TIMEOUT.as_secs_f64() * 1e3;
    (late(samples.median_ms()), late(samples.0[STARTS - 1].as_secs_f64() * 1e3))
}

/// How many MiB the host's peak memory grows while a cell prints 1 GB.
async fn flood_growth(session: &Session, kernel: &str) -> f64 {
    let mib = |name| common::status_bytes("self", name) / 1024.0 / 1024.0;
    let code = match kernel {
        "python" => "for _ in range(10000): print('x' * 100000, end='')",
        // It has no way to print without a line end.
        "quickjs" => "const x = 'x'.repeat(99999); for (let i = 0; i < 10000; i++) console.log(x)",
        _ => "const x = 'x'.repeat(100000); for (let i = 0; i < 10000; i++) process.stdout.write(x)",
    };
    // This sets the peak back to the present size.
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = mib("VmRSS:");
    let outcome = session.eval(Cell::new(kernel, code).timeout(Duration::ZERO)).await.unwrap();
    assert_eq!(outcome.omitted.stdout, 1_000_000_000 - (256 << 10));
    mib("VmHWM:") - before
}

async fn sandbox_cost(kernel: &str, options: &Options) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let options = &options.clone().cwd(folder.path());
    let mut sides =
        [options.clone(), options.clone().sandbox(Sandbox::new())].map(|options| (options, Samples::default()));
    for _ in 0..4 * STARTS {
        for (options, samples) in &mut sides {
            samples.time(started(kernel, options)).await.close().await;
        }
    }
    let [plain, confined] = sides.map(|(_, mut samples)| samples.median_ms());
    confined - plain
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut kernels = Registry::new().open(Options::new()).await.unwrap().kernels().await;
    kernels.retain(|kernel| common::KERNELS.contains(&&*kernel.name));
    kernels.retain(|kernel| kernel.reason.as_ref().inspect(|reason| println!("skipped: {reason}")).is_none());
    // Both sides run the real interpreter, not a shim in front of it.
    let mut options = Options::new();
    for (name, path) in kernels.iter().filter_map(|kernel| Some((&kernel.name, kernel.path.as_ref()?))) {
        options = options.kernel(name, KernelOptions::new().command([path.display().to_string()]));
    }
    let mut met = true;
    println!(
        "| Kernel | Cold start, ms | Bare pipe | Ratio | Warm cell, ms | Bare pipe | Ratio |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for kernel in &kernels {
        costs(&kernel.name, kernel.path.as_deref(), &options).await;
    }
    println!(
        "\n| Kernel | Answer after the deadline, ms | Longest | Host's growth for 1 GB of output, MiB |\n|---|--:|--:|--:|"
    );
    for kernel in &kernels {
        let session = Registry::new().open(options.clone()).await.unwrap();
        let (median, longest) = lateness(&session, &kernel.name).await;
        let growth = flood_growth(&session, &kernel.name).await;
        session.close().await;
        println!("| {} | {median:.1} | {longest:.1} | {growth:.1} |", kernel.name);
        met &= median <= 20.0 && growth < 16.0;
    }
    println!("\n| Kernel | A sandbox adds to a start, ms |\n|---|--:|");
    for kernel in kernels.iter().filter(|kernel| kernel.path.is_some()) {
        let added = sandbox_cost(&kernel.name, &options).await;
        println!("| {} | {added:.1} |", kernel.name);
        met &= added < 10.0;
    }
    println!(
        "\nTargets (a sandbox under 10 ms, answer within 20 ms, growth under 16 MiB): {}",
        if met { "met" } else { "MISSED" }
    );
    ExitCode::from(u8::from(!met))
}
