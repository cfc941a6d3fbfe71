//! The sessions that are open, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use crate::{Error, ErrorKind, Session};

const MAX_SESSIONS: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Entry {
    pub session: Session,
    /// What it was opened with, for a front that compares that with later requests.
    pub options: Arc<Map<String, Value>>,
}

impl From<Session> for Entry {
    fn from(session: Session) -> Self {
        Self { session, options: Arc::default() }
    }
}

/// A place is empty while its session opens, which must not hold up the others.
#[derive(Clone, Default)]
pub struct Table(Arc<Mutex<BTreeMap<String, Arc<OnceCell<Entry>>>>>);

/// A hold on a name. If the last one goes while the place is empty, the name is free again.
pub struct Claim {
    table: Table,
    name: String,
    place: Arc<OnceCell<Entry>>,
}

impl Table {
    /// A hold on the session of this name, whether or not it is open.
    pub fn claim(&self, name: &str) -> Result<Claim, Error> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format!("a session's name has at most {MAX_NAME_BYTES} bytes")));
        }
        let mut places = self.0.lock();
        if places.len() >= MAX_SESSIONS && !places.contains_key(name) {
            return Err(Error::new(ErrorKind::TooMany, format!("{MAX_SESSIONS} sessions are open; close some")));
        }
        Ok(Claim { table: self.clone(), name: name.into(), place: places.entry(name.into()).or_default().clone() })
    }

    /// Claims a name that no session has yet.
    pub fn claim_new(&self, name: &str) -> Result<Claim, Error> {
        if self.0.lock().contains_key(name) {
            let message = format!("the session `{name}` is open; close it first, or choose another name");
            return Err(Error::new(ErrorKind::SessionExists, message));
        }
        self.claim(name)
    }

    pub fn get(&self, name: &str) -> Option<Session> {
        Some(self.0.lock().get(name)?.get()?.session.clone())
    }

    /// One that is still opening stays.
    pub fn remove(&self, name: &str) -> Option<Session> {
        let mut places = self.0.lock();
        let session = places.get(name)?.get()?.session.clone();
        places.remove(name);
        Some(session)
    }

    pub fn list(&self) -> Vec<(String, Entry)> {
        self.0.lock().iter().filter_map(|(name, place)| Some((name.clone(), place.get()?.clone()))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

impl Claim {
    /// Runs `opening` unless the session is open, or another holder opens it first.
    pub async fn get_or_open(self, opening: impl Future<Output = Result<Entry, Error>>) -> Result<Entry, Error> {
        self.place.get_or_try_init(|| opening).await.cloned()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut places = self.table.0.lock();
        // The table has the other reference.
        if !self.place.initialized() && Arc::strong_count(&self.place) == 2 {
            places.remove(&self.name);
        }
    }
}
