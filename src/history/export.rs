//! Writes a record as a notebook, as Markdown or as a script, in the forms that `evalcell run` reads.

use std::io::{self, Read, Write};
use std::path::Path;

use serde_json::{Value, json};

use super::record::RecordedCell;
use super::root::{Root, create_file, is_absent};
use crate::api::error::{Error, ErrorKind};
use crate::api::language::Language;
use crate::api::outcome::Status;
use crate::workspace::Workspace;

/// Near the start of each export, before its checksum. Only a file that still matches that is ever replaced.
pub(crate) const MARK: &str = "Exported by evalcell";
const MAX_COMPARED_BYTES: u64 = 512 << 20;

fn signed(text: &str) -> String {
    text.replacen(MARK, &format!("{MARK} {:08x}", crc32fast::hash(text.as_bytes())), 1)
}

fn is_unedited(text: &str) -> bool {
    let parts = text.split_once(MARK).and_then(|(start, rest)| Some([start, MARK, rest.get(" 00000000".len()..)?]));
    text.is_empty() || parts.is_some_and(|parts| signed(&parts.concat()) == text)
}

pub(crate) fn export(cells: &[RecordedCell], path: &Path, workspace: &Workspace) -> Result<(), Error> {
    let text =
        match (path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str(), Language::of_file(path))
        {
            ("ipynb", _) => notebook(cells),
            ("md", _) => markdown(cells),
            (_, Some(language)) => script(cells, language),
            _ => return Err(Error::invalid("path: give a file that ends in .ipynb, .md, .py, .js, .ts or .sh")),
        };
    let path = workspace.cwd.join(path);
    let failed = |cause: io::Error| Error::new(ErrorKind::Io, format!("can't write {}: {cause}", path.display()));
    let sandbox = workspace.sandbox.as_deref();
    if sandbox.is_some_and(|sandbox| !sandbox.allows_writing(&path)) {
        return Err(Error::invalid(format!(
            "path: the sandbox can't write {}; name a file in the working folder",
            path.display()
        )));
    }
    let root = Root::made(&path.with_file_name(""), sandbox).map_err(failed)?;
    let name = Path::new(path.file_name().unwrap_or_default());
    let mut old = String::new();
    match root.read(name).and_then(|file| file.take(MAX_COMPARED_BYTES).read_to_string(&mut old)) {
        Ok(_) if is_unedited(&old) => {}
        Err(cause) if is_absent(&cause) && root.stamp(name).is_ok_and(|found| found.is_none()) => {}
        _ => {
            return Err(Error::invalid(format!(
                "path: {} exists, and is not an unedited export; remove it, or name another",
                path.display()
            )));
        }
    }
    root.replace(name, |folder, draft| create_file(folder, draft)?.write_all(signed(&text).as_bytes())).map_err(failed)
}

impl RecordedCell {
    /// A cell that raised does so again. One that hung, crashed or was rolled back must not run again.
    fn tags(&self) -> &'static [&'static str] {
        match self.status {
            Status::Ok => &[],
            Status::Error if !self.is_rolled_back => &["raises-exception"],
            _ => &["skip-execution"],
        }
    }

    fn tags_attribute(&self) -> String {
        if self.tags().is_empty() { String::new() } else { format!(" tags={}", json!(self.tags())) }
    }

    /// With the assignment of its `inputs`.
    fn source(&self) -> String {
        let assignment = self.inputs.as_deref().map(|inputs| match &*self.language {
            "python" => format!("inputs = __import__('json').loads({})\n", json!(inputs)),
            "bash" => {
                let text = serde_json::from_str::<String>(inputs).unwrap_or(inputs.into());
                format!("inputs={}\n", shlex::try_quote(&text).unwrap_or_default())
            }
            _ => format!("globalThis.inputs = {inputs};\n"),
        });
        assignment.unwrap_or_default() + self.code.trim_end()
    }

    fn outputs(&self, count: usize) -> Vec<Value> {
        let streams =
            [("stdout", &self.stdout), ("stderr", &self.stderr)].into_iter().filter(|(_, text)| !text.is_empty());
        let mut outputs: Vec<_> =
            streams.map(|(name, text)| json!({"output_type": "stream", "name": name, "text": text})).collect();
        let mut bundles: Vec<_> = self.displays.iter().map(crate::RawJson::to_value).collect();
        // A value's rich forms are the display that has its text.
        let own = self.value.as_ref().and_then(|text| bundles.iter().rposition(|bundle| bundle["text/plain"] == *text));
        let result =
            own.map(|index| bundles.remove(index)).or_else(|| Some(json!({"text/plain": self.value.as_ref()?})));
        outputs.extend(
            bundles.into_iter().map(|data| json!({"output_type": "display_data", "data": data, "metadata": {}})),
        );
        outputs.extend(result.map(
            |data| json!({"output_type": "execute_result", "data": data, "metadata": {}, "execution_count": count}),
        ));
        outputs.extend(self.error.as_ref().map(|error| {
            let lines: Vec<_> = error.traceback.as_deref().unwrap_or(&error.message).lines().collect();
            json!({"output_type": "error", "ename": error.name, "evalue": error.message, "traceback": lines})
        }));
        outputs
    }
}

