//! Where kernels write: decoding, bounds, streaming and spill files.

mod background;
mod bounded;
mod display;
mod feed;
mod redact;
mod screen;
mod spill;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use self::background::Background;
pub use self::bounded::BoundedText;
#[cfg(feature = "mcp")]
pub(crate) use self::bounded::excerpt;
pub(crate) use self::bounded::{json_bytes, shorten};
pub(crate) use self::display::{Display, plain_text};
pub use self::feed::Chunks;
pub(crate) use self::feed::{Feed, feed};
pub(crate) use self::redact::Redactor;
pub(crate) use self::screen::Screen;
use self::spill::SpillFile;
pub(crate) use self::spill::SpillFolder;
use crate::api::chunk::{Bundle, Stream};
use crate::api::json::RawJson;
use crate::api::options::{Options, size};
use crate::api::outcome::Spill;
use crate::api::raw_outcome::RawOutcome;
use crate::text::{decode_piece, stream_decoder};

/// As a tree, a tiny bundle takes far more memory than its JSON, by which `max_display_bytes` counts.
const MAX_DISPLAYS: usize = 100_000;
/// Any more of standard error is shown with the last of these stretches.
const MAX_STDERR_STRETCHES: usize = 1000;
const LAST_OUTPUT_BYTES: usize = 4 << 10;

/// Takes a kernel's output. It goes to the running cell, or between cells to the background.
#[derive(derive_more::Debug, Clone)]
#[debug("Output {{ .. }}")]
pub struct Output(Arc<Mutex<Capture>>);

/// How a cell's output is joined to what comes between cells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    /// What came before the cell is its outcome's `background`.
    Apart,
    /// A terminal shows all as one text. What came before the cell is its first output, and a character may span its end.
    Joined,
    /// As `Joined`, but nothing follows.
    Last,
}

struct Capture {
    limits: [usize; 2],
    max_display_bytes: u64,
    is_notebook: bool,
    folder: Option<(SpillFolder, Handle)>,
    decoders: [encoding_rs::Decoder; 2],
    redactor: Redactor,
    /// For each stream, an end that may be the start of a secret.
    held: [String; 2],
    background: Background,
    cell: Option<CellOutput>,
}

struct CellOutput {
    number: u64,
    flow: Flow,
    kept: [BoundedText; 2],
    spills: [Option<SpillFile>; 2],
    reader: Option<Feed>,
    background: String,
    /// Each with the length of stdout before it.
    displays: Vec<(RawJson, u64)>,
    /// The lengths of stdout and stderr before each stretch of stderr.
    stderr_offsets: Vec<[u64; 2]>,
    display_room: u64,
    dropped_displays: u64,
}

impl Output {
    pub(crate) fn new(options: &Options, redactor: Redactor, folder: Option<SpillFolder>) -> Self {
        Self(Arc::new(Mutex::new(Capture {
            limits: [size(options.max_stdout_bytes), size(options.max_stderr_bytes)],
            max_display_bytes: options.max_display_bytes,
            is_notebook: options.notebook_output,
            folder: folder.zip(Handle::try_current().ok()),
            decoders: [stream_decoder(), stream_decoder()],
            redactor,
            held: Default::default(),
            background: Background::default(),
            cell: None,
        })))
    }

    /// Records `bytes`, which may end inside a character, and then waits for any slow reader.
    pub async fn write(&self, stream: Stream, bytes: &[u8]) {
        self.push(stream, bytes);
        self.room().await;
    }

    /// As [`write`](Self::write), for a kernel that runs on a thread of its own.
    pub fn blocking_write(&self, stream: Stream, bytes: &[u8]) {
        futures_executor::block_on(self.write(stream, bytes));
    }

    /// Adds a MIME bundle to the running cell's displays, and then waits for any slow reader.
    pub async fn display(&self, bundle: Bundle) {
        self.push_display(Display::new(RawJson::of(&bundle)));
        self.room().await;
    }

    /// Its time grows with the display's size, if there are secrets.
    pub(crate) fn push_display(&self, mut display: Display) {
        let redactor = self.0.lock().redactor.clone();
        display.bundle = redactor.previews(&display.bundle);
        display.info = display.info.map(|info| redactor.json(&info));
        self.0.lock().record_display(display);
    }

    pub(crate) fn push(&self, stream: Stream, bytes: &[u8]) {
        let mut capture = self.0.lock();
        let Capture { decoders, redactor, held, .. } = &mut *capture;
        let text = decode_piece(&mut decoders[stream as usize], bytes, false);
        let text = redactor.pass(&mut held[stream as usize], &text);
        capture.record(stream, &text);
    }

    /// Waits until the streaming reader and the spill files have caught up.
    pub(crate) async fn room(&self) {
        loop {
            let Some(full) = self.0.lock().cell.as_ref().and_then(CellOutput::full) else { return };
            full.drained().await;
        }
    }

    pub(crate) fn take_background(&self) -> String {
        std::mem::take(&mut self.0.lock().background).text()
    }

    /// The end of the background output, as the last lines of an error message.
    pub(crate) fn last_output(&self) -> String {
        let said = self.0.lock().background.text();
        let tail = said[said.ceil_char_boundary(said.len().saturating_sub(LAST_OUTPUT_BYTES))..].trim();
        if tail.is_empty() { String::new() } else { format!("\nIts last output:\n{tail}") }
    }

