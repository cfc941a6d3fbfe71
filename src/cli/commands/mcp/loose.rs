//! Numbers and switches as models send them, which is often as text.

use serde_json::Value;

use crate::Error;

pub fn number(name: &str, value: Option<Value>) -> Result<Option<u64>, Error> {
    let Some(value) = value.filter(|value| value != "" && value != "null") else { return Ok(None) };
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
    let number = text
        .trim_end_matches(".0")
        .parse()
        .map_err(|_| Error::invalid(format!("{name}: give a whole number, not {text:.80}")));
    number.map(Some)
}

pub fn switch(name: &str, value: Option<Value>) -> Result<Option<bool>, Error> {
    let Some(value) = value.filter(|value| value != "" && value != "null") else { return Ok(None) };
    let truth = value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok());
    truth.map(Some).ok_or_else(|| Error::invalid(format!("{name}: give true or false, not {:.80}", value.to_string())))
}
