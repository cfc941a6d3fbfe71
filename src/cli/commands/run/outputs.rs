//! One cell's outputs, in nbformat's shapes and in the order that they happened.

use serde_json::{Map, Value, json};

use crate::{Chunk, DisplayInfo, DisplayKind, Outcome, Status, Stream};

/// What an output costs beside its text.
const OUTPUT_BYTES: usize = 256;

type Bundle = Map<String, Value>;

enum Output {
    Text(Stream, String),
    Display(Bundle, DisplayInfo),
    Error(Value),
}

pub struct Outputs {
    /// Its `execution_count`.
    pub count: usize,
    /// How many more bytes the notebook may take.
    pub room: usize,
    list: Vec<Output>,
    clears_at_next: bool,
    dropped: usize,
}

impl Outputs {
    pub fn new(count: usize, room: usize) -> Self {
        Self { count, room, list: Vec::new(), clears_at_next: false, dropped: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn add(&mut self, Chunk { stream, text, display, display_info, .. }: Chunk) {
        let Some(bundle) = display else { return self.push(text.len(), Output::Text(stream, text)) };
        let info = display_info.unwrap_or_default();
        let bytes = json!([&bundle, &info.metadata]).to_string().len();
        let is_update = info.kind == DisplayKind::Update;
        let earlier = self.list.iter_mut().rev().take_while(|_| is_update).find_map(|output| match output {
            Output::Display(earlier, DisplayInfo { id, .. }) if id.is_some() && *id == info.id => Some(earlier),
            _ => None,
        });
        match (earlier, info.kind) {
            (Some(earlier), _) => *earlier = bundle,
            (None, DisplayKind::Clear) => self.list.clear(),
            (None, DisplayKind::ClearAtNext) => self.clears_at_next = true,
            (None, _) => self.push(bytes, Output::Display(bundle, info)),
        }
    }

    fn push(&mut self, bytes: usize, output: Output) {
        if std::mem::take(&mut self.clears_at_next) {
            self.list.clear();
        }
        let Some(room) = self.room.checked_sub(bytes + OUTPUT_BYTES).filter(|_| self.dropped == 0) else {
            self.dropped += bytes;
            return;
        };
        match (self.list.last_mut(), output) {
            (Some(Output::Text(last, text)), Output::Text(stream, more)) if *last == stream => {
                self.room -= bytes;
                *text += &more;
            }
            (_, output) => {
                self.room = room;
                self.list.push(output);
            }
        }
    }

    pub fn end(&mut self, outcome: &Outcome) {
        let result = DisplayInfo { kind: DisplayKind::Result, ..DisplayInfo::default() };
        let marked = self
            .list
            .iter()
            .rposition(|output| matches!(output, Output::Display(_, DisplayInfo { kind: DisplayKind::Result, .. })));
        // The other kernels don't mark their results.
        let own = outcome.value_display().map(|index| &outcome.displays[index]);
        let place = marked.or_else(|| {
            let at = self
                .list
                .iter()
                .rposition(|output| matches!(output, Output::Display(bundle, _) if Some(bundle) == own))?;
            self.list[at] = Output::Display(own?.clone(), result.clone());
            Some(at)
        });
        if let Some(error) = &outcome.error {
            let heading = format!("{}: {}", error.name, error.message);
            let frames = error.traceback.iter().flat_map(|text| text.lines());
            let traceback: Vec<_> = frames
                .chain((outcome.status != Status::Error || error.traceback.is_none()).then_some(&*heading))
                .collect();
            let error = Output::Error(
                json!({"ename": error.name, "evalue": error.message, "output_type": "error", "traceback": traceback}),
            );
            match place.filter(|&at| matches!(&self.list[at], Output::Display(bundle, _) if bundle.is_empty())) {
                Some(at) => self.list[at] = error,
                None => self.list.push(error),
            }
        } else if let Some(value) = outcome.value.as_ref().filter(|_| place.is_none()) {
            self.list.push(Output::Display(Map::from_iter([("text/plain".into(), value.text.clone().into())]), result));
        }
        let dropped = (self.dropped > 0)
            .then(|| format!("{} bytes of output were left out, since the notebook is full.", self.dropped));
        let lost = outcome.restarted.iter().map(|restarted| format!("The variables were lost: {}", restarted.reason));
        let notes = lost.chain(outcome.notes.iter().cloned()).chain(dropped);
        self.list.extend(notes.map(|note| Output::Text(Stream::Stderr, note + "\n")));
    }

    pub fn into_json(self) -> Vec<Value> {
        let convert = |output| match output {
            Output::Text(stream, text) => json!({"name": stream, "output_type": "stream", "text": lines_of(&text)}),
            Output::Display(bundle, DisplayInfo { kind: DisplayKind::Result, metadata, .. }) => {
                json!({"data": data(bundle), "execution_count": self.count, "metadata": metadata, "output_type": "execute_result"})
            }
            Output::Display(bundle, info) => {
                json!({"data": data(bundle), "metadata": info.metadata, "output_type": "display_data"})
            }
            Output::Error(error) => error,
        };
        self.list
            .into_iter()
            .filter(|output| !matches!(output, Output::Display(bundle, _) if bundle.is_empty()))
            .map(convert)
            .collect()
    }
}

/// The format has JSON only under JSON's own types, and text under all others.
fn data(mut bundle: Bundle) -> Bundle {
    bundle.sort_keys();
    for (kind, data) in bundle
        .iter_mut()
        .filter(|(kind, _)| !(kind.starts_with("application/") && (kind.ends_with("/json") || kind.ends_with("+json"))))
    {
        let text = data.as_str().map_or_else(|| data.to_string(), Into::into);
        *data = if kind.starts_with("text/") || kind == "image/svg+xml" { lines_of(&text) } else { text.into() };
    }
    bundle
}

/// Jupyter stores text as its lines, for the sake of diffs.
pub fn lines_of(text: &str) -> Value {
    text.split_inclusive('\n').collect()
}
