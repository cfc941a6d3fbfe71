//! `evalcell sessions`.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use crate::Undone;
use crate::cli::failure::Failure;
use crate::cli::named::{Hello, attach, greet, saved_names};
use crate::service::settings::from_json;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// End a session, with its kernels and variables
    Close { name: String },
    /// Take back the latest cells of a session that was opened with --history, with their files
    Undo {
        name: String,
        /// How many
        #[arg(long, default_value_t = 1)]
        cells: usize,
    },
    /// Bring back what the last undo took
    Redo { name: String },
    /// Write a session's cells as a notebook (.ipynb), as Markdown (.md) or as a script
    Export { name: String, file: PathBuf },
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let (name, method, params) = match args.action {
        None => return list(args.json).await,
        Some(Action::Close { name }) => return greet(&Hello::Close(name)).await.map(|_| 0),
        Some(Action::Undo { name, cells }) => (name, "undo", json!({"cells": cells})),
        Some(Action::Redo { name }) => (name, "redo", json!({})),
        Some(Action::Export { name, file }) => {
            (name, "export", json!({"path": std::path::absolute(file)?.to_string_lossy()}))
        }
    };
    let is_open =
        greet(&Hello::List).await?.0.as_array().is_some_and(|rows| rows.iter().any(|row| row["name"] == name));
    if !is_open && !saved_names()?.contains(&name) {
        return Err(Failure::new(format!("no session is named `{name}`; `evalcell sessions` lists them")));
    }
    let result = attach(&name, Map::new()).await?.ask(method, params).await?;
    let text = match method {
        _ if args.json => result.to_string(),
        "export" => format!("Wrote {} cells.", result["cells"]),
        _ => from_json::<Undone>(result)?.render(method == "redo"),
    };
    Ok(writeln!(io::stdout(), "{text}").map(|()| 0)?)
}

async fn list(as_json: bool) -> Result<u8, Failure> {
    let sessions = greet(&Hello::List).await?.0;
    let mut out = io::stdout().lock();
    let rows = sessions.as_array().map_or(&[][..], Vec::as_slice);
    if as_json {
        writeln!(out, "{}", json!({"sessions": sessions}))?;
    } else if rows.is_empty() {
        writeln!(io::stderr(), "No session is open. `evalcell eval --session NAME` opens one.")?;
    } else {
        let text = |value: &Value| value.as_str().unwrap_or_default().escape_debug().to_string();
        let kernel = |kernel: &Value| text(&kernel["name"]) + if kernel["busy"] == true { " (busy)" } else { "" };
        let kernels =
            |row: &Value| row["kernels"].as_array().into_iter().flatten().map(kernel).collect::<Vec<_>>().join(", ");
        let mut table = vec![["SESSION", "KERNELS", "FOLDER"].map(String::from)];
        table.extend(rows.iter().map(|row| [text(&row["name"]), kernels(row), text(&row["cwd"])]));
        let [first, second] =
            [0, 1].map(|column| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
        for [name, kernels, folder] in table {
            writeln!(out, "{name:first$}  {kernels:second$}  {folder}")?;
        }
    }
    let mut expired = saved_names()?;
    expired.retain(|name| rows.iter().all(|row| row["name"] != *name));
    if !as_json && !expired.is_empty() {
        let names = expired.join(", ");
        writeln!(io::stderr(), "These have expired, and come back at their next command: {}", names.escape_debug())?;
    }
    Ok(0)
}