fn notebook(cells: &[RecordedCell]) -> String {
    let foreign = cells
        .first()
        .filter(|first| first.kernel.starts_with("jupyter:") && cells.iter().all(|cell| cell.kernel == first.kernel));
    let (name, language) =
        foreign.map_or(("python3", "python"), |cell| (cell.kernel.trim_start_matches("jupyter:"), &cell.language));
    let cell = |(index, cell): (usize, &RecordedCell)| {
        let mut metadata = json!({"tags": cell.tags(), "evalcell": {"status": cell.status}});
        let mut source = cell.source();
        if foreign.is_none() && cell.kernel != "python" {
            metadata["evalcell"]["kernel"] = json!(cell.kernel);
            // With this, Jupyter's Python runs the cell as a script of its own.
            source.insert_str(
                0,
                match &*cell.language {
                    "python" => "",
                    "bash" => "%%bash\n",
                    "javascript" => "%%script node\n",
                    _ => "%%script false\n",
                },
            );
        }
        let count = index + 1;
        json!({"cell_type": "code", "id": format!("cell-{count}"), "metadata": metadata, "source": source, "execution_count": count, "outputs": cell.outputs(count)})
    };
    let metadata =
        json!({"evalcell": {"origin": MARK}, "kernelspec": {"name": name, "display_name": name, "language": language}});
    let cells: Vec<_> = cells.iter().enumerate().map(cell).collect();
    format!("{:#}\n", json!({"metadata": metadata, "nbformat": 4, "nbformat_minor": 5, "cells": cells}))
}

fn fenced(info: &str, text: &str) -> String {
    let longest = text.split(|each| each != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("\n{fence}{info}\n{}\n{fence}\n", text.trim_end())
}

fn markdown(cells: &[RecordedCell]) -> String {
    let mut text = format!("<!-- {MARK} -->\n");
    for cell in cells {
        text += &fenced(&format!("{}{}", cell.kernel, cell.tags_attribute()), &cell.source());
        let error = cell.error.as_ref().map(|error| format!("{}: {}", error.name, error.message));
        let parts = [Some(&cell.stdout), Some(&cell.stderr), cell.value.as_ref(), error.as_ref()];
        let shown: Vec<_> =
            parts.into_iter().flatten().map(|part| part.trim_end()).filter(|part| !part.is_empty()).collect();
        if !shown.is_empty() {
            text += &fenced("text", &shown.join("\n"));
        }
    }
    text
}

fn script(cells: &[RecordedCell], language: &Language) -> String {
    let comment = language.line_comment.unwrap_or("#");
    let mut text = format!("{comment} {MARK}\n");
    for cell in cells {
        let label = if cell.kernel == language.lang { String::new() } else { format!(" [{}]", cell.kernel) };
        let is_foreign = Language::of_kernel(&cell.kernel).is_none_or(|own| own.lang != language.lang);
        // The language's own interpreter knows no tags and no other language. Jupytext has this word for such a cell.
        let (active, start) = if is_foreign || cell.tags() == ["skip-execution"] {
            (" active=\"ipynb\"", format!("{comment} "))
        } else {
            ("", String::new())
        };
        text += &format!("\n{comment} %%{label}{}{active}\n", cell.tags_attribute());
        text.extend(cell.source().lines().map(|line| format!("{start}{line}\n")));
    }
    text
}
