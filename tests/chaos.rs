//! Throws random cells, tool calls, cancels, kills, resets, drops and forks at concurrent sessions, against a model.
//! Stopped cells leave tasks, timers and children behind. Python's kernels have threads, a pool and open files.
//! Another session meanwhile undoes, redoes and merges.
//!
//! `EVALCELL_CHAOS_OPS` sets the number of operations, and `EVALCELL_CHAOS_SEED` the seed.

#[expect(dead_code, reason = "the other test program uses the rest")]
mod common;
#[path = "chaos/history.rs"]
mod history;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use evalcell::{
    BoundedText, CallStatus, Cell, ForkOptions, Options, Outcome, Registry, Run, Session, State, Status, Tool, ToolSpec,
};
use fastrand::Rng;
use libtest_mimic::{Arguments, Trial};
use parking_lot::Mutex;
use rustix::process::Signal;

use self::common::{eventually, is_missing, kill, processes};

const KERNELS: [&str; 5] = ["quickjs", "python", "node", "bun", "bash"];
const SESSIONS: u64 = 2;

/// Gives a new Python kernel a pool, a thread that never rests, and a file to read from.
const FURNISH: &str = "
if 'kit' not in globals():
    import concurrent.futures, os, tempfile, threading, time
    ticks = 0
    def tick():
        global ticks
        while True: ticks += 1; time.sleep(0.002)
    threading.Thread(target=tick, daemon=True).start()
    class Kit:
        def __init__(self):
            self.pool = concurrent.futures.ThreadPoolExecutor(2)
            self.file = tempfile.TemporaryFile(buffering=0)
            self.file.write(bytes(range(256)) * 99)
            self.file.seek(0)
            self.reads = 0
        def read(self):
            assert self.file.read(1)[0] == self.reads % 256
            self.reads += 1
        def check(self):
            before = ticks
            list(self.pool.map(lambda _: os.close(os.open('/', 0)), range(4)))
            self.pool.submit(self.read).result()
            while ticks == before: time.sleep(0.001)
    kit = Kit()
kit.check()";

/// Starts work that tries to call and finish as soon as a later cell runs, and then never ends.
const STRAY: [&str; 2] = [
    "
import subprocess, threading, time
def late(mine):
    while v == mine: time.sleep(0.003)
    try: tools.stray()
    finally: final('stale')
async def later(mine):
    while v == mine:
        await asyncio.sleep(0.003)
    await tools.aio.stray()
threading.Thread(target=late, args=[v], daemon=True).start()
asyncio.create_task(later(v))
asyncio.get_running_loop().call_later(0.05, lambda mine: v == mine or final('stale'), v)
subprocess.Popen(['sleep', '2'])
while v % 2: pass
await asyncio.sleep(600)",
    "
const mine = v
setInterval(mine => v === mine || final('stale'), 2, mine)
void (async mine => { while (v === mine) await new Promise(r => setTimeout(r, 3)); await tools.stray() })(mine)
if (globalThis.process) require('child_process').spawn('sleep', ['2'])
while (mine % 2) {}
await new Promise(() => {})",
];

/// Starts a child that no later interrupt may reach, or checks that none has. A rollback kills it, with SIGKILL.
const SERVE: [&str; 2] = [
    "
import subprocess
if 'server' not in globals() or server.poll() == -9: server = subprocess.Popen(['sleep', '9999'])
assert server.poll() is None",
    "
globalThis.server ??= require('child_process').spawn('sleep', ['9999'])
if (server.signalCode) throw new Error(server.signalCode)",
];

/// The code of a deed in Bash.
fn in_bash(deed: Deed) -> &'static str {
    match deed {
        Deed::Return | Deed::Work => "",
        Deed::Raise => "set -e; f() { false; }; f",
        Deed::Flood => "for ((i = 0; i < 3000; i++)); do echo \"<$v><$v><$v>\"; done",
        Deed::Spin => "while :; do :; done",
        Deed::Wait => "sleep 0.03; echo \"<$v>\"",
        Deed::Call => {
            r#"tools slow "[\"bash\", $v, 0]"; for n in 1 2; do echo "$(tools wide "[\"bash\", $v, $n]")"; done"#
        }
        Deed::Stray => "{ sleep 2; tools stray; tools final 1; } & while ((v % 2)); do :; done; sleep 600",
        Deed::Serve => "[ $server ] || { sleep 9999 & server=$!; }; kill -0 $server",
        Deed::Crash => "kill -9 $$",
    }
}

fn main() {
    let trial = Trial::test("random_operations_agree_with_the_model_and_leak_nothing", || {
        chaos();
        Ok(())
    });
    // The test counts threads, so the runner may start none.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, vec![trial.with_ignored_flag(KERNELS.into_iter().any(is_missing))]).exit();
}

