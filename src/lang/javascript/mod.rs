//! JavaScript and TypeScript: the language, its rewrite, and the QuickJS, Node and Bun kernels.
//!
//! # Fine points of JavaScript cells
//!
//! - A value, or a `display`, is printed to its leaves if it is plain data, and else as deep as fits in 4,000
//!   characters. `console.log` stops at two levels, as Node's does.
//! - A traceback has the error's own properties, a failed command's output, and up to 12 causes and gathered errors.
//! - Timers and callbacks outlive their cell. One that throws, or an unhandled rejection, is reported on stderr and in a
//!   note. As in Node's REPL, it does not end the running cell, and a later one may still handle the promise.
//! - `process.exit` runs its cell's `exit` handlers, and ends that cell's other handlers, timers and servers. Once any
//!   cell's text has named that call, the exiting cell's functions also stop when its I/O calls or resumes them, until a
//!   later cell calls one. The I/O itself goes on, as do workers, and the functions of modules and other cells.
//! - If a later cell is running when an earlier one's work exits, it ends with a `SystemExit`, even for code 0.
//! - `import.meta` makes a cell strict, as an `import` statement does. `import()` and `await` don't, as in Node's REPL.
//! - An outcome's positions are exact. An error's own `stack` has the engine's, in the rewritten text: its columns can
//!   be off, and for TypeScript its lines too.
//! - A module sees a cell's name as it sees a classic script's: by the bare name, and for `var` and functions also on
//!   `globalThis`. So a cell's `setTimeout` hides the built-in one from modules too.
//! - Only a property can follow an export across cells, so an imported name is on `globalThis`, as a `var` is. So is a
//!   `let` that follows a function of its name.
//! - An import is no property if its name is taken, or once a cell asks `globalThis` for that name. It then follows its
//!   export only between cells, and a cell during which it changes ends with an error.
//! - A built-in that a cell replaces by name, as in `globalThis.fetch = mock`, counts as a variable. One that a module
//!   replaces does not.
//! - `delete` removes a top-level `var`.
//! - A top-level `await` takes one more turn of the job queue than in a module.
//! - A cell that is nested thousands of levels deep, has a value more than ten levels inside type arguments, or has
//!   more than 262,144 words and operators, ends as `limit`, unrun.

mod compile;
mod names;
mod node;
mod quickjs;
mod records;
mod signature;

pub(super) use self::node::{BUN, NODE};
pub(super) use self::quickjs::QUICKJS;
pub use self::quickjs::run_worker;
use crate::api::json::RawJson;
use crate::api::json::is_integer;
use crate::api::language::Language;
use crate::kernel::calls::Data;

pub(super) static LANGUAGE: Language = Language {
    lang: "js",
    extensions: &["js", "mjs", "cjs"],
    line_comment: Some("//"),
    declared_encoding: |_| None,
    is_unfinished: |code| futures_executor::block_on(compile::is_unfinished(code)),
    is_variable_name: names::is_variable_name,
    tool_usage: "Call a tool as `await tools.name({arg: value})`, or several at once with `Promise.all`.",
    signature: signature::signature,
    is_quoted_in_prose: false,
    has_values: true,
    final_cell: "await __evalcell.finish()",
    helper_prefix: Some("await "),
    is_built_in: names::is_built_in,
    png_recipe: |_| None,
    library_of,
    read_records: records::read,
};

pub(super) static TYPESCRIPT: Language = Language { lang: "ts", extensions: &["ts", "mts", "cts"], ..LANGUAGE };

fn library_of(line: &str) -> Option<&str> {
    let place = line.strip_prefix("at ")?;
    match place.rsplit_once("node_modules/") {
        Some((_, inside)) => inside.split(['/', '.']).next(),
        None => (place.contains("(node:") || place.starts_with("node:")).then_some("node"),
    }
}

/// Turns each integer that `JSON.parse` would round into a marked string, of which the driver makes a `BigInt`.
#[expect(clippy::needless_pass_by_value, reason = "it is an `Encode`")]
fn encode(json: RawJson) -> Data {
    let mut integer_mark = None;
    let value = json.replace_scalars(|scalar| {
        let is_big = scalar.len() > 15
            && is_integer(scalar)
            && scalar.parse::<i64>().map_or(true, |whole| whole.unsigned_abs() >= 1 << 53);
        is_big.then(|| format!("\"{}{scalar}\"", integer_mark.get_or_insert_with(|| format!("{:x}:", crate::random()))))
    });
    Data { value, integer_mark }
}
