//! A notebook as nbformat 4 has it. What a run does not concern stays as it was.

use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

use super::outputs::{Outputs, lines_of};
use super::text::{self, MAY_RAISE, SKIP, Text};
use crate::api::json::is_large_integer;
use crate::history::EXPORT_MARK;
use crate::json_repair::{is_non_finite, replace_lone_surrogates, replace_tokens};
use crate::{Language, Session};

/// The first minor version in which cells have ids.
const WITH_IDS: u64 = 5;
const JUPYTER: &str = "jupyter:";
/// Begins a string that stands for a number, which is written back as it was.
const NUMBER_MARK: &str = "\"\\u0000evalcell-number:";

pub struct Document {
    json: Value,
    indent: String,
    /// For a text file, the line of each cell.
    lines: Vec<usize>,
    pub notes: Vec<String>,
}

/// A cell to run.
pub struct Code {
    index: usize,
    pub kernel: String,
    pub source: String,
    pub may_raise: bool,
    /// Such as `cell 3`, for messages.
    pub place: String,
}

impl Document {
    pub fn read(path: &Path, text: &str, lang: Option<&str>, session: &Session) -> Result<Self, String> {
        // A disabled kernel's block is a cell that fails, and not prose.
        let is_known = |name: &str| session.kernel_name(name).is_ok() || session.is_disabled(name);
        let asked = lang.and_then(Language::of_kernel).map(|language| language.lang);
        let is_quoted = |name: &str| {
            Language::of_kernel(name)
                .is_some_and(|language| language.is_quoted_in_prose && Some(language.lang) != asked)
                && session.describe_language(name).ok().is_none_or(|language| language.is_quoted_in_prose)
        };
        let is_export = text.lines().next().is_some_and(|first| first.contains(EXPORT_MARK));
        let is_kernel = |name: &str| is_known(name) && (is_export || !is_quoted(name));
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let Text { mut pieces, kernelspec, notes } = match (&*extension, Language::of_file(path)) {
            ("ipynb", _) => return Self::from_json(text),
            ("md" | "markdown" | "qmd", _) => text::markdown(text, path, &is_kernel)?,
            (_, Some(language)) => text::script(text, language, &is_known)?,
            _ => {
                return Err(
                    "its kind is unknown; give a file that ends in .ipynb, .md, .qmd, .py, .js, .ts or .sh".into()
                );
            }
        };
        let installed = installed_kernel(&kernelspec, session);
        if let Some(language) = installed.as_ref().and_then(|name| session.language(name).ok()) {
            // A block of that kernel's language is its own.
            let is_its = |name: &mut String| {
                let own = session.language(name).ok().filter(|_| !name.starts_with(JUPYTER));
                language.eq_ignore_ascii_case(own.unwrap_or(name))
            };
            for piece in &mut pieces {
                piece.kernel.take_if(is_its);
            }
        }
        let usual = Language::of_file(path).filter(|_| installed.is_none()).map_or_else(
            || {
                let mut code = pieces.iter().filter(|piece| piece.kind == "code");
                if code.clone().any(|piece| piece.kernel.is_none()) {
                    return named_kernel(&json!({"kernelspec": kernelspec}), session).unwrap_or_else(|unknown| unknown);
                }
                code.find_map(|piece| piece.kernel.clone().filter(|name| is_known(name))).unwrap_or("python".into())
            },
            |language| language.lang.into(),
        );
        let lines = pieces.iter().map(|piece| piece.line).collect();
        let cells = pieces.into_iter().map(|piece| {
            let mut cell = json!({"cell_type": piece.kind, "metadata": {}, "source": lines_of(&piece.source)});
            if let Some(kernel) = piece.kernel.filter(|kernel| *kernel != usual) {
                cell["metadata"]["evalcell"] = json!({"kernel": kernel});
            }
            if !piece.tags.is_empty() {
                cell["metadata"]["tags"] = json!(piece.tags);
            }
            cell
        });
        let name = if session.kernel_name(&usual).is_ok_and(|kernel| kernel == "python") { "python3" } else { &usual };
        let language = session.language(&usual).unwrap_or_default();
        let named = |name| json!({"kernelspec": {"display_name": name, "language": language, "name": name}});
        // Jupyter knows its kernels by their bare names.
        let bare = name.strip_prefix(JUPYTER).map(named);
        let metadata = bare.filter(|bare| named_kernel(bare, session).as_ref() == Ok(&usual)).unwrap_or(named(name));
        let json = json!({"cells": cells.collect::<Vec<_>>(), "metadata": metadata, "nbformat": 4, "nbformat_minor": WITH_IDS});
        Ok(Self { json, indent: " ".into(), lines, notes })
    }

