//! A text notebook as prose and cells, whichever format it was read from.

use serde_json::Value;

use super::options::Options;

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

pub(super) type IsKernel<'a> = &'a dyn Fn(&str) -> bool;

impl Piece {
    pub(super) fn new(kind: &'static str, line: usize) -> Self {
        Self { kind, kernel: None, source: String::new(), line, tags: Vec::new() }
    }

    pub(super) fn fault(&self, fault: &str) -> String {
        format!("the cell at line {}: {fault}", self.line)
    }

    /// Completes a cell of code, once its source is there.
    pub(super) fn apply(&mut self, options: &mut Options) -> Result<(), String> {
        self.tags =
            options.add_comments(&self.source).and_then(|()| options.tags()).map_err(|fault| self.fault(&fault))?;
        if !options.is_active("ipynb") {
            self.kind = "raw";
        }
        Ok(())
    }
}

impl Text {
    pub(super) fn new(mut pieces: Vec<Piece>, header: &Value) -> Self {
        pieces.retain(|piece| !piece.source.trim().is_empty());
        for piece in &mut pieces {
            piece.source = piece.source.trim_start_matches('\n').trim_end().into();
        }
        let places = [&header["kernelspec"], &header["jupyter"]["kernelspec"]];
        let kernelspec = places.into_iter().find(|place| place.is_object()).cloned();
        // Quarto's header may have only the name.
        let named = || Some(serde_json::json!({"name": header["jupyter"].as_str()?}));
        let kernelspec = kernelspec.or_else(named).unwrap_or_default();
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
