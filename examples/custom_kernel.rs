//! A kernel of your own: a stack calculator. The session gives it timeouts, bounds and respawn.
//!
//! Run it with `cargo run --example custom_kernel`.

use std::time::Duration;

use evalcell::{
    Capability, Cell, CellError, Error, Exit, Instance, Job, Kernel, Launch, Options, Output, Registry, Reply, State,
    Status, Stream, Value, async_trait,
};

struct Calculator;

struct Stack {
    numbers: Vec<f64>,
    output: Output,
}

#[async_trait]
impl Kernel for Calculator {
    fn language(&self) -> &'static str {
        "rpn"
    }

    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Interrupt]
    }

    async fn start(&self, launch: Launch) -> Result<Box<dyn Instance>, Error> {
        Ok(Box::new(Stack { numbers: Vec::new(), output: launch.output().clone() }))
    }
}

#[async_trait]
impl Instance for Stack {
    async fn run(&mut self, job: Job) -> Result<Reply, Exit> {
        for word in job.code().split_whitespace() {
            match (word, word.parse(), &self.numbers[..]) {
                (_, Ok(number), _) => self.numbers.push(number),
                ("+" | "*", _, &[.., a, b]) => {
                    self.numbers.truncate(self.numbers.len() - 2);
                    self.numbers.push(if word == "+" { a + b } else { a * b });
                }
                ("print", _, numbers) => self.output.write(Stream::Stdout, format!("{numbers:?}\n").as_bytes()).await,
                ("wait", ..) => {
                    // Returning after an interrupt is what keeps the stack.
                    job.interrupted().await;
                    break;
                }
                _ => return Ok(Reply::error(CellError::new("BadWord", format!("can't apply `{word}` here")))),
            }
        }
        Ok(Reply::ok(self.numbers.last().map(|&top| Value::new(top.to_string()).with_json(top))))
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let session = Registry::new().register("rpn", Calculator).open(Options::new()).await?;

    let stopped = session.eval(Cell::new("rpn", "6 7 wait").timeout(Duration::from_millis(50))).await?;
    assert_eq!((stopped.status, stopped.state), (Status::Timeout, State::Kept));

    let outcome = session.eval(Cell::new("rpn", "print *")).await?;
    assert_eq!(outcome.stdout, "[6.0, 7.0]\n");
    println!("{}", outcome.value.map_or_else(String::new, |value| value.text));
    session.close().await;
    Ok(())
}