    /// Output belongs to cell `number` from here on.
    pub(crate) fn begin(&self, number: u64, reader: Option<Feed>, flow: Flow) {
        let mut capture = self.0.lock();
        let background = std::mem::take(&mut capture.background);
        let (background, early) = match flow {
            Flow::Apart => (background.text(), Vec::new()),
            Flow::Joined | Flow::Last => (String::new(), background.into_pieces()),
        };
        let [stdout, stderr] = capture.limits;
        capture.cell = Some(CellOutput {
            number,
            flow,
            kept: [BoundedText::head_and_tail(stdout), BoundedText::tail(stderr)],
            spills: [None, None],
            reader,
            background,
            displays: Vec::new(),
            stderr_offsets: Vec::new(),
            display_room: capture.max_display_bytes,
            dropped_displays: 0,
        });
        for (stream, text) in early {
            capture.record(stream, &text);
        }
    }

    /// Stops waiting for the streaming reader and the spill files, which must not hold up an interrupt.
    pub(crate) fn stop_waiting(&self) {
        self.0.lock().cell.iter().flat_map(CellOutput::feeds).for_each(Feed::stop_waiting);
    }

    /// Moves the cell's output into its outcome.
    pub(crate) async fn end(&self, raw: &mut RawOutcome) {
        let Some(cell) = self.0.lock().take_cell() else { return };
        let outcome = &mut raw.outcome;
        let [stdout, stderr] = cell.kept;
        if cell.stderr_offsets.first().is_some_and(|&[before, _]| before < stdout.total()) {
            outcome.stderr_offsets = cell.stderr_offsets;
        }
        (outcome.stdout, outcome.omitted.stdout) = stdout.finish();
        (outcome.stderr, outcome.omitted.stderr) = stderr.finish();
        outcome.background = cell.background;
        (raw.displays, outcome.display_offsets) = cell.displays.into_iter().unzip();
        if let dropped @ 1.. = cell.dropped_displays {
            outcome
                .notes
                .push(format!("The cell passed max_display_bytes, so its last displays ({dropped}) were dropped."));
        }
        if let Some(dropped @ 1..) = cell.reader.map(Feed::close) {
            outcome.notes.push(format!(
                "The last {dropped} bytes of output were not streamed: the reader was behind when the cell was stopped."
            ));
        }
        let mut paths = [None, None];
        for (path, file) in paths.iter_mut().zip(cell.spills) {
            if let Some(file) = file {
                *path = file.finish(&mut outcome.notes).await;
            }
        }
        let [stdout, stderr] = paths;
        outcome.spill = (stdout.is_some() || stderr.is_some()).then_some(Spill { stdout, stderr });
    }
}

impl Capture {
    fn record(&mut self, stream: Stream, text: &str) {
        if text.is_empty() {
            return;
        }
        let Some(cell) = &mut self.cell else { return self.background.push(stream, text) };
        let totals = [cell.kept[0].total(), cell.kept[1].total()];
        let is_new_stretch = cell.stderr_offsets.last().is_none_or(|&[before, _]| before < totals[0]);
        if stream == Stream::Stderr && is_new_stretch && cell.stderr_offsets.len() < MAX_STDERR_STRETCHES {
            cell.stderr_offsets.push(totals);
        }
        let kept = &mut cell.kept[stream as usize];
        let spill = &mut cell.spills[stream as usize];
        if let Some((folder, runtime)) = &self.folder
            && let Some(earlier) = kept.whole_before_cut(text.len())
        {
            spill.insert(SpillFile::start(folder, runtime, cell.number, stream)).push(&earlier);
        }
        kept.push(text);
        if let Some(spill) = spill {
            spill.push(text);
        }
        if let Some(reader) = &cell.reader {
            reader.push(stream, text);
        }
    }

    fn record_display(&mut self, mut display: Display) {
        display.info.take_if(|_| !self.is_notebook);
        let Some(cell) = &mut self.cell else {
            let text = plain_text(&display.bundle).unwrap_or_else(|| "[a display, while no cell ran]".into());
            return self.background.push(Stream::Stdout, &format!("{text}\n"));
        };
        let is_whole = display.bundle.as_str().starts_with('{');
        let is_open = cell.dropped_displays == 0 && cell.displays.len() < MAX_DISPLAYS;
        let Some(room) = cell.display_room.checked_sub(display.bytes() as u64).filter(|_| is_whole && is_open) else {
            cell.dropped_displays += 1;
            return;
        };
        cell.display_room = room;
        if !display.is_marker {
            cell.displays.push((display.bundle.clone(), cell.kept[0].total()));
        }
        if let Some(reader) = &cell.reader {
            reader.push_display(display);
        }
    }

    fn take_cell(&mut self) -> Option<CellOutput> {
        let goes_on = self.cell.as_ref().is_some_and(|cell| cell.flow == Flow::Joined);
        if goes_on {
            self.background = Background::whole();
        }
        for stream in [Stream::Stdout, Stream::Stderr] {
            let mut rest = std::mem::take(&mut self.held[stream as usize]);
            if !goes_on {
                let mut decoder = std::mem::replace(&mut self.decoders[stream as usize], stream_decoder());
                rest += &decode_piece(&mut decoder, b"", true);
            }
            self.record(stream, &self.redactor.of(rest));
        }
        self.cell.take()
    }
}

impl CellOutput {
    fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.spills.iter().flatten().map(|file| &file.feed).chain(&self.reader)
    }

    fn full(&self) -> Option<feed::Full> {
        self.feeds().find_map(Feed::full)
    }
}
