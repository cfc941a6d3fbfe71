//! Tools from a real MCP server, written with the official Python SDK.

use evalcell::{CallStatus, Cell, ErrorKind, McpServer, Options, Registry, Session, State, Status};
use serde_json::{Value, json};

use crate::common::processes;
use crate::support::{Program, block_on, data, either, open, value};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/mcp_server.py");

fn server() -> McpServer {
    McpServer::new("python3").args([SERVER])
}

fn with(server: McpServer) -> Options {
    Options::new().mcp_server("my-db", server).start_timeout_ms(0)
}

async fn pid(session: &Session) -> Value {
    session.call("my-db.pid", json!({})).await.unwrap()
}

#[apply(trial!)]
#[each(["quickjs+mcp", "python+mcp", "node+mcp", "bun+mcp"])]
fn each_kind_of_result_reaches_the_cell(needs: &str) {
    let kernel = needs.trim_end_matches("+mcp");
    block_on(async {
        let session = open(with(server())).await;
        let python = "db = tools.my_db; [db.add(a=1, b=2), tools.call('my-db.greet-me', {'who': 'é'}), db.picture()]";
        let js =
            "const db = tools.my_db; [await db.add({a: 1, b: 2}), await db.greet_me({who: 'é'}), await db.picture()]";
        let outcome = session.eval(either(kernel, python, js)).await.unwrap();
        assert_eq!(data(&outcome), json!([{"sum": 3}, "hello é", ""]));
        assert_eq!(json!(outcome.displays), json!([{"image/png": "iVBORw0KGgo="}]));
        for (code, status, said) in
            [("db.fail()", CallStatus::Failed, "no such row"), ("db.add()", CallStatus::Refused, "tools.my_db.add(")]
        {
            let outcome = session.eval(Cell::new(kernel, code)).await.unwrap();
            assert!(
                outcome.calls[0].status == status && outcome.error.as_ref().unwrap().message.contains(said),
                "{outcome:?}"
            );
        }
    });
}

#[apply(trial!)]
#[each(["mcp"])]
fn the_lists_choose_tools_and_must_name_real_ones(_: &str) {
    block_on(async {
        let registry = Registry::new();
        let all = registry.open(with(server())).await.unwrap();
        assert_eq!(all.tools().len(), 8);
        let some = registry
            .open(with(server().allow(["add", "fail", "pid"]).parallel(["add"]).approval(["fail"])))
            .await
            .unwrap();
        some.set_tools([]).unwrap();
        let rules: Vec<_> = some.tools().into_iter().map(|tool| (tool.name, tool.parallel, tool.approval)).collect();
        assert_eq!(
            json!(rules),
            json!([["my-db.add", true, false], ["my-db.fail", false, true], ["my-db.pid", true, false]])
        );
        let kinds = "Promise.all([tools.my_db.die(), tools.my_db.fail()].map(call => call.catch(e => e.kind)))";
        assert_eq!(value(&some, Cell::new("js", kinds)).await, json!(["unknown_tool", "denied"]));
        let error = registry.open(with(server().allow(["ad"]))).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidParams && error.to_string().contains("nearest are add"), "{error}");
    });
}

#[apply(trial!)]
#[each(["mcp"])]
fn a_session_and_its_forks_have_a_server_of_their_own(_: &str) {
    block_on(async {
        let registry = Registry::new();
        let (first, second) = tokio::try_join!(registry.open(with(server())), registry.open(with(server()))).unwrap();
        let fork = first.fork(evalcell::ForkOptions::default()).await.unwrap().session;
        let own = pid(&first).await;
        assert_ne!(pid(&second).await, own);
        first.close().await;
        assert_eq!(pid(&fork).await, own);
    });
}

