//! Text for a model's prompt: how to use one kernel, its limits, and the session's tools.

use std::sync::Arc;

use super::help;
use super::toolbox::{Entry, Offer, Toolbox};
use crate::api::language::{Language, identifier};
use crate::config::Config;

/// How much of what a server says of itself goes into a prompt: at the most, and then as room runs short.
const SERVER_CHARS: [usize; 5] = [2000, 800, 300, 120, 0];
const MAX_ABSENT_SERVERS: usize = 8;

/// The parts of [`Session::instructions`](crate::Session::instructions), for a prompt that covers several kernels.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instructions {
    /// What this kernel's cells can and can't do.
    pub kernel: String,
    /// The limits and the finishers, which are the same for each kernel of the session.
    pub session: String,
    /// How to call the tools, and their signatures. It is empty if there are none.
    pub tools: String,
    /// Only what there is to call: the signatures, or else the names, or else the MCP servers.
    pub overview: String,
    /// What the MCP servers say of themselves.
    pub servers: String,
}

/// What the text is made from.
pub(crate) struct Prompt<'a> {
    pub(crate) name: &'a str,
    pub(crate) kernel: &'a dyn crate::Kernel,
    pub(crate) language: &'a Language,
    pub(crate) toolbox: &'a Toolbox,
    pub(crate) config: &'a Config,
}

