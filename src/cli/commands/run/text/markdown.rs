//! The cells of a Markdown file: plain or jupytext's, Quarto's or MyST's.

use std::ops::Range;
use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use serde_json::Value;

use super::options::{Options, header};
use super::pieces::{IsKernel, Piece, Text, check_conflicts};
use super::quarto;
use crate::cli::text_file;

const CODE_CELL: &str = "{code-cell}";
const MAX_INCLUDES: usize = 256;
const MAX_INCLUDE_BYTES: u64 = 1 << 20;
/// Quarto's cells that no kernel runs.
const DRAWINGS: [&str; 4] = ["mermaid", "dot", "ojs", "tikz"];

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    /// A block runs if it names a kernel. Others, such as `text` or `sh`, are prose.
    Plain,
    /// Only those such as `{python}` run.
    Quarto,
    /// Only `{code-cell}` runs.
    Myst,
}

struct Fence {
    info: String,
    body: String,
    range: Range<usize>,
    /// It is between comments that jupytext takes for one cell of prose.
    is_in_region: bool,
}

/// The text with the same offsets, changed so that CommonMark finds the fences that these dialects do.
fn masked(text: &str) -> String {
    let mut open_colons = 0;
    let mask = |line: &str| {
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        let after = rest.trim_start_matches(':');
        let colons = rest.len() - after.len();
        let opens = open_colons == 0 && colons >= 3 && after.trim_start().starts_with(CODE_CELL);
        if opens || (open_colons > 0 && colons >= open_colons && after.trim().is_empty()) {
            open_colons = if opens { colons } else { 0 };
            format!("{indent}{}{after}", "~".repeat(colons))
        } else if rest.starts_with('<') && !rest.starts_with("<!--") {
            // A tag such as `<details>` would hide a fence on the next line.
            line.replacen('<', "x", 1)
        } else {
            line.into()
        }
    };
    text.split_inclusive('\n').map(mask).collect()
}

fn fences(text: &str) -> Vec<Fence> {
    let mut found = Vec::new();
    let mut open = None;
    let mut is_in_region = false;
    for (event, range) in Parser::new(&masked(text)).into_offset_iter() {
        match (event, &mut open) {
            (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))), _) => {
                open = Some(Fence { info: info.trim().into(), body: String::new(), range, is_in_region });
            }
            (Event::Text(more), Some(fence)) => {
                fence.body += text.get(range).filter(|unmasked| unmasked.len() == more.len()).unwrap_or(&more);
            }
            (Event::End(TagEnd::CodeBlock), _) => found.extend(open.take()),
            (Event::Html(html), _) => {
                let comment = html.trim_start().strip_prefix("<!--").unwrap_or_default().trim_start();
                if let Some(word) = comment.strip_prefix('#').and_then(|rest| rest.split([' ', '-']).next())
                    && ["region", "raw", "md", "markdown"].contains(&word.trim_start_matches("end"))
                {
                    is_in_region = !word.starts_with("end");
                }
            }
            _ => {}
        }
    }
    found
}

impl Fence {
    /// The language that it names, which may be empty, if it is a cell.
    fn language(&self, dialect: Dialect, is_kernel: IsKernel<'_>) -> Option<String> {
        let mut words =
            self.info.split([' ', '\t', '{', '}', ',']).filter(|word| !word.is_empty() && *word != "code-cell");
        let name = words.next().unwrap_or_default().trim_start_matches('.').replace("ipython", "python");
        let is_cell = match dialect {
            Dialect::Myst => self.info.starts_with(CODE_CELL),
            Dialect::Quarto => {
                let inside = self.info.strip_prefix('{').unwrap_or_default().trim_start();
                inside.starts_with(char::is_alphabetic) && !name.contains('=') && !DRAWINGS.contains(&&*name)
            }
            Dialect::Plain => {
                is_kernel(&name)
                    && !self.is_in_region
                    && !self.info.starts_with("{{")
                    && words.all(|word| word != ".noeval")
            }
        };
        is_cell.then_some(name)
    }

    fn cell(&self, mut cell: Piece, header: &Value, path: &Path) -> Result<Piece, String> {
        let mut options = Options::of_header(header);
        options.add_attributes(&self.info);
        cell.source.clone_from(&self.body);
        if self.info.starts_with(CODE_CELL) {
            cell.source = options.add_directive(&self.body).map_err(|fault| cell.fault(&fault))?;
            if let Some(file) = options.text("load") {
                cell.source = read_beside(path, file).map_err(|fault| cell.fault(&fault))?;
            }
        }
        cell.apply(&mut options)?;
        Ok(cell)
    }
}

