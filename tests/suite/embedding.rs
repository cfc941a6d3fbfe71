//! The parts of the API that put the library inside another Rust program.

use std::time::Duration;

use anyhow::Context;
use evalcell::{
    BlockingSession, CallStatus, Cell, ErrorKind, Options, State, Status, Tool, ToolCall, ToolError, ToolErrorKind,
    ToolSpec,
};
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::common::KERNELS;
use crate::support::{block_on, either, open};

#[apply(trial!)]
#[each(KERNELS)]
fn a_tool_borrows_the_callers_state_for_one_cell(kernel: &str) {
    let own = ToolSpec::new("one").sync(true).handler(|_: Value| async { Ok(1) });
    let session = BlockingSession::open(Options::new().tool(own)).unwrap();
    let lent = [ToolSpec::new("push").sync(true).global(true)];
    let mut seen = std::rc::Rc::new(Vec::new());
    let outcome = session.eval_with(Cell::new(kernel, "push(tools.one()) + push(5)"), &lent, |call| {
        std::rc::Rc::make_mut(&mut seen).push(call.args_as::<u8>()?);
        Ok(seen.len().into())
    });
    assert_eq!((outcome.unwrap().value_as::<u8>().unwrap(), &seen[..]), (3, &[1, 5][..]));
    let later = session.eval(either(kernel, "tools.push(1)", "await tools.push(1)")).unwrap();
    assert_eq!(later.calls[0].kind, Some(ToolErrorKind::UnknownTool));
    session.wait(async |session| session.set(kernel, "x", json!(7)).await).unwrap();
    assert_eq!(session.eval(Cell::new(kernel, "x")).unwrap().value_as::<u8>().unwrap(), 7);
}

#[apply(trial!)]
fn a_slow_borrowing_tool_is_cancelled_and_may_use_another_session() {
    let session = BlockingSession::open(Options::new().call_timeout_ms(50)).unwrap();
    let other = BlockingSession::open(Options::new()).unwrap();
    let outcome = session.eval_with(Cell::new("js", "tools.slow()"), &[ToolSpec::new("slow").sync(true)], |call| {
        while !call.is_cancelled() {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(other.eval(Cell::new("js", "1"))?.value_as()?)
    });
    assert_eq!(outcome.unwrap().calls[0].status, CallStatus::Unsettled);
}

#[apply(trial!)]
fn a_blocking_session_works_on_a_runtimes_thread_too() {
    block_on(async {
        let session = BlockingSession::open(Options::new()).unwrap();
        for n in 0..200 {
            assert_eq!(session.eval(Cell::new("js", n.to_string())).unwrap().value_as::<u8>().unwrap(), n);
        }
    });
}

#[derive(Deserialize, JsonSchema)]
struct Order {
    /// What to buy.
    item: String,
    counts: Vec<u8>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Receipt {
    total: u8,
}

fn buy() -> impl Tool {
    ToolSpec::new("buy").typed(async |Order { item, counts }| {
        match &*item {
            "anyhow" => _ = "x".parse::<u8>().context("no price")?,
            "boxed" => Err(Box::<dyn std::error::Error>::from("no stock"))?,
            "coded" => Err(ToolError::new("no").code("E_NO"))?,
            _ => {}
        }
        Ok(Receipt { total: counts.iter().sum() })
    })
}

#[apply(trial!)]
fn a_typed_tool_has_its_types_schemas_and_takes_any_error() {
    block_on(async {
        let session = open(Options::new().tool(buy())).await;
        let prompt = session.instructions("js", None).unwrap();
        assert!(
            prompt.contains("buy(args: { item: string; counts: number[] }): Promise<{ total: number }>"),
            "{prompt}"
        );
        assert!(prompt.contains("What to buy."));
        let bought = session.eval(Cell::new("js", "await tools.buy('tea', [1, 2])")).await.unwrap();
        assert_eq!(bought.value_as::<Receipt>().unwrap(), Receipt { total: 3 });
        let failure =
            async |item| buy().call(ToolCall::new("buy", json!({"item": item, "counts": []}))).await.unwrap_err();
        assert_eq!(failure("anyhow").await.message, "no price: invalid digit found in string");
        assert_eq!(failure("boxed").await.message, "no stock");
        assert_eq!(failure("coded").await.code, Some(json!("E_NO")));
        let wrong = buy().call(ToolCall::new("buy", json!({"item": "", "counts": [1, "2"]}))).await.unwrap_err();
        assert!(wrong.kind == ToolErrorKind::InvalidArgs && wrong.message.starts_with("counts[1]: "), "{wrong:?}");
    });
}

#[apply(trial!)]
fn a_typed_value_says_why_there_is_none() {
    let session = BlockingSession::open(Options::new().finishers(["final"])).unwrap();
    let receipt = |code| session.eval(Cell::new("js", code)).unwrap().value_as::<Option<Receipt>>();
    assert_eq!(receipt("final({total: 1}); 2").unwrap(), Some(Receipt { total: 1 }));
    assert_eq!(receipt("let x").unwrap(), None);
    for (code, said) in
        [("({total: -1})", "total: "), ("new Map()", "not plain data"), ("null.x", "as error, with TypeError")]
    {
        let error = receipt(code).unwrap_err();
        assert!(error.kind() == ErrorKind::NotTransferable && error.to_string().contains(said), "{error}");
    }
}

#[apply(trial!)]
fn chunks_are_a_stream() {
    block_on(async {
        let session = open(Options::new()).await;
        let (run, chunks) = session.stream(Cell::new("js", "for (let n = 0; n < 50000; n++) console.log('ab')"));
        let (outcome, text) = tokio::join!(run, chunks.map(|chunk| chunk.text).collect::<String>());
        assert_eq!((outcome.unwrap().status, text), (Status::Ok, "ab\n".repeat(50_000)));
    });
}

#[apply(trial!)]
fn statuses_print_as_their_json_does() {
    let words = format!("{} {} {} {}", Status::Timeout, State::RolledBack, CallStatus::Unsettled, ErrorKind::StateLost);
    assert_eq!(words, "timeout rolled_back unsettled state_lost");
}

#[apply(trial!)]
fn a_prelude_names_its_fault_and_an_unknown_language() {
    let start = |options: Options| BlockingSession::open(options)?.eval(Cell::new("js", "1"));
    for (options, kind, said) in [
        (Options::new().prelude("js", "\nnull.x"), ErrorKind::StartFailed, "(line 2)"),
        (Options::new().prelude("js", "await tools.x()"), ErrorKind::StartFailed, "only be called while a cell runs"),
        (Options::new().prelude("js", "for (;;) {}").start_timeout_ms(500), ErrorKind::StartFailed, "start_timeout_ms"),
        (Options::new().prelude("pyhton", "1"), ErrorKind::InvalidParams, "`pyhton`"),
    ] {
        let error = start(options).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(said), "{error}");
    }
}
