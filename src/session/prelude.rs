//! Runs the `prelude` option's code in a new instance.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::clock::{Clocks, End, Ending, Stop};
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
        for (code, typescript) in &self.entry.prelude {
            let gate = Gate::new(self.dispatcher.clone(), Arc::default(), Caller::default());
            // No outcome could tell of a call.
            gate.close();
            let job = Job {
                cell: 0,
                code: clean(code.clone()).into(),
                typescript: *typescript,
                interrupt: live.new_interrupt(),
                inputs: None,
                parsed_inputs: OnceLock::new(),
                tool_names: self.tool_names.clone(),
                host: gate.clone(),
            };
            let clocks = Clocks {
                timeout: time_limit(self.config.options.start_timeout_ms),
                deadline: None,
                grace: time_limit(self.config.options.grace_ms),
                cancel: &CancellationToken::new(),
                reset: &CancellationToken::new(),
                output: &self.output,
                gate: &gate,
            };
            if let Some(mut fault) = fault_of(clocks.run(&mut *live.instance, &mut live.memory, job).await) {
                self.config.redactor.preview(&mut fault);
                shorten(&mut fault, MAX_FAULT_BYTES);
                let (name, said) = (&self.entry.name, self.output.last_output());
                let message = format!("the {name} kernel did not start, since its prelude failed: {fault}{said}");
                return Err(Error::new(ErrorKind::StartFailed, message));
            }
        }
        Ok(())
    }
}

fn fault_of(ending: Ending) -> Option<String> {
    Some(match (ending.stop, ending.end) {
        (Some(Stop::Memory(excess)), _) => verdict::over_memory(excess),
        (Some(_), _) | (_, End::GivenUp) => "it took longer than start_timeout_ms".into(),
        (_, End::Died(exit)) => format!("the kernel died ({exit})"),
        (_, End::Replied(Reply { error, .. })) => {
            let error = error?;
            let place = error.line.map(|line| format!(" (line {line})")).unwrap_or_default();
            format!("{}: {}{place}", error.name, error.message)
        }
    })
}
