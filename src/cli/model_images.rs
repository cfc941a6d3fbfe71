//! Makes images safe to send. A model's API can refuse a whole conversation over one that it can't take.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use serde_json::{Map, Value};

use crate::Outcome;
use crate::service::protocol::ModelImage;

const IMAGE_KINDS: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGES: usize = 20;
const MAX_SIDE: u32 = 2_000;
/// As base64.
const MAX_IMAGE_BYTES: usize = 5_000_000;
/// An image that does not fit even at this size is left out.
const MIN_SIDE: u32 = 200;
const MAX_DECODED_BYTES: u64 = 256 << 20;
const JPEG_END: [u8; 2] = [0xff, 0xd9];

/// The images of some outcomes.
#[derive(Default)]
pub struct ModelImages {
    /// As the cells gave them, in base64.
    given: Vec<String>,
    left_out: usize,
}

impl ModelImages {
    pub fn add(&mut self, outcome: &Outcome) {
        for image in outcome.displays.iter().filter_map(image_of) {
            if self.given.len() < MAX_IMAGES {
                self.given.push(image.into());
            } else {
                self.left_out += 1;
            }
        }
    }

    /// Returns the images within `room` bytes of base64, and a note on each that was changed or left out. It blocks.
    pub fn fit(&self, mut room: usize) -> (Vec<ModelImage>, Vec<String>) {
        let (mut images, mut notes) = (Vec::new(), Vec::new());
        for (index, image) in self.given.iter().enumerate() {
            // The later ones keep what they need, up to an equal share.
            let share = room / (self.given.len() - index);
            let kept: usize = self.given[index + 1..].iter().map(|later| later.len().min(share)).sum();
            let number = index + 1;
            match prepare(image, room - kept) {
                Ok(Image { base64, kind, scaled_from }) => {
                    let note =
                        |(width, height)| format!("[Image {number} was scaled down from {width} x {height} pixels.]");
                    notes.extend(scaled_from.map(note));
                    room -= base64.len();
                    images.push(ModelImage { mime_type: kind, base64 });
                }
                Err(why) => notes.push(format!("[Image {number} was left out: {why}.]")),
            }
        }
        if self.left_out > 0 {
            notes.push(format!("[{} of the images were left out. Show fewer.]", self.left_out));
        }
        (images, notes)
    }
}

/// A mislabelled one counts too, such as `image/jpg`.
fn image_of(bundle: &Map<String, Value>) -> Option<&str> {
    let other =
        || bundle.iter().find(|(kind, _)| kind.starts_with("image/") && !kind.contains("svg")).map(|(_, data)| data);
    IMAGE_KINDS.iter().find_map(|kind| bundle.get(*kind)).or_else(other)?.as_str()
}

struct Image {
    base64: String,
    /// What its bytes are, whatever it was called.
    kind: &'static str,
    /// The size that it had, if it was scaled down.
    scaled_from: Option<(u32, u32)>,
}

/// Makes it fit in `room` bytes of base64. The error says why it is left out. It blocks.
fn prepare(base64: &str, room: usize) -> Result<Image, &'static str> {
    let bytes = crate::cli::console::images::decode(base64).map_err(|_| "it is not base64")?;
    let format = image::guess_format(&bytes).ok().filter(ImageFormat::reading_enabled);
    let format = format.ok_or("it is not a PNG, JPEG, GIF or WebP")?;
    let picture = decode(&bytes, format).map_err(|cause| match cause {
        image::ImageError::Limits(_) => "it has too many pixels",
        _ => "it is damaged",
    })?;
    let size = (picture.width(), picture.height());
    let longest = size.0.max(size.1);
    let fits = |bytes: &[u8]| bytes.len() <= room.min(MAX_IMAGE_BYTES) / 4 * 3;
    let image = |bytes: &[u8], format: ImageFormat, side| Image {
        base64: BASE64_STANDARD.encode(bytes),
        kind: format.to_mime_type(),
        scaled_from: (side < longest).then_some(size),
    };
    // The decoder fills in what a JPEG lacks, which an API would not.
    let is_whole = format != ImageFormat::Jpeg || bytes.ends_with(&JPEG_END);
    if is_whole && longest <= MAX_SIDE && fits(&bytes) {
        return Ok(image(&bytes, format, longest));
    }
    // A chart needs PNG's sharp lines. A photograph may fit only as JPEG, and only if it is smaller.
    let first = longest.min(MAX_SIDE);
    let as_png = (format != ImageFormat::Jpeg && longest > MAX_SIDE).then_some((ImageFormat::Png, first));
    let sides = std::iter::successors(Some(first), |side| Some(side * 2 / 3).filter(|&side| side >= MIN_SIDE));
    let fitted = as_png.into_iter().chain(sides.map(|side| (ImageFormat::Jpeg, side))).find_map(|(format, side)| {
        let smaller = (side < longest).then(|| picture.thumbnail(side, side));
        let bytes = encode(smaller.as_ref().unwrap_or(&picture), format)?;
        fits(&bytes).then(|| image(&bytes, format, side))
    });
    fitted.ok_or("it is too large")
}

fn decode(bytes: &[u8], format: ImageFormat) -> image::ImageResult<DynamicImage> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

fn encode(picture: &DynamicImage, format: ImageFormat) -> Option<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    picture.write_to(&mut bytes, format).ok().map(|()| bytes.into_inner())
}
