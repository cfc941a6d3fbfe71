//! The background server. It has no environment or folder of its own to lend to a session.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evalcell::{Error, Options, Session};
use serde_json::{Map, Value, json};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::home::Home;
use super::{Attach, Hello, Welcome};
use crate::config::{Settings, from_json, invalid, layer};
use crate::console::signals::Signals;
use crate::failure::Failure;
use crate::rpc::{End, Inbox, Line, Outbox, converse};
use crate::service::{Entry, Service};

const MAX_CONNECTIONS: usize = 256;
/// How long a server with no session waits for the command that started it.
const EMPTY_LIMIT: Duration = Duration::from_millis(500);

struct Daemon {
    home: Home,
    service: Service,
}

pub async fn serve(folder: PathBuf, idle_ms: u64) -> Result<u8, Failure> {
    // The terminal's signals are for the command that started it.
    let _ = rustix::process::setsid();
    let home = Home::open(&folder)?;
    let Some(_lock) = home.lock()? else { return Ok(0) };
    let _ = std::fs::remove_file(home.socket());
    let listener = UnixListener::bind(home.socket())?;
    let mut signals = Signals::catch()?;
    let settings =
        Settings::new(json!({"checkpoint": true, "out_of_process": true, "reload_modules": true}), Map::new())?;
    let service = Service::new(settings, tokio::runtime::Handle::current());
    let server = Arc::new(Daemon { home, service });
    let mut clients = JoinSet::new();
    loop {
        let idle = if server.service.table.is_empty() { EMPTY_LIMIT } else { Duration::from_millis(idle_ms) };
        tokio::select! {
            accepted = listener.accept(), if clients.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(clients.spawn(server.clone().serve_client(stream))),
                // It may be out of descriptors for now.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
            Some(_) = clients.join_next() => {}
            () = tokio::time::sleep(idle), if clients.is_empty() => break,
            _ = signals.next() => break,
        }
    }
    let _ = std::fs::remove_file(server.home.socket());
    drop(listener);
    server.service.close_all().await;
    Ok(0)
}

impl Daemon {
    async fn serve_client(self: Arc<Self>, stream: UnixStream) -> Option<()> {
        let (input, output) = End::both(stream.into_std().ok()?.into()).ok()?;
        let mut inbox = Inbox::new(input);
        let outbox = Outbox::new(output);
        let Line::Whole(line) = inbox.next().await? else { return None };
        let welcome: Welcome = match serde_json::from_slice(&line) {
            Ok(Hello::Attach(attach)) => match self.attach(attach).await {
                Ok(session) => {
                    outbox.send(&Welcome::Ok(json!({})));
                    converse(&self.service, Some(session), inbox, &outbox).await;
                    outbox.close().await;
                    return None;
                }
                Err(error) => Err(error.to_string()),
            },
            Ok(Hello::List) => Ok(self.list()),
            Ok(Hello::Close(name)) => self.close(&name).await,
            Err(_) => {
                Err("the server of named sessions is from another release; close its sessions with that one".into())
            }
        };
        outbox.send(&welcome);
        outbox.close().await;
        None
    }

    async fn attach(&self, attach: Attach) -> Result<Session, Error> {
        let name = &attach.name;
        if name.is_empty() {
            return Err(invalid("a session's name can't be empty"));
        }
        let Entry { session, options } = self.service.table.claim(name)?.get_or_open(self.open(&attach)).await?;
        let differing: Vec<_> = attach
            .given
            .iter()
            .filter(|(option, value)| *option != "timeout_ms" && differs(&options, option, value))
            .map(|(option, _)| &**option)
            .collect();
        if !differing.is_empty() {
            return Err(invalid(format!(
                "the session `{name}` is open with another {}; leave that out, or first run `evalcell sessions close` on it",
                differing.join(" and ")
            )));
        }
        Ok(session)
    }

    async fn open(&self, Attach { name, given, cwd, environment }: &Attach) -> Result<Entry, Error> {
        let sandboxed = given.contains_key("sandbox");
        if !sandboxed && self.home.marker(name, true).exists() {
            return Err(invalid(format!(
                "the session `{name}` has expired. It was in a sandbox: give --sandbox again, or first run `evalcell sessions close` on it"
            )));
        }
        let mut changes = Map::from_iter([("cwd".into(), json!(cwd))]);
        layer(&mut changes, given.clone());
        // A later `--env` that repeats what the session inherited is no difference.
        let inherited = if sandboxed { json!({}) } else { json!(environment) };
        let mut options = self.service.settings.options(Map::from_iter([("env".into(), inherited)]));
        layer(&mut options, changes.clone());

        let servers = changes.get_mut("mcp_servers").and_then(Value::as_object_mut);
        for server in servers.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
            server.entry("cwd").or_insert(json!(cwd));
        }
        let own = self.service.options(changes).await?.name(name).inherit_env(environment.clone());
        let session = self.service.start(own).await?;
        let is_kept = options.get("state_dir").is_some_and(|folder| !folder.is_null());
        if self.home.forget(name) && !is_kept {
            session.report_loss("the session had expired, so its state is gone and it was opened anew");
        }
        let marker = self.home.marker(name, sandboxed);
        std::fs::write(&marker, "").map_err(|cause| invalid(format!("can't write {}: {cause}", marker.display())))?;
        Ok(Entry { session, options: Arc::new(options) })
    }

    fn list(&self) -> Value {
        let row = |(name, entry): (String, Entry)| json!({"name": name, "kernels": entry.session.running(), "cwd": entry.options.get("cwd")});
        self.service.table.list().into_iter().map(row).collect()
    }

    async fn close(&self, name: &str) -> Welcome {
        let was_known = self.home.forget(name);
        match self.service.table.remove(name) {
            Some(session) => session.close().await,
            None if was_known => {}
            None => return Err(format!("no session is named `{name:.80}`; `evalcell sessions` lists them")),
        }
        Ok(Value::Null)
    }
}

/// Compares them as the library reads them, so that a default that is spelled out is no difference.
fn differs(options: &Map<String, Value>, option: &str, value: &Value) -> bool {
    let mut changed = options.clone();
    layer(&mut changed, Map::from_iter([(option.into(), value.clone())]));
    let read = |options: Map<String, Value>| from_json::<Options>(options.into()).ok().map(|options| json!(options));
    read(changed) != read(options.clone())
}
