//! A registered kernel gets the session's guarantees, however it behaves.

use std::time::Duration;

use evalcell::{
    Cell, Error, ErrorKind, Exit, Instance, Job, Kernel, Launch, Options, Outcome, Registry, Reply, State, Status,
    Stream, Value, async_trait,
};

use crate::support::{block_on, data};

tests! {
    its_output_and_value_are_bounded,
    it_keeps_its_state_only_if_it_heeds_the_interrupt,
    its_panic_is_a_crash_and_it_starts_again,
    it_calls_tools_through_the_gate,
    a_start_that_hangs_fails_in_time,
}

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
            "panic" => panic!("on purpose"),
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

fn its_output_and_value_are_bounded() {
    let [flood] = outcomes(Options::new().max_stdout_bytes(10).max_value_bytes(9), ["flood"]).map(Result::unwrap);
    assert_eq!((flood.omitted.stdout, flood.omitted.value), (90, 92));
    assert!(flood.value.is_some_and(|value| value.text.starts_with("éééé\n[") && value.json.is_none()));
}

fn it_keeps_its_state_only_if_it_heeds_the_interrupt() {
    let [heed, second, hang, first] = outcomes(Options::new(), ["heed", "count", "hang", "count"]).map(Result::unwrap);
    assert_eq!((heed.status, heed.state, heed.value, data(&second)), (Status::Timeout, State::Kept, None, 2.into()));
    assert_eq!((hang.status, hang.state, data(&first)), (Status::Timeout, State::Lost, 1.into()));
}

fn its_panic_is_a_crash_and_it_starts_again() {
    let [panic, next] = outcomes(Options::new(), ["panic", "count"]).map(Result::unwrap);
    assert_eq!((panic.status, panic.state, data(&next)), (Status::Crashed, State::Lost, 1.into()));
    assert!(panic.error.unwrap().message.contains("on purpose"));
}

fn it_calls_tools_through_the_gate() {
    let [call] = outcomes(Options::new(), ["call"]).map(Result::unwrap);
    assert_eq!(call.calls[0].message, call.value.map(|value| value.text));
}

fn a_start_that_hangs_fails_in_time() {
    let [error] = outcomes(Options::new().env("HANG", "1").start_timeout_ms(20), ["count"]).map(Result::unwrap_err);
    assert!(error.kind() == ErrorKind::StartFailed && error.to_string().contains("start_timeout_ms"), "{error}");
}
