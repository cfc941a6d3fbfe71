//! Tools from Rust and from a client, and the gate between them and cells.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use evalcell::{
    Approval, CallStatus, Cell, ErrorKind, Options, Registry, Status, Tool, ToolCall, ToolError, ToolErrorKind,
    ToolOutput, ToolSpec, async_trait,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::common::KERNELS;
use crate::support::{Program, block_on, data, either, open, value};

#[derive(Deserialize)]
struct Pair {
    a: i64,
    b: i64,
}

fn add() -> impl Tool {
    ToolSpec::new("add")
        .handler(|Pair { a, b }| async move { a.checked_add(b).ok_or(ToolError::new("too large").code("overflow")) })
}

fn echo(spec: ToolSpec) -> impl Tool {
    spec.handler(|args: Value| async { Ok(args) })
}

fn js(code: &str) -> Cell {
    Cell::new("js", code)
}

#[apply(trial!)]
fn a_closure_takes_and_gives_serde_types() {
    block_on(async {
        let session = open(Options::new().tool(add())).await;
        assert_eq!(session.call("add", json!({"a": 40, "b": 2})).await, Ok(json!(42)));
        assert_eq!(
            session.call("add", json!({"a": i64::MAX, "b": 1})).await.unwrap_err().code,
            Some(json!("overflow"))
        );
        let call = session.eval(js("tools.add({a: 1})")).await.unwrap().calls.remove(0);
        assert_eq!((call.status, call.kind), (CallStatus::Refused, Some(ToolErrorKind::InvalidArgs)));
    });
}

#[apply(trial!)]
#[each(KERNELS)]
fn a_tool_that_panics_fails_that_call_alone(kernel: &str) {
    block_on(async {
        let broken =
            ToolSpec::new("broken").handler(|args: Value| async move { Ok(args.as_u64().expect("on purpose")) });
        let session = open(Options::new().tool(broken).tool(add())).await;
        let python = "try: tools.broken()\nexcept ToolError as e: said = str(e)\n[said, tools.add(a=1, b=1)]";
        let outcome = session
            .eval(either(kernel, python, "[await tools.broken().catch(e => e.message), await tools.add({a: 1, b: 1})]"))
            .await
            .unwrap();
        assert!(data(&outcome)[0].as_str().unwrap().contains("on purpose") && data(&outcome)[1] == 2);
        assert_eq!(outcome.calls[0].status, CallStatus::Failed);
    });
}

#[apply(trial!)]
fn serial_calls_run_in_order_on_many_threads() {
    tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap().block_on(async {
        let events = Arc::new(Mutex::new(Vec::new()));
        let seen = events.clone();
        let step = ToolSpec::new("step").handler(move |n: u32| {
            let events = events.clone();
            async move {
                events.lock().push(n);
                tokio::task::yield_now().await;
                events.lock().push(n);
                Ok(())
            }
        });
        let session = open(Options::new().tool(step)).await;
        session.eval(js("for (let n = 0; n < 200; n++) tools.step(n)")).await.unwrap();
        assert_eq!(*seen.lock(), (0..400).map(|event| event / 2).collect::<Vec<_>>());
    });
}

/// Never answers, and reports its start and its cancel.
struct Watchful(mpsc::UnboundedSender<&'static str>);

#[async_trait]
impl Tool for Watchful {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("wait")
    }

    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError> {
        self.0.send("started")?;
        call.cancelled().await;
        self.0.send("cancelled")?;
        std::future::pending().await
    }
}

#[apply(trial!)]
fn a_cancel_reaches_the_tool() {
    block_on(async {
        let (reports, mut heard) = mpsc::unbounded_channel();
        let session = open(Options::new().tool(Watchful(reports))).await;
        let run = session.eval(js("await tools.wait()"));
        assert_eq!(heard.recv().await, Some("started"));
        run.canceller().cancel();
        let outcome = run.await.unwrap();
        assert_eq!((outcome.status, outcome.calls[0].status), (Status::Cancelled, CallStatus::Unsettled));
        assert_eq!(heard.recv().await, Some("cancelled"));

        let call = tokio::spawn(session.call("wait", json!({})));
        assert_eq!(heard.recv().await, Some("started"));
        session.close().await;
        assert!(call.await.unwrap().is_err());
        assert_eq!(heard.recv().await, Some("cancelled"));
    });
}

