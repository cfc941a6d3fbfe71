//! The cells of a script with `# %%` lines, or in jupytext's other formats.

use serde_json::Value;

use super::options::{Options, header};
use super::pieces::{IsKernel, Piece, Text, check_conflicts};
use crate::Language;

/// How far to look for the code after a comment.
const MAX_COMMENT_LINES: usize = 200;

/// Tells the lines that begin inside a string, where a marker or a magic is only text.
#[derive(Default)]
struct Strings {
    open: Option<&'static str>,
    /// How many brackets are open.
    depth: usize,
}

impl Strings {
    /// It knows Python's quotes, and JavaScript's apart from template strings.
    fn read(&mut self, line: &str, comment: &str) {
        let mut rest = line;
        while let Some(first) = rest.chars().next() {
            let mut length = first.len_utf8();
            match self.open {
                Some(_) if first == '\\' => length += rest[1..].chars().next().map_or(0, char::len_utf8),
                Some(quote) if rest.starts_with(quote) => {
                    self.open = None;
                    length = quote.len();
                }
                Some(_) => {}
                None if rest.starts_with(comment) || line.trim_start().starts_with(['!', '%']) => break,
                None if "([{".contains(first) => self.depth += 1,
                None if ")]}".contains(first) => self.depth = self.depth.saturating_sub(1),
                None => {
                    self.open = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote));
                    length = self.open.map_or(length, str::len);
                }
            }
            rest = &rest[length..];
        }
        self.open.take_if(|quote| quote.len() == 1 || comment != "#");
    }
}

fn uncommented<'a>(line: &'a str, comment: &str) -> Option<&'a str> {
    line.strip_prefix(comment).map(|rest| rest.strip_prefix(' ').unwrap_or(rest))
}

/// The language whose comment it is, and what follows the marker. `is_light` is for jupytext's `# +` and `# -`.
fn marker(line: &str, is_light: bool) -> Option<(&'static Language, &str)> {
    let (writer, rest) =
        Language::built_in().find_map(|writer| Some((writer, line.strip_prefix(writer.line_comment?)?)))?;
    let rest = rest.trim();
    let is_exported = rest == "<codecell>" || (rest.starts_with("In[") && rest.trim_end_matches(':').ends_with(']'));
    let title = match rest.strip_prefix('+').filter(|title| title.is_empty() || title.starts_with(' ')) {
        Some(title) if is_light => title,
        _ if is_exported || (is_light && rest == "-") => "",
        // `# %%time` is a magic that was commented out.
        _ => rest.strip_prefix("%%").filter(|title| !title.starts_with(char::is_alphabetic))?,
    };
    Some((writer, title))
}

/// In jupytext's light format a blank line ends a cell that has no marker, unless the statement goes on.
fn begins_paragraph(before: &[&str], line: &str) -> bool {
    let word = line.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    let last_code = || before.iter().rfind(|line| !line.trim().is_empty());
    before.last().is_some_and(|last| last.trim().is_empty())
        && line.starts_with(|first: char| !first.is_whitespace())
        && !["else", "elif", "except", "finally"].contains(&word)
        && !last_code().is_some_and(|last| last.starts_with('@'))
}

/// Whether jupytext would have commented this line out, as a magic or a command.
fn is_magic(line: &str) -> bool {
    let assigned =
        line.split_once('=').filter(|(name, _)| name.trim_end().chars().all(|c| c.is_alphanumeric() || c == '_'));
    let command = assigned.map_or(line, |(_, value)| value.trim_start());
    let is_shell =
        |rest: &str| rest.trim_start().starts_with(|c: char| c.is_ascii_alphabetic() || ".~$\\/{".contains(c));
    let is_named =
        command.starts_with('%') && command.trim_start_matches('%').starts_with(|c: char| c.is_ascii_alphabetic());
    (is_named || command.strip_prefix('!').is_some_and(is_shell)) && !line.ends_with("noescape")
}

fn with_magics(source: &str) -> String {
    let mut strings = Strings::default();
    let mut goes_on = false;
    let mut text = String::new();
    for line in source.lines() {
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        let magic = uncommented(rest, "#").filter(|rest| strings.open.is_none() && (goes_on || is_magic(rest)));
        goes_on = magic.is_some_and(|magic| magic.ends_with('\\'));
        strings.read(line, "#");
        text.extend([indent, magic.unwrap_or(rest), "\n"]);
    }
    text
}

