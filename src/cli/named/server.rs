//! The background server. It has no environment or folder of its own to lend to a session.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::archive::{Archive, Earlier, Marker};
use super::greeting::{Attach, Greeting, Hello, Welcome};
use super::home::Home;
use crate::cli::console::signals::Signals;
use crate::cli::failure::Failure;
use crate::cli::flags::is_sandboxed;
use crate::cli::rpc::{Inbox, Line, Outbox, Port, converse};
use crate::service::settings::{Settings, from_json, layer};
use crate::service::{Entry, Service, protocol};
use crate::{Error, Options, Session};

const MAX_CONNECTIONS: usize = 256;
/// How long a server with no session waits for the command that started it.
const EMPTY_LIMIT: Duration = Duration::from_millis(500);

struct Daemon {
    home: Home,
    archive: Archive,
    /// A sandbox could write to the archive. Restoring runs code, so nothing there is used or kept any longer.
    is_exposed: AtomicBool,
    service: Service,
}

pub async fn serve(folder: PathBuf, archive: PathBuf, idle_ms: u64) -> Result<u8, Failure> {
    let home = Home::open(&folder)?;
    let Some(_lock) = home.lock()? else { return Ok(0) };
    let _ = std::fs::remove_file(home.socket());
    let listener = UnixListener::bind(home.socket())?;
    let mut signals = Signals::catch()?;
    let settings = Settings::new(json!({"checkpoint": true, "out_of_process": true}), Map::new())?;
    let service = Service::new(settings, tokio::runtime::Handle::current());
    let server = Arc::new(Daemon { home, archive: Archive(archive), is_exposed: false.into(), service });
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
            () = tokio::time::sleep(idle), if clients.is_empty() => {
                // A session that can't be saved stays open, until the next try.
                if server.save_all().await {
                    break;
                }
            }
            _ = signals.next() => break,
        }
    }
    let _ = std::fs::remove_file(server.home.socket());
    drop(listener);
    let sessions = server.service.table.list();
    let closed = server.service.shut_down().await;
    if server.is_exposed.load(Relaxed) {
        server.archive.clear()?;
        for (name, entry) in sessions {
            server.archive.remember_lost(&name, is_sandboxed(&entry.options))?;
        }
    }
    Failure::after(Ok(0), closed)
}

impl Daemon {
    async fn serve_client(self: Arc<Self>, stream: UnixStream) -> Option<()> {
        let (input, output) = Port::both(stream.into_std().ok()?.into()).ok()?;
        let mut inbox = Inbox::new(input);
        let outbox = Outbox::new(output);
        let Line::Whole(line) = inbox.next().await? else { return None };
        let greeting = serde_json::from_slice::<Greeting<Hello>>(&line).ok();
        let welcome: Welcome = match greeting.filter(|it| it.protocol == protocol::VERSION).map(|it| it.request) {
            Some(Hello::Attach(attach)) => match self.attach(attach).await {
                Ok(session) => {
                    outbox.send(&Welcome::Ok(json!({})));
                    converse(&self.service, Some(session), inbox, &outbox).await;
                    outbox.close().await;
                    return None;
                }
                Err(error) => Err(error.to_string()),
            },
            Some(Hello::List) => Ok(self.list()),
            Some(Hello::Close(name)) => self.close(&name).await,
            None => Err(format!(
                "the server of named sessions (process {}) is from another release; use that release, or end the process",
                std::process::id()
            )),
        };
        outbox.send(&welcome);
        outbox.close().await;
        None
    }

    async fn attach(&self, attach: Attach) -> Result<Session, Error> {
        let name = &attach.name;
        if name.is_empty() {
            return Err(Error::invalid("a session's name can't be empty"));
        }
        let Entry { session, options } = self.service.table.claim(name)?.get_or_open(self.open(&attach)).await?;
        let differing: Vec<_> = attach
            .given
            .iter()
            .filter(|(option, value)| *option != "timeout_ms" && differs(&options, option, value))
            .map(|(option, _)| &**option)
            .collect();
        if !differing.is_empty() {
            return Err(Error::invalid(format!(
                "the session `{name}` is open with another {}; leave that out, or first run `evalcell sessions close` on it",
                differing.join(" and ")
            )));
        }
        Ok(session)
    }

