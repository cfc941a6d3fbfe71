//! An outcome as text for a model: the fewest characters that tell the truth.

mod display;
mod files;
mod terminal;
mod traceback;

use serde_json::Value;

use crate::api::options::size;
use crate::api::outcome::{CallRecord, CallStatus, CellError, Outcome, State, Status};

const MAX_CHARACTERS: usize = 30_000;
/// For each part that a flood of output must not push out.
const MAX_ERROR_CHARACTERS: usize = 3_000;
const MAX_REMARK_CHARACTERS: usize = 1_500;
const REUSE_ADVICE: &str = "Retry with `reuse_calls` true to reuse the results of the completed calls, including reads, instead of repeating them.";

impl Outcome {
    /// Text for a model, of at most 30,000 characters, with no colour codes or overwritten lines.
    ///
    /// A value alone is just its text. A cut never removes the error, a loss of state or the tool calls.
    /// An image is only named: pass it on from [`displays`](Self::displays).
    pub fn render(&self) -> String {
        let lost = self.restarted.as_ref().map(|restarted| {
            cut(
                &format!("[All earlier variables were lost before this cell: {}]", restarted.reason),
                MAX_REMARK_CHARACTERS,
            )
        });
        let after: Vec<_> = self.error.iter().map(|error| self.failure(error)).chain(self.remarks()).collect();
        let fixed: usize = lost.iter().chain(&after).map(|part| length(part) + 1).sum();
        let body = self.body();
        let labels: usize = body.iter().map(|(label, _)| label.len() + 1).sum();
        let share = fair_share(body.iter().map(|(_, text)| length(text)), MAX_CHARACTERS - fixed - labels);
        let body = body.iter().map(|(label, text)| format!("{label}{}", cut(text, share)));
        let parts: Vec<_> = lost.into_iter().chain(body).chain(after).collect();
        if parts.is_empty() { "(no output)".into() } else { parts.join("\n") }
    }

    /// The parts that may be cut, each with its label.
    fn body(&self) -> Vec<(&'static str, String)> {
        // A cut has moved the places that the offsets name.
        let is_mixed = !self.stderr_offsets.is_empty() && self.omitted.stdout == 0 && self.omitted.stderr == 0;
        let label = if self.background.trim().is_empty() { "" } else { "[stdout]\n" };
        let (label, rest) = if is_mixed { ("[stdout and stderr]\n", "") } else { (label, &*self.stderr) };
        let output = self.with_inserts(is_mixed);
        let parts = [("[before this cell]\n", &*self.background), (label, &output), ("[stderr]\n", rest)];
        let mut parts: Vec<_> = parts.into_iter().map(|(label, text)| (label, terminal::as_seen(text))).collect();
        parts.retain(|(_, text)| !text.is_empty());
        let label = if parts.is_empty() { "" } else { "=> " };
        parts.extend(self.value.iter().map(|value| (label, terminal::as_seen(&value.text))));
        parts
    }

    /// Standard output, with the text of each display in its place or else after it. So too standard error, if `is_mixed`.
    fn with_inserts(&self, is_mixed: bool) -> String {
        let own = self.value_display();
        let display = |(index, bundle)| {
            let offset = self.display_offsets.get(index).filter(|_| self.omitted.stdout == 0);
            (offset.map_or(usize::MAX, |&offset| size(offset)), display::describe(bundle, own == Some(index)))
        };
        let mut inserts = if is_mixed { self.stderr_stretches() } else { Vec::new() };
        inserts.extend(self.displays.iter().enumerate().map(display));
        inserts.sort_by_key(|(offset, _)| *offset);
        let mut text = String::new();
        let mut done = 0;
        for (offset, shown) in inserts.into_iter().filter(|(_, shown)| !shown.is_empty()) {
            let end = self.stdout.floor_char_boundary(offset);
            text += &self.stdout[std::mem::replace(&mut done, end)..end];
            let start = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            text.extend([start, shown.strip_suffix('\n').unwrap_or(&shown), "\n"]);
        }
        text + &self.stdout[done..]
    }