struct Script<'a> {
    language: &'static Language,
    header: Value,
    is_kernel: IsKernel<'a>,
}

impl Script<'_> {
    /// In a file that does not say that it is a notebook, a comment stays a comment.
    fn has_magics(&self) -> bool {
        let settings = &self.header["jupyter"]["jupytext"];
        self.header["jupyter"].is_object()
            && settings["comment_magics"] != false
            && settings["text_representation"]["format_name"] != "hydrogen"
    }

    /// A marker's kind of comment gives its cell's language, unless it names a kernel, as `// %% [node]` does.
    fn cell(&self, (writer, title): (&Language, &str), line: usize, lines: &[&str]) -> Result<Piece, String> {
        let mut options = Options::of_header(&self.header);
        options.add_attributes(title);
        let label = title.split_whitespace().find_map(|word| word.strip_prefix('[')?.strip_suffix(']'));
        let kind = match label.or(options.text("cell_type")) {
            Some("markdown" | "md") => "markdown",
            Some("raw") => "raw",
            _ => "code",
        };
        let magic = options.text("language").filter(|name| kind == "code" && *name != writer.lang);
        let is_commented = kind != "code" || magic.is_some() || !options.is_active(writer.extensions[0]);
        let comment = writer.line_comment.unwrap_or_default();
        let mut piece = Piece::new(kind, line);
        if let Some(magic) = magic {
            piece.source = format!("%%{magic} {}\n", options.text("magic_args").unwrap_or_default());
        }
        for line in lines {
            piece.source.extend([uncommented(line, comment).filter(|_| is_commented).unwrap_or(line), "\n"]);
        }
        if kind == "code" {
            if !is_commented && comment == "#" && self.has_magics() {
                piece.source = with_magics(&piece.source);
            }
            let other = (writer.line_comment != self.language.line_comment).then_some(writer.lang);
            piece.kernel = label.filter(|label| (self.is_kernel)(label)).or(other).map(Into::into);
            piece.apply(&mut options)?;
        }
        Ok(piece)
    }
}

pub fn script(text: &str, language: &'static Language, is_kernel: IsKernel<'_>) -> Result<Text, String> {
    check_conflicts(text, 1)?;
    let lines: Vec<_> = text.lines().collect();
    let comment = language.line_comment.unwrap_or_default();
    let top =
        lines.iter().skip_while(|line| line.starts_with("#!") || line.contains("coding:") || line.trim().is_empty());
    let script = Script { language, header: header(top.map_while(|line| uncommented(line, comment)))?, is_kernel };
    let is_light = script.header["jupyter"].is_object() && !lines.iter().any(|line| marker(line, false).is_some());
    let mut pieces = Vec::new();
    let mut strings = Strings::default();
    // The last marker, its line, and the index of the first line of its cell.
    let mut open = ((language, ""), 1, 0);
    let mut is_marked = false;
    for (index, line) in lines.iter().enumerate() {
        let is_paragraph = || {
            // A comment may stand at the margin inside a block.
            let next_code = || {
                lines[index..]
                    .iter()
                    .take(MAX_COMMENT_LINES)
                    .find(|line| !line.is_empty() && !line.starts_with(comment))
            };
            is_light
                && !is_marked
                && strings.depth == 0
                && begins_paragraph(&lines[..index], line)
                && !next_code().is_some_and(|code| code.starts_with([' ', '\t']))
        };
        let next = match marker(line, is_light) {
            _ if strings.open.is_some() => None,
            Some(marker) => {
                is_marked = uncommented(line, comment).map(str::trim) != Some("-");
                Some((marker, index + 1, index + 1))
            }
            None => is_paragraph().then_some(((language, ""), index + 1, index)),
        };
        if let Some(next) = next {
            let (marker, line, start) = std::mem::replace(&mut open, next);
            pieces.push(script.cell(marker, line, &lines[start..index])?);
        }
        strings.read(line, open.0.0.line_comment.unwrap_or(comment));
    }
    let (marker, line, start) = open;
    pieces.push(script.cell(marker, line, &lines[start..])?);
    Ok(Text::new(pieces, &script.header))
}