    /// One that has expired comes back with its folder and options, and with the environment of this command.
    async fn open(&self, Attach { name, given, cwd, environment }: &Attach) -> Result<Entry, Error> {
        let earlier = match self.archive.recall(name) {
            Earlier::Saved(_) if self.is_exposed.load(Relaxed) => Earlier::Lost { sandboxed: true },
            earlier => earlier,
        };
        let is_unknown = matches!(earlier, Earlier::Nothing);
        let is_lost = matches!(earlier, Earlier::Lost { .. }) && !given.contains_key("state_dir");
        let is_new = !matches!(earlier, Earlier::Saved(_));
        let marker = match earlier {
            Earlier::Saved(marker) => marker,
            Earlier::Lost { sandboxed: true } if !given.contains_key("sandbox") => {
                return Err(Error::invalid(format!(
                    "the session `{name}` has expired. It was in a sandbox: give --sandbox again, or first run `evalcell sessions close` on it"
                )));
            }
            _ => Marker::new(name, cwd, given.clone()),
        };
        let mut changes = Map::from_iter([("cwd".into(), json!(marker.cwd))]);
        layer(&mut changes, marker.given.clone());
        // A later `--env` that repeats what the session inherited is no difference.
        let inherited = if marker.is_sandboxed() { json!({}) } else { json!(environment) };
        let mut options = self.service.settings.options(Map::from_iter([("env".into(), inherited)]));
        layer(&mut options, changes.clone());

        let servers = changes.get_mut("mcp_servers").and_then(Value::as_object_mut);
        for server in servers.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
            server.entry("cwd").or_insert(json!(marker.cwd));
        }
        if is_unknown {
            self.discard_saved(name).await;
        }
        let own = self.service.options(changes).await?.name(name).inherit_env(environment.clone());
        let (session, is_saved) = self.start(own, &marker).await.map_err(|error| {
            let cure = format!(". To start the expired session `{name}` afresh, run `evalcell sessions close` on it");
            if is_new { error } else { Error::new(error.kind(), format!("{error}{cure}")) }
        })?;
        if is_lost {
            session.report_loss("the session had expired and its options are gone, so it was opened anew");
        }
        let unwritable = |cause| Error::invalid(format!("can't write to {}: {cause}", self.archive.0.display()));
        let remembered = if is_saved {
            self.archive.remember(&marker)
        } else {
            self.archive.remember_lost(name, marker.is_sandboxed())
        };
        remembered.map_err(unwritable)?;
        Ok(Entry { session, options: Arc::new(options) })
    }

    /// Also says whether the session is being saved.
    async fn start(&self, options: Options, marker: &Marker) -> Result<(Session, bool), Error> {
        let is_exposing = marker.is_sandboxed() && self.archive.is_writable_in(&options);
        if is_exposing && !self.is_exposed.load(Relaxed) && !self.archive.saved_names().is_empty() {
            return Err(Error::invalid(format!(
                "sandboxed cells could write to {}, where other sessions are saved; allow less, or close those sessions",
                self.archive.0.display()
            )));
        }
        let is_saved = !(self.is_exposed.fetch_or(is_exposing, Relaxed) || is_exposing);
        let has_own_folder = marker.given.contains_key("state_dir");
        let options = if is_saved && !has_own_folder { options.state_dir(self.archive.state_dir()) } else { options };
        Ok((self.service.start(options).await?, is_saved))
    }

    /// Returns whether every session is saved.
    async fn save_all(&self) -> bool {
        let saves = self.service.table.list().into_iter().map(|(_, entry)| entry.session.save());
        futures_util::future::join_all(saves).await.iter().all(Result::is_ok)
    }

    /// Deletes what the server's own `state_dir` has of a session that is not open.
    async fn discard_saved(&self, name: &str) {
        let _ = self.service.settings.registry.delete_saved(self.archive.state_dir(), name).await;
    }

    fn list(&self) -> Value {
        let row = |(name, entry): (String, Entry)| json!({"name": name, "kernels": entry.session.running(), "cwd": entry.options.get("cwd")});
        self.service.table.list().into_iter().map(row).collect()
    }

    async fn close(&self, name: &str) -> Welcome {
        let is_kept =
            matches!(self.archive.recall(name), Earlier::Saved(marker) if marker.given.contains_key("state_dir"));
        let was_known = self.archive.forget(name);
        match self.service.table.remove(name) {
            Some(session) => {
                let closed = session.try_close().await;
                // With no `--state-dir`, nobody wanted that save.
                closed.or_else(|error| if is_kept { Err(error.to_string()) } else { Ok(()) })?;
            }
            None if was_known => {}
            None => return Err(format!("no session is named `{name:.80}`; `evalcell sessions` lists them")),
        }
        self.discard_saved(name).await;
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
