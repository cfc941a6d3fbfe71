//! Bytes in a message.

use base64::Engine;
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Bytes, as standard base64 with padding.
#[derive(Default, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Base64(pub Vec<u8>);

// Both directions work on the message's own text, so that large data is not copied once more.
impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&Base64Display::new(&self.0, &STANDARD))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_str(Self::default())
    }
}

impl Visitor<'_> for Base64 {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("base64 text")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        // The `base64` program breaks its lines.
        let decoded = STANDARD.decode(text).or_else(|_| STANDARD.decode(text.replace(['\r', '\n'], "")));
        decoded.map(Self).map_err(|cause| E::custom(format!("it is not base64 ({cause})")))
    }
}
