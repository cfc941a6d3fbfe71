//! `evalcell serve`: JSON-RPC on standard input and output.

use tokio::runtime::Handle;

use crate::config::Settings;
use crate::console::signals::Signals;
use crate::failure::Failure;
use crate::rpc::{End, Inbox, Outbox, converse};
use crate::service::Service;

pub async fn run(settings: Settings) -> Result<u8, Failure> {
    let service = Service::new(settings, Handle::current());
    service.template().await?;
    let mut signals = Signals::catch()?;
    let inbox = Inbox::new(End::stdin()?);
    let (output, writer) = End::stdout()?;
    let outbox = Outbox::new(output);
    let code = tokio::select! {
        code = signals.next() => code,
        () = converse(&service, None, inbox, &outbox) => 0,
    };
    service.close_all().await;
    let written = async {
        outbox.close().await;
        let _ = tokio::task::spawn_blocking(|| writer.map(std::thread::JoinHandle::join)).await;
    };
    tokio::select! {
        code = signals.next(), if code == 0 => Ok(code),
        () = written, if code == 0 => Ok(0),
        else => Ok(code),
    }
}
