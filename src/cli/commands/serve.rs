//! `evalcell serve`: JSON-RPC on standard input and output.

use tokio::runtime::Handle;

use crate::cli::console::signals::Signals;
use crate::cli::failure::Failure;
use crate::cli::rpc::{Inbox, Outbox, Port, converse};
use crate::process::lifeline::Lifeline;
use crate::service::Service;
use crate::service::settings::Settings;

pub async fn run(settings: Settings, lifeline: Lifeline) -> Result<u8, Failure> {
    let service = Service::new(settings, Handle::current());
    service.template().await?;
    let mut signals = Signals::catch()?;
    let inbox = Inbox::new(Port::stdin()?);
    let (output, writer) = Port::stdout()?;
    let outbox = Outbox::new(output);
    let code = tokio::select! {
        biased;
        () = lifeline.cut() => {
            lifeline.bound(service.abort_all()).await;
            return Ok(0);
        }
        code = signals.next() => code,
        () = converse(&service, None, inbox, &outbox) => 0,
    };
    let saved = lifeline.bound(service.shut_down()).await.unwrap_or(Ok(()));
    let written = async {
        outbox.close().await;
        let _ = tokio::task::spawn_blocking(|| writer.map(std::thread::JoinHandle::join)).await;
    };
    let code = tokio::select! {
        code = signals.next(), if code == 0 => code,
        () = lifeline.cut(), if code == 0 => 0,
        () = written, if code == 0 => 0,
        else => code,
    };
    Failure::after(Ok(code), saved)
}
