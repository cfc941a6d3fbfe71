//! A display on its way from a kernel to an outcome.

use serde::{Deserialize, Serialize};

use crate::api::json::RawJson;

/// A display as a kernel sends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Display {
    /// Anything but an object stands for one that was too large to send.
    pub(super) bundle: RawJson,
    /// A [`DisplayInfo`](crate::DisplayInfo).
    pub(super) info: Option<RawJson>,
    /// It only marks a place in the stream, and is not for the outcome.
    #[serde(default)]
    pub(super) is_marker: bool,
}

impl Display {
    pub(crate) fn new(bundle: RawJson) -> Self {
        Self { bundle, info: None, is_marker: false }
    }

    #[cfg(feature = "jupyter")]
    pub(crate) fn described(bundle: RawJson, info: &impl serde::Serialize, is_marker: bool) -> Self {
        Self { bundle, info: Some(RawJson::of(info)), is_marker }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bundle.len() + self.info.as_ref().map_or(0, RawJson::len)
    }
}

pub(crate) fn plain_text(bundle: &RawJson) -> Option<String> {
    #[derive(Deserialize)]
    struct Forms {
        #[serde(rename = "text/plain")]
        text: String,
    }
    serde_json::from_str(bundle.as_str()).ok().map(|Forms { text }| text)
}