fn chaos() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse::<u64>().unwrap());
    let operations = setting("EVALCELL_CHAOS_OPS", 600);
    let seed = setting("EVALCELL_CHAOS_SEED", 1);
    let runtime = || tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    // tokio keeps a pair of sockets from its first runtime on.
    drop(runtime());
    // Linux lists a thread for a moment after it has been joined.
    eventually("that runtime's threads are gone", || resources()[1] == 1);
    let before = resources();
    let tally = runtime().block_on(async {
        let registry = Registry::new();
        let mut lanes = tokio::task::JoinSet::new();
        let mut random = Rng::with_seed(seed);
        for index in 0..SESSIONS {
            let runs = Runs::default();
            let options = Options::new()
                .checkpoint(index % 2 == 1)
                .grace_ms(500)
                .finishers(["final"])
                .tool(echo("stray", &runs))
                .tool(echo("slow", &runs))
                .tool(echo("wide", &runs));
            let session = registry.open(options).await.unwrap();
            for kernel in KERNELS {
                let lane = Lane {
                    session: session.clone(),
                    kernel,
                    runs: runs.clone(),
                    recent: Vec::new(),
                    random: random.fork(),
                    tag: 0,
                    model: HashSet::from([0]),
                    shaken: false,
                    tally: BTreeMap::new(),
                };
                lanes.spawn(lane.run(operations / SESSIONS / KERNELS.len() as u64));
            }
        }
        lanes.spawn(history::run(registry.clone(), random.fork(), operations / 8));
        let mut tally = BTreeMap::new();
        for (key, count) in lanes.join_all().await.into_iter().flatten() {
            *tally.entry(key).or_insert(0) += count;
        }
        tally
    });
    eventually("descriptors, threads and children are back at their start", || resources() == before);
    println!("\n{operations} operations; descriptors, threads and children: {before:?} before and after\n{tally:#?}");
}

/// For each kernel and tag, the steps of the calls that a tool has begun.
type Runs = Arc<Mutex<BTreeMap<(String, u64), Vec<u64>>>>;

/// Gives its tag and step back after a few milliseconds.
fn echo(name: &str, runs: &Runs) -> impl Tool {
    let runs = runs.clone();
    ToolSpec::new(name).parallel(name == "wide").handler(move |(kernel, tag, step): (String, u64, u64)| {
        runs.lock().entry((kernel, tag)).or_default().push(step);
        async move {
            tokio::time::sleep(Duration::from_millis((tag + step) % 9)).await;
            Ok(format!("<{tag}> step {step}"))
        }
    })
}