    fn from_json(text: &str) -> Result<Self, String> {
        let json: Value = serde_json::from_str(&with_numbers_as_text(text)).map_err(|cause| {
            text::check_conflicts(text, 1)
                .err()
                .unwrap_or_else(|| format!("it is not valid JSON: {cause}; fix it, or save it again"))
        })?;
        if json["nbformat"].as_u64().is_some_and(|version| version != 4) {
            return Err(format!(
                "it is nbformat {}, and only 4 can be run; convert it with `jupyter nbconvert --to notebook`",
                json["nbformat"]
            ));
        }
        let cells = json["cells"].as_array().ok_or("it is not a notebook: it has no list of `cells`")?;
        // A later minor version may add types.
        let is_known = |kind: &str| {
            matches!(kind, "code" | "markdown" | "raw") || json["nbformat_minor"].as_u64() > Some(WITH_IDS)
        };
        let is_sound = |cell: &Value| cell["cell_type"].as_str().is_some_and(is_known) && source_of(cell).is_some();
        if let Some(index) = cells.iter().position(|cell| !is_sound(cell)) {
            return Err(format!(
                "cell {} needs a `cell_type` of code, markdown or raw, and a `source` that is text or a list of texts",
                index + 1
            ));
        }
        let second = text.lines().nth(1).unwrap_or_default();
        let indent = &second[..second.len() - second.trim_start_matches([' ', '\t']).len()];
        Ok(Self {
            json,
            indent: if indent.is_empty() { " " } else { indent }.into(),
            lines: Vec::new(),
            notes: Vec::new(),
        })
    }

    /// The cells to run, whose kernels are all known.
    pub fn code(&self, lang: Option<&str>, session: &Session) -> Result<Vec<Code>, String> {
        let usual = lang.map_or_else(|| named_kernel(&self.json["metadata"], session), |lang| Ok(lang.into()));
        let usual = usual.map_err(|name| {
            format!(
                "metadata.kernelspec names `{name:.80}`, which is no kernel here; install it, or choose one with --lang"
            )
        })?;
        let cells = self.json["cells"].as_array().into_iter().flatten().enumerate();
        let cells = cells.filter(|(_, cell)| cell["cell_type"] == "code" && !has_tag(cell, SKIP));
        let cells = cells.filter_map(|(index, cell)| {
            Some((index, cell, source_of(cell).filter(|source| !source.trim().is_empty())?))
        });
        cells
            .map(|(index, cell, source)| {
                let place = self
                    .lines
                    .get(index)
                    .map_or_else(|| format!("cell {}", index + 1), |line| format!("the cell at line {line}"));
                let kernel = cell["metadata"]["evalcell"]["kernel"].as_str().unwrap_or(&usual).to_owned();
                session.kernel_name(&kernel).map_err(|error| format!("{place}: {error}"))?;
                // An export has this line for Jupyter, which does not read the metadata.
                let is_for_jupyter = |line: &str| {
                    cell["metadata"]["evalcell"]["kernel"].is_string()
                        && (line == "%%bash" || line.starts_with("%%script "))
                };
                let source = source
                    .split_once('\n')
                    .filter(|(first, _)| is_for_jupyter(first))
                    .map_or(&*source, |(_, rest)| rest)
                    .into();
                Ok(Code { index, kernel, source, may_raise: has_tag(cell, MAY_RAISE), place })
            })
            .collect()
    }

    /// The whole file. The cells that were not reached have no outputs, unless `keeps_unreached`.
    pub fn with_outputs(&mut self, code: &[Code], results: Vec<Outputs>, keeps_unreached: bool) -> Vec<u8> {
        self.repair();
        let changed = if keeps_unreached { results.len() } else { code.len() };
        let mut results = results.into_iter();
        for Code { index, .. } in code.iter().take(changed) {
            let cell = &mut self.json["cells"][index];
            let result = results.next();
            cell["execution_count"] = json!(result.as_ref().map(|outputs| outputs.count));
            cell["outputs"] = result.map_or_else(Vec::new, Outputs::into_json).into();
        }
        let mut bytes = Vec::new();
        // Neither JSON nor a write to memory can fail.
        let _ = self.json.serialize(&mut Serializer::with_formatter(
            &mut bytes,
            PrettyFormatter::with_indent(self.indent.as_bytes()),
        ));
        let bare = |token: &str, _: &str| Some(token.strip_prefix(NUMBER_MARK)?.trim_end_matches('"').to_owned());
        (replace_tokens(&String::from_utf8_lossy(&bytes), bare) + "\n").into_bytes()
    }

