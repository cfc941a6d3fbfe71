//! Builds a new text from an old one, and remembers where each part came from.

/// Leads from offsets in a generated text back to its source.
#[derive(Debug, Default)]
pub(super) struct Origins(Vec<Origin>);

#[derive(Debug)]
struct Origin {
    generated: usize,
    source: usize,
    /// The part is a copy, so that offsets inside it carry over.
    copied: bool,
}

impl Origins {
    /// Parts must be added in the order of the generated text.
    pub(super) fn add(&mut self, generated: usize, source: usize, copied: bool) {
        self.0.push(Origin { generated, source, copied });
    }

    pub(super) fn back(&self, offset: usize) -> usize {
        let part = self.0[..self.0.partition_point(|part| part.generated <= offset)].last();
        part.map_or(0, |part| part.source + if part.copied { offset - part.generated } else { 0 })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// Moves forward through a source, copying, skipping and inserting.
pub(super) struct Splice<'a> {
    pub(super) source: &'a str,
    cursor: usize,
    pub(super) text: String,
    origins: Origins,
}

impl<'a> Splice<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { source, cursor: 0, text: String::with_capacity(source.len() + 64), origins: Origins::default() }
    }

    fn advance(&mut self, end: usize) -> &'a str {
        let part = self.source.get(self.cursor..end).unwrap_or_default();
        self.cursor += part.len();
        part
    }

    fn copy_to(&mut self, end: usize) {
        if end > self.cursor {
            self.origins.add(self.text.len(), self.cursor, true);
            let part = self.advance(end);
            self.text += part;
        }
    }

    /// Copies up to `at`, and then adds `text`.
    pub(super) fn insert(&mut self, at: u32, text: &str) {
        self.copy_to(at as usize);
        self.origins.add(self.text.len(), self.cursor, false);
        self.text += text;
    }

    /// Puts `text` in place of a range. Its line ends stay, so that the engine's own stacks are right.
    pub(super) fn replace(&mut self, start: u32, end: u32, text: &str) {
        self.insert(start, text);
        let lines = self.advance(end as usize).matches('\n');
        self.text.extend(lines);
    }

    /// Puts `text` in place of a range, after a comment from which `kernels/js/source.js` recovers the range.
    ///
    /// The comment has the length of `text`, and the old text. Its space keeps it apart from a division's slash.
    pub(super) fn replace_unseen(&mut self, start: u32, end: u32, text: &str) {
        self.insert(start, "");
        let old = self.advance(end as usize).replace('%', "%25").replace('*', "%2A");
        self.text += &format!(" /*%evalcell {} {old}*/{text}", text.encode_utf16().count());
    }

    pub(super) fn finish(mut self, last: &str) -> (String, Origins) {
        self.copy_to(self.source.len());
        self.origins.add(self.text.len(), self.source.len(), false);
        (self.text + last, self.origins)
    }
}