    /// Each with its place in standard output. A line that is drawn again, as a progress bar is, stays in one piece.
    fn stderr_stretches(&self) -> Vec<(usize, String)> {
        let line_start =
            |text: &str, offset| text[..text.floor_char_boundary(size(offset))].rfind('\n').map_or(0, |end| end + 1);
        let starts: Vec<_> = self.stderr_offsets.iter().map(|&[_, start]| line_start(&self.stderr, start)).collect();
        let ends = starts.iter().copied().skip(1).chain([self.stderr.len()]);
        let texts =
            starts.iter().zip(ends).map(|(&start, end)| self.stderr.get(start..end).unwrap_or_default().to_owned());
        self.stderr_offsets.iter().map(|&[before, _]| line_start(&self.stdout, before)).zip(texts).collect()
    }

    /// Which of the [`displays`](Self::displays) holds the rich forms of the value, if any does.
    pub fn value_display(&self) -> Option<usize> {
        let value = self.value.as_ref()?;
        self.displays.iter().rposition(|bundle| {
            let text = bundle.get("text/plain").and_then(Value::as_str);
            bundle.len() > 1
                && text.is_some_and(|text| {
                    text == value.text || (self.omitted.value > 0 && text.len() as u64 >= self.omitted.value)
                })
        })
    }

    fn failure(&self, error: &CellError) -> String {
        let heading = terminal::as_seen(format!("{}: {}", error.name, error.message).trim_end_matches([':', ' ']));
        let frames = traceback::fold(&terminal::as_seen(error.traceback.as_deref().unwrap_or_default()));
        let mut lines = vec![cut(&frames, MAX_ERROR_CHARACTERS)];
        if self.status != Status::Error || !heading.lines().all(|line| lines[0].contains(line.trim())) {
            lines.push(cut(&heading, MAX_ERROR_CHARACTERS));
        }
        let mut hint = error.hint.as_deref().unwrap_or_default();
        if self.state != State::Kept {
            let sentence = self.state_sentence();
            hint = hint.trim_start_matches(sentence);
            lines.push(match self.state {
                State::RolledBack => format!("[Rolled back. {sentence} Files keep the cell's changes.]"),
                _ => format!("[{sentence}]"),
            });
        }
        lines.push(cut(&terminal::as_seen(hint.trim()), MAX_REMARK_CHARACTERS));
        lines.retain(|line| !line.is_empty());
        lines.join("\n")
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let sentence = self.state_sentence();
        let lost = (self.state == State::Lost && self.error.is_none()).then(|| sentence.to_owned());
        let finish = self.finish.as_ref().map(|finish| {
            let keywords = finish.kwargs.iter().map(|(name, value)| format!("{name}={value}"));
            let args: Vec<_> = finish.args.iter().map(Value::to_string).chain(keywords).collect();
            format!("Finished: {}({})", finish.name, args.join(", "))
        });
        let files = self.spill.iter().flat_map(|spill| [("stdout", &spill.stdout), ("stderr", &spill.stderr)]);
        let files = files.filter_map(|(name, path)| Some(format!("Full {name}: {}", path.as_ref()?.display())));
        let is_completed =
            |call: &CallRecord| matches!(call.status, CallStatus::Ok | CallStatus::Reused) && call.kind.is_none();
        let reuse = (self.status != Status::Ok && self.calls.iter().any(is_completed)).then(|| REUSE_ADVICE.into());
        let notes: Vec<_> = self.notes.iter().map(String::as_str).filter(|note| *note != sentence).collect();
        let remarks = lost.into_iter().chain(finish).chain([notes.join(" ")]).chain(files);
        let remarks = remarks
            .chain(self.files.as_ref().map(crate::FileChanges::render))
            .chain(reuse)
            .chain([self.call_summary()]);
        remarks
            .filter(|text| !text.is_empty())
            .map(|text| format!("[{}]", cut(&terminal::as_seen(&text), MAX_REMARK_CHARACTERS)))
    }

