//! A cell that may outlast the request that began it, and what the model has yet to see of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::service::Evaluation;
use crate::session::Receipt;
use crate::{BoundedText, Canceller, Chunk, Error, Outcome, Stream};

const UNSEEN_BYTES: usize = 24_000;
const MAX_PROGRESS_CHARACTERS: usize = 200;

static NUMBERS: AtomicU64 = AtomicU64::new(1);

pub struct Watched {
    /// No other cell of this server has it.
    pub number: u64,
    pub canceller: Canceller,
    pub ended: CancellationToken,
    pub started: Instant,
    /// How many requests are waiting to report it.
    pub waiters: AtomicUsize,
    /// A reply has told its caller to `wait` for it.
    pub is_awaited: AtomicBool,
    unseen: Mutex<NewOutput>,
}

struct NewOutput {
    streams: [BoundedText; 2],
    displays: Vec<Map<String, Value>>,
    last_line: String,
    /// Some of its output has been taken.
    has_yielded: bool,
    /// What was new at its end. Each caller that waits for it gets the same.
    last_report: Option<Outcome>,
    result: Option<Result<Outcome, Error>>,
    receipt: Option<Receipt>,
}

fn streams() -> [BoundedText; 2] {
    [(); 2].map(|()| BoundedText::head_and_tail(UNSEEN_BYTES))
}

impl Watched {
    pub fn start(Evaluation { session, run, mut chunks, .. }: Evaluation) -> Arc<Self> {
        let unseen = NewOutput {
            streams: streams(),
            displays: Vec::new(),
            last_line: String::new(),
            has_yielded: false,
            last_report: None,
            result: None,
            receipt: None,
        };
        let canceller = run.canceller();
        let ended = CancellationToken::new();
        let watched = Arc::new(Self {
            number: NUMBERS.fetch_add(1, Relaxed),
            canceller,
            ended,
            started: Instant::now(),
            waiters: 0.into(),
            is_awaited: false.into(),
            unseen: unseen.into(),
        });
        let cell = watched.clone();
        tokio::spawn(async move {
            while let Some(chunk) = async { chunks.as_mut()?.next().await }.await {
                cell.unseen.lock().add(chunk);
            }
            let result = run.raw().await.map(|outcome| outcome.abridged());
            cell.unseen.lock().receipt = result.as_ref().ok().and_then(|outcome| session.receipt(outcome));
            cell.unseen.lock().result = Some(result);
            cell.ended.cancel();
        });
        watched
    }

    pub fn receipt(&self) -> Option<Receipt> {
        self.unseen.lock().receipt.clone()
    }

    pub fn last_line(&self) -> String {
        self.unseen.lock().last_line.clone()
    }

    /// What is new. Until the cell has ended, that is only output.
    pub fn take(&self) -> Result<Outcome, Error> {
        let mut unseen = self.unseen.lock();
        if let Some(outcome) = &unseen.last_report {
            return Ok(outcome.clone());
        }
        let result = unseen.result.clone().transpose()?;
        let has_ended = result.is_some();
        let is_whole = has_ended && !unseen.has_yielded;
        let mut outcome = result.unwrap_or_default();
        if is_whole {
            unseen.streams = streams();
            unseen.displays = Vec::new();
        } else {
            [outcome.stdout, outcome.stderr] =
                std::mem::replace(&mut unseen.streams, streams()).map(|text| text.finish().0);
            outcome.display_offsets.clear();
            outcome.stderr_offsets.clear();
            outcome.displays = std::mem::take(&mut unseen.displays);
        }
        unseen.has_yielded = true;
        unseen.last_report = has_ended.then(|| outcome.clone());
        Ok(outcome)
    }
}

impl NewOutput {
    fn add(&mut self, Chunk { stream, text, display, .. }: Chunk) {
        self.streams[usize::from(stream == Stream::Stderr)].push(&text);
        self.displays.extend(display);
        if let Some(line) = text.rsplit(['\n', '\r']).find(|line| !line.trim().is_empty()) {
            self.last_line =
                anstream::adapter::strip_str(line).flat_map(str::chars).take(MAX_PROGRESS_CHARACTERS).collect();
        }
    }
}