/// Puts each file in the place of its `{{< include FILE >}}`, as Quarto does before all else.
fn with_includes(text: &str, path: &Path, includes_left: &mut usize) -> Result<String, String> {
    let mut whole = String::new();
    for line in text.split_inclusive('\n') {
        let shortcode = line.trim().strip_prefix("{{<").and_then(|rest| rest.strip_suffix(">}}"));
        match shortcode.and_then(|shortcode| shortcode.trim().strip_prefix("include ")) {
            Some(file) => {
                *includes_left =
                    includes_left.checked_sub(1).ok_or("it has too many includes, or one includes itself")?;
                let file = file.trim().trim_matches(['"', '\'']);
                let included = match file.strip_prefix('/') {
                    Some(inner) => read_beside(&quarto::root(path).join("_quarto.yml"), inner)?,
                    None => read_beside(path, file)?,
                };
                whole += &with_includes(&included, path, includes_left)?;
                whole.push('\n');
            }
            None => whole += line,
        }
    }
    Ok(whole)
}

fn read_beside(path: &Path, file: &str) -> Result<String, String> {
    let text = text_file::read(&path.with_file_name("./").join(file), None, MAX_INCLUDE_BYTES);
    Ok(text.map_err(|failure| failure.message)?.replace("\r\n", "\n"))
}

pub fn markdown(text: &str, path: &Path, is_kernel: IsKernel<'_>) -> Result<Text, String> {
    let is_quarto = quarto::is_quarto(path);
    let mut includes_left = MAX_INCLUDES;
    let text = &if is_quarto { with_includes(text, path, &mut includes_left)? } else { text.into() };
    let header = header(text.lines()).map_err(|fault| check_conflicts(text, 1).err().unwrap_or(fault))?;
    let header = if is_quarto { quarto::with_project(header, path)? } else { header };
    let fences = fences(text);
    let dialect = if is_quarto {
        Dialect::Quarto
    } else if fences.iter().any(|fence| fence.info.starts_with(CODE_CELL)) {
        Dialect::Myst
    } else {
        Dialect::Plain
    };
    let kernelspec = Text::new(Vec::new(), &header).kernelspec;
    let is_the_headers = |name: &str| {
        !name.is_empty() && kernelspec["language"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name))
    };
    let mut pieces = Vec::new();
    let mut notes = Vec::new();
    let mut done = 0;
    let mut checked = 0;
    let mut line = 1;
    for fence in &fences {
        let language = fence.language(dialect, &|name| is_kernel(name) || is_the_headers(name));
        // A block that is not run may well show a conflict.
        check_conflicts(&text[checked..if language.is_some() { fence.range.end } else { fence.range.start }], line)?;
        line += text[checked..fence.range.start].matches('\n').count();
        if let Some(name) = language {
            pieces.push(Piece { source: text[done..fence.range.start].into(), ..Piece::new("markdown", line) });
            // MyST's may name only a highlighter.
            let is_highlighter = dialect == Dialect::Myst && (name.is_empty() || !header.is_null());
            let is_headers = !is_kernel(&name) && (is_highlighter || is_the_headers(&name));
            let cell = Piece { kernel: (!is_headers).then_some(name), ..Piece::new("code", line) };
            pieces.push(fence.cell(cell, &header, path)?);
            done = fence.range.end;
        } else if header["jupyter"].is_object() && !fence.is_in_region && ["bash", "sh"].contains(&&*fence.info) {
            notes.push(format!(
                "the {0} block at line {line} is not run; write it as a Python cell that begins with %%{0}",
                fence.info
            ));
        }
        line += text[fence.range.clone()].matches('\n').count();
        checked = fence.range.end;
    }
    check_conflicts(&text[checked..], line)?;
    if pieces.is_empty() {
        let fence = if dialect == Dialect::Quarto { "```{python}" } else { "```python or ```js" };
        return Err(format!("no fenced block names a kernel and is to be run; begin one with {fence}"));
    }
    pieces.push(Piece { source: text[done..].into(), ..Piece::new("markdown", line) });
    Ok(Text { notes, ..Text::new(pieces, &header) })
}
