//! Text for a model's prompt: how to use one kernel, its limits, and the session's tools.

use super::names::identifier;
use super::signature::{parameter_notes, signature};
use super::toolbox::{Entry, Toolbox};
use crate::api::options::Options;
use crate::kernel::Kernel;

/// The fullest text that has at most `max_chars` characters. What gives way first is detail on tools.
pub(crate) fn instructions(
    name: &str,
    kernel: &dyn Kernel,
    toolbox: &Toolbox,
    options: &Options,
    max_chars: Option<usize>,
) -> String {
    let (language, count) = (kernel.language(), toolbox.entries.len());
    let python = language == "python";
    let intro = format!(
        "Cells are {language}, run by the `{name}` kernel. Variables last from cell to cell, and the last expression is the value."
    );
    let usage = [intro.clone(), kernel.instructions(), limits(options), finishers(toolbox)].join(" ");
    let usage = usage.split_whitespace().collect::<Vec<_>>().join(" ");
    let brief = format!("{intro} {}", finishers(toolbox)).trim_end().to_owned();
    let fits = |text: &String| max_chars.is_none_or(|most| text.chars().count() <= most);
    let cut = |text: String| text.chars().take(max_chars.unwrap_or(usize::MAX)).collect();
    if count == 0 {
        return Some(usage).filter(fits).unwrap_or_else(|| cut(brief));
    }

    let wait = if python { "" } else { "await " };
    let finding = format!(
        "Find tools with `{wait}tools.search(text)`, and see how to call one with `{wait}tools.describe(name)`."
    );
    let guide = format!("{usage}\n\n{}", calling(python, options));
    let listing = |line: &dyn Fn(&Entry) -> String, gap| {
        toolbox.entries.iter().map(|entry| line(entry)).collect::<Vec<_>>().join(gap)
    };
    let names = listing(&|entry| entry.spec.name.clone(), ", ");
    let last_resort = format!("There are {count} tools, each called as `{wait}tools.call(name, args)`. {finding}");
    let texts = [
        format!("{guide}\n\n{}", listing(&|entry| in_full(entry, python), "\n")),
        format!("{guide} {finding}\n\n{}", listing(&|entry| signature(entry, python), "\n")),
        format!("{guide} {finding}\n\nTools: {names}"),
        format!("{brief}\n{last_resort}\nTools: {names}"),
        format!("{guide}\n{last_resort}"),
        format!("{brief}\n{last_resort}"),
        last_resort,
    ];
    texts.into_iter().find(fits).unwrap_or_else(|| cut(format!("Find the {count} tools with tools.search(text).")))
}

fn limits(options: &Options) -> String {
    let time = if options.timeout_ms == 0 {
        String::new()
    } else {
        format!("A cell is stopped after {} ms.", options.timeout_ms)
    };
    let memory = options
        .max_memory_bytes
        .filter(|&bytes| bytes > 0)
        .map(|bytes| format!("It may use {bytes} bytes of memory."))
        .unwrap_or_default();
    let sandbox = options.cage.as_ref().map_or("", |cage| cage.summary());
    format!(
        "{time} {memory} {sandbox} Output past {} bytes and values past {} are cut, so print only what you need.",
        options.max_stdout_bytes, options.max_value_bytes
    )
}

fn finishers(toolbox: &Toolbox) -> String {
    let calls: Vec<_> = toolbox.roster.finishers.iter().map(|name| format!("`{name}(...)`")).collect();
    if calls.is_empty() {
        String::new()
    } else {
        format!("To finish, call {} with plain data, which ends the cell.", calls.join(" or "))
    }
}

fn calling(python: bool, options: &Options) -> String {
    let how = if python {
        "Call a tool as `tools.name(arg=value)`, or several at once with `await asyncio.gather(tools.aio.name(...), ...)`."
    } else {
        "Call a tool as `await tools.name({arg: value})`, or several at once with `Promise.all`."
    };
    format!(
        "{how} Loop and filter inside the cell, and return only the answer. Arguments and results are plain data. A failed call raises \
         `ToolError`, with a `kind`. A cell may make {} calls, whose time does not count against it.",
        options.max_calls
    )
}

fn in_full(entry: &Entry, python: bool) -> String {
    let spec = &entry.spec;
    let mut notes: Vec<_> =
        spec.description.iter().flat_map(|text| text.lines()).map(|line| line.trim().to_owned()).collect();
    notes.extend(parameter_notes(entry).map(|(name, note)| format!("{name}: {}", note.replace('\n', " "))));
    notes.extend(spec.global.then(|| format!("Also plain `{}(...)`.", identifier(&spec.name))));
    notes.extend(spec.approval.then(|| "Each call needs approval.".into()));
    notes.retain(|note| !note.is_empty());
    notes.iter().fold(signature(entry, python), |text, note| text + "\n    " + note)
}
