//! A tool's result: rendered text, and images. It has no `structuredContent`, which makes some hosts hide both.

use evalcell::{Outcome, Status};
use rmcp::model::{CallToolResult, ContentBlock};

const IMAGE_KINDS: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// A model's API refuses a whole conversation over one image that it can't take.
const MAX_IMAGE_BYTES: usize = 5_000_000;
const MAX_IMAGES: usize = 20;
/// Clients drop a line of 16 MiB.
const MAX_TOTAL_BYTES: usize = 12_000_000;

#[derive(Default)]
pub struct Reply {
    pub texts: Vec<String>,
    images: Vec<ContentBlock>,
    image_bytes: usize,
    pub is_error: bool,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self { texts: vec![text.into()], ..Self::default() }
    }

    pub fn error(text: String) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    pub fn add(&mut self, outcome: &Outcome) {
        self.texts.push(outcome.render());
        self.is_error = outcome.status != Status::Ok;
        let images = outcome
            .displays
            .iter()
            .filter_map(|bundle| IMAGE_KINDS.iter().find_map(|kind| Some((*kind, bundle.get(*kind)?.as_str()?))));
        let mut left_out = 0;
        for (kind, data) in images {
            let fits =
                self.images.len() < MAX_IMAGES && data.len() <= MAX_IMAGE_BYTES.min(MAX_TOTAL_BYTES - self.image_bytes);
            if fits && crate::console::images::decode(data).is_ok_and(|bytes| !bytes.is_empty()) {
                self.image_bytes += data.len();
                self.images.push(ContentBlock::image(data.replace(['\n', '\r'], ""), kind));
            } else {
                left_out += 1;
            }
        }
        if left_out > 0 {
            self.texts.push(format!("[{left_out} of the images were left out: too many, too large or not base64. Show fewer or smaller ones.]"));
        }
    }

    pub fn into_result(self) -> CallToolResult {
        let content = [ContentBlock::text(self.texts.join("\n"))].into_iter().chain(self.images).collect();
        if self.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
    }
}
