//! Finds the user's programs and Git settings for a sandbox. That is most of the cost of opening one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::git;
use super::tools::Tools;
use crate::api::options::{Env, variable};

/// How long sessions that are opened one after another share a survey, if no folder on `PATH` changes.
const LIFE: Duration = Duration::from_secs(1);

/// All that a survey depends on.
#[derive(Clone, PartialEq)]
pub(super) struct Question {
    pub(super) user: Env,
    /// The interpreter that the user has named.
    pub(super) python: Option<PathBuf>,
    pub(super) cwd: PathBuf,
    /// The folders that cells can write to.
    pub(super) exposed: Vec<PathBuf>,
}

/// The latest answer to one kind of question.
struct Latest<T>(Mutex<Option<Answer<T>>>);

struct Answer<T> {
    question: Question,
    /// When each folder on `PATH` had last changed.
    times: Vec<Option<SystemTime>>,
    began: Instant,
    found: Arc<T>,
}

impl<T> Latest<T> {
    fn answer(&self, question: &Question, find: impl FnOnce() -> T) -> Arc<T> {
        let path = variable(&question.user, "PATH").unwrap_or_default();
        let changed = |folder: PathBuf| folder.metadata().and_then(|about| about.modified()).ok();
        let (times, began): (Vec<_>, _) = (std::env::split_paths(&path).map(changed).collect(), Instant::now());
        if let Some(old) = &*self.0.lock()
            && (&old.question, &old.times) == (question, &times)
            && old.began.elapsed() < LIFE
        {
            return old.found.clone();
        }
        let found = Arc::new(find());
        *self.0.lock() = Some(Answer { question: question.clone(), times, began, found: found.clone() });
        found
    }
}

impl Question {
    /// For a folder that has just been made, and so has no repository and none of the user's programs. It blocks briefly.
    pub(super) fn answer_for_new_folder(mut self) -> (Arc<git::Settings>, Arc<Tools>) {
        static SETTINGS: Latest<git::Settings> = Latest(Mutex::new(None));
        self.exposed.retain(|folder| *folder != self.cwd);
        self.cwd.pop();
        (SETTINGS.answer(&self, || self.git()), self.tools())
    }

    /// It blocks briefly.
    pub(super) fn answer(&self) -> (Arc<git::Settings>, Arc<Tools>) {
        std::thread::scope(|threads| {
            // Git is always asked, since its answer says which hooks to protect. That takes a few milliseconds.
            let asking = std::thread::Builder::new().spawn_scoped(threads, || self.git());
            let tools = self.tools();
            (Arc::new(asking.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| self.git())), tools)
        })
    }

    fn git(&self) -> git::Settings {
        git::settings(&self.user, &self.cwd, &self.exposed)
    }

    fn tools(&self) -> Arc<Tools> {
        static TOOLS: Latest<Tools> = Latest(Mutex::new(None));
        TOOLS.answer(self, || Tools::find(&self.user, self.python.as_deref(), &self.cwd, &self.exposed))
    }
}
