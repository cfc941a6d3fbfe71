//! A registered kernel gets the session's guarantees, however it behaves.

use std::collections::BTreeMap;
use std::time::Duration;

use evalcell::{
    Capability, Cell, ChildProcess, ChildSpec, Error, ErrorKind, Exit, ForkOptions, Instance, Interrupt, Job, Kernel,
    Language, Launch, MemoryGauge, Options, Outcome, Pipes, RawJson, Registry, Reply, Session, State, Status, Stream,
    ToolError, ToolSpec, Value, Variable, VariableReply, VariableRequest, async_trait,
};

use serde_json::json;

use crate::common::{eventually, processes};
use crate::support::{block_on, data, open};

struct Counter;

struct Counting(u64, Launch);

#[async_trait]
impl Kernel for Counter {
    fn language(&self) -> &'static str {
        "commands"
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        if launch.env().contains_key("HANG") {
            std::future::pending::<()>().await;
        }
        Ok(Box::new(Counting(0, launch)))
    }
}

#[async_trait]
impl Instance for Counting {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        self.0 += 1;
        match job.code() {
            "heed" => job.interrupted().await,
            "hang" => std::future::pending().await,
            "call" => {
                let said = job.call_tool("nope", job.inputs().cloned().unwrap_or_default()).await.unwrap_err();
                return Ok(Reply::ok(Some(Value::new(said.message))));
            }
            // This prints nothing, so a log's first panic is a real one.
            "panic" => std::panic::resume_unwind(Box::new("on purpose")),
            "flood" => {
                self.1.output().write(Stream::Stdout, &[b'x'; 100]).await;
                return Ok(Reply::ok(Some(Value::new("é".repeat(50)).with_json(1))));
            }
            _ => {}
        }
        Ok(Reply::ok(Some(Value::new("count").with_json(self.0))))
    }
}

fn outcomes<const N: usize>(options: Options, codes: [&str; N]) -> [Result<Outcome, Error>; N] {
    block_on(async {
        let session = Registry::new().register("Counter", Counter).open(options.grace_ms(20)).await.unwrap();
        let runs = codes.map(|code| {
            session.eval(Cell::new("counter", code).timeout(Duration::from_millis(if code.starts_with('h') {
                20
            } else {
                0
            })))
        });
        futures_util::future::join_all(runs).await.try_into().unwrap()
    })
}

#[apply(trial!)]
fn its_output_and_value_are_bounded() {
    let [flood] = outcomes(Options::new().max_stdout_bytes(10).max_value_bytes(9), ["flood"]).map(Result::unwrap);
    assert_eq!((flood.omitted.stdout, flood.omitted.value), (90, 92));
    assert!(flood.value.is_some_and(|value| value.text.starts_with("éééé\n[") && value.json.is_none()));
}

#[apply(trial!)]
fn it_keeps_its_state_only_if_it_heeds_the_interrupt() {
    let [heed, second, hang, first] = outcomes(Options::new(), ["heed", "count", "hang", "count"]).map(Result::unwrap);
    assert_eq!((heed.status, heed.state, heed.value, data(&second)), (Status::Timeout, State::Kept, None, 2.into()));
    assert_eq!((hang.status, hang.state, data(&first)), (Status::Timeout, State::Lost, 1.into()));
}

#[apply(trial!)]
fn its_panic_is_a_crash_and_it_starts_again() {
    let [panic, next] = outcomes(Options::new(), ["panic", "count"]).map(Result::unwrap);
    assert_eq!((panic.status, panic.state, data(&next)), (Status::Crashed, State::Lost, 1.into()));
    assert!(panic.error.unwrap().message.contains("on purpose"));
}

#[apply(trial!)]
fn it_calls_tools_through_the_gate() {
    let [call] = outcomes(Options::new(), ["call"]).map(Result::unwrap);
    assert_eq!(call.calls[0].message, call.value.map(|value| value.text));
}

#[apply(trial!)]
fn a_start_that_hangs_fails_in_time() {
    let [error] = outcomes(Options::new().env("HANG", "1").start_timeout_ms(20), ["count"]).map(Result::unwrap_err);
    assert!(error.kind() == ErrorKind::StartFailed && error.to_string().contains("start_timeout_ms"), "{error}");
}

#[apply(trial!)]
fn its_instructions_are_not_in_another_language() {
    let tool =
        ToolSpec::new("add").input_schema(json!({"type": "object"})).handler(async |n: u8| Ok::<_, ToolError>(n));
    let registry = Registry::new().register("counter", Counter).register("store", Store::default());
    let session = block_on(registry.open(Options::new().tool(tool))).unwrap();
    for max_chars in [None, Some(500), Some(150), Some(20)] {
        let text = session.instructions("counter", max_chars).unwrap();
        assert!(
            !["Promise", "await", "tools.call", "tools.search"].iter().any(|foreign| text.contains(foreign)),
            "{text}"
        );
    }
    assert!(session.instructions("counter", None).unwrap().ends_with(r#"add, whose argument fits {"type":"object"}"#));
    let text = session.instructions("store", None).unwrap();
    assert!(text.contains("Write `CALL name`.") && text.ends_with("CALL add"), "{text}");
}

/// It has only variables.
#[derive(Default)]
struct Store(BTreeMap<String, RawJson>);

#[async_trait]
impl Kernel for Store {
    fn language(&self) -> &'static str {
        "store"
    }

    fn describe_language(&self) -> Option<Language> {
        let mut language = Language::new("store");
        language.is_variable_name = |name| name != "CALL";
        language.tool_usage = "Write `CALL name`.";
        language.signature = |spec, _| format!("CALL {}", spec.name);
        Some(language)
    }

    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Variables]
    }

    async fn start(&self, _: Launch) -> Result<Box<dyn Instance>, Error> {
        Ok(Box::new(Self::default()))
    }
}

