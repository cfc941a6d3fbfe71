//! One MCP client of the HTTP server: finds the room that each of its calls is for.

use std::collections::VecDeque;
use std::path::{Component, Path};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, RequestId};
use rmcp::service::RequestContext;
use serde_json::{Map, Value};

use super::super::mcp::{Calls, Reply, loose};
use super::rooms::{Owner, Room, Rooms};
use crate::service::DEFAULT;
use crate::{Error, ErrorKind};

pub const SESSION_HEADER: &str = "mcp-session-id";
const MAX_REMEMBERED: usize = 64;
const EXPIRED: &str = "[This session had been idle, and was closed. Its files are here. Its forks are gone, and so are \
    its variables, unless a note says that they were restored.]";

pub struct Visitor {
    rooms: Arc<Rooms>,
    /// Its own room, which calls with no `session` use.
    owner: Owner,
    /// The rooms of its latest requests.
    recent: Mutex<VecDeque<(RequestId, Weak<Room>)>>,
}

/// Nobody can guess one.
fn random_id() -> std::io::Result<String> {
    Ok(format!("{:016x}", getrandom::u64()?))
}

fn text_of(arguments: &Map<String, Value>, name: &str) -> Option<String> {
    let value = arguments.get(name).filter(|value| !value.is_null())?;
    Some(value.as_str().map_or_else(|| value.to_string(), Into::into)).filter(|text| !text.is_empty())
}

fn is_merge(tool: &str, arguments: &Map<String, Value>) -> bool {
    tool == "fork" && matches!(loose::switch("merge", arguments.get("merge").cloned()), Ok(Some(true)))
}

impl Visitor {
    pub fn new(rooms: Arc<Rooms>) -> std::io::Result<Self> {
        Ok(Self { rooms, owner: Owner::Client(random_id()?), recent: Mutex::default() })
    }

    /// The room that has a session of this name: the client's own forks first, and then what all clients can name.
    fn holder_of(&self, name: &str) -> Option<Arc<Room>> {
        let is_shared = |room: &Room| matches!(&room.owner, Owner::Name(own) if own == name || room.has_session(name));
        self.rooms
            .find(|room| room.owner == self.owner && room.has_session(name))
            .or_else(|| self.rooms.find(is_shared))
    }

    /// Also says whether the room had expired.
    fn room_for(&self, tool: &str, name: Option<String>) -> Result<(Arc<Room>, bool), Error> {
        let Some(name) = name else { return self.rooms.enter(self.owner.clone()) };
        if let Some(room) = self.holder_of(&name) {
            return Ok((room, false));
        } else if let Some(origin) = self.rooms.origin_of(&name) {
            return self.rooms.enter(origin);
        }
        let unknown = Error::new(ErrorKind::UnknownSession, format!("no session is named `{name:.80}`"));
        let owner = Owner::Name(name);
        if tool == "eval" || self.rooms.has_folder(&owner) { self.rooms.enter(owner) } else { Err(unknown) }
    }

    /// A fork that other clients can name must not have a name that means another session to them.
    fn name_fork(&self, room: &Room, arguments: &mut Map<String, Value>) -> Result<(), Error> {
        if room.owner == self.owner {
            return Ok(());
        }
        let name = text_of(arguments, "into").map_or_else(|| random_id().map(|id| format!("fork-{id}")), Ok);
        let name = name.map_err(Error::invalid)?;
        let is_elsewhere = self.rooms.has_folder(&Owner::Name(name.clone()))
            || self.rooms.origin_of(&name).is_some_and(|origin| origin != room.owner);
        if name == DEFAULT || self.holder_of(&name).is_some() || is_elsewhere {
            return Err(Error::new(
                ErrorKind::SessionExists,
                format!("into: `{name:.80}` is taken; choose another name"),
            ));
        }
        self.rooms.record_origin(&name, room);
        arguments.insert("into".into(), name.into());
        Ok(())
    }
}

impl Calls for Visitor {
    /// Without a handshake nothing tells one client from another, so a model must name its session in every call.
    const PREFERS_HANDSHAKE: bool = true;

    async fn call(
        &self,
        mut request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<Reply, Error> {
        let tool = &*request.name;
        let asker =
            request.request_state.as_ref().and_then(|token| self.rooms.find(|room| room.tools.has_asked(token)));
        if tool == "eval" && asker.is_none() && self.rooms.stopping.is_cancelled() {
            return Err(Error::new(ErrorKind::UnknownSession, "the server is stopping, so the cell did not run"));
        }
        let arguments = request.arguments.get_or_insert_default();
        let mut name = text_of(arguments, "session").filter(|name| name != DEFAULT);
        if is_merge(tool, arguments) {
            name = name.or(text_of(arguments, "into"));
        }
        let head = context.extensions.get::<hyper::http::request::Parts>();
        let is_anonymous = name.is_none() && !head.is_some_and(|head| head.headers.contains_key(SESSION_HEADER));
        if is_anonymous && asker.is_none() {
            if tool != "eval" {
                return Err(Error::invalid("session: give the name that an earlier `eval` had, or was given"));
            }
            name = Some(random_id().map_err(Error::invalid)?);
            arguments.insert("session".into(), name.clone().into());
        }
        let (room, had_expired) = asker.map_or_else(|| self.room_for(tool, name), |room| Ok((room, false)))?;
        if tool == "fork" && !is_merge(tool, arguments) {
            self.name_fork(&room, arguments)?;
        } else if tool == "export"
            && !text_of(arguments, "path").is_none_or(|path| is_inside(path.as_ref(), &room.folder))
        {
            return Err(Error::invalid("path: name a file in the session's folder"));
        }
        {
            let mut recent = self.recent.lock();
            recent.truncate(MAX_REMEMBERED - 1);
            recent.push_front((context.id.clone(), Arc::downgrade(&room)));
        }
        let reply = room.tools.call(request, context).await;
        room.touch();
        let mut reply = reply.unwrap_or_else(|error| Reply::error(error.to_string()));
        reply.texts.extend(had_expired.then(|| EXPIRED.into()));
        if is_anonymous && let Owner::Name(name) = &room.owner {
            reply.texts.push(format!(
                "[This began the session `{name}`. Give that as `session` to use its variables and files.]"
            ));
        }
        Ok(reply)
    }

    fn requeue_undelivered(&self, request: &RequestId) {
        let room = self.recent.lock().iter().find(|(id, _)| id == request).and_then(|(_, room)| room.upgrade());
        room.inspect(|room| room.tools.requeue_undelivered(request));
    }
}

fn is_inside(path: &Path, folder: &Path) -> bool {
    folder.join(path).starts_with(folder) && !path.components().any(|part| part == Component::ParentDir)
}

impl Drop for Visitor {
    fn drop(&mut self) {
        self.rooms.leave(&self.owner);
    }
}
