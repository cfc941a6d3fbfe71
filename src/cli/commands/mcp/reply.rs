//! A tool's result: rendered text, and images. It has no `structuredContent`, which makes some hosts hide both.

use rmcp::model::{CallToolResponse, CallToolResult, ContentBlock, InputRequiredResult};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::images::{Image, prepare};
use crate::json_repair::replace_non_finite;
use crate::session::Receipt;
use crate::{BoundedText, Outcome, Status};

const IMAGE_KINDS: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGES: usize = 20;
/// Codex closes the connection at a line of 8 MiB, and the TypeScript SDK at one of 10.
const MAX_LINE_BYTES: usize = 7_500_000;
/// JSON may write each byte as six.
const MAX_TEXT_BYTES: usize = 500_000;

#[derive(Default)]
pub struct Reply {
    pub texts: Vec<String>,
    /// As the cells gave them, in base64.
    images: Vec<String>,
    images_over: usize,
    pub is_error: bool,
    pub receipts: Vec<Receipt>,
    /// What the client must ask its user first. It is sent in place of the rest.
    pub questions: Option<InputRequiredResult>,
}

/// A mislabelled one counts too, such as `image/jpg`.
fn image_of(bundle: &Map<String, Value>) -> Option<&str> {
    let other =
        || bundle.iter().find(|(kind, _)| kind.starts_with("image/") && !kind.contains("svg")).map(|(_, data)| data);
    IMAGE_KINDS.iter().find_map(|kind| bundle.get(*kind)).or_else(other)?.as_str()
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
        for image in outcome.displays.iter().filter_map(image_of) {
            if self.images.len() < MAX_IMAGES {
                self.images.push(image.into());
            } else {
                self.images_over += 1;
            }
        }
    }

    /// It blocks, to read the images.
    pub fn into_response(mut self) -> CallToolResponse {
        if let Some(questions) = self.questions {
            return questions.into();
        }
        let mut text = BoundedText::head_and_tail(MAX_TEXT_BYTES);
        text.push(&self.texts.join("\n"));
        self.texts = vec![text.finish().0];
        let mut content = Vec::new();
        let mut room = MAX_LINE_BYTES - json!(self.texts).to_string().len();
        for (index, image) in self.images.iter().enumerate() {
            // The later ones keep what they need, up to an equal share.
            let share = room / (self.images.len() - index);
            let kept: usize = self.images[index + 1..].iter().map(|later| later.len().min(share)).sum();
            let number = index + 1;
            match prepare(image, room - kept) {
                Ok(Image { base64, kind, scaled_from }) => {
                    let note =
                        |(width, height)| format!("[Image {number} was scaled down from {width} x {height} pixels.]");
                    self.texts.extend(scaled_from.map(note));
                    room -= base64.len();
                    content.push(ContentBlock::image(base64, kind));
                }
                Err(why) => self.texts.push(format!("[Image {number} was left out: {why}.]")),
            }
        }
        if self.images_over > 0 {
            self.texts.push(format!("[{} of the images were left out. Show fewer.]", self.images_over));
        }
        // Gemini CLI takes a text that is JSON for structured content, and refuses any that is no object.
        if serde_json::from_str::<IgnoredAny>(&replace_non_finite(&self.texts.join("\n"))).is_ok() {
            self.texts.push("[ok]".into());
        }
        content.insert(0, ContentBlock::text(self.texts.join("\n")));
        if self.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }.into()
    }
}