fn resources() -> [usize; 3] {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    [
        count("/proc/self/fd"),
        count("/proc/self/task"),
        processes().iter().filter(|process| process.parent == std::process::id()).count(),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Deed {
    Return,
    Raise,
    Flood,
    Spin,
    Wait,
    Call,
    /// Python uses its threads and files.
    Work,
    Stray,
    Serve,
    Crash,
}

/// One kernel of one session. Each cell prints the variable `v` that it finds, and sets it to its own tag.
struct Lane {
    session: Session,
    kernel: &'static str,
    runs: Runs,
    /// The latest cells and outcomes, for a failure's message.
    recent: Vec<String>,
    random: Rng,
    tag: u64,
    /// The values that `v` may have, with 0 for none.
    model: HashSet<u64>,
    /// A kill or a drop may have cost the state, which no outcome has yet said.
    shaken: bool,
    tally: BTreeMap<String, u64>,
}

impl Lane {
    async fn run(mut self, operations: u64) -> BTreeMap<String, u64> {
        for _ in 0..operations {
            let answered = tokio::time::timeout(Duration::from_secs(40), self.operate()).await;
            assert!(answered.is_ok(), "a request to {} got no reply, after {:?}", self.kernel, self.recent);
        }
        self.session.reset(self.kernel).await.unwrap();
        self.tally
    }

    fn start(&mut self, deed: Deed, timeout_ms: u64) -> (u64, Run) {
        self.tag += 1;
        self.recall(format!("{} {deed:?} {timeout_ms} ms", self.tag));
        let tag = self.tag;
        let python = self.kernel == "python";
        let [in_python, in_js] = match deed {
            Deed::Return => ["", ""],
            Deed::Raise => ["1 / 0", "null.x"],
            Deed::Flood => [
                "for _ in range(3000): print(f'<{v}>' * 9)",
                "for (let i = 0; i < 3000; i++) console.error(`<${v}>`.repeat(9))",
            ],
            Deed::Spin => ["while True: pass", "for (;;) {}"],
            Deed::Wait => [
                "await asyncio.sleep(0.03); print(f'<{v}>')",
                "await new Promise(r => setTimeout(r, 30)); console.log(`<${v}>`)",
            ],
            Deed::Call => [
                "print(tools.slow([KERNEL, v, 0])); print(*await asyncio.gather(*(tools.aio.wide([KERNEL, v, n]) for n in (1, 2))))",
                "console.log(await tools.slow([KERNEL, v, 0])); console.log(...await Promise.all([1, 2].map(n => tools.wide([KERNEL, v, n]))))",
            ],
            Deed::Work => [FURNISH, ""],
            Deed::Stray => STRAY,
            Deed::Serve => SERVE,
            Deed::Crash => [
                "if 'kit' in globals(): kit.check(); extra = open('/dev/null')\nos.kill(os.getpid(), 9)",
                "process.kill(process.pid, 'SIGKILL'); for (;;) {}",
            ],
        };
        let code = if python {
            format!("import os; old = globals().get('v', 0); v = {tag}; print(f'<{tag}> saw {{old}};')\n{in_python}")
        } else if self.kernel == "bash" {
            format!("old=${{v-0}} v={tag}; echo \"<{tag}> saw $old;\"\n{}", in_bash(deed))
        } else {
            format!("var old = globalThis.v ?? 0, v = {tag}; console.log(`<{tag}> saw ${{old}};`)\n{in_js}")
        };
        let code = code.replace("asyncio", "__import__('asyncio')").replace("KERNEL", &format!("'{}'", self.kernel));
        let atomic = python && self.random.u8(..8) == 0 && !self.shaken;
        (tag, self.session.eval(Cell::new(self.kernel, code).timeout(Duration::from_millis(timeout_ms)).atomic(atomic)))
    }

    fn recall(&mut self, event: String) {
        self.recent.drain(..self.recent.len().saturating_sub(8));
        self.recent.push(event);
    }

    async fn pause(&mut self) {
        tokio::time::sleep(Duration::from_micros(self.random.u64(..40_000))).await;
    }

    async fn operate(&mut self) {
        let deeds = [Deed::Return, Deed::Flood, Deed::Spin, Deed::Wait, Deed::Call, Deed::Call, Deed::Stray];
        let any = self.random.choice(deeds).unwrap();
        match self.random.u8(..40) {
            0..4 if self.kernel == "python" => self.work().await,
            4 if self.kernel != "quickjs" => _ = self.finish(Deed::Serve).await,
            0..14 => {
                let deed =
                    self.random.choice([Deed::Return, Deed::Call, Deed::Raise, Deed::Flood, Deed::Wait]).unwrap();
                self.finish(deed).await;
            }
            14..22 => {
                let timeout_ms = self.random.u64(1..40);
                let (tag, run) = self.start(any, timeout_ms);
                self.check(tag, &run.await.unwrap());
            }
            22..31 => {
                let runs = [self.start(any, 0), self.start(Deed::Wait, 0), self.start(Deed::Return, 0)];
                self.pause().await;
                runs.iter().take(2).rev().for_each(|(_, run)| run.canceller().cancel());
                for (tag, run) in runs {
                    self.check(tag, &run.await.unwrap());
                }
            }
            31..36 => {
                let (tag, run) = self.start(any, 0);
                self.pause().await;
                drop(run);
                self.model.insert(tag);
                self.shaken = true;
            }
            36 | 37 if self.kernel != "quickjs" => self.crash_or_kill().await,
            _ => {
                let (tag, run) = self.start(any, 0);
                self.pause().await;
                self.session.reset(self.kernel).await.unwrap();
                self.check(tag, &run.await.unwrap());
                self.model = HashSet::from([0]);
                self.shaken = false;
            }
        }
    }

    async fn work(&mut self) {
        if self.finish(Deed::Work).await == Status::Ok && self.random.bool() {
            let fork = match self.session.fork(ForkOptions::new().private(self.random.bool())).await {
                Ok(fork) => fork,
                // Another lane's kernel may be lost, or be reset meanwhile.
                Err(error) => return assert!(!error.to_string().contains("fork did not"), "{error}"),
            };
            let outcome = fork.session.eval(Cell::new("python", "kit.check(); v")).await.unwrap();
            assert_eq!(outcome.value.as_ref().map(|value| &*value.text), Some(&*self.tag.to_string()), "{outcome:?}");
            *self.tally.entry("python forks".into()).or_default() += 1;
            fork.session.close().await;
        }
    }

    async fn crash_or_kill(&mut self) {
        if self.random.bool() {
            self.finish(Deed::Crash).await;
        } else if self.finish(Deed::Return).await == Status::Ok {
            // It has just answered, and nothing else ends it, so the id is still the kernel's.
            kill(
                self.session.running().iter().find(|running| running.name == self.kernel).unwrap().pid.unwrap(),
                Signal::KILL,
            );
            self.shaken = true;
            self.finish(Deed::Return).await;
        }
    }

    /// Runs a cell that nothing interrupts.
    async fn finish(&mut self, deed: Deed) -> Status {
        let shaken = self.shaken;
        let (tag, run) = self.start(deed, 0);
        let outcome = run.await.unwrap();
        let want = match deed {
            Deed::Raise => Status::Error,
            Deed::Crash => Status::Crashed,
            _ => Status::Ok,
        };
        // Bun's interrupt is best effort, and may land on the next cell. The outcome must then say so.
        let is_late = self.kernel == "bun" && outcome.error.as_ref().is_some_and(|error| error.name == "Interrupted");
        assert!(
            outcome.status == want || is_late || (shaken && outcome.status == Status::Crashed),
            "{deed:?}: {outcome:?}"
        );
        self.check(tag, &outcome);
        outcome.status
    }

    /// Each call is on the ledger once, and ran once unless it was refused.
    fn check_calls(&mut self, tag: u64, outcome: &Outcome) {
        let ran = self.runs.lock().remove(&(self.kernel.into(), tag)).unwrap_or_default();
        assert!(ran.iter().all(|&step| step < outcome.calls.len() as u64), "a call is not on the ledger: {outcome:?}");
        for (step, call) in (0..).zip(&outcome.calls) {
            *self.tally.entry(format!("calls {:?}", call.status)).or_default() += 1;
            let times = ran.iter().filter(|&&ran| ran == step).count();
            let shown = outcome.stdout.contains(&format!("step {step}"));
            let agrees = match call.status {
                CallStatus::Ok => times == 1 && (shown || outcome.status != Status::Ok),
                CallStatus::Unsettled => times <= 1 && !shown,
                _ => times == 0 && !shown,
            };
            assert!(agrees && step < 3, "step {step} ran {times} times: {outcome:?}");
        }
    }

    fn check(&mut self, tag: u64, outcome: &Outcome) {
        self.recall(format!(
            "{tag} {:?} {:?} {:?}",
            outcome.status,
            outcome.state,
            outcome.error.as_ref().and_then(|error| error.traceback.as_ref())
        ));
        self.check_calls(tag, outcome);
        *self.tally.entry(format!("{} {:?} {:?}", self.kernel, outcome.status, outcome.state)).or_default() += 1;
        let about = || {
            let mut whole = BoundedText::head_and_tail(4000);
            whole.push(&format!("{outcome:?}"));
            format!("cell {tag} with v in {:?}: {}, after {:#?}", self.model, whole.finish().0, self.recent)
        };
        let whole_tags = [&outcome.stdout, &outcome.stderr]
            .into_iter()
            .flat_map(|text| text.split('<').skip(1))
            .filter_map(|rest| rest.split_once('>')?.0.parse::<u64>().ok());
        assert!(
            whole_tags.into_iter().all(|found| found == tag) && !outcome.background.contains('<'),
            "output in the wrong cell: {}",
            about()
        );
        let warns = ["never awaited", "was destroyed", "never retrieved"]
            .iter()
            .any(|warning| outcome.stderr.contains(warning) || outcome.background.contains(warning));
        let strays = outcome.finish.is_some() || outcome.calls.iter().any(|call| call.name == "stray");
        assert!(!strays, "a stopped cell's call: {}", about());
        assert!(!warns || outcome.status != Status::Ok, "a stopped cell's warning: {}", about());
        assert!(outcome.restarted.is_none() || self.shaken, "a restart with no cause: {}", about());
        let mut before = if outcome.restarted.is_some() { HashSet::from([0]) } else { self.model.clone() };
        let saw = outcome.stdout.split_once(" saw ").and_then(|(_, rest)| rest.split_once(';')?.0.parse::<u64>().ok());
        if let Some(saw) = saw {
            assert!(before.contains(&saw), "the state is not what was reported: {}", about());
            before = HashSet::from([saw]);
            self.shaken = false;
        }
        assert!(saw.is_some() || outcome.status != Status::Ok, "output is missing: {}", about());
        self.model = match outcome.state {
            State::Kept if saw.is_some() => HashSet::from([tag]),
            State::Kept => before.into_iter().chain([tag]).collect(),
            State::RolledBack => before,
            _ => HashSet::from([0]),
        };
    }
}
