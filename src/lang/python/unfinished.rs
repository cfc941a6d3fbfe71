//! Whether typed Python wants another line.

/// A bracket, a string or a backslash is open, or a block has not met its blank line.
pub(super) fn is_unfinished(code: &str) -> bool {
    let mut depth = 0;
    let mut quote = None::<&str>;
    let mut is_continued = false;
    // The first line of the last statement, and that statement's last character.
    let mut statement = "";
    let mut last = ' ';
    for line in code.split('\n') {
        if depth <= 0 && quote.is_none() && !is_continued {
            statement = line;
            if line.trim_start().starts_with(['!', '%']) {
                last = ' ';
                is_continued = line.ends_with('\\');
                continue;
            }
        }
        let mut rest = line;
        is_continued = false;
        while let Some(next) = rest.chars().next() {
            let mut length = next.len_utf8();
            match (next, quote) {
                ('\\', _) => {
                    is_continued = rest.len() == 1;
                    length += rest[1..].chars().next().map_or(0, char::len_utf8);
                }
                (_, Some(open)) if rest.starts_with(open) => (quote, length) = (None, open.len()),
                (_, Some(_)) => {}
                ('#', _) => break,
                ('"' | '\'', _) => {
                    length =
                        if rest.bytes().take(3).filter(|&byte| char::from(byte) == next).count() == 3 { 3 } else { 1 };
                    quote = Some(&rest[..length]);
                }
                ('(' | '[' | '{', _) => depth += 1,
                (')' | ']' | '}', _) => depth -= 1,
                _ => {}
            }
            last = if next.is_whitespace() { last } else { next };
            rest = &rest[length..];
        }
        quote.take_if(|open| open.len() == 1 && !is_continued);
    }
    let is_inside = code.contains('\n') && statement.starts_with([' ', '\t']);
    let is_block = is_inside || last == ':' || statement.starts_with('@') || code.trim_start().starts_with("%%");
    depth > 0 || quote.is_some() || is_continued || (is_block && !statement.trim().is_empty())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_open_cell_wants_more() {
        for code in
            ["f(1,", "if x:", "if x: # é", "if x:\n  y", "'''a\n\nb", "1 + \\", "@cache", "%%time\n1", "if x:\n  f(\n)"]
        {
            assert!(super::is_unfinished(code), "{code}");
        }
        for code in [
            "",
            " 1",
            "x = ':'",
            "'(' # [",
            "if x:\n  y\n",
            "if x:\n  y\nz",
            "'open",
            "!echo (",
            "f(\n  1)",
            "'\\''",
            ")",
        ] {
            assert!(!super::is_unfinished(code), "{code}");
        }
    }
}
