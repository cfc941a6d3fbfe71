//! Large data: its bounds, its order, and that it arrives as small data does.

use std::time::Duration;

use evalcell::{
    CallStatus, Cell, ErrorKind, Options, Status, Tool, ToolCall, ToolError, ToolErrorKind, ToolOutput, ToolSpec,
    async_trait,
};
use serde_json::{Value, json};

use crate::common::KERNELS;
use crate::support::{Program, block_on, data, either, open, spinning, value};

struct Echo;

#[async_trait]
impl Tool for Echo {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("echo").input_schema(json!({"type": "array", "items": {"required": ["id"]}}))
    }

    async fn call(&self, call: ToolCall) -> Result<ToolOutput, ToolError> {
        Ok(call.args.into())
    }
}

/// About 200 KB, which is parsed on another thread.
fn rows() -> Value {
    (0..10_000).map(|id| json!({"id": id, "x": "é"})).collect()
}

#[apply(trial!)]
#[each(KERNELS)]
fn it_arrives_whole_by_every_way(kernel: &str) {
    block_on(async {
        let session = open(Options::new().tool(Echo).finishers(["done"]).redact(["hunter2"])).await;
        let mut sent = rows();
        sent[1] = json!({"id": u64::MAX, "$serde_json::private::RawValue": "hunter2"});
        sent[2] = json!({"$serde_json::private::RawValue": 1, "id": -(1_i64 << 53)});
        session.set(kernel, "rows", sent.clone()).await.unwrap();
        assert_eq!(session.get(kernel, "rows").await.unwrap(), sent);

        let cell = either(
            kernel,
            "print(1); display({'application/json': inputs}, raw=True); print(2); done(tools.echo(rows))",
            "console.log(1); display({'application/json': inputs}, {raw: true}); console.log(2); done(await tools.echo(rows))",
        )
        .inputs(sent.clone());
        sent[1]["$serde_json::private::RawValue"] = json!("[redacted]");
        let (run, mut chunks) = session.stream(cell.clone());
        let mut shown = Vec::new();
        while let Some(chunk) = chunks.next().await {
            shown.push(chunk.display.map_or(chunk.text.into(), |bundle| bundle["application/json"].clone()));
        }
        assert_eq!(shown, [json!("1\n"), sent.clone(), json!("2\n")]);
        let outcome = run.await.unwrap();
        assert_eq!((&outcome.displays[0]["application/json"], &outcome.finish.unwrap().args[0]), (&sent, &sent));

        let raw = session.eval(cell).raw().await.unwrap();
        let text = |json: serde_json::Result<String>| json.unwrap();
        assert_eq!(text(serde_json::to_string(&raw)), text(serde_json::to_string(&raw.clone().into_outcome())));
        assert!(raw.abridged().render().contains(r#"[{"id":0,"x":"é"},"#));

        let bad =
            session.eval(either(kernel, "tools.echo(rows + [{}])", "await tools.echo([...rows, {}])")).await.unwrap();
        assert_eq!((bad.calls[0].status, bad.calls[0].kind), (CallStatus::Refused, Some(ToolErrorKind::InvalidArgs)));
        assert!(bad.error.unwrap().message.contains("/10000: \"id\" is a required property"));
    });
}

#[apply(trial!)]
#[each(["python"])]
fn a_display_just_before_a_crash_is_kept(kernel: &str) {
    block_on(async {
        let cell = Cell::new(kernel, "display({'application/json': inputs}, raw=True); import os; os._exit(3)");
        let outcome = open(Options::new()).await.eval(cell.inputs(rows())).await.unwrap();
        assert_eq!((outcome.status, &outcome.displays[0]["application/json"]), (Status::Crashed, &rows()));
        assert!(outcome.error.unwrap().message.contains("exit code 3"));
    });
}

#[apply(trial!)]
fn queued_data_has_a_bound_that_frees_as_it_is_used() {
    block_on(async {
        let session = open(Options::new().max_pending_bytes(1000)).await;
        let busy = spinning(&session, "js").await;
        let text = json!("x".repeat(300));
        let queued = session.eval(Cell::new("js", "inputs.length").inputs(text.clone()));
        let set = session.set("js", "a", text.clone());
        let refusal = session.set("js", "b", text.clone()).await.unwrap_err();
        assert!(refusal.kind() == ErrorKind::TooMany && refusal.to_string().contains("max_pending_bytes"), "{refusal}");
        let without_data = session.eval(Cell::new("js", "a.length"));
        drop(busy);
        set.await.unwrap();
        assert_eq!([queued.await, without_data.await].map(|outcome| data(&outcome.unwrap())), [300, 300]);
        session.set("js", "b", json!("x".repeat(5000))).await.unwrap();
    });
}

#[apply(trial!)]
fn calls_in_flight_have_a_bound() {
    block_on(async {
        let release = tokio_util::sync::CancellationToken::new();
        let released = release.clone();
        let slow = ToolSpec::new("slow").handler(move |_: String| {
            let released = released.clone();
            async move {
                released.cancelled().await;
                Ok::<_, ToolError>(())
            }
        });
        let session = open(Options::new().max_pending_bytes(1000).tool(slow)).await;
        let code = "calls = Promise.allSettled([1, 2, 3, 4].map(() => tools.slow('x'.repeat(400)))); print(); (await calls).map((c) => c.reason?.kind ?? 'ok')";
        let (run, mut chunks) = session.stream(Cell::new("js", code));
        chunks.next().await;
        release.cancel();
        assert_eq!(data(&run.await.unwrap()), json!(["ok", "ok", "ok", "over_budget"]));
        assert_eq!(value(&session, Cell::new("js", "await tools.slow('x'.repeat(400))")).await, Value::Null);
    });
}

#[apply(trial!)]
fn a_paused_request_waits_and_can_be_cancelled() {
    block_on(async {
        let session = open(Options::new()).await;
        let (pause, flag) = tokio::sync::watch::channel(true);
        let paused = session.paused_while(flag);
        let cancelled = paused.eval(Cell::new("js", "x = 1"));
        let behind = session.eval(Cell::new("js", "typeof x"));
        let mut waiting = paused.eval(Cell::new("js", "2"));
        cancelled.canceller().cancel();
        assert_eq!(data(&behind.await.unwrap()), "undefined");
        assert!(tokio::time::timeout(Duration::from_millis(50), &mut waiting).await.is_err());
        pause.send_replace(false);
        assert_eq!(data(&waiting.await.unwrap()), 2);
    });
}

#[apply(trial!)]
fn a_client_that_does_not_read_stops_its_queued_cells() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let mut server = Program::start(&["serve", "--call-log", log.to_str().unwrap()]);
    // Each refused call is a line in the log, which counts the cells that have run.
    let code = "display({'text/plain': 'x'.repeat(8 << 20)}, {raw: true}); tools.no().catch(() => {})";
    let requests = (0..16)
        .map(|id| json!({"id": id, "method": "eval", "params": {"lang": "js", "code": code}}).to_string() + "\n");
    server.write(requests.collect::<String>().as_bytes());
    let ran = || std::fs::read_to_string(&log).unwrap_or_default().lines().count();
    crate::common::eventually("64 MiB are unread", || ran() >= 8);
    std::thread::sleep(Duration::from_secs(3));
    assert!(ran() < 14, "{}", ran());
    assert_eq!((0..16).filter(|_| server.line().len() > 8 << 20).count(), 16);
}

#[apply(trial!)]
fn a_large_request_keeps_its_place_among_its_sessions() {
    let mut server = Program::start(&["serve"]);
    let requests = [
        ("set", json!({"lang": "js", "value": rows(), "name": "rows"})),
        ("fork", json!({"into": "b"})),
        ("eval", json!({"lang": "js", "code": "rows.length", "session": "b"})),
        ("eval", json!({"lang": "js", "code": "for (;;) {}", "inputs": rows()})),
        ("cancel", json!({"id": 3})),
        ("set", json!({"lang": "js", "value": {"$serde_json::private::RawValue": 1}, "name": "odd", "session": "c"})),
    ];
    for (id, (method, params)) in (0..).zip(requests) {
        server.send(id, method, params);
    }
    server.child.stdin = None;
    let mut replies: Vec<_> = (0..6).map(|_| server.message()).collect();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    assert_eq!(replies[2]["result"]["value"]["json"], 10_000, "{replies:?}");
    assert_eq!(replies[3]["result"]["status"], "cancelled");
    assert_eq!(replies[5]["error"]["data"]["kind"], "unknown_session");
}

#[apply(trial!)]
fn the_oldest_spill_files_make_room_and_no_others() {
    block_on(async {
        let folder = tempfile::tempdir().unwrap();
        let own = folder.path().join("cell-1-notes.json");
        std::fs::write(&own, vec![0; 50_000]).unwrap();
        let options = Options::new().spill_dir(folder.path()).max_stdout_bytes(10);
        let session = open(options.max_spill_bytes(10_000).max_total_spill_bytes(35_000)).await;
        let mut files = Vec::new();
        for age in (1..=5).rev() {
            let file =
                session.eval(Cell::new("js", "print('x'.repeat(20000))")).await.unwrap().spill.unwrap().stdout.unwrap();
            // The file system's clock is too coarse to tell them apart.
            std::fs::File::open(&file)
                .unwrap()
                .set_modified(std::time::SystemTime::now() - Duration::from_secs(age))
                .unwrap();
            files.push(file);
        }
        assert_eq!(files.iter().map(|file| file.exists()).collect::<Vec<_>>(), [false, false, true, true, true]);
        assert!(own.exists());
    });
}
