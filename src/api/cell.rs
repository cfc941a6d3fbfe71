//! A cell: source text, and how to run it.

use std::time::Duration;

use super::json::RawJson;

/// Source text for one kernel.
///
/// ```
/// let cell = evalcell::Cell::new("python", "sum(inputs)").inputs([1, 2, 3]).atomic(true);
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[expect(clippy::struct_excessive_bools, reason = "they are independent options")]
pub struct Cell {
    pub(crate) lang: String,
    pub(crate) code: String,
    pub(crate) timeout: Option<Duration>,
    pub(crate) typescript: bool,
    pub(crate) atomic: bool,
    pub(crate) fresh: bool,
    pub(crate) changes: bool,
    pub(crate) reuse_calls: bool,
    pub(crate) is_final: bool,
    /// It is a final cell that waits for nothing, and only takes what was printed since the last one.
    pub(crate) only_reads: bool,
    /// It is the last cell of a file that is run.
    pub(crate) ends_file: bool,
    /// What was printed since the last cell is this one's first output, so that a terminal shows it in order.
    pub(crate) includes_background: bool,
    pub(crate) inputs: Option<RawJson>,
    pub(crate) stdin: Option<String>,
    /// Fires when the file calls from before it are done.
    pub(crate) after: Option<tokio_util::sync::CancellationToken>,
}

impl Cell {
    /// A cell for the kernel that `lang` names, by its name or an alias, in any letter case.
    pub fn new(lang: impl Into<String>, code: impl Into<String>) -> Self {
        Self {
            lang: lang.into(),
            code: code.into(),
            timeout: None,
            typescript: false,
            atomic: false,
            fresh: false,
            changes: false,
            reuse_calls: false,
            is_final: false,
            only_reads: false,
            ends_file: false,
            includes_background: false,
            inputs: None,
            stdin: None,
            after: None,
        }
    }

    /// Returns a cell to run just before closing a kernel. It finishes pending work, as a script does on exit.
    ///
    /// It waits for timers, threads and I/O, and runs the exit handlers. It fails if the script would have, as for
    /// an unhandled rejection. A nonzero `process.exitCode` gives a `SystemExit` whose message is that code.
    /// It does nothing in a kernel that is not running, or not built in.
    pub fn finish(lang: impl Into<String>) -> Self {
        Self { is_final: true, ..Self::new(lang, "") }
    }

    /// Overrides the session's `timeout_ms`. Zero means no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    setters! {
        /// Parses the cell as TypeScript even where it is valid JavaScript, as `f<T>(x)` is.
        typescript: bool,
        /// Rolls the kernel's memory back unless the cell ends as `ok`.
        ///
        /// It needs [`Capability::Checkpoint`](crate::Capability::Checkpoint).
        atomic: bool,
        /// Runs the cell in a new kernel that is then thrown away. The session's variables are untouched.
        fresh: bool,
        /// Reports in the outcome which variables the cell added, reassigned and removed.
        changes: bool,
        /// When retrying a failed cell, reuses the results of tool calls that succeeded since the last `ok` cell,
        /// instead of calling those tools again.
        reuse_calls: bool,
    }

    /// Sets the cell's standard input, which is otherwise empty. It needs [`Capability::Stdin`](crate::Capability::Stdin).
    pub fn stdin(mut self, text: impl Into<String>) -> Self {
        self.stdin = Some(text.into());
        self
    }

    /// Assigns data to the variable `inputs` before the cell, so that it need not be pasted into code.
    pub fn inputs(self, inputs: impl Into<serde_json::Value>) -> Self {
        self.raw_inputs(RawJson::from(&inputs.into()))
    }

    /// Like [`inputs`](Self::inputs), for data that is JSON text.
    pub fn raw_inputs(mut self, inputs: RawJson) -> Self {
        self.inputs = Some(inputs);
        self
    }
}

/// Drops a byte order mark, the CR of each CRLF and one Markdown fence around the whole text.
///
/// Lines and columns stay where they were. An indent is left to the kernel, since only a parser
/// knows which lines are inside a string.
pub(crate) fn clean(mut code: String) -> String {
    if code.starts_with('\u{feff}') {
        code.remove(0);
    }
    if code.contains('\r') {
        code = code.replace("\r\n", "\n");
    }
    unfence(&code).unwrap_or(code)
}

fn unfence(code: &str) -> Option<String> {
    let fenced = code.trim();
    let mark = fenced.chars().next().filter(|c| matches!(c, '`' | '~'))?;
    let (first, rest) = fenced.split_once('\n')?;
    let (body, last) = rest.rsplit_once('\n').unwrap_or(("", rest));
    let info = first.trim_start_matches(mark);
    let last = last.trim_start();
    let width = first.len() - info.len();
    if width < 3 || info.contains('`') || last.len() < width || last.chars().any(|c| c != mark) {
        return None;
    }
    let above = code[..code.len() - code.trim_start().len()].matches('\n').count() + 1;
    Some(format!("{}{body}\n", "\n".repeat(above)))
}

#[cfg(test)]
mod tests {
    use super::clean;

    #[test]
    fn a_fence_goes_and_lines_stay() {
        assert_eq!(clean("\u{feff}\r\n  ```py\r\n  a\r\n  ```\r\n".into()), "\n\n  a\n");
        assert_eq!(clean("~~~~\ns = '''\n```\n'''\n~~~~".into()), "\ns = '''\n```\n'''\n");
        assert_eq!(clean("```\n```".into()), "\n\n");
    }

    #[test]
    fn what_only_looks_like_a_fence_stays() {
        for code in ["`a\nb\n`", "```js\na", "```a``\n```", "~~~x\n+ 1", "````\na\n```"] {
            assert_eq!(clean(code.into()), code);
        }
    }
}
