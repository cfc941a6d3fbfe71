//! Turns a server's answer into what a cell gets. What is not the value goes to the outcome's displays.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::connection::CallResponse;
use crate::api::json::RawJson;
use crate::api::tool::{ToolError, ToolOutput};
use crate::json_repair::{prepared, replace_non_finite};

/// `about` puts the server's name before a fault.
pub(super) fn read(
    answer: CallResponse,
    parses_json_text: bool,
    about: impl Fn(&str) -> String,
) -> Result<ToolOutput, ToolError> {
    match answer {
        CallResponse::Result(result)
            if result["resultType"] == "input_required" || result.get("task").or(result.get("taskId")).is_some() =>
        {
            Err(ToolError::new(about("asked for input or began a task, which cells don't support")))
        }
        CallResponse::Result(result) => read_result(result, parses_json_text),
        CallResponse::Error(error) => {
            Err(ToolError::new(with_details(&error.message, error.data.as_ref())).code(error.code.0))
        }
        CallResponse::None(fault) => Err(ToolError::new(about(&fault))),
    }
}

fn with_details(message: &str, details: Option<&Value>) -> String {
    match details.filter(|details| !details.is_null() && data_in(message) != Some(RawJson::from(*details))) {
        Some(details) => format!("{message}\n{details}").trim_start().into(),
        None if message.is_empty() => "the tool reported an error, with no text".into(),
        None => message.into(),
    }
}

/// The JSON object or list that a text is.
fn data_in(text: &str) -> Option<RawJson> {
    let text = prepared(Some(text.trim()).filter(|text| text.starts_with(['{', '[']))?);
    serde_json::from_str(&text).or_else(|_| serde_json::from_str(&replace_non_finite(&text))).ok()
}

fn bundle(kind: &str, data: Value) -> Map<String, Value> {
    Map::from_iter([(kind.into(), data)])
}

enum Block {
    Text(String),
    /// A resource's text, or a link. Structured content does not repeat those.
    Attachment(String),
    Binary(Map<String, Value>),
}

fn read_block(block: &Value) -> Block {
    let inner = block.get("resource").unwrap_or(block);
    let kind = inner["mimeType"].as_str().unwrap_or("application/octet-stream");
    let decoded = |data: &Value| String::from_utf8(BASE64_STANDARD.decode(data.as_str()?).ok()?).ok();
    let is_text = kind.starts_with("text/") || ["json", "xml", "yaml"].iter().any(|end| kind.ends_with(end));
    match (inner["text"].as_str().or(block.as_str()), inner.get("data").or(inner.get("blob"))) {
        (Some(text), _) if block.get("resource").is_some() => Block::Attachment(text.into()),
        (Some(text), _) => Block::Text(text.into()),
        (_, Some(data)) if is_text && let Some(text) = decoded(data) => Block::Attachment(text),
        (_, Some(data)) => Block::Binary(bundle(kind, data.clone())),
        _ => Block::Attachment(inner["uri"].as_str().map_or_else(|| block.to_string(), Into::into)),
    }
}

fn read_result(mut result: Value, parses_json_text: bool) -> Result<ToolOutput, ToolError> {
    let structured = result.get_mut("structuredContent").map(Value::take).filter(|data| !data.is_null());
    let blocks: Vec<_> = match &result["content"] {
        Value::Array(blocks) => blocks.iter().map(read_block).collect(),
        // Not by the protocol, but it is what the server said.
        Value::Null
            if structured.is_none() && result.as_object().is_none_or(|all| all.keys().any(|key| !is_standard(key))) =>
        {
            return Ok(result.into());
        }
        Value::Null => Vec::new(),
        other => vec![read_block(other)],
    };
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Text(text) | Block::Attachment(text) => Some(&**text),
        Block::Binary(_) => None,
    });
    let text = texts.collect::<Vec<_>>().join("\n");
    if result["isError"] == true {
        let error = ToolError::new(with_details(&text, structured.as_ref()));
        return Err(ToolError { code: structured.and_then(|data| data.get("code").cloned()), ..error });
    }
    // Some servers always send an empty object.
    let is_empty = |data: &Value| data.as_object().is_some_and(Map::is_empty) && !["", "{}"].contains(&text.trim());
    let structured = structured.filter(|data| !is_empty(data));
    if parses_json_text
        && structured.is_none()
        && matches!(blocks[..], [Block::Text(_)])
        && let Some(data) = data_in(&text)
    {
        return Ok(ToolOutput::raw(data));
    }
    let displays = blocks.into_iter().filter_map(|block| match block {
        Block::Binary(bundle) => Some(bundle),
        Block::Attachment(text) if structured.is_some() => Some(bundle("text/plain", text.into())),
        _ => None,
    });
    Ok(ToolOutput { displays: displays.collect(), value: structured.unwrap_or(text.into()), raw: None })
}

fn is_standard(key: &str) -> bool {
    ["content", "structuredContent", "isError", "resultType", "_meta"].contains(&key)
}
