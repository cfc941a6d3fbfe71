//! Keeps warm Python processes, from whose copies sessions with the same interpreter and options start.
//!
//! Wherever a copy could differ from a new process, or a template can't be had, the caller starts a new process.

mod recipe;
mod warm;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::recipe::{Key, Recipe};
use self::warm::Warm;
use super::wish::{Site, Wish};
use crate::process::Child;
use crate::runtime::unblock;

const MAX_TEMPLATES: usize = 8;
const IDLE_LIMIT: Duration = Duration::from_mins(5);
const END_LIMIT: Duration = Duration::from_secs(1);

/// A template that is dropped from here still lasts as long as its copies.
#[derive(Clone, Default)]
pub(crate) struct Templates(Arc<Mutex<Vec<Entry>>>);

/// A template, or why there can be none.
type Slot = Arc<OnceCell<Result<Warm, String>>>;

/// The latest to be used is last.
struct Entry {
    key: Key,
    slot: Slot,
    used: Instant,
}

impl Templates {
    /// Also says whether it was asked for before.
    fn slot(&self, key: &Key) -> (Slot, bool) {
        let mut entries = self.0.lock();
        let known = entries.iter().position(|entry| entry.key == *key).map(|index| entries.remove(index));
        let is_known = known.is_some();
        let mut entry = known.unwrap_or_else(|| {
            let slot = Slot::default();
            tokio::spawn(expire(Arc::downgrade(&self.0), Arc::downgrade(&slot)));
            Entry { key: key.clone(), slot, used: Instant::now() }
        });
        // A failure is tried again in time, however often it is asked for.
        if !matches!(entry.slot.get(), Some(Err(_))) {
            entry.used = Instant::now();
        }
        let slot = entry.slot.clone();
        entries.push(entry);
        if entries.len() > MAX_TEMPLATES {
            entries.remove(0);
        }
        (slot, is_known)
    }

    /// For a program that is about to exit, which would leave them to the watchdog.
    pub(crate) async fn end_all(&self) {
        let entries = std::mem::take(&mut *self.0.lock());
        for warm in entries.iter().filter_map(|entry| entry.slot.get()?.as_ref().ok()) {
            let _ = tokio::time::timeout(END_LIMIT, warm.template.end()).await;
        }
    }

    fn discard(&self, slot: &Slot) {
        self.0.lock().retain(|entry| !Arc::ptr_eq(&entry.slot, slot));
    }

    /// `site` may block.
    pub(super) async fn copy(
        &self,
        wish: Wish,
        site: impl FnOnce(&Wish) -> Site + Send + 'static,
        streams: [OwnedFd; 3],
    ) -> Option<Child> {
        let copy = Box::pin(self.try_copy(wish, site, streams)).await;
        copy.unwrap_or_else(|reason| {
            tracing::info!(%reason, "no template");
            None
        })
    }

    async fn try_copy(
        &self,
        wish: Wish,
        site: impl FnOnce(&Wish) -> Site + Send + 'static,
        streams: [OwnedFd; 3],
    ) -> io::Result<Option<Child>> {
        let recipe = Arc::new(unblock(move || Recipe::new(site(&wish), wish)).await?);
        let (slot, is_known) = self.slot(&recipe.key);
        // Most programs start only one kernel, which a template would slow.
        if !is_known && !recipe.wish.is_eager {
            return Ok(None);
        }
        let streams = Arc::new(streams);
        if let Some(copy) = copy_if_current(slot.clone(), recipe.clone(), streams.clone()).await? {
            return Ok(Some(copy));
        }
        self.discard(&slot);
        copy_if_current(self.slot(&recipe.key).0, recipe, streams).await
    }
}

async fn expire(entries: Weak<Mutex<Vec<Entry>>>, slot: Weak<OnceCell<Result<Warm, String>>>) {
    while slot.strong_count() > 0 {
        tokio::time::sleep(IDLE_LIMIT / 10).await;
        let Some(entries) = entries.upgrade() else { return };
        entries.lock().retain(|entry| entry.used.elapsed() < IDLE_LIMIT);
    }
}

/// `None` if the template has ended, or its packages have changed.
async fn copy_if_current(slot: Slot, recipe: Arc<Recipe>, streams: Arc<[OwnedFd; 3]>) -> io::Result<Option<Child>> {
    slot.get_or_init(async || Warm::start(recipe.clone()).await.map_err(|cause| cause.to_string())).await;
    unblock(move || match slot.get() {
        Some(Ok(warm)) => std::thread::scope(|threads| {
            // Each takes milliseconds. A copy that turns out to be stale is dropped, and so killed, before it reads anything.
            let is_current = std::thread::Builder::new().spawn_scoped(threads, || warm.is_current())?;
            let copy = warm.copy(&recipe, &streams);
            if is_current.join().unwrap_or(false) { copy.map(Some) } else { Ok(None) }
        }),
        Some(Err(reason)) => Err(io::Error::other(reason.clone())),
        None => Ok(None),
    })
    .await
}
