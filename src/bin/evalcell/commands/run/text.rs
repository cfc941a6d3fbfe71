//! Finds the cells of a Markdown file, or of a script with `# %%` lines.

use evalcell::Language;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

const MAY_RAISE: &str = "raises-exception";

pub struct Piece {
    /// Its `cell_type`.
    pub kind: &'static str,
    pub kernel: Option<String>,
    pub source: String,
    pub line: usize,
    pub may_raise: bool,
}

type IsKernel<'a> = &'a dyn Fn(&str) -> bool;

impl Piece {
    fn new(kind: &'static str, line: usize) -> Self {
        Self { kind, kernel: None, source: String::new(), line, may_raise: false }
    }
}

/// `first` is the number of the text's first line.
pub fn check_conflicts(text: &str, first: usize) -> Result<(), String> {
    match text.lines().position(|line| line.starts_with("<<<<<<< ") || line.starts_with(">>>>>>> ")) {
        Some(index) => Err(format!("line {} has a merge conflict's marker; resolve the conflict first", first + index)),
        None => Ok(()),
    }
}

fn tidy(mut pieces: Vec<Piece>) -> Vec<Piece> {
    pieces.retain(|piece| !piece.source.trim().is_empty());
    for piece in &mut pieces {
        piece.source = piece.source.trim_start_matches('\n').trim_end().into();
    }
    pieces
}

/// A fenced block that names no kernel, such as `text` or `sh`, stays prose.
pub fn markdown(text: &str, is_kernel: IsKernel<'_>) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    let mut done = 0;
    let mut code = None;
    let mut checked = 0;
    let mut line = 1;
    for (event, range) in Parser::new(text).into_offset_iter() {
        match (event, &mut code) {
            (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))), _) => {
                // Also `{python}` and `{code-cell} ipython3`, as Quarto and MyST have it.
                let mut words =
                    info.split([' ', '\t', '{', '}', ',']).filter(|word| !word.is_empty() && *word != "code-cell");
                let name = words.next().unwrap_or_default().trim_start_matches('.').replace("ipython", "python");
                // A block that is not run may well show a conflict.
                let end = if is_kernel(&name) { range.end } else { range.start };
                check_conflicts(&text[checked..end], line)?;
                line += text[checked..range.start].matches('\n').count();
                if is_kernel(&name) {
                    pieces.push(Piece { source: text[done..range.start].into(), ..Piece::new("markdown", line) });
                    code = Some(Piece {
                        kernel: Some(name),
                        may_raise: info.contains(MAY_RAISE),
                        ..Piece::new("code", line)
                    });
                    done = range.end;
                }
                line += text[range.clone()].matches('\n').count();
                checked = range.end;
            }
            (Event::Text(more), Some(code)) => code.source += &more,
            (Event::End(TagEnd::CodeBlock), _) => pieces.extend(code.take()),
            _ => {}
        }
    }
    check_conflicts(&text[checked..], line)?;
    pieces.push(Piece { source: text[done..].into(), ..Piece::new("markdown", line) });
    Ok(tidy(pieces))
}

/// A marker's kind of comment gives its cell's language, unless it names a kernel, as `// %% [node]` does.
pub fn script(text: &str, language: &Language, is_kernel: IsKernel<'_>) -> Result<Vec<Piece>, String> {
    check_conflicts(text, 1)?;
    let mut pieces = Vec::new();
    let mut piece = Piece::new("code", 1);
    for (index, line) in text.lines().enumerate() {
        let comment = Language::built_in().find_map(|writer| Some((writer, line.strip_prefix(writer.line_comment?)?)));
        // `# %%time` is a magic that was commented out.
        let marker = comment.and_then(|(writer, rest)| Some((writer, rest.trim_start().strip_prefix("%%")?)));
        let Some((writer, title)) = marker.filter(|(_, title)| !title.starts_with(char::is_alphabetic)) else {
            let prose =
                comment.filter(|_| piece.kind != "code").map(|(_, rest)| rest.strip_prefix(' ').unwrap_or(rest));
            piece.source.extend([prose.unwrap_or(line), "\n"]);
            continue;
        };
        let label =
            title.split_whitespace().find_map(|word| word.strip_prefix('[')?.strip_suffix(']')).unwrap_or_default();
        let next = match label {
            "markdown" | "md" => Piece::new("markdown", index + 1),
            "raw" => Piece::new("raw", index + 1),
            _ => {
                let other = (writer.line_comment != language.line_comment).then_some(writer.lang);
                let kernel = Some(label).filter(|label| is_kernel(label)).or(other).map(Into::into);
                Piece { kernel, may_raise: title.contains(MAY_RAISE), ..Piece::new("code", index + 1) }
            }
        };
        pieces.push(std::mem::replace(&mut piece, next));
    }
    pieces.push(piece);
    Ok(tidy(pieces))
}
