//! A cell's request for packages. Like a tool call, it stops the cell's clock and ends when the cell does.

use std::sync::Arc;

use super::gate::Gate;
use crate::api::json::RawJson;
use crate::api::options::time_limit;
use crate::api::tool::ToolError;
use crate::kernel::calls::{Deliver, no_cell};
use crate::runtime::{LARGE_BYTES, after};
use crate::sandbox::DOWNLOAD_FAILED;

const MAX_DOWNLOADS: u64 = 20;

fn failure(cause: impl std::fmt::Display) -> ToolError {
    ToolError::new(format!("{DOWNLOAD_FAILED}: {cause}"))
}

impl Gate {
    /// Starts it, or says why not.
    pub(super) fn download(self: Arc<Self>, requirements: &RawJson, deliver: Deliver) -> Result<(), ToolError> {
        let text = Some(requirements.as_str()).filter(|text| text.len() < LARGE_BYTES);
        let requirements = text.and_then(|text| serde_json::from_str(text).ok());
        let requirements = requirements.ok_or_else(|| failure("name the packages"))?;
        let installer = self.caller.installer.clone();
        let (download, interpreter) =
            installer.ok_or_else(|| failure("only the user can allow that, with --allow-install"))?;
        let mut ledger = self.ledger.lock();
        if self.closed.is_cancelled() {
            return Err(no_cell());
        }
        ledger.downloads += 1;
        if ledger.downloads > MAX_DOWNLOADS {
            return Err(failure(format!("a cell may install {MAX_DOWNLOADS} times; name more packages at once")));
        }
        let flight = self.begin_call(&mut ledger);
        drop(ledger);
        self.dispatcher.runtime.clone().spawn(async move {
            let limit = self.dispatcher.config.options.call_timeout_ms;
            tokio::select! {
                biased;
                () = self.closed.cancelled() => {}
                fetched = download(self.dispatcher.config.clone(), interpreter, requirements) => {
                    deliver(fetched.as_ref().map(RawJson::from).map_err(failure));
                }
                () = after(time_limit(limit)) => deliver(Err(failure(format!("it took more than call_timeout_ms ({limit})")))),
            }
            drop(flight);
        });
        Ok(())
    }
}
