//! The tools that work on a whole session: `undo`, `export` and `fork`.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use super::loose::{number, switch};
use super::reply::Reply;
use crate::Error;
use crate::api::options::size;
use crate::service::protocol::{Export, Fork, InSession, Request, Response, Undo};

#[derive(Default, Deserialize)]
pub struct Arguments {
    cells: Option<Value>,
    redo: Option<Value>,
    path: Option<PathBuf>,
    into: Option<String>,
    files: Option<Value>,
    merge: Option<Value>,
}

impl Arguments {
    pub const NAMES: [&str; 6] = ["cells", "redo", "path", "into", "files", "merge"];

    /// `unused_name` is for a fork that the model did not name.
    pub fn into_request(self, tool: &str, session: String, unused_name: String) -> Result<Request, Error> {
        let (session, lang) = (Some(session), None);
        Ok(match tool {
            "undo" if switch("redo", self.redo)? == Some(true) => Request::Redo(InSession { session, lang }),
            "undo" => Request::Undo(Undo { session, lang, cells: number("cells", self.cells)?.map(size) }),
            "export" => Request::Export(Export {
                session,
                lang,
                path: self.path.ok_or_else(|| Error::invalid("missing field `path`"))?,
            }),
            // A model may name the fork in either way.
            _ if switch("merge", self.merge)? == Some(true) => {
                let is_default = session.as_deref() == Some(crate::service::DEFAULT);
                Request::Merge(InSession { session: self.into.filter(|_| is_default).or(session), lang })
            }
            _ => {
                let into = self.into.filter(|name| !name.is_empty()).unwrap_or(unused_name);
                Request::Fork(Fork {
                    session,
                    into,
                    files: switch("files", self.files)?.or(Some(true)),
                    ..Fork::default()
                })
            }
        })
    }
}

/// `fork` is the name of the session that a fork has made.
pub fn reply(response: Response, fork: &str) -> Reply {
    Reply::text(match response {
        Response::Undo(undone) => undone.render(false),
        Response::Redo(redone) => redone.render(true),
        Response::Export(exported) => format!("Wrote {} cells.", exported.cells),
        Response::Merge(merged) => merged.render(),
        Response::Fork(forked) => {
            let name = |each: &crate::Skipped| {
                let kernel = each.kernel.as_deref().unwrap_or_default();
                if each.name == "*" { format!("all of {kernel}'s") } else { format!("{} ({kernel})", each.name) }
            };
            let skipped = crate::history::listed(forked.skipped.iter().map(name));
            let lacks =
                if skipped.is_empty() { String::new() } else { format!("\n[It lacks these variables: {skipped}.]") };
            format!("The fork is the session `{fork}`. Give that as `session`.{lacks}")
        }
        _ => String::new(),
    })
}
