//! Makes the engine look for its interrupt at once.
//!
//! It looks only when a counter of 10,000 jumps and calls runs out, however slow each is, so a loop
//! round `split` or `sort` would outlast the grace. There is no call to reset the counter, so this
//! finds it in the context's memory, by watching it count, and writes zero to it.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use parking_lot::Mutex;
use rquickjs::{Ctx, Function, qjs};

/// The counter's place, in words from the start of any context.
static OFFSET: OnceLock<Option<usize>> = OnceLock::new();

/// The address of a live engine's counter, if it was found.
#[derive(Default)]
pub(super) struct Alarm(Mutex<Option<usize>>);

/// While it lives, so does the context, and the alarm may be rung.
pub(super) struct Armed<'a, 'js>(&'a Alarm, #[expect(dead_code, reason = "it keeps the context")] Ctx<'js>);

impl Alarm {
    pub(super) fn arm<'js>(&self, ctx: &Ctx<'js>) -> Armed<'_, 'js> {
        let offset = OFFSET.get_or_init(|| find_counter(ctx));
        *self.0.lock() =
            offset.map(|offset| ctx.as_raw().as_ptr().cast::<i32>().wrapping_add(offset).expose_provenance());
        Armed(self, ctx.clone())
    }

    /// From any thread. An engine that is counting just then may overwrite it, but that one is not stuck in a slow call.
    pub(super) fn ring(&self) {
        if let Some(address) = *self.0.lock() {
            // SAFETY: the lock is held, so `Armed` still keeps the context, of which this is an aligned `int`.
            // The engine only decrements and resets it, and any value in it is valid.
            unsafe { AtomicI32::from_ptr(std::ptr::with_exposed_provenance_mut(address)) }.store(0, Relaxed);
        }
    }
}

impl Drop for Armed<'_, '_> {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}

/// It is the one word that each call takes one from.
fn find_counter(ctx: &Ctx<'_>) -> Option<usize> {
    let raw = ctx.as_raw().as_ptr();
    let nothing = Function::new(ctx.clone(), || ()).ok()?;
    let read = || {
        nothing.call::<_, ()>(()).ok()?;
        // SAFETY: the context is one live block from the engine's allocator, which zeroed it, and this is its thread.
        let words = unsafe {
            let bytes = usize::try_from(qjs::js_malloc_usable_size(raw, raw.cast())).ok()?;
            std::slice::from_raw_parts(raw.cast::<i32>(), bytes / 4)
        };
        Some(words.to_vec())
    };
    let [first, second, third] = [read()?, read()?, read()?];
    let is_counting =
        |&at: &usize| (1..=10_000).contains(&first[at]) && [second[at], third[at]] == [first[at] - 1, first[at] - 2];
    let mut found = (0..first.len()).filter(is_counting);
    found.next().filter(|_| found.next().is_none())
}
