//! A cell's request for wheels. Like a tool call, it stops the cell's clock and ends when the cell does.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::gate::Gate;
use crate::api::options::time_limit;
use crate::api::tool::ToolError;
use crate::kernel::calls::{Deliver, no_cell};
use crate::output::shorten;
use crate::process::sandbox::DOWNLOAD_FAILED;
use crate::process::{Child, Pipes};

const MAX_DOWNLOADS: u64 = 20;
const MAX_READ_BYTES: u64 = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 2000;

fn failure(cause: impl std::fmt::Display) -> ToolError {
    ToolError::new(format!("{DOWNLOAD_FAILED}: {cause}"))
}

impl Gate {
    /// Starts it, or says why not.
    pub(super) fn download(self: Arc<Self>, requirements: Value, deliver: Deliver) -> Result<(), ToolError> {
        let requirements = serde_json::from_value(requirements).map_err(|_| failure("name the packages"))?;
        let mut ledger = self.ledger.lock();
        if self.closed.is_cancelled() {
            return Err(no_cell());
        }
        ledger.downloads += 1;
        if ledger.downloads > MAX_DOWNLOADS {
            return Err(failure(format!("a cell may install {MAX_DOWNLOADS} times; name more packages at once")));
        }
        let flight = self.take_off(&mut ledger);
        drop(ledger);
        self.desk.runtime.clone().spawn(async move {
            let limit = self.desk.options.call_timeout_ms;
            tokio::select! {
                biased;
                () = self.closed.cancelled() => {}
                fetched = self.fetch(requirements) => deliver(fetched.map_err(failure)),
                () = crate::after(time_limit(limit)) => deliver(Err(failure(format!("it took more than call_timeout_ms ({limit})")))),
            }
            drop(flight);
        });
        Ok(())
    }

    /// Dropping the future kills the installer.
    async fn fetch(&self, requirements: Vec<String>) -> Result<Value, String> {
        let options = self.desk.options.clone();
        let cage = options.cage.clone().ok_or("there is no sandbox, so run pip itself")?;
        let installer = cage.installer().ok_or("only the user can allow that, with --allow-install")?;
        let _turn = installer.turn.lock().await;
        let python = self.caller.interpreter.clone().ok_or("the kernel did not name its Python")?;
        let command = {
            let (cage, options) = (cage.clone(), options.clone());
            crate::unblock(move || cage.download_command(&python, &requirements, &options.installer_env())).await?
        };
        let (child, Pipes { stdout, stderr, .. }) =
            Child::spawn(command, None).await.map_err(|cause| cause.to_string())?;
        let (exit, stdout, stderr) = tokio::join!(child.gone(), text_of(stdout), text_of(stderr));
        if exit.is_success() {
            return Ok(
                json!({"wheels": installer.wheels().to_str(), "cwd": options.cwd.as_ref().and_then(|cwd| cwd.to_str())}),
            );
        }
        let mut said = options.redactor.of(stdout + &stderr);
        shorten(&mut said, MAX_MESSAGE_BYTES);
        Err(format!("pip, which may take only wheels, ended with {exit}:\n{}", said.trim()))
    }
}

async fn text_of(pipe: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    // What came before a failure is still worth showing.
    let _ = pipe.take(MAX_READ_BYTES).read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes).into_owned()
}
