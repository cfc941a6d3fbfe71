//! Runs the `prelude` option's code in a new instance.

use std::sync::Arc;

use super::clock::{Attempt, Clocks, Limits, Response, StopCause};
use super::live::Live;
use super::supervisor::Supervisor;
use super::verdict;
use crate::api::cell::clean;
use crate::api::error::{Error, ErrorKind};
use crate::api::options::time_limit;
use crate::calls::{Caller, Gate};
use crate::kernel::{Job, Reply};
use crate::output::shorten;

const MAX_FAULT_BYTES: usize = 4000;

impl Supervisor {
    pub(super) async fn run_prelude(&mut self, live: &mut Live) -> Result<(), Error> {
        for prelude in &self.entry.prelude {
            let (code, typescript) = (clean(prelude.code.clone()), prelude.is_typescript());
            let gate = Gate::new(self.dispatcher.clone(), Arc::default(), Caller::default());
            // No outcome could tell of a call.
            gate.close();
            let job = Job::new(code, typescript, live.new_interrupt(), self.tool_names.clone(), gate.clone());
            let limits = Limits { timeout: time_limit(self.config.options.start_timeout_ms), ..self.usual_limits() };
            let clocks = Clocks { limits, output: &self.output, gate: &gate };
            if let Some(mut fault) = fault_of(clocks.run(live, job).await) {
                self.config.redactor.preview(&mut fault);
                shorten(&mut fault, MAX_FAULT_BYTES);
                let (name, option, said) = (&self.entry.name, prelude.option, self.output.last_output());
                let message = format!("the {name} kernel did not start, since its {option} failed: {fault}{said}");
                return Err(Error::new(ErrorKind::StartFailed, message));
            }
        }
        Ok(())
    }
}

fn fault_of(attempt: Attempt) -> Option<String> {
    Some(match (attempt.stop, attempt.end) {
        (Some(StopCause::Memory(excess)), _) => verdict::over_memory(excess),
        (Some(_), _) | (_, Response::GivenUp) => "it took longer than start_timeout_ms".into(),
        (_, Response::Died(exit)) => format!("the kernel died ({exit})"),
        (_, Response::Replied(Reply { error, .. })) => {
            let error = error?;
            let place = error.line.map(|line| format!(" (line {line})")).unwrap_or_default();
            format!("{}: {}{place}", error.name, error.message)
        }
    })
}