#[apply(trial!)]
#[each(["mcp"])]
fn sessions_use_one_shared_server_until_the_last_closes(_: &str) {
    block_on(async {
        let registry = Registry::new();
        let open = || registry.open(with(server().shared(true)));
        let (first, second) = tokio::try_join!(open(), open()).unwrap();
        let shared = pid(&first).await;
        first.close().await;
        assert_eq!(value(&second, Cell::new("js", "tools.my_db.pid()")).await, shared);
        second.close().await;
        let shared: u32 = shared.as_str().unwrap().parse().unwrap();
        assert!(processes().iter().all(|process| process.pid != shared));
    });
}

#[apply(trial!)]
#[each(["mcp"])]
fn a_server_that_dies_is_started_again(_: &str) {
    block_on(async {
        let session = open(with(server())).await;
        let first = pid(&session).await;
        let outcome = session.eval(Cell::new("js", "let v = 1; await tools.my_db.die()")).await.unwrap();
        let message = outcome.error.unwrap().message;
        assert!(
            outcome.state == State::Kept && message.contains("exit code 9") && message.contains("dying on purpose"),
            "{message}"
        );
        assert_ne!(value(&session, Cell::new("js", "v && tools.my_db.pid()")).await, first);
    });
}

#[apply(trial!)]
#[each(["mcp"])]
fn a_call_that_hangs_is_cancelled_at_the_server(_: &str) {
    block_on(async {
        let session = open(with(server()).call_timeout_ms(2000)).await;
        let outcome = session.eval(Cell::new("js", "await tools.my_db.hang()")).await.unwrap();
        assert_eq!((outcome.status, outcome.calls[0].status), (Status::Error, CallStatus::Unsettled));
        assert!(outcome.error.unwrap().message.contains("server is up"));
        session.call("my-db.cancelled", json!({})).await.unwrap();
    });
}

#[apply(trial!)]
#[each(["mcp"])]
fn the_usual_configuration_file_is_read(_: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let servers = json!({"db": {"type": "stdio", "command": "python3", "args": [SERVER], "autoApprove": []}, "web": {"url": "x", "disabled": true}});
    std::fs::write(&file, format!("\u{feff}{}", json!({"theme": "dark", "mcpServers": servers}))).unwrap();
    let mut program =
        Program::start(&["eval", "--mcp-config", file.path().to_str().unwrap(), "tools.db.add({a: 1, b: 2})"]);
    assert_eq!((&*program.line(), program.exit_code()), ("{ sum: 3 }\n", Some(0)));
}

#[apply(trial!)]
fn a_required_server_that_does_not_start_says_why() {
    let shell = |script| McpServer::new("sh").args(["-c", script]).required(true);
    for (options, said) in [
        (with(McpServer::new("no-such-server").required(true)), ["no-such-server", "No such file"]),
        (with(shell("echo bad key >&2; exit 3")), ["exit code 3", "bad key"]),
        (with(shell("echo usage: x KEY")), ["exit code 0", "usage: x KEY"]),
        (with(shell("true").cwd("/no/such/folder")), ["`cwd`", "/no/such/folder"]),
        (with(shell("exec sleep 60")).start_timeout_ms(100), ["my-db", "start_timeout_ms"]),
    ] {
        let error = block_on(Registry::new().open(options)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::StartFailed && said.iter().all(|part| error.to_string().contains(part)),
            "{error}"
        );
    }
}

#[apply(trial!)]
fn a_session_that_is_opening_holds_up_only_itself() {
    let folder = tempfile::tempdir().unwrap();
    let waits = json!({"command": "sh", "args": ["-c", "until [ -e go ]; do sleep 0.01; done"], "cwd": folder.path(), "required": true});
    let mut server = Program::start(&["serve"]);
    server.send(1, "open", json!({"session": "slow", "mcp_servers": {"waits": waits}}));
    server.send(2, "eval", json!({"session": "slow", "lang": "js", "code": "1"}));
    assert_eq!(server.ask("eval", json!({"lang": "js", "code": "1"}))["id"], 0);
    std::fs::write(folder.path().join("go"), "").unwrap();
    assert_eq!(
        [server.message(), server.message()].map(|reply| reply["error"]["data"]["kind"].clone()),
        ["start_failed", "unknown_session"]
    );
}
