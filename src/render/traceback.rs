//! Shortens a traceback to the frames that its reader wrote.

use crate::api::language::Language;

const CHAINING: [&str; 2] = ["The above exception was the direct cause", "During handling of the above exception"];

/// Folds each run of library frames into one line. An outcome does not name its language, so each is asked.
pub(super) fn fold(traceback: &str) -> String {
    let mut kept: Vec<String> = Vec::new();
    // The number of frames in the run, and the indent of their first lines.
    let mut run: Option<(usize, usize)> = None;
    for line in traceback.lines() {
        // An exception group draws a margin.
        let text = line.trim_start_matches([' ', '|']);
        let indent = line.len() - text.len();
        match (library_of(text), run) {
            (Some(library), _) => {
                let count = run.map_or(1, |(count, _)| count + 1);
                kept.truncate(kept.len() - usize::from(count > 1));
                kept.push(format!(
                    "{}[{count} library frame{}: {library}]",
                    &line[..indent],
                    if count > 1 { "s" } else { "" }
                ));
                run = Some((count, indent));
            }
            (None, Some((_, frames))) if indent > frames => {}
            _ => {
                run = None;
                if !text.is_empty() && !text.starts_with("Traceback (most recent") {
                    kept.push(line.into());
                }
            }
        }
    }
    drop_inner_causes(&kept.join("\n"))
}

/// The package or standard module of a frame that is not the user's.
fn library_of(line: &str) -> Option<&str> {
    Language::built_in().find_map(|language| (language.library_of)(line))
}

/// A cause that never left a library, and says what the next error says, adds nothing.
fn drop_inner_causes(folded: &str) -> String {
    let lines: Vec<_> = folded.lines().collect();
    let is_link = |line: &&str| CHAINING.iter().any(|start| line.starts_with(start));
    let mut parts = lines.split_inclusive(is_link).peekable();
    let mut kept = Vec::new();
    while let Some(part) = parts.next() {
        let is_repeated = |line: &&str| {
            is_link(line) || line.contains(" library frame") || parts.peek().is_some_and(|next| next.contains(line))
        };
        if !part.last().is_some_and(is_link) || !part.iter().all(is_repeated) {
            kept.extend_from_slice(part);
        }
    }
    kept.join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_users_frames_stay_and_a_librarys_fold() {
        let python = "Traceback (most recent call last):\n  File \"<cell 1>\", line 1, in <module>\n    f()\n  \
            File \"/v/lib/python3.12/site-packages/pkg/a.py\", line 1, in f\n    g()\n    ^^^\n  \
            File \"/usr/lib/python3.12/json/__init__.py\", line 2, in g\n    h()\n  \
            File \"/home/me/mine.py\", line 3, in h\n    1 / 0\nZeroDivisionError: division by zero\n";
        assert_eq!(
            super::fold(python),
            "  File \"<cell 1>\", line 1, in <module>\n    f()\n  [2 library frames: json]\n  \
            File \"/home/me/mine.py\", line 3, in h\n    1 / 0\nZeroDivisionError: division by zero"
        );
        let js = "Error: no\n    at open (node:fs:1:2)\n    at read (/p/node_modules/pkg/i.js:3:4)\n    at <cell 1>:1:1\n        read()";
        assert_eq!(super::fold(js), "Error: no\n    [2 library frames: pkg]\n    at <cell 1>:1:1\n        read()");
    }
}
