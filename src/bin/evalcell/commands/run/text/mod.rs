//! Finds the cells of a text file.

mod markdown;
mod options;
mod script;

use serde_json::Value;

pub use self::markdown::markdown;
use self::options::Options;
pub use self::options::{MAY_RAISE, SKIP};
pub use self::script::script;

pub struct Text {
    pub pieces: Vec<Piece>,
    /// The header's, or null.
    pub kernelspec: Value,
    /// What the user might expect to run, and does not.
    pub notes: Vec<String>,
}

pub struct Piece {
    /// Its `cell_type`.
    pub kind: &'static str,
    pub kernel: Option<String>,
    pub source: String,
    pub line: usize,
    pub tags: Vec<String>,
}

type IsKernel<'a> = &'a dyn Fn(&str) -> bool;

impl Piece {
    fn new(kind: &'static str, line: usize) -> Self {
        Self { kind, kernel: None, source: String::new(), line, tags: Vec::new() }
    }

    fn fault(&self, fault: &str) -> String {
        format!("the cell at line {}: {fault}", self.line)
    }

    /// Completes a cell of code, once its source is there.
    fn apply(&mut self, options: &mut Options) -> Result<(), String> {
        self.tags =
            options.add_comments(&self.source).and_then(|()| options.tags()).map_err(|fault| self.fault(&fault))?;
        if !options.is_active("ipynb") {
            self.kind = "raw";
        }
        Ok(())
    }
}

impl Text {
    fn new(mut pieces: Vec<Piece>, header: &Value) -> Self {
        pieces.retain(|piece| !piece.source.trim().is_empty());
        for piece in &mut pieces {
            piece.source = piece.source.trim_start_matches('\n').trim_end().into();
        }
        let places = [&header["kernelspec"], &header["jupyter"]["kernelspec"]];
        let kernelspec = places.into_iter().find(|place| place.is_object()).cloned().unwrap_or_default();
        Self { pieces, kernelspec, notes: Vec::new() }
    }
}

/// `first` is the number of the text's first line.
pub fn check_conflicts(text: &str, first: usize) -> Result<(), String> {
    match text.lines().position(|line| line.starts_with("<<<<<<< ") || line.starts_with(">>>>>>> ")) {
        Some(index) => Err(format!("line {} has a merge conflict's marker; resolve the conflict first", first + index)),
        None => Ok(()),
    }
}