#[apply(trial!)]
fn waiting_for_approval_spends_no_clock() {
    block_on(async {
        let guarded = || echo(ToolSpec::new("guarded").approval(true));
        let slow = |call: ToolCall| async move {
            tokio::time::sleep(Duration::from_millis(1500)).await;
            if call.args == 1 { Approval::Approved } else { Approval::Denied("not that".into()) }
        };
        let session = open(
            Options::new().tool(guarded()).approver(slow).timeout_ms(1000).deadline_ms(1000).call_timeout_ms(1000),
        )
        .await;
        assert_eq!(value(&session, js("tools.guarded(1)")).await, 1);
        let alone = open(Options::new().tool(guarded())).await.call("guarded", json!(1)).await.unwrap_err();
        assert!(alone.kind == ToolErrorKind::Denied && alone.message.contains("no approver"), "{alone}");
    });
}

#[apply(trial!)]
fn bad_definitions_are_refused_at_open_with_no_fetch() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{}").unwrap();
    let with_schema = |schema| Options::new().tool(echo(ToolSpec::new("mine").input_schema(schema)));
    for (options, said) in [
        (with_schema(json!({"type": "integr"})), "input_schema of `mine`"),
        (with_schema(json!({"$ref": format!("http://{}/s.json", listener.local_addr().unwrap())})), "$ref"),
        (with_schema(json!({"$ref": format!("file://{}", file.path().display())})), "$ref"),
        (Options::new().tool(add()).tool(add()), "two tools"),
        (Options::new().tool(echo(ToolSpec::new("lambda").global(true))), "reserved"),
        (Options::new().finishers(["fetch"]), "reserved"),
        (Options::new().finishers(["x; y"]), "identifier"),
        (Options::new().max_concurrent_calls(0), "max_concurrent_calls"),
    ] {
        let error = block_on(Registry::new().open(options)).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidParams && error.to_string().contains(said), "{error}");
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[apply(trial!)]
fn an_oversized_result_is_spilled_whole() {
    block_on(async {
        let folder = tempfile::tempdir().unwrap();
        let large = ToolSpec::new("large").handler(|_: Value| async { Ok(vec![7; 100]) });
        let session = open(Options::new().tool(large).max_result_bytes(50).spill_dir(folder.path())).await;
        let message = session.call("large", json!({})).await.unwrap_err().message;
        assert!(message.contains("201 bytes, and max_result_bytes is 50"), "{message}");
        assert_eq!(
            std::fs::read_to_string(message.rsplit(' ').next().unwrap()).unwrap(),
            json!(vec![7; 100]).to_string()
        );
    });
}

#[apply(trial!)]
fn the_call_log_has_the_format_of_its_fixture() {
    const FIXTURE: &str = include_str!("../fixtures/call-log-v1.jsonl");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, FIXTURE).unwrap();
    block_on(async {
        let session = open(Options::new().tool(add()).call_log(file.path())).await;
        session.eval(js("tools.add({a: 1, b: 2})")).await.unwrap();
        assert!(session.call("nope", json!([])).await.is_err());
    });
    let steady = |text: &str| -> Vec<Value> {
        let mut lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for line in &mut lines {
            assert!(["time_ms", "call_id", "duration_ms"].iter().all(|key| line[key].take().is_number()));
        }
        lines
    };
    assert_eq!(steady(std::fs::read_to_string(&file).unwrap().strip_prefix(FIXTURE).unwrap()), steady(FIXTURE));
}

