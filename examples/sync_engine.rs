//! A synchronous `execute(source, &mut host)` engine, for an agent that has no async runtime.

use std::collections::HashMap;

use evalcell::{BlockingSession, Cell, Error, Options, ToolSpec};
use serde_json::{Value, json};

#[derive(Default)]
struct Host {
    prices: HashMap<String, u32>,
    lookups: u32,
}

struct Engine(BlockingSession);

impl Engine {
    fn execute(&self, source: &str, host: &mut Host) -> Result<Value, Error> {
        let tools = [ToolSpec::new("price").sync(true).global(true)];
        let outcome = self.0.eval_with(Cell::new("js", source), &tools, |call| {
            host.lookups += 1;
            Ok(json!({"cents": host.prices.get(&call.args_as::<String>()?).ok_or("no such item")?}))
        })?;
        outcome.value_as()
    }
}

fn main() -> Result<(), Error> {
    let engine = Engine(BlockingSession::open(Options::new().finishers(["final"]))?);
    let mut host = Host { prices: [("tea".into(), 40), ("jam".into(), 2)].into(), ..Host::default() };
    engine.execute("const cents = (item) => price(item).cents", &mut host)?;
    let total = engine.execute("final(cents('tea') + cents('jam'))", &mut host)?;
    assert_eq!((total, host.lookups), (json!(42), 2));
    Ok(())
}
