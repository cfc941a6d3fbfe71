//! A tool's result: rendered text, and images. It has no `structuredContent`, which makes some hosts hide both.
//!
//! # Results and arguments of `mcp`
//!
//! A model's API can refuse a whole conversation over one bad image, so each is decoded first. It goes under its true
//! type, scaled down to 2,000 pixels a side, or is left out with a note. There are at most 20, made small enough that
//! the result stays under 8 MiB, where Codex would close the connection. A text that is JSON ends in a line `[ok]`,
//! since Gemini CLI would take it for structured content.
//!
//! Numbers, switches and `inputs` may come as text. A request that can't be read, such as one with `NaN`, gets an
//! error. An unknown argument is ignored, since hosts add their own, unless it looks like one of ours or like an
//! option.

use rmcp::model::{CallToolResponse, CallToolResult, ContentBlock, InputRequiredResult};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::cli::model_images::ModelImages;
use crate::json_repair::replace_non_finite;
use crate::session::Receipt;
use crate::{BoundedText, Outcome, Status};

/// Codex closes the connection at a line of 8 MiB, and the TypeScript SDK at one of 10.
const MAX_LINE_BYTES: usize = 7_500_000;
/// JSON may write each byte as six.
const MAX_TEXT_BYTES: usize = 500_000;

#[derive(Default)]
pub struct Reply {
    pub texts: Vec<String>,
    images: ModelImages,
    pub is_error: bool,
    pub receipts: Vec<Receipt>,
    /// What the client must ask its user first. It is sent in place of the rest.
    pub questions: Option<InputRequiredResult>,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self { texts: vec![text.into()], ..Self::default() }
    }

    pub fn error(text: String) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    pub fn asking(questions: InputRequiredResult) -> Self {
        Self { questions: Some(questions), ..Self::default() }
    }

    pub fn add(&mut self, outcome: &Outcome) {
        self.texts.push(outcome.render());
        self.is_error = outcome.status != Status::Ok;
        self.images.add(outcome);
    }

    /// It blocks, to read the images.
    pub fn into_response(mut self) -> CallToolResponse {
        if let Some(questions) = self.questions {
            return questions.into();
        }
        let mut text = BoundedText::head_and_tail(MAX_TEXT_BYTES);
        text.push(&self.texts.join("\n"));
        self.texts = vec![text.finish().0];
        let (images, notes) = self.images.fit(MAX_LINE_BYTES - json!(self.texts).to_string().len());
        self.texts.extend(notes);
        let mut content: Vec<_> =
            images.into_iter().map(|image| ContentBlock::image(image.base64, image.mime_type)).collect();
        // Gemini CLI takes a text that is JSON for structured content, and refuses any that is no object.
        if serde_json::from_str::<IgnoredAny>(&replace_non_finite(&self.texts.join("\n"))).is_ok() {
            self.texts.push("[ok]".into());
        }
        content.insert(0, ContentBlock::text(self.texts.join("\n")));
        if self.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }.into()
    }
}
