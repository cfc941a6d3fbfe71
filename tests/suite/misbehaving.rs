//! A driver that breaks the wire fails cleanly, and leaves nothing behind.

use evalcell::{Cell, Error, ErrorKind, KernelOptions, Options, Outcome, State, Status};

use crate::support::{block_on, open};

fn run(kernel: &str, fault: &str, options: Options) -> Result<Outcome, Error> {
    let command = ["python3", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/misbehaving.py"), fault];
    block_on(async {
        let session = open(options.kernel(kernel, KernelOptions::new().command(command))).await;
        let result = session.eval(Cell::new(kernel, "1")).await;
        assert_eq!(session.running(), [], "{fault}");
        result
    })
}

#[apply(trial!)]
#[each(["python"])]
fn a_bad_start_is_an_error_with_the_last_output(kernel: &str) {
    for (fault, start_timeout_ms, said) in [
        ("garbage at the start", 0, "exit code 7"),
        ("half a handshake", 0, "my last words"),
        ("another version", 0, "wire version 99"),
        ("nothing", 200, "start_timeout_ms"),
    ] {
        let error = run(kernel, fault, Options::new().start_timeout_ms(start_timeout_ms)).unwrap_err();
        let message = error.to_string();
        assert!(
            error.kind() == ErrorKind::StartFailed && message.contains(said) && message.len() < 20_000,
            "{fault}: {message:.500}"
        );
    }
}

#[apply(trial!)]
#[each(["python"])]
fn a_broken_reply_is_a_crash(kernel: &str) {
    for (fault, said) in [
        ("half a frame", "exit code 7"),
        ("not JSON", "can't be read"),
        ("an endless frame", "does not end"),
        ("an endless message", "too long"),
        ("closed output", "closed its output"),
    ] {
        let outcome = run(kernel, fault, Options::new().max_result_bytes(1).max_display_bytes(1)).unwrap();
        assert_eq!((outcome.status, outcome.state), (Status::Crashed, State::Lost), "{fault}");
        assert!(outcome.error.as_ref().unwrap().message.contains(said), "{outcome:?}");
    }
}

#[apply(trial!)]
#[each(["python"])]
fn a_reply_that_never_comes_is_a_timeout(kernel: &str) {
    for fault in ["no fence", "a stale reply", "a stranger's id"] {
        let outcome = run(kernel, fault, Options::new().timeout_ms(100).grace_ms(100)).unwrap();
        assert_eq!((outcome.status, outcome.state), (Status::Timeout, State::Lost), "{fault}");
    }
}
