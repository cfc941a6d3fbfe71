//! A tool's arguments as models send them, which is often as text.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::history;
use super::loose::{number, switch};
use crate::json_repair::prepared;
use crate::service::DEFAULT;
use crate::service::settings::from_json;
use crate::{Error, Options, RawJson};

const WAIT: Duration = Duration::from_secs(30);
/// Most hosts give up on a request after a minute, and their cancel would end the cell.
pub const MAX_WAIT: Duration = Duration::from_secs(50);
const NAMES: [&str; 8] = ["session", "lang", "code", "inputs", "reuse_calls", "timeout_ms", "wait_ms", "cell"];
/// Gemini CLI and n8n add these to every call.
const ADDED_BY_HOSTS: [&str; 5] = ["wait_for_previous", "toolCallId", "sessionId", "chatInput", "action"];

pub struct Arguments {
    pub session: String,
    pub lang: Option<String>,
    pub code: Option<String>,
    pub inputs: Option<RawJson>,
    pub reuse_calls: Option<bool>,
    pub timeout: Option<Duration>,
    pub wait: Duration,
    /// The number that an earlier reply gave.
    pub cell: Option<u64>,
    /// The names that we don't know, and that another host may have added.
    pub ignored: Vec<String>,
    pub history: history::Arguments,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sent {
    session: Option<String>,
    lang: Option<String>,
    code: Option<String>,
    inputs: Option<RawJson>,
    reuse_calls: Option<Value>,
    timeout_ms: Option<Value>,
    wait_ms: Option<Value>,
    cell: Option<Value>,
}

impl Arguments {
    pub fn read(tool: &str, mut sent: Map<String, Value>) -> Result<Self, Error> {
        let names = if ["undo", "export", "fork"].contains(&tool) { &history::Arguments::NAMES[..] } else { &[] };
        let own: Map<_, _> = names.iter().filter_map(|name| sent.remove_entry(*name)).collect();
        sent.retain(|name, _| !ADDED_BY_HOSTS.contains(&&**name) && !name.starts_with('_'));
        let ignored: Vec<_> = sent.keys().filter(|name| !may_be_meant_for_us(name)).cloned().collect();
        // These do other work if an argument is missing, so none may be ignored.
        sent.retain(|name, _| may_be_meant_for_us(name) || !names.is_empty());
        // Some hosts turn any text that looks like a number into one.
        for (_, value) in
            sent.iter_mut().filter(|(name, value)| ["session", "code"].contains(&&***name) && value.is_number())
        {
            *value = value.to_string().into();
        }
        let as_text =
            sent.get("inputs").and_then(Value::as_str).map(str::trim).filter(|text| text.starts_with(['{', '[']));
        let parsed = as_text.and_then(|text| serde_json::from_str(&prepared(text)).ok());
        let Sent { session, lang, code, inputs, reuse_calls, timeout_ms, wait_ms, cell } = from_json(sent.into())?;
        Ok(Self {
            session: session.filter(|name| !name.is_empty()).unwrap_or(DEFAULT.into()),
            lang,
            code,
            inputs: parsed.or(inputs),
            reuse_calls: switch("reuse_calls", reuse_calls)?,
            timeout: time("timeout_ms", timeout_ms)?,
            wait: time("wait_ms", wait_ms)?.unwrap_or(WAIT).min(MAX_WAIT),
            cell: number("cell", cell)?,
            ignored,
            history: from_json(own.into())?,
        })
    }
}

/// To ignore a misspelt argument, or an option, would run the cell in a way that the model did not mean.
fn may_be_meant_for_us(name: &str) -> bool {
    let name = format!("{:.40}", name.to_lowercase());
    let is_like = |own: &&str| {
        let stem = own.split('_').next().unwrap_or_default();
        name.starts_with(stem) || strsim::damerau_levenshtein(&name, own) <= 1 + own.len() / 7
    };
    NAMES.iter().any(is_like)
        || ["sandbox", "env", "stdin", "atomic", "fresh", "kernel"].contains(&&*name)
        || Options::list().iter().any(|option| option.name == name)
}

/// To JSON Schema, 5000.0 is an integer too.
fn time(name: &str, ms: Option<Value>) -> Result<Option<Duration>, Error> {
    let Some(ms) = ms.filter(|ms| ms != "" && ms != "null") else { return Ok(None) };
    let number = ms.as_f64().or_else(|| ms.as_str()?.trim().parse().ok());
    let time = number.and_then(|ms| Duration::try_from_secs_f64(ms / 1000.0).ok());
    time.map(Some).ok_or_else(|| {
        Error::invalid(format!("{name}: {:.80} is not a valid duration; give a number of milliseconds", ms.to_string()))
    })
}
