//! Shows cells' output and outcomes on the standard streams.

use std::io::{self, IsTerminal};

use tokio::io::{AsyncWriteExt, Stderr, Stdout};

use super::images::Images;
use crate::{Outcome, Skipped, Status, Stream, Variable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// All output, as it happens.
    Live,
    Json,
    Rendered,
}

pub struct Terminal {
    pub style: Style,
    colour: bool,
    images: Images,
    stdout: Stdout,
    stderr: Stderr,
    /// For stdout and stderr: the last text did not end its line.
    mid_line: [bool; 2],
}

impl Terminal {
    pub fn new(style: Style) -> Self {
        let stdout = tokio::io::stdout();
        let stderr = tokio::io::stderr();
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self {
            style,
            colour: io::stderr().is_terminal() && !is_plain,
            images: Images::default(),
            stdout,
            stderr,
            mid_line: [false; 2],
        }
    }

    pub async fn write(&mut self, stream: Stream, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.mid_line[usize::from(stream == Stream::Stderr)] = !text.ends_with('\n');
        if stream == Stream::Stderr {
            self.stderr.write_all(text.as_bytes()).await?;
            self.stderr.flush().await
        } else {
            self.stdout.write_all(text.as_bytes()).await?;
            self.stdout.flush().await
        }
    }

    /// Writes `text` on lines of its own.
    pub async fn line(&mut self, stream: Stream, text: &str) -> io::Result<()> {
        let start = if self.mid_line[usize::from(stream == Stream::Stderr)] { "\n" } else { "" };
        self.write(stream, &format!("{start}{}\n", text.trim_end_matches('\n'))).await
    }

    pub async fn tell(&mut self, done: &str, skipped: &[Skipped]) -> io::Result<()> {
        for Skipped { name, reason, .. } in skipped {
            self.line(Stream::Stderr, &format!("note: `{name}` was not {done}: {reason}")).await?;
        }
        Ok(())
    }

    /// Shows what the cell's chunks did not.
    pub async fn show(&mut self, outcome: &Outcome) -> io::Result<()> {
        match self.style {
            Style::Json => return self.line(Stream::Stdout, &serde_json::to_string(outcome)?).await,
            Style::Rendered => self.line(Stream::Stdout, &outcome.render()).await?,
            Style::Live => self.write(Stream::Stdout, &outcome.background).await?,
        }
        for (index, bundle) in outcome.displays.iter().enumerate() {
            let is_due = self.style == Style::Live && outcome.value_display() != Some(index);
            let text = || {
                ["text/plain", "text/markdown", "text/html"]
                    .iter()
                    .find_map(|kind| Some(bundle.get(*kind)?.as_str()?.to_owned()))
                    .or_else(|| Some(format!("[{}, which a terminal can't show]", bundle.keys().next()?)))
            };
            if let Some(line) = self.images.save(bundle).or_else(|| text().filter(|_| is_due)) {
                self.line(Stream::Stdout, &line).await?;
            }
        }
        if self.style == Style::Live { self.show_ending(outcome).await } else { Ok(()) }
    }

    /// Writes a line for a person, faintly if there is colour.
    pub async fn aside(&mut self, text: &str) -> io::Result<()> {
        self.line(Stream::Stderr, &if self.colour { format!("\x1b[2m{text}\x1b[0m") } else { text.into() }).await
    }

    /// Ends an unfinished line, which a prompt would overwrite.
    pub async fn end_line(&mut self) -> io::Result<()> {
        let stream = if self.mid_line[0] { Stream::Stdout } else { Stream::Stderr };
        if self.mid_line.contains(&true) {
            self.write(stream, "\n").await?;
        }
        self.mid_line = [false; 2];
        Ok(())
    }

    async fn show_ending(&mut self, outcome: &Outcome) -> io::Result<()> {
        if let Some(value) = &outcome.value {
            self.line(Stream::Stdout, &value.text).await?;
        }
        if let Some(finish) = &outcome.finish {
            self.line(Stream::Stdout, &serde_json::to_string(finish)?).await?;
        }
        for remark in remarks(outcome) {
            let remark = if self.colour { format!("\x1b[31m{}\x1b[0m", remark.trim_end()) } else { remark };
            self.line(Stream::Stderr, &remark).await?;
        }
        Ok(())
    }
}

/// One line, with at most `width` characters of the preview.
pub fn variable(variable: &Variable, width: usize) -> String {
    let preview = variable.preview.split_whitespace().collect::<Vec<_>>().join(" ");
    let more = if preview.chars().count() > width { "..." } else { "" };
    let size = variable.size.as_ref().map(|size| format!(" ({size})")).unwrap_or_default();
    format!("{}: {}{size} = {preview:.width$}{more}\n", variable.name, variable.type_name)
}

/// The loss of state, the error and the notes.
pub fn remarks(outcome: &Outcome) -> Vec<String> {
    let lost = outcome.restarted.iter().map(|restarted| format!("note: the variables were lost: {}", restarted.reason));
    let mut remarks: Vec<_> = lost.collect();
    if let Some(error) = &outcome.error {
        remarks.extend(error.traceback.clone());
        if outcome.status != Status::Error || error.traceback.is_none() {
            remarks.push(format!("{}: {}", error.name, error.message));
        }
        remarks.extend(error.hint.iter().map(|hint| format!("hint: {hint}")));
    }
    remarks.extend(outcome.notes.iter().map(|note| format!("note: {note}")));
    remarks
}
