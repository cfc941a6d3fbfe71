//! Shows a cell's output as it happens, cancels the cell, and finds its variables still there.
//!
//! Run it with `cargo run --example stream`.

use evalcell::{Cell, Error, Options, Registry, Status};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let session = Registry::new().open(Options::new()).await?;

    let counter = "let n = 0; for (;;) { console.log(++n); await new Promise(done => setTimeout(done, 50)) }";
    let (run, mut chunks) = session.stream(Cell::new("js", counter));
    let canceller = run.canceller();
    while let Some(chunk) = chunks.next().await {
        print!("{}", chunk.text);
        if chunk.text.contains('3') {
            canceller.cancel();
        }
    }
    assert_eq!(run.await?.status, Status::Cancelled);

    let outcome = session.eval(Cell::new("js", "n >= 3")).await?;
    assert_eq!(outcome.value.and_then(|value| value.json), Some(true.into()));
    session.close().await;
    Ok(())
}
