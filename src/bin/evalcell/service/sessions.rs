//! The server's sessions by name, and the requests that wait for one that is still opening.

use std::collections::BTreeMap;

use evalcell::{Error, ErrorKind, ForkOptions, Options, Session, ToolSpec};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::task::JoinSet;

use crate::config::{Settings, from_json, invalid};
use crate::rpc::message::{Responder, read_params};
use crate::rpc::remote::Client;

pub const DEFAULT: &str = "default";
const MAX_SESSIONS: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 1024;
const MAX_OPTIONS_BYTES: usize = 16 << 20;
const MAX_HELD: usize = 1024;

/// The name, the session with the result for its request, and the way back.
type Opened = (String, Result<(Session, Value), Error>, Responder);

/// A request that waits for its session.
pub struct Held {
    pub method: String,
    pub params: Option<Box<RawValue>>,
    pub responder: Responder,
}

pub struct Sessions {
    settings: Settings,
    client: Client,
    pub open: BTreeMap<String, Session>,
    held: BTreeMap<String, Vec<Held>>,
    /// Those that fork or start MCP servers, which must not hold up the other sessions.
    opening: JoinSet<Opened>,
}

impl Sessions {
    pub fn new(settings: Settings, client: Client) -> Self {
        Self { settings, client, open: BTreeMap::new(), held: BTreeMap::new(), opening: JoinSet::new() }
    }

    /// Only the default session opens by itself, so that a mistyped name never runs with other options.
    pub async fn get(&mut self, name: Option<&str>) -> Result<Session, Error> {
        let name = name.unwrap_or(DEFAULT);
        if name == DEFAULT && !self.open.contains_key(name) {
            let options = self.options(name, Map::new())?;
            self.open.insert(name.into(), self.settings.registry.open(options).await?);
        }
        self.open.get(name).cloned().ok_or_else(|| unknown(name))
    }

    fn options(&self, name: &str, mut given: Map<String, Value>) -> Result<Options, Error> {
        let specs: Vec<ToolSpec> = given
            .remove("tools")
            .map_or(Ok(Vec::new()), from_json)
            .map_err(|error| invalid(format!("tools{error}")))?;
        let options: Options = from_json(self.settings.options(given).into())?;
        let client = self.client.clone();
        let options = options.name(name).approver(move |call| client.clone().approve(call));
        Ok(self.client.tools(specs).into_iter().fold(options, Options::tool))
    }

    /// Gives the name, the options, and whether they name MCP servers.
    fn read_open(&self, params: Option<&RawValue>) -> Result<(String, Options, bool), Error> {
        if params.is_some_and(|params| params.get().len() > MAX_OPTIONS_BYTES) {
            return Err(invalid(format!("the options have at most {MAX_OPTIONS_BYTES} bytes")));
        }
        let mut given: Map<String, Value> = read_params(params)?;
        given.retain(|_, value| !value.is_null());
        let name = match given.remove("session") {
            None => DEFAULT.into(),
            Some(Value::String(name)) => name,
            Some(_) => return Err(invalid("session: a name is a string")),
        };
        self.check_free(&name)?;
        let is_slow = given.contains_key("mcp_servers");
        self.options(&name, given).map(|options| (name, options, is_slow))
    }

    fn check_free(&self, name: &str) -> Result<(), Error> {
        if name.len() > MAX_NAME_BYTES {
            return Err(invalid(format!("a session's name has at most {MAX_NAME_BYTES} bytes")));
        }
        if self.open.contains_key(name) || self.held.contains_key(name) {
            return Err(Error::new(
                ErrorKind::SessionExists,
                format!("the session `{name}` is open; close it first, or choose another name"),
            ));
        }
        if self.open.len() + self.held.len() >= MAX_SESSIONS {
            return Err(Error::new(ErrorKind::TooMany, format!("{MAX_SESSIONS} sessions are open; close some")));
        }
        Ok(())
    }

    pub async fn start_fork(&mut self, params: Option<&RawValue>, responder: Responder) {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Params {
            session: Option<String>,
            into: String,
            cwd: Option<String>,
            private: Option<bool>,
        }
        let started = async {
            let Params { session, into, cwd, private } = read_params(params)?;
            let parent = self.get(session.as_deref()).await?;
            self.check_free(&into)?;
            let options = ForkOptions::new().name(&into).private(private.unwrap_or(false));
            Ok((parent.fork(cwd.into_iter().fold(options, ForkOptions::cwd)), into))
        };
        match started.await {
            Ok((fork, name)) => {
                self.held.insert(name.clone(), Vec::new());
                self.opening.spawn(async {
                    (name, fork.await.map(|fork| (fork.session, json!({"skipped": fork.skipped}))), responder)
                });
            }
            Err(error) => responder.refuse(&error),
        }
    }

    pub async fn start_opening(&mut self, params: Option<&RawValue>, responder: Responder) {
        let (name, options, is_slow) = match self.read_open(params) {
            Ok(read) => read,
            Err(error) => return responder.refuse(&error),
        };
        self.held.insert(name.clone(), Vec::new());
        let registry = self.settings.registry.clone();
        let opening =
            async move { (name, registry.open(options).await.map(|session| (session, json!({}))), responder) };
        if is_slow {
            self.opening.spawn(opening);
        } else {
            self.admit(opening.await);
        }
    }

    /// Waits for a session to finish opening, and gives the requests that waited for it.
    pub async fn next_opened(&mut self) -> Option<Vec<Held>> {
        let opened = self.opening.join_next().await?.ok()?;
        Some(self.admit(opened))
    }

    fn admit(&mut self, (name, opened, responder): Opened) -> Vec<Held> {
        let mut held = self.held.remove(&name).unwrap_or_default();
        match opened {
            Ok((session, result)) => {
                self.open.insert(name, session);
                responder.reply(Ok(result));
            }
            Err(error) => {
                responder.refuse(&error);
                if name == DEFAULT {
                    // They were not meant for a session with the defaults.
                    held.drain(..).for_each(|request| request.responder.refuse(&error));
                }
            }
        }
        held
    }

    /// Keeps a request whose session is still opening. Otherwise gives its responder back.
    pub fn hold(&mut self, method: &str, params: Option<&RawValue>, responder: Responder) -> Option<Responder> {
        #[derive(Deserialize)]
        struct About {
            session: Option<String>,
            id: Option<Value>,
        }
        let about = (!self.held.is_empty()).then(|| read_params::<About>(params).ok()).flatten();
        let held = about.and_then(|about| match method {
            "hello" | "sessions" => None,
            "cancel" => self.held.values_mut().find(|held| held.iter().any(|request| request.responder.id == about.id)),
            _ => self.held.get_mut(about.session.as_deref().unwrap_or(DEFAULT)),
        });
        match held {
            None => return Some(responder),
            Some(held) if held.len() < MAX_HELD => {
                held.push(Held { method: method.into(), params: params.map(ToOwned::to_owned), responder });
            }
            Some(_) => responder.refuse(&Error::new(
                ErrorKind::TooMany,
                format!("{MAX_HELD} requests wait for this session to open; wait for its reply"),
            )),
        }
        None
    }
}

pub fn unknown(name: &str) -> Error {
    Error::new(ErrorKind::UnknownSession, format!("no session is named `{name:.80}`; open it first"))
}
