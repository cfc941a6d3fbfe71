//! The format of a file of cases.
//!
//! # The format of a conformance case
//!
//! A case may also have `kernels` (else the file's, else those of Python and JavaScript), session `options`, and
//! `files` to write first. It is skipped without the Python packages in `needs`, and on any but its or the file's
//! `platform`, which is `linux` or `linux-x86_64`.
//!
//! A step has these keys:
//!
//! - **`code`, or `python` and `js`:** The cell. `repeat` multiplies its text.
//! - **`bash`:** The cell in Bash, which makes the case apply there too. A last line of output `=> JSON` stands for its
//!   value.
//! - **`method`, `params`:** A method other than `eval`, and more parameters. `{dir}` and `{kernel}` are filled in.
//! - **`pause_ms`, `cancel_after_ms`:** A wait before the step, and one before cancelling it.
//! - **`want`:** Fields and their values. A cell must be `ok` and `kept` unless this or `one_of` says otherwise.
//! - **`has`, `lacks`, `ends`:** Text that a field contains, does not contain, or ends with.
//! - **`one_of`, `at_least`, `max_bytes`:** A field's allowed values, least value, or greatest length.
//! - **`absent`:** Dotted paths that are null or missing. A `json` must be missing.
//! - **`fails`:** The kind of error that the request must give.
//! - **`keep_pid`, `pids_gone`:** Remembers the value as a process id; checks that all of those have ended.
//!
//! `streamed.stdout` and `streamed.stderr` are the text of the step's notifications. A step has 20 seconds.
//! `options.tools = true` gives the tools of `src/cli/commands/conformance/tools.rs`, and `peak_calls` is the most naps
//! of theirs that overlapped.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

pub type Table = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suite {
    pub kernels: Option<Vec<String>>,
    pub platform: Option<String>,
    pub case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub kernels: Option<Vec<String>>,
    /// `linux`, or `linux-x86_64`. It is skipped on any other.
    pub platform: Option<String>,
    /// Python packages, without which it is skipped.
    #[serde(default)]
    pub needs: Vec<String>,
    #[serde(default)]
    pub options: Table,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    pub steps: Vec<Step>,
}

impl Case {
    /// A case that names no kernels is for Python and JavaScript. Any that has code in Bash is for that too.
    pub fn applies_to(&self, driver: &str) -> bool {
        let is_named = self.kernels.as_ref().map(|kernels| kernels.iter().any(|kernel| kernel == driver));
        match driver {
            "bash" => is_named == Some(true) || self.steps.iter().any(|step| step.bash.is_some()),
            _ => is_named.unwrap_or(!driver.starts_with("jupyter:")),
        }
    }
}

impl Step {
    pub fn code_for(&self, driver: &str) -> Option<&String> {
        match driver {
            "bash" => self.bash.as_ref().or(self.code.as_ref()),
            "python" => self.code.as_ref().or(self.python.as_ref()),
            _ => self.code.as_ref().or(self.js.as_ref()),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub code: Option<String>,
    pub python: Option<String>,
    pub js: Option<String>,
    pub bash: Option<String>,
    pub repeat: Option<usize>,
    pub method: Option<String>,
    pub params: Table,
    pub pause_ms: u64,
    pub cancel_after_ms: Option<u64>,
    pub want: Table,
    pub has: Table,
    pub lacks: Table,
    pub ends: Table,
    pub one_of: Table,
    pub at_least: Table,
    pub max_bytes: Table,
    pub absent: Vec<String>,
    pub fails: Option<String>,
    pub keep_pid: bool,
    pub pids_gone: bool,
}
