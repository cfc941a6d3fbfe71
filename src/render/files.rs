//! Short text on changed files, and on what an undo or a merge did.

use crate::api::history::{FileChanges, Merged, Undone};

const MAX_NAMED: usize = 6;

fn named(paths: &[String]) -> String {
    let more = paths.len().saturating_sub(MAX_NAMED);
    let first: Vec<_> =
        paths.iter().take(MAX_NAMED).map(|path| format!("{:.100}", path.escape_debug().to_string())).collect();
    first.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

impl FileChanges {
    /// Returns one line for a model or a person, which is empty if nothing changed.
    pub fn render(&self) -> String {
        let lists = [("added", &self.added), ("changed", &self.changed), ("removed", &self.removed)];
        let mut parts: Vec<_> = lists
            .iter()
            .filter(|(_, paths)| !paths.is_empty())
            .map(|(what, paths)| format!("{what}: {}", named(paths)))
            .collect();
        parts.extend((self.omitted > 0).then(|| format!("{} others", self.omitted)));
        if parts.is_empty() { String::new() } else { format!("Files {}", parts.join("; ")) }
    }
}

impl Undone {
    /// Returns text for a model or a person.
    pub fn render(&self, is_redo: bool) -> String {
        let cells: Vec<_> = self
            .undone
            .iter()
            .map(|each| {
                if each.cell == 0 {
                    format!("a {}", each.kernel)
                } else {
                    format!("{} cell {}", each.kernel, each.cell)
                }
            })
            .collect();
        let mut lines = vec![format!("{} {}.", if is_redo { "Redid" } else { "Undid" }, cells.join(", "))];
        lines.extend((!self.files.is_empty()).then(|| format!("Files put back or removed: {}.", named(&self.files))));
        lines.extend(self.not_undone.iter().map(|note| format!("[{note}]")));
        lines.extend(self.backup.iter().map(|folder| format!("A backup for the user is in {folder}.")));
        lines.join("\n")
    }
}

impl Merged {
    /// Returns text for a model or a person.
    pub fn render(&self) -> String {
        let files = Some(self.files.render()).filter(|line| !line.is_empty()).unwrap_or("No file had changed".into());
        [format!("Merged. {files}.")]
            .into_iter()
            .chain(self.notes.iter().map(|note| format!("[{note}]")))
            .collect::<Vec<_>>()
            .join("\n")
    }
}