    /// Which calls took effect, counted by tool.
    fn call_summary(&self) -> String {
        let fates = [
            (CallStatus::Ok, "done"),
            (CallStatus::Reused, "reused"),
            (CallStatus::Failed, "failed"),
            (CallStatus::Unsettled, "effect unknown"),
            (CallStatus::Refused, "not run"),
        ];
        let groups = fates.into_iter().filter_map(|(status, fate)| {
            let mut counts = std::collections::BTreeMap::new();
            for call in self.calls.iter().filter(|call| call.status == status) {
                *counts.entry(&call.name).or_insert(0) += 1;
            }
            let names = counts
                .iter()
                .map(|(name, count)| if *count == 1 { (*name).clone() } else { format!("{name} x{count}") });
            let names = cut(&names.collect::<Vec<_>>().join(", "), MAX_REMARK_CHARACTERS / 6).replace('\n', " ");
            (!counts.is_empty()).then(|| format!("{fate}: {names}"))
        });
        let groups: Vec<_> = groups.collect();
        if groups.is_empty() { String::new() } else { format!("Tool calls {}", groups.join("; ")) }
    }
}

fn length(text: &str) -> usize {
    text.chars().count()
}

/// The most that any one part may have, when short parts leave their room to long ones.
fn fair_share(lengths: impl Iterator<Item = usize>, mut room: usize) -> usize {
    let mut lengths: Vec<_> = lengths.collect();
    lengths.sort_unstable();
    for (index, &length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - index);
        if length > share {
            return share;
        }
        room -= length;
    }
    usize::MAX
}

/// Keeps the head and the tail, within `limit` characters with the mark between them.
fn cut(text: &str, limit: usize) -> String {
    const MARK_CHARACTERS: usize = 48;
    let length = length(text);
    if length <= limit {
        return text.into();
    }
    let half = limit.saturating_sub(MARK_CHARACTERS) / 2;
    let offset = |count| text.char_indices().nth(count).map_or(text.len(), |(offset, _)| offset);
    format!(
        "{}\n[... {} characters cut ...]\n{}",
        &text[..offset(half)],
        length - 2 * half,
        &text[offset(length - half)..]
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::api::outcome::{Finish, Restarted, Spill};

    proptest! {
        #![proptest_config(crate::seeded(48))]

        #[test]
        fn no_flood_pushes_out_the_error_the_loss_or_the_calls(sizes in prop::array::uniform8(prop_oneof![0..50usize, 0..40_000usize])) {
            let [a, b, c, d, e, f, g, h] = sizes.map(|size| "é".repeat(size));
            let call = |index| CallRecord { name: format!("send{index}"), status: CallStatus::Ok, kind: None, message: None, code: None, duration_ms: 0.0 };
            let outcome = Outcome {
                status: Status::Crashed,
                state: State::Lost,
                restarted: Some(Restarted { reason: a.clone() }),
                background: a,
                stdout: b,
                stderr: c,
                value: Some(crate::Value::new(d)),
                error: Some(CellError { traceback: Some(e), hint: Some(f.clone()), ..CellError::new("KernelDied", format!("the cause {f}")) }),
                notes: vec![g.clone()],
                finish: Some(Finish { name: g, args: Vec::new(), kwargs: serde_json::Map::new() }),
                spill: Some(Spill { stdout: Some(h.clone().into()), stderr: Some(h.into()) }),
                calls: (0..=(sizes[0] % 300)).map(call).collect(),
                ..Outcome::default()
            };
            let text = outcome.render();
            prop_assert!(length(&text) <= MAX_CHARACTERS);
            for needed in ["KernelDied: the cause", "were lost before", "are gone", "done: send0"] {
                prop_assert!(text.contains(needed), "{}", needed);
            }
        }
    }
}