#[async_trait]
impl Instance for Store {
    async fn run(&mut self, _: Job) -> Result<Reply, Exit> {
        Ok(Reply::default())
    }

    async fn variables(&mut self, request: VariableRequest, interrupt: Interrupt) -> Result<VariableReply, Exit> {
        Ok(match request {
            VariableRequest::Inspect => VariableReply::Variables(
                self.0.iter().map(|(name, json)| Variable::new(name, "json", json.as_str())).collect(),
            ),
            VariableRequest::Get(name) if name == "slow" => {
                interrupt.requested().await;
                VariableReply::Done
            }
            VariableRequest::Get(name) => match self.0.get(&name) {
                Some(json) => VariableReply::Value(json.clone()),
                None => VariableReply::Failed(Error::new(ErrorKind::UnknownVariable, name)),
            },
            VariableRequest::Set(values) => {
                self.0.extend(values);
                VariableReply::Done
            }
            _ => VariableReply::Unsupported,
        })
    }
}

#[apply(trial!)]
fn it_offers_its_variables() {
    block_on(async {
        let registry = Registry::new().register("store", Store::default());
        let session = registry.open(Options::new().global("g", "hunter2").redact(["hunter2"])).await.unwrap();
        session.set("store", "a-b", json!([1])).await.unwrap();
        session.eval(Cell::new("js", "x = {y: 2}")).await.unwrap();
        session.copy("x", "js", "store").await.unwrap();
        assert_eq!(session.get("store", "x").await.unwrap(), json!({"y": 2}));
        let previews: Vec<_> = session.inspect("store").await.unwrap().into_iter().map(|each| each.preview).collect();
        assert_eq!(previews, ["[1]", "\"[redacted]\"", r#"{"y":2}"#]);

        assert_eq!(session.get("store", "no").await.unwrap_err().kind(), ErrorKind::UnknownVariable);
        assert_eq!(session.set("store", "CALL", json!(1)).await.unwrap_err().kind(), ErrorKind::InvalidParams);
        assert_eq!(session.snapshot("store").await.unwrap_err().kind(), ErrorKind::Unsupported);
        assert_eq!(session.fork(ForkOptions::new()).await.unwrap().skipped[0].name, "*");

        let hasty = registry.open(Options::new().timeout_ms(20)).await.unwrap();
        assert!(hasty.get("store", "slow").await.unwrap_err().to_string().contains("timeout_ms"));
    });
}

/// Runs a script as its child, and each cell until that ends.
struct Script(&'static str);

struct RunningScript(ChildProcess, #[expect(dead_code, reason = "they must stay open")] Pipes);

#[async_trait]
impl Kernel for Script {
    fn language(&self) -> &'static str {
        "none"
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        let spec = ChildSpec::new("python3").args(["-c", self.0]).install_hint("get it from us");
        let (child, pipes) = launch.spawn(spec).await?;
        Ok(Box::new(RunningScript(child, pipes)))
    }
}

#[async_trait]
impl Instance for RunningScript {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        if job.code() == "pid" {
            return Ok(Reply::ok(Some(Value::new("").with_json(self.0.about().pid))));
        }
        Err(self.0.exited().await)
    }

    fn memory_gauge(&self) -> Option<MemoryGauge> {
        Some(self.0.memory_gauge())
    }
}

async fn script(source: &'static str, options: Options) -> Session {
    Registry::new().register("script", Script(source)).open(options).await.unwrap()
}

#[apply(trial!)]
#[each(["python"])]
fn its_child_has_the_memory_limit_and_leaves_no_orphans(_: &str) {
    block_on(async {
        let hog = "import os, time\nif not os.fork(): kept = b'x' * (200 << 20)\ntime.sleep(600)";
        let session = script(hog, Options::new().max_memory_bytes(100 << 20)).await;
        let [pid, ended] = ["pid", "wait"].map(|code| session.eval(Cell::new("script", code)));
        let pid = data(&pid.await.unwrap());
        assert_eq!(ended.await.unwrap().error.unwrap().limit.unwrap(), "max_memory_bytes");
        eventually("its processes end", || {
            processes().iter().all(|process| pid != process.session || process.is_zombie)
        });

        let missing =
            script("", Options::new().env("PATH", "/nowhere")).await.eval(Cell::new("script", "")).await.unwrap_err();
        assert!(
            missing.kind() == ErrorKind::KernelUnavailable && missing.to_string().ends_with("get it from us"),
            "{missing}"
        );
    });
}

#[apply(trial!)]
fn a_host_can_be_its_own_worker() {
    block_on(async {
        let program = std::env::current_exe().unwrap();
        let session = open(Options::new().out_of_process(true).worker_command([program.to_string_lossy()])).await;
        let outcome = session.eval(Cell::new("js", "typeof inputs").inputs(u64::MAX)).await.unwrap();
        assert_eq!(data(&outcome), "bigint");
        assert!(session.running()[0].pid.is_some_and(|pid| pid != std::process::id()));
    });
}
