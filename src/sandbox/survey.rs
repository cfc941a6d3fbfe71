//! Finds the user's programs and Git settings for a sandbox. That is most of the cost of opening one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::git;
use super::tools::Tools;
use crate::api::options::{Env, variable};

/// How long sessions that are opened one after another share a survey, if none of the files that it watches changes.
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
    /// When each of the watched files and folders had last changed.
    times: Vec<Option<SystemTime>>,
    began: Instant,
    found: Arc<T>,
}

impl<T> Latest<T> {
    fn answer(&self, question: &Question, watched: &[PathBuf], find: impl FnOnce() -> T) -> Arc<T> {
        let changed = |path: &PathBuf| path.metadata().and_then(|about| about.modified()).ok();
        let (times, began): (Vec<_>, _) = (watched.iter().map(changed).collect(), Instant::now());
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
    /// For a folder that has just been made, and so has no repository and none of the user's programs.
    pub(super) fn for_new_folder(mut self) -> Self {
        self.exposed.retain(|folder| *folder != self.cwd);
        self.cwd.pop();
        self
    }

    /// It blocks briefly.
    pub(super) fn answer(&self) -> (Arc<git::Settings>, Arc<Tools>) {
        std::thread::scope(|threads| {
            // Git takes a few milliseconds to answer, and so does the rest.
            let asking = std::thread::Builder::new().spawn_scoped(threads, || self.git());
            let tools = self.tools();
            (asking.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| self.git()), tools)
        })
    }

    fn git(&self) -> Arc<git::Settings> {
        static SETTINGS: Latest<git::Settings> = Latest(Mutex::new(None));
        let ask = || git::settings(&self.user, &self.cwd, &self.exposed);
        // A repository's own settings say which hooks to protect, so those are always read again.
        if self.cwd.ancestors().any(|folder| [".git", "HEAD"].iter().any(|sign| folder.join(sign).exists())) {
            return Arc::new(ask());
        }
        let home = PathBuf::from(variable(&self.user, "HOME").unwrap_or_default());
        SETTINGS.answer(
            self,
            &[home.join(".gitconfig"), home.join(".config/git"), home.join(".config/git/config")],
            ask,
        )
    }

    fn tools(&self) -> Arc<Tools> {
        static TOOLS: Latest<Tools> = Latest(Mutex::new(None));
        let folders: Vec<_> = std::env::split_paths(&variable(&self.user, "PATH").unwrap_or_default()).collect();
        TOOLS.answer(self, &folders, || Tools::find(&self.user, self.python.as_deref(), &self.cwd, &self.exposed))
    }
}
