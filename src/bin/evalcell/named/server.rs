//! The background server. It has no environment or folder of its own to lend to a session.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evalcell::{Options, Session};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use super::home::Home;
use super::{Attach, Hello, Welcome};
use crate::commands::Failure;
use crate::config::{Settings, from_json, layer};
use crate::console::signals::Signals;
use crate::rpc::{self, End, Inbox, Line, Outbox};

const MAX_SESSIONS: usize = 1024;
const MAX_CONNECTIONS: usize = 256;
const MAX_NAME_BYTES: usize = 100;
/// How long a server with no session waits for the command that started it.
const EMPTY_LIMIT: Duration = Duration::from_millis(500);

struct Named {
    session: Session,
    options: Map<String, Value>,
}

struct Server {
    home: Home,
    settings: Settings,
    /// A cell is empty while its session opens, which must not hold up the others.
    sessions: Mutex<BTreeMap<String, Arc<OnceCell<Named>>>>,
}

pub async fn serve(folder: PathBuf, idle_ms: u64) -> Result<u8, Failure> {
    // The terminal's signals are for the command that started it.
    let _ = rustix::process::setsid();
    let home = Home::open(&folder)?;
    let Some(_lock) = home.lock()? else { return Ok(0) };
    let _ = std::fs::remove_file(home.socket());
    let (listener, mut signals) = (UnixListener::bind(home.socket())?, Signals::catch()?);
    let settings = Settings::new(json!({"checkpoint": true}), Map::new())?;
    let (server, mut clients) = (Arc::new(Server { home, settings, sessions: Mutex::default() }), JoinSet::new());
    loop {
        let idle = if server.sessions.lock().is_empty() { EMPTY_LIMIT } else { Duration::from_millis(idle_ms) };
        tokio::select! {
            accepted = listener.accept(), if clients.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(clients.spawn(server.clone().attend(stream))),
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
    let closing: Vec<_> =
        server.sessions.lock().values().filter_map(|named| Some(named.get()?.session.close())).collect();
    futures_util::future::join_all(closing).await;
    Ok(0)
}

impl Server {
    async fn attend(self: Arc<Self>, stream: UnixStream) -> Option<()> {
        let (input, output) = End::both(stream.into_std().ok()?.into()).ok()?;
        let (mut inbox, outbox) = (Inbox::new(input), Outbox::new(output));
        let Line::Whole(line) = inbox.next().await? else { return None };
        let welcome: Welcome = match serde_json::from_slice(&line) {
            Ok(Hello::Attach(attach)) => match self.attach(attach).await {
                Ok((session, expired)) => {
                    outbox.send(&Welcome::Ok(json!({"expired": expired})));
                    rpc::attend(self.settings.clone(), session, inbox, &outbox).await;
                    outbox.close().await;
                    return None;
                }
                Err(message) => Err(message),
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

    /// Gives the session, and whether an earlier one of its name is gone.
    async fn attach(&self, attach: Attach) -> Result<(Session, bool), String> {
        let name = &attach.name;
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(format!("a session's name has from 1 to {MAX_NAME_BYTES} bytes"));
        }
        let (place, mut expired) = (self.place(name)?, false);
        let opening = async {
            let named = self.open(&attach).await?;
            expired = self.home.forget(name);
            let marker = self.home.marker(name, named.options.contains_key("sandbox"));
            std::fs::write(&marker, "").map_err(|cause| format!("can't write {}: {cause}", marker.display()))?;
            Ok::<_, String>(named)
        };
        let opened = place.get_or_try_init(|| opening).await;
        // With no other command waiting to try, an empty place goes.
        self.sessions
            .lock()
            .retain(|known, place| known != name || place.initialized() || Arc::strong_count(place) > 2);
        let named = opened?;
        let differing: Vec<_> = attach
            .given
            .iter()
            .filter(|(option, value)| *option != "timeout_ms" && differs(&named.options, option, value))
            .map(|(option, _)| &**option)
            .collect();
        if !differing.is_empty() {
            return Err(format!(
                "the session `{name}` is open with another {}; leave that out, or first run `evalcell sessions close` on it",
                differing.join(" and ")
            ));
        }
        Ok((named.session.clone(), expired))
    }

    fn place(&self, name: &str) -> Result<Arc<OnceCell<Named>>, String> {
        let mut sessions = self.sessions.lock();
        if sessions.len() >= MAX_SESSIONS && !sessions.contains_key(name) {
            return Err(format!("{MAX_SESSIONS} sessions are open; close some with `evalcell sessions close`"));
        }
        Ok(sessions.entry(name.into()).or_default().clone())
    }

    async fn open(&self, Attach { name, given, cwd, environment }: &Attach) -> Result<Named, String> {
        let sandboxed = given.contains_key("sandbox");
        if !sandboxed && self.home.marker(name, true).exists() {
            return Err(format!(
                "the session `{name}` has expired, and its variables are gone. It was in a sandbox: give --sandbox again, or first run `evalcell sessions close` on it"
            ));
        }
        let network = given.get("sandbox").is_some_and(|sandbox| sandbox["network"] == true);
        let inherited: BTreeMap<_, _> = environment
            .iter()
            .filter(|(name, _)| !sandboxed || evalcell::__program::is_inherited(name, network))
            .collect();
        let mut options =
            self.settings.options(from_json(json!({"cwd": cwd, "env": inherited})).map_err(|error| error.to_string())?);
        layer(&mut options, given.clone());
        let mut full = options.clone();
        for server in full.get_mut("mcp_servers").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
            if let (Value::Object(mut base), Value::Object(own)) =
                (json!({"cwd": cwd, "env": environment}), server.clone())
            {
                layer(&mut base, own);
                *server = base.into();
            }
        }
        let full = from_json(self.settings.options(full).into()).map_err(|error| error.to_string())?;
        let opening = self.settings.registry.open(evalcell::__program::on_behalf_of(full, environment));
        let session = opening.await.map_err(|error| error.to_string())?;
        Ok(Named { session, options })
    }

    fn list(&self) -> Value {
        let sessions = self.sessions.lock();
        let open = sessions.iter().filter_map(|(name, named)| Some((name, named.get()?)));
        open.map(|(name, named)| json!({"name": name, "kernels": named.session.running(), "cwd": named.options["cwd"]}))
            .collect()
    }

    async fn close(&self, name: &str) -> Welcome {
        let (named, was_known) = (self.sessions.lock().remove(name), self.home.forget(name));
        match named.as_ref().and_then(|named| named.get()) {
            Some(named) => named.session.close().await,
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
    let read = |options: Map<String, Value>| format!("{:?}", from_json::<Options>(options.into()));
    changed != *options && read(changed) != read(options.clone())
}
