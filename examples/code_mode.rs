//! Code mode: one cell makes many tool calls, and only the answer goes back to the model.
//!
//! Run it with `cargo run --example code_mode`.

use evalcell::{Cell, Error, Options, Registry, ToolError, ToolSpec};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Deserialize)]
struct Lookup {
    id: u32,
}

#[derive(Serialize)]
struct Order {
    id: u32,
    total: u32,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let get_order = ToolSpec::new("get_order")
        .description("Fetches one order, with its total in cents.")
        .input_schema(json!({"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}))
        .parallel(true)
        .handler(|Lookup { id }| async move {
            if id > 50 {
                Err(ToolError::new("there is no such order").code("not_found"))
            } else {
                Ok(Order { id, total: id * 37 % 101 })
            }
        });
    let session = Registry::new().open(Options::new().tool(get_order).finishers(["answer"])).await?;

    // This goes into the model's prompt, and the cell is what it might write back.
    println!("{}\n", session.instructions("js", None)?);
    let code = "const orders = await Promise.all(inputs.map(id => tools.get_order({id})))
                answer(orders.reduce((a, b) => (b.total > a.total ? b : a)))";
    let outcome = session.eval(Cell::new("js", code).inputs((1..=50).collect::<Vec<_>>())).await?;

    let finish = outcome.finish.expect("the cell called `answer`");
    assert_eq!(finish.args, [json!({"id": 30, "total": 100})]);
    println!("{} calls gave {}", outcome.calls.len(), finish.args[0]);
    session.close().await;
    Ok(())
}
