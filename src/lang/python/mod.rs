//! Python: the language, and the kernel that `kernels/python` is the driver of.

mod kernel;
mod names;
mod pickle;
mod signature;
mod unfinished;

pub(super) use self::kernel::KERNEL;
pub(crate) use self::kernel::{script_template, wants_numpy};
use crate::api::chunk::Bundle;
use crate::api::language::Language;

pub(super) static LANGUAGE: Language = Language {
    lang: "python",
    extensions: &["py", "pyw"],
    line_comment: Some("#"),
    declared_encoding: coding_line,
    is_unfinished: unfinished::is_unfinished,
    is_variable_name: names::is_variable_name,
    tool_usage: "Call a tool as `tools.name(arg=value)`, or several at once with `await asyncio.gather(tools.aio.name(...), ...)`.",
    signature: signature::signature,
    is_quoted_in_prose: false,
    has_values: true,
    final_cell: "__import__('_evalcell').process.script_end.finish()",
    helper_prefix: Some(""),
    is_built_in: names::is_built_in,
    png_recipe,
    library_of,
    read_records: pickle::read,
};

/// The name in a comment such as `# -*- coding: latin-1 -*-`, on one of the first two lines.
fn coding_line(bytes: &[u8]) -> Option<String> {
    let lines = bytes.split(|&byte| byte == b'\n').take(2).map(|line| String::from_utf8_lossy(line.trim_ascii()));
    lines.take_while(|line| line.is_empty() || line.starts_with('#')).find_map(|line| {
        let rest = line.split_once("coding:").or_else(|| line.split_once("coding="))?.1.trim_start();
        let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next()?;
        (!name.is_empty()).then(|| name.to_lowercase().replace('_', "-"))
    })
}

/// A hint for JavaScript that failed, if the code or the unknown name looks like Python.
pub(super) fn hint_if_meant(code: &str) -> Option<String> {
    let hint = "This looks like python, and it ran as js. Give the cell the lang `python`, as with `--lang python`.";
    resembles(code).then(|| hint.into())
}

fn resembles(code: &str) -> bool {
    let is_python = |line: &str| match line.split_once(' ').unwrap_or((line, "")) {
        ("import", modules) => {
            !modules.is_empty() && !modules.contains(['{', '\'', '"', '*']) && !modules.contains("from")
        }
        ("from", rest) => rest.contains(" import "),
        ("def" | "elif" | "class" | "if" | "for" | "while" | "with" | "except" | "else:" | "try:", _) => {
            line.ends_with(':')
        }
        ("#" | "%pip" | "!pip" | "pip", _) => true,
        _ => {
            ["(f\"", "(f'", "lambda "].iter().any(|mark| line.contains(mark))
                || (line.contains(" for ") && line.contains(" in "))
        }
    };
    crate::lang::built_in::is_among(
        "True False None len range str int float dict sorted enumerate isinstance pd np",
        code,
    ) || code.lines().map(str::trim).filter(|line| !line.starts_with("//")).any(is_python)
}

fn png_recipe(bundle: &Bundle) -> Option<&'static str> {
    let html = bundle.get("text/html").and_then(serde_json::Value::as_str).unwrap_or_default();
    let has = |start: &str| bundle.keys().any(|kind| kind.starts_with(start));
    if has("application/vnd.plotly.") || html.contains("Plotly.newPlot") {
        Some("`fig.show('png')`, which needs kaleido")
    } else if has("application/vnd.vega") || html.contains("vegaEmbed") {
        Some("`alt.renderers.enable('png')` and show it again, which needs vl-convert-python")
    } else {
        None
    }
}

fn library_of(line: &str) -> Option<&str> {
    let place = line.strip_prefix("File \"")?;
    let after = |mark: &str| place.rsplit_once(mark).map(|(_, rest)| rest);
    let inside = after("-packages/")
        .or_else(|| Some(after("/lib/python3")?.split_once('/')?.1))
        .or_else(|| place.strip_prefix("<frozen "))
        .or_else(|| [".pyx\"", ".pxi\""].iter().any(|end| place.contains(end)).then_some(place))?;
    inside.split(['/', '"', '>', '.']).next()
}
