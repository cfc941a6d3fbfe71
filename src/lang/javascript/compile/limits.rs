//! Keeps the parser from overflowing a stack, or holding a core and memory without end.
//!
//! oxc has no depth guard and can't be interrupted, so a cell is weighed before it is parsed.

use tokio::sync::{Semaphore, oneshot};

/// The most stack that one level of nesting takes, with room to spare.
const STACK_PER_UNIT: usize = if cfg!(debug_assertions) { 12 << 10 } else { 4 << 10 };
const BASE_STACK: usize = 256 << 10;
/// A cell of the default `max_source_bytes` always fits. The stack is only address space until used.
const MAX_UNITS: usize = 256 << 10;
/// Up to here, about 25 lines, a parse takes less time than the start of a thread.
const INLINE_UNITS: usize = 400;
const INLINE_BYTES: usize = 8 << 10;
/// Each `<` may triple the time: see [`is_too_nested`].
const INLINE_ANGLES: usize = 6;
const MAX_NESTED_ANGLES: usize = 10;
const MAX_THREADS: usize = 4;

static THREADS: Semaphore = Semaphore::const_new(MAX_THREADS);

/// An upper bound on the depth of nesting: each level takes a word or an operator of its own.
fn units(source: &str) -> usize {
    let mut previous = b' ';
    let nests = |&byte: &u8| {
        let in_word = std::mem::replace(&mut previous, byte).is_ascii_alphabetic();
        (byte.is_ascii_alphabetic() && !in_word) || (byte.is_ascii_punctuation() && !b",;)]}\"'_#\\".contains(&byte))
    };
    source.bytes().filter(nests).count()
}

/// Runs `parse` with enough stack for `source`. Dropping the future abandons the work.
pub(super) async fn with_stack<T: Send + 'static>(
    source: &str,
    parse: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    let units = units(source);
    if units > MAX_UNITS {
        return Err(format!("the cell has {units} words and operators, and the parser takes {MAX_UNITS}"));
    }
    let stack = BASE_STACK + units * STACK_PER_UNIT;
    if units <= INLINE_UNITS && source.len() <= INLINE_BYTES && source.matches('<').count() <= INLINE_ANGLES {
        return Ok(stacker::maybe_grow(stack, stack, parse));
    }
    let permit = THREADS.acquire().await;
    let (done, parsed) = oneshot::channel();
    let thread = std::thread::Builder::new().name("evalcell-parse".into()).stack_size(stack).spawn(move || {
        drop(done.send(parse()));
        drop(permit);
    });
    thread.map_err(|cause| format!("there is no room to parse the cell ({cause})"))?;
    parsed.await.map_err(|_| "the parser failed on this cell".into())
}

/// Whether the parser would read parts of `source` thousands of times over.
///
/// It tries each `(` as an arrow's parameters, and in TypeScript each `<` as type arguments, so
/// its time and memory follow the sum of all tokens' depths. They multiply for each value inside such a try, as in
/// `f<(a = f<(a = 1))`. This scan knows no grammar: a regular expression can mislead it, which makes it a guard
/// against accidents alone.
pub(super) fn is_too_nested(source: &str, typescript: bool) -> bool {
    let mut brackets = 0usize;
    let mut angles = 0usize;
    let mut work = 0usize;
    // The depths in brackets at which a `<` is open, with the deepest last.
    let mut tries = Vec::new();
    let mut rest = source.as_bytes();
    while let Some((&byte, after)) = rest.split_first() {
        let skip_past = |end: &[u8]| memchr::memmem::find(after, end).map_or(&[][..], |at| &after[at + end.len()..]);
        rest = match (byte, after.first()) {
            (b'/', Some(b'/')) => skip_past(b"\n"),
            (b'/', Some(b'*')) => skip_past(b"*/"),
            (b'"' | b'\'' | b'`', _) => skip_string(after, byte),
            (b'\\', Some(_)) => &after[1..],
            _ => after,
        };
        match byte {
            b'(' | b'[' | b'{' => brackets += 1,
            b')' | b']' | b'}' => brackets = brackets.saturating_sub(1),
            b'<' if typescript => angles += 1,
            b'>' => angles = angles.saturating_sub(1),
            _ => {}
        }
        // None of these can be inside type arguments, or not for long.
        if matches!((byte, after.first()), (b';', _) | (b'&', Some(b'&')) | (b'|', Some(b'|')) | (b')', Some(b' '))) {
            angles = 0;
        }
        let ends_try = byte == b'>' || angles == 0;
        while tries.last().is_some_and(|&depth| depth > brackets || (depth == brackets && ends_try)) {
            tries.pop();
        }
        if byte == b'<' && typescript && tries.last() != Some(&brackets) {
            tries.push(brackets);
        }
        let begins_value = b"=[@".contains(&byte) && !matches!(after.first(), Some(b'>' | b']'));
        if begins_value && tries.len() > MAX_NESTED_ANGLES {
            return true;
        }
        work += if byte.is_ascii_punctuation() { (brackets + angles).saturating_sub(64) } else { 0 };
    }
    work > 2_000_000
}

fn skip_string(mut rest: &[u8], quote: u8) -> &[u8] {
    while let Some((&byte, after)) = rest.split_first() {
        if byte == quote || (byte == b'\n' && quote != b'`') {
            return after;
        }
        rest = after.get(usize::from(byte == b'\\')..).unwrap_or_default();
    }
    rest
}
