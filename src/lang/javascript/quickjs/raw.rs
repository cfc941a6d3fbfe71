//! The calls into QuickJS that rquickjs does not offer, or not from inside a callback.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use rquickjs::allocator::{Allocator, RustAllocator};
use rquickjs::{Ctx, Function, Module, TypedArray, Value, qjs};

/// QuickJS is least tested where an allocation fails, so small ones succeed for this long past
/// the limit, while the interrupt stops the cell.
const SLACK: usize = 4 << 20;

/// Counts and limits one runtime's memory. It is used on that runtime's thread alone.
pub(super) struct Heap {
    used: Cell<usize>,
    pub(super) ceiling: Cell<usize>,
    /// An allocation passed the ceiling. The engine may throw nothing but `null` for that.
    pub(super) exhausted: Cell<bool>,
    runtime: Cell<Option<NonNull<qjs::JSRuntime>>>,
}

/// While it lives, the [`Heap`] may call into its runtime.
pub(super) struct Attached<'js>(Rc<Heap>, Ctx<'js>);

impl Heap {
    pub(super) fn new() -> Rc<Self> {
        Rc::new(Self {
            used: Cell::new(0),
            ceiling: Cell::new(usize::MAX),
            exhausted: Cell::new(false),
            runtime: Cell::new(None),
        })
    }

    pub(super) fn used(&self) -> usize {
        self.used.get()
    }

    pub(super) fn attach<'js>(self: &Rc<Self>, ctx: &Ctx<'js>) -> Attached<'js> {
        // SAFETY: `ctx` is live. `Attached` keeps it so, and takes the pointer back when dropped.
        self.runtime.set(NonNull::new(unsafe { qjs::JS_GetRuntime(ctx.as_raw().as_ptr()) }));
        Attached(self.clone(), ctx.clone())
    }

    pub(super) fn set_stack_limit(&self, bytes: usize) {
        if let Some(runtime) = self.runtime.get() {
            // SAFETY: the runtime is attached and this is its thread. The call only sets two fields.
            unsafe { qjs::JS_SetMaxStackSize(runtime.as_ptr(), bytes as _) };
        }
    }

    fn admits(&self, more: usize) -> bool {
        let wanted = self.used.get().saturating_add(more);
        let ceiling = self.ceiling.get();
        if wanted > ceiling {
            self.exhausted.set(true);
        } else if wanted > ceiling / 2 {
            self.hasten_collection(wanted, ceiling);
        }
        wanted <= ceiling.saturating_add(SLACK)
    }

    /// QuickJS next collects cycles when the heap has grown by half, which may be past the limit.
    fn hasten_collection(&self, used: usize, ceiling: usize) {
        let Some(runtime) = self.runtime.get().filter(|_| ceiling - used > ceiling / 16) else { return };
        // SAFETY: the runtime is attached and this is its thread. The calls only read and set a field.
        unsafe {
            if qjs::JS_GetGCThreshold(runtime.as_ptr()) > (ceiling - ceiling / 32) as _ {
                qjs::JS_SetGCThreshold(runtime.as_ptr(), usize::midpoint(used, ceiling) as _);
            }
        }
    }
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        self.0.runtime.set(None);
        self.1.run_gc();
    }
}

pub(super) struct Counting(pub(super) Rc<Heap>);

impl Counting {
    /// Books a new block, if there is one, in place of `old` bytes.
    fn booked(&self, block: *mut u8, old: usize) -> *mut u8 {
        if !block.is_null() {
            // SAFETY: `RustAllocator` has just returned this block.
            self.0.used.set(self.0.used.get() - old + unsafe { RustAllocator::usable_size(block) });
        }
        block
    }
}

// SAFETY: every block comes from `RustAllocator` and goes back to it. A refusal is a null pointer.
unsafe impl Allocator for Counting {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        if self.0.admits(size) { self.booked(RustAllocator.alloc(size), 0) } else { ptr::null_mut() }
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        let admitted = count.checked_mul(size).is_some_and(|bytes| self.0.admits(bytes));
        if admitted { self.booked(RustAllocator.calloc(count, size), 0) } else { ptr::null_mut() }
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        // SAFETY: the caller gives a live block of this allocator.
        unsafe {
            self.0.used.set(self.0.used.get() - RustAllocator::usable_size(block));
            RustAllocator.dealloc(block);
        }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        if block.is_null() {
            return self.alloc(size);
        }
        // SAFETY: the caller gives a live block of this allocator.
        unsafe {
            let old = RustAllocator::usable_size(block);
            if size <= old || self.0.admits(size - old) {
                self.booked(RustAllocator.realloc(block, size), old)
            } else {
                ptr::null_mut()
            }
        }
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        // SAFETY: the caller gives a live block of this allocator.
        unsafe { RustAllocator::usable_size(block) }
    }
}

/// The engine's own name for an object's class, such as `Map`, which a script can't fake.
pub(super) fn class_name<'js>(value: &Value<'js>) -> Value<'js> {
    let ctx = value.ctx();
    if !value.is_object() {
        return Value::new_undefined(ctx.clone());
    }
    // SAFETY: the value and its context are live. The atom is owned, and freed once; the string
    // is owned, and handed to `Value`, unless it is the exception marker, which is not counted.
    unsafe {
        let raw = ctx.as_raw().as_ptr();
        let atom = qjs::JS_GetClassName(qjs::JS_GetRuntime(raw), qjs::JS_GetClassID(value.as_raw()));
        let name = qjs::JS_AtomToString(raw, atom);
        qjs::JS_FreeAtom(raw, atom);
        Value::from_raw(ctx.clone(), name)
    }
}

/// The function that wraps one of the driver's modules.
pub(super) fn load<'js>(ctx: &Ctx<'js>, name: &str) -> rquickjs::Result<Function<'js>> {
    const MODULES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/modules.rs"));
    let (_, bytecode) = MODULES.iter().find(|(known, _)| *known == name).ok_or(rquickjs::Error::Unknown)?;
    // SAFETY: the build script made these bytes with the same engine, and they are static.
    unsafe { Module::load(ctx.clone(), bytecode) }?.eval()?.0.get("default")
}

pub(super) fn version() -> String {
    // SAFETY: the engine returns a static C string.
    unsafe { std::ffi::CStr::from_ptr(qjs::JS_GetVersion()) }.to_string_lossy().into_owned()
}

/// `read` must be `Send`, so that it holds no handle with which to run a script.
pub(super) fn with_bytes<T>(array: &TypedArray<'_, u8>, read: impl FnOnce(&[u8]) -> T + Send) -> T {
    // SAFETY: no script runs while the slice lives, so nothing can detach or resize its buffer.
    read(unsafe { array.as_bytes() }.unwrap_or_default())
}