impl Prompt<'_> {
    /// The fullest text that has at most `max_chars` characters. What gives way first is detail on tools.
    pub(crate) fn text(&self, max_chars: Option<usize>) -> String {
        let intro = format!(
            "Cells are {}, run by the `{}` kernel. Variables persist from cell to cell{}.",
            self.kernel.language(),
            self.name,
            if self.language.has_values { ", and the last expression is the value" } else { "" }
        );
        let usage = one_line(&format!("{intro} {} {}", self.kernel.instructions(), self.session()));
        let brief = one_line(&format!("{intro} {}", finishers(self.toolbox)));
        let count = self.toolbox.entries.len();
        if count == 0 {
            return first_fitting(&[usage, brief], max_chars);
        }
        let [in_full, signatures, names, searching] = self.tools();
        let last_resort = self.last_resort();
        let texts = [
            format!("{usage}\n\n{in_full}\n\n{}", self.servers(SERVER_CHARS[0])).trim_end().into(),
            format!("{usage}\n\n{in_full}"),
            format!("{usage}\n\n{signatures}"),
            format!("{usage}\n\n{names}"),
            format!("{brief}\n{last_resort}\nTools: {}", self.names()),
            format!("{usage}\n\n{searching}"),
            format!("{brief}\n{last_resort}"),
            last_resort,
            if self.language.helper_prefix.is_some() {
                format!("Find the {count} tools with tools.search(text).")
            } else {
                brief
            },
        ];
        first_fitting(&texts, max_chars)
    }

    pub(crate) fn parts(&self, max_tool_chars: Option<usize>) -> Instructions {
        let has_tools = !self.toolbox.entries.is_empty();
        Instructions {
            kernel: one_line(&self.kernel.instructions()),
            session: self.session(),
            tools: if has_tools { first_fitting(&self.tools(), max_tool_chars) } else { String::new() },
            overview: first_fitting(&self.overviews(), max_tool_chars),
            servers: first_fitting(&SERVER_CHARS.map(|most| self.servers(most)), max_tool_chars),
        }
    }

    fn servers(&self, most_chars: usize) -> String {
        let about = |offer: &Offer| {
            let text = one_line(&self.config.redactor.of(offer.instructions.clone().filter(|_| most_chars > 0)?));
            let rest = if text.chars().count() > most_chars { "..." } else { "" };
            Some(format!("The server `{}` says: {text:.most_chars$}{rest}", offer.server))
        };
        self.toolbox.offers.iter().filter_map(|offer| about(offer)).collect::<Vec<_>>().join("\n")
    }

    /// From the fullest to the shortest.
    fn overviews(&self) -> Vec<String> {
        let Toolbox { entries, offers, .. } = self.toolbox;
        let (usable, failed): (Vec<_>, Vec<_>) = offers.iter().partition(|offer| offer.failure.is_none());
        let failed = failed.iter().filter(|offer| !offer.is_starting).map(|offer| identifier(&offer.server)).collect();
        let line = |(what, names): (&str, Vec<String>)| {
            let more = if names.len() > MAX_ABSENT_SERVERS { ", and more" } else { "" };
            let listed = names[..names.len().min(MAX_ABSENT_SERVERS)].join(", ");
            (!names.is_empty()).then(|| format!("\nServers that are {what}: {listed}{more}"))
        };
        let failed: String =
            [("starting", self.toolbox.starting()), ("left out", failed)].into_iter().filter_map(line).collect();
        let last_part = |entry: &Entry| {
            entry.attribute.as_ref().and_then(|path| path.rsplit('.').next()).unwrap_or(&entry.spec.name).to_owned()
        };
        let with_names = |most: usize| {
            let line = |offer: &&Arc<Offer>| {
                let mut names: Vec<_> = offer.entries.iter().take(most).map(last_part).collect();
                names.extend((offer.entries.len() > most).then(|| format!("and {} more", offer.entries.len() - most)));
                format!(
                    "\n{}: {}",
                    identifier(&offer.server),
                    if names.is_empty() { "none".into() } else { names.join(", ") }
                )
            };
            format!("{} tools, by server:{}{failed}", entries.len(), usable.iter().map(line).collect::<String>())
        };
        let counts: Vec<_> =
            usable.iter().map(|offer| format!("{} ({})", identifier(&offer.server), offer.entries.len())).collect();
        let with_counts = |most: usize| {
            let rest = if counts.len() > most { format!(", and {} more", counts.len() - most) } else { failed.clone() };
            format!("{} tools, on the servers {}{rest}", entries.len(), counts[..most.min(counts.len())].join(", "))
        };
        let mut texts = vec![(self.listing(|entry| entry.signature(self.language), "\n") + &failed).trim().to_owned()];
        if usable.is_empty() {
            texts.push(format!("Tools: {}", self.names()));
        } else {
            texts.extend([usize::MAX, 12, 8, 5, 3].map(with_names));
            texts.extend([usize::MAX, 40, 30, 20, 15, 10, 5, 1].map(with_counts));
        }
        texts.push(format!("{} tools", entries.len()));
        texts
    }

    fn session(&self) -> String {
        one_line(&format!("{} {}", limits(self.config), finishers(self.toolbox)))
    }

    /// The text on tools, from the fullest to the shortest.
    fn tools(&self) -> [String; 4] {
        let guide = format!(
            "{} Loop and filter inside the cell, and return only the answer. Arguments and results are plain data. \
             In a language with exceptions, a failed call raises `ToolError`, with a `kind`. \
             A cell may make {} calls, whose time does not count against it.",
            self.language.tool_usage, self.config.options.max_calls
        );
        let finding = self.finding();
        [
            format!(
                "{guide}\n\n{}",
                self.listing(|entry| entry.signature(self.language) + &help::details(entry), "\n")
            ),
            format!("{guide}{finding}\n\n{}", self.listing(|entry| entry.signature(self.language), "\n")),
            format!("{guide}{finding}\n\nTools: {}", self.names()),
            format!("{guide}\n{}", self.last_resort()),
        ]
    }

    fn listing(&self, line: impl Fn(&Entry) -> String, gap: &str) -> String {
        self.toolbox.entries.iter().map(|entry| line(entry)).collect::<Vec<_>>().join(gap)
    }

    fn names(&self) -> String {
        self.listing(|entry| entry.spec.name.clone(), ", ")
    }

    fn finding(&self) -> String {
        let Some(wait) = self.language.helper_prefix else { return String::new() };
        format!(
            " Find tools with `{wait}tools.search(text)`, and see how to call one with `{wait}tools.describe(name)`."
        )
    }

    fn last_resort(&self) -> String {
        let count = self.toolbox.entries.len();
        let how = self.language.helper_prefix.map(|wait| format!(", each called as `{wait}tools.call(name, args)`"));
        format!("There are {count} tools{}.{}", how.unwrap_or_default(), self.finding())
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// If none fits, the last is cut.
fn first_fitting(texts: &[String], max_chars: Option<usize>) -> String {
    let most = max_chars.unwrap_or(usize::MAX);
    let text = texts.iter().find(|text| text.chars().count() <= most).unwrap_or(&texts[texts.len() - 1]);
    text.chars().take(most).collect()
}

fn limits(config: &Config) -> String {
    let options = &config.options;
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
    let sandbox = config.sandbox().map(|sandbox| sandbox.summary()).unwrap_or_default();
    format!(
        "{time} {memory} {sandbox} Output over {} bytes and values over {} bytes are cut, so print only what you need.",
        options.max_stdout_bytes, options.max_value_bytes
    )
}

fn finishers(toolbox: &Toolbox) -> String {
    let calls: Vec<_> = toolbox.tool_names.finishers.iter().map(|name| format!("`{name}(...)`")).collect();
    if calls.is_empty() {
        String::new()
    } else {
        format!("To finish, call {} with plain data, which ends the cell.", calls.join(" or "))
    }
}