    /// Adds what the format requires and some editors leave out.
    fn repair(&mut self) {
        let require = |holder: &mut Value, name: &str, blank: Value| {
            if std::mem::discriminant(&holder[name]) != std::mem::discriminant(&blank) {
                holder[name] = blank;
            }
        };
        require(&mut self.json, "metadata", json!({}));
        require(&mut self.json, "nbformat", json!(4));
        require(&mut self.json, "nbformat_minor", json!(WITH_IDS));
        if let Some(kernel) = self.json["metadata"].get_mut("kernelspec").filter(|kernel| kernel.is_object()) {
            require(kernel, "name", json!("python3"));
            require(kernel, "display_name", kernel["name"].clone());
        }
        let minor = self.json["nbformat_minor"].as_u64().unwrap_or(0);
        let Some(cells) = self.json["cells"].as_array_mut() else { return };
        let has_ids = minor >= WITH_IDS || cells.iter().any(|cell| cell.get("id").is_some());
        let given: HashSet<_> = cells.iter().filter_map(|cell| cell["id"].as_str().map(String::from)).collect();
        let mut unused = (1..usize::MAX).map(|n| format!("cell-{n}")).filter(|id| !given.contains(id));
        let mut seen = HashSet::new();
        for cell in cells {
            require(cell, "metadata", json!({}));
            if cell["source"].is_null() {
                cell["source"] = json!([]);
            }
            if cell["cell_type"] == "code" {
                require(cell, "outputs", json!([]));
                cell["execution_count"] = cell["execution_count"].clone();
            }
            if has_ids && cell["id"].as_str().is_none_or(|id| !seen.insert(id.to_owned())) {
                cell["id"] = json!(unused.next());
            }
        }
        if has_ids {
            self.json["nbformat_minor"] = minor.max(WITH_IDS).into();
        }
    }
}

/// Python writes `NaN` and integers of any size, which our parser would refuse or round.
fn with_numbers_as_text(text: &str) -> String {
    let mark = |token: &str, _: &str| {
        (is_non_finite(token) || is_large_integer(token)).then(|| format!("{NUMBER_MARK}{token}\""))
    };
    replace_tokens(&replace_lone_surrogates(text), mark)
}

/// The installed Jupyter kernel that a kernelspec names, unless one of ours has that name.
fn installed_kernel(kernelspec: &Value, session: &Session) -> Option<String> {
    let name = kernelspec["name"].as_str().filter(|name| session.kernel_name(name).is_err())?;
    Some(format!("{JUPYTER}{name}")).filter(|name| session.kernel_name(name).is_ok())
}

/// The kernel that a notebook's metadata means, or else the name that it gives.
fn named_kernel(metadata: &Value, session: &Session) -> Result<String, String> {
    let names =
        [&metadata["kernelspec"]["name"], &metadata["kernelspec"]["language"], &metadata["language_info"]["name"]];
    let names: Vec<_> = names.into_iter().filter_map(Value::as_str).filter(|name| !name.is_empty()).collect();
    let known = names.iter().copied().find(|name| session.kernel_name(name).is_ok());
    // Such as `python2`, or `conda-env-ml-py`.
    let is_python = || names.len() <= 1 && names.iter().all(|name| name.contains("python") || name.ends_with("-py"));
    let own = known.or_else(|| is_python().then_some("python"));
    installed_kernel(&metadata["kernelspec"], session).or_else(|| own.map(Into::into)).ok_or_else(|| names[0].into())
}

fn source_of(cell: &Value) -> Option<String> {
    match &cell["source"] {
        Value::Null => Some(String::new()),
        Value::Array(lines) => lines.iter().map(Value::as_str).collect(),
        other => other.as_str().map(Into::into),
    }
}

fn has_tag(cell: &Value, tag: &str) -> bool {
    cell["metadata"]["tags"].as_array().is_some_and(|tags| tags.iter().any(|each| each == tag))
}