#[apply(trial!)]
fn instructions_have_signatures_in_each_language() {
    let input = json!({
        "type": "object",
        "properties": {
            "q": {"type": "string", "description": "What to find"},
            "order": {"enum": ["new", "old"], "default": "new"},
            "within": {"anyOf": [{"$ref": "#/$defs/span"}, {"type": "null"}]},
        },
        "required": ["q"],
        "$defs": {"span": {"properties": {"from": {"type": "integer"}, "not": {"$ref": "#/$defs/tags"}}, "required": ["from"]}, "tags": {"type": "array", "items": {"type": "string"}}},
    });
    let find = ToolSpec::new("find-rows")
        .description("Searches.")
        .input_schema(input)
        .output_schema(json!({"type": "array", "items": {"type": "number"}}));
    let endless = ToolSpec::new("import").input_schema(json!({"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}}}));
    let session = block_on(open(Options::new().tool(echo(find)).tool(echo(endless))));
    let [python, js] = ["py", "js"].map(|lang| session.instructions(lang, None).unwrap());
    let signature = r#"tools.find_rows(*, q: str, order: Literal["new", "old"] = "new", within: {"from": int, "not": NotRequired[list[str]]} | None = ...) -> list[float]"#;
    assert!(
        python.contains(&format!("{signature}\n    Searches.\n    q: What to find\n    order: (default \"new\")\ntools.call(\"import\", *, a: ")),
        "{python}"
    );
    let signature = r#"tools.find_rows(args: { q: string; order?: "new" | "old" /* = "new" */; within?: { from: number; not?: string[] } | null }): Promise<number[]>"#;
    assert!(js.contains(signature) && js.contains("no files") && js.contains("30000 ms"), "{js}");
}

#[apply(trial!)]
fn instructions_fall_back_to_names_and_then_to_search() {
    let tools = (0..60).map(|n| echo(ToolSpec::new(format!("tool_{n}")).description("A long description. ".repeat(9))));
    let session = block_on(open(tools.fold(Options::new(), Options::tool)));
    for (most, names, signatures) in
        [(3000, true, true), (1500, true, false), (900, true, false), (400, false, false), (60, false, false)]
    {
        let text = session.instructions("python", Some(most)).unwrap();
        assert!(
            text.chars().count() <= most && text.contains("tools.search") && !text.contains("long description"),
            "{text}"
        );
        assert_eq!((text.contains("tool_59"), text.contains("tools.tool_59(")), (names, signatures), "{text}");
    }
}

#[apply(trial!)]
#[each(["python"])]
fn spans_cover_cells_and_calls_without_their_text(_: &str) {
    #[derive(Clone, Default)]
    struct Text(Arc<Mutex<String>>);
    impl std::io::Write for Text {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0
                .lock()
                .write_str(&String::from_utf8_lossy(bytes))
                .map(|()| bytes.len())
                .map_err(std::io::Error::other)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let text = Text::default();
    let closes = tracing_subscriber::fmt::format::FmtSpan::CLOSE;
    let writer = text.clone();
    // For the whole process: `tracing` can miss a thread's own subscriber when other threads have none.
    tracing_subscriber::fmt().with_span_events(closes).with_writer(move || writer.clone()).init();
    block_on(async {
        let options = Options::new()
            .tool(echo(ToolSpec::new("traced")))
            .name("watched")
            .grace_ms(50)
            .kernel("spanned", evalcell::KernelOptions::new().driver("js"));
        let session = open(options).await;
        session.eval(Cell::new("spanned", "tools.traced('a secret')")).await.unwrap();
        let deaf = "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass";
        session.eval(Cell::new("python", "import os; os._exit(3)")).await.unwrap();
        session.eval(Cell::new("python", deaf).timeout(Duration::from_secs(1))).await.unwrap();
        session.close().await;
    });
    let text = text.0.lock();
    for event in ["started", "crashed", "killed"] {
        assert!(text.contains(&format!(r#"kernel {event} session="watched" kernel="python""#)), "{event}");
    }
    assert!(text.lines().any(|line| line.contains(r#"cell{kernel="spanned" cell=1 status=ok state=kept}"#)));
    assert!(text.lines().any(|line| line.contains("spanned") && line.contains(r#":call{name="traced""#)));
    assert!(!text.contains("a secret"));
}

#[apply(trial!)]
fn a_client_hears_of_a_cancel_and_its_late_answer_goes_nowhere() {
    let mut server = Program::start(&["serve"]);
    server.ask("open", json!({"tools": [{"name": "slow"}]}));
    server.send(1, "eval", json!({"lang": "js", "code": "v = await tools.slow([1])"}));
    let request = server.message();
    let call_id = &request["params"]["call_id"];
    assert_eq!(
        request["params"],
        json!({"session": "default", "kernel": "quickjs", "cell": 1, "call_id": call_id, "name": "slow", "args": [1]})
    );
    server.ask("cancel", json!({"id": 1}));
    assert_eq!(server.message(), json!({"jsonrpc": "2.0", "method": "tool_cancelled", "params": {"call_id": call_id}}));
    assert_eq!(server.message()["result"]["calls"][0]["status"], "unsettled");
    server.write(format!("{}\n", json!({"jsonrpc": "2.0", "id": request["id"], "result": null})).as_bytes());
    assert_eq!(server.ask("eval", json!({"lang": "js", "code": "typeof v"}))["result"]["value"]["json"], "undefined");
}

#[apply(trial!)]
fn calls_fail_once_the_clients_input_has_ended() {
    let mut server = Program::start(&["serve"]);
    server.ask("open", json!({"tools": [{"name": "slow"}]}));
    assert_eq!(
        server.ask("eval", json!({"lang": "js", "code": "await tools.slow().catch(() => tools.slow())"}))["method"],
        "tool"
    );
    server.child.stdin = None;
    let calls = server.message()["result"]["calls"].take();
    assert_eq!([&calls[0]["status"], &calls[1]["status"]], ["failed", "refused"]);
    assert_eq!(server.exit_code(), Some(0));
}
