//! One running template, with what tells whether it still stands for a new interpreter.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::json;

use super::recipe::Recipe;
use crate::process::{Child, Imported, Template, TemporaryFolder};
use crate::runtime::{time_out, unblock};

/// Tells one version of a file or folder from the next. Its time of change would move with each new hard link.
type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) struct Warm {
    pub(super) template: Arc<Template>,
    /// The interpreter, and the folders that it imports from.
    paths: Vec<PathBuf>,
    /// Those of the folders that it has imported from, with no link in them.
    used: Vec<PathBuf>,
    stamps: Vec<(PathBuf, Stamp)>,
    /// A new interpreter would find a module of such a name in the working folder first.
    names: HashSet<PathBuf>,
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|about| (about.ino(), about.len(), about.mtime(), about.mtime_nsec()))
}

impl Warm {
    pub(super) async fn start(recipe: Arc<Recipe>) -> io::Result<Self> {
        let (own, began) = (recipe.clone(), SystemTime::now());
        let (folder, paths, command, boot_line) = unblock(move || {
            let folder = TemporaryFolder::new(&std::env::temp_dir().canonicalize()?, "evalcell-template-")?;
            let paths = own.check_interpreter(folder.path())?;
            let command = own.command(folder.path(), &own.wish.boot_args)?;
            let boot_line = boot_line(&own, folder.path());
            io::Result::Ok((folder, paths, command, boot_line))
        })
        .await?;
        let (template, imported) = tokio::select! {
            started = Template::start(command, boot_line.as_bytes()) => started?,
            () = time_out(recipe.wish.start_limit) => return Err(io::ErrorKind::TimedOut.into()),
        };
        unblock(move || Self::new(template, imported, paths, folder.path(), began)).await
    }

    fn new(
        template: Template,
        imported: Imported,
        mut paths: Vec<PathBuf>,
        folder: &Path,
        began: SystemTime,
    ) -> io::Result<Self> {
        let Imported { search_path, files, names } = imported;
        if search_path.iter().any(|entry| entry.starts_with(folder)) {
            return Err(io::Error::other("its search path depends on the working folder"));
        }
        let is_used = |entry: &&PathBuf| files.iter().any(|file| file.starts_with(entry));
        let used = search_path.iter().filter(is_used).filter_map(|entry| entry.canonicalize().ok()).collect();
        paths.extend(search_path);
        paths.sort();
        paths.dedup();
        // What changed during the imports may have been read in its old form.
        let is_new = |path: &Path| {
            path.metadata().and_then(|about| about.modified()).is_ok_and(|time| time >= began && time.elapsed().is_ok())
        };
        let stamps = files.into_iter().chain(paths.clone());
        let stamps = stamps.map(|path| (path.clone(), stamp(&path).filter(|_| !is_new(&path)))).collect();
        Ok(Self { template: Arc::new(template), paths, used, stamps, names: names.into_iter().collect() })
    }

    /// It blocks briefly.
    pub(super) fn is_current(&self) -> bool {
        self.template.is_alive() && self.stamps.iter().all(|(path, old)| stamp(path) == *old)
    }

    /// It blocks.
    pub(super) fn copy(&self, recipe: &Recipe, streams: &[OwnedFd; 3]) -> io::Result<Child> {
        let (site, wish) = (&recipe.site, &recipe.wish);
        recipe.check_closed(&self.paths)?;
        self.check_no_module_in(&site.cwd)?;
        let sandbox = site.sandbox.as_ref();
        let order = sandbox.map(|sandbox| sandbox.order(&wish.program, &site.cwd, &wish.readable, &self.used));
        let (sandbox, more) = order.transpose()?.unzip();
        let cwd = site.cwd.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
        let order = json!({"cwd": cwd, "env": recipe.own_env, "modules": recipe.own_modules, "sandbox": sandbox});
        let given: Vec<_> = streams.iter().chain(more.iter().flatten()).map(AsFd::as_fd).collect();
        self.template.copy(&order.to_string(), &given)
    }

    fn check_no_module_in(&self, folder: &Path) -> io::Result<()> {
        if self.names.is_empty() {
            return Ok(());
        }
        for entry in folder.read_dir()? {
            let name = PathBuf::from(entry?.file_name());
            let is_module = name.extension().is_none_or(|end| ["py", "pyc", "so"].iter().any(|known| end == *known));
            if is_module && name.file_prefix().is_some_and(|stem| self.names.contains(Path::new(stem))) {
                return Err(io::Error::other(format!("the working folder has {}", name.display())));
            }
        }
        Ok(())
    }
}

/// The driver's source is last, as in a kernel's.
fn boot_line(recipe: &Recipe, folder: &Path) -> String {
    let mut head = recipe.wish.settings.clone();
    head["template"]["folder"] = folder.to_string_lossy().into();
    let modules: BTreeMap<_, _> = recipe.wish.modules.iter().copied().collect();
    let head = head.to_string();
    format!("{},\"modules\":{}}}\n", head.strip_suffix('}').unwrap_or_default(), json!(modules))
}
