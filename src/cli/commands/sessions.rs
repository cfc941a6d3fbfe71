//! `evalcell sessions`.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::cli::failure::Failure;
use crate::cli::named::{Hello, greet, saved_names};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// End a session, with its kernels and variables
    Close { name: String },
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    if let Some(Action::Close { name }) = args.action {
        return greet(&Hello::Close(name)).await.map(|_| 0);
    }
    let sessions = greet(&Hello::List).await?.0;
    let mut out = io::stdout().lock();
    let rows = sessions.as_array().map_or(&[][..], Vec::as_slice);
    if args.json {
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
    if !args.json && !expired.is_empty() {
        let names = expired.join(", ");
        writeln!(io::stderr(), "These have expired, and come back at their next command: {}", names.escape_debug())?;
    }
    Ok(0)
}
