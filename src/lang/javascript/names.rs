//! Which names JavaScript reserves or builds in.

use crate::api::language::identifier;
use crate::lang::built_in::is_among;

const RESERVED: &str = "Infinity NaN await break case catch class const continue debugger default delete do else \
    enum export extends false finally for function if import in instanceof new null return super switch this throw \
    true try typeof undefined var void while with";
const KEYWORDS: &str = "arguments implements interface let package private protected public static";
const BUILT_INS: &str = "AbortController AbortSignal Array ArrayBuffer Atomics BigInt BigInt64Array BigUint64Array \
    Blob Boolean Buffer Bun DOMException DataView Date Event EventTarget FinalizationRegistry Float16Array Float32Array \
    Float64Array FormData Function Headers Infinity Int16Array Int32Array Int8Array Intl Iterator JSON Map Math NaN \
    Number Object Promise Proxy Reflect RegExp Request Response Set SharedArrayBuffer String Symbol TextDecoder \
    TextEncoder URL URLSearchParams Uint16Array Uint32Array Uint8Array Uint8ClampedArray WeakMap WeakRef WeakSet \
    WebAssembly atob btoa clearImmediate clearInterval clearTimeout console crypto decodeURI decodeURIComponent \
    encodeURI encodeURIComponent escape exports fetch globalThis isFinite isNaN module navigator parseFloat parseInt \
    performance process queueMicrotask require setImmediate setInterval setTimeout structuredClone undefined unescape";

pub(super) fn is_variable_name(name: &str) -> bool {
    let plain = name.replace('$', "_");
    let is_ours = name.starts_with("__evalcell") || is_among("__cell __proto__", name);
    !name.is_empty() && plain == identifier(&plain) && !is_among(RESERVED, name) && !is_ours
}

pub(super) fn is_reserved_if_strict(name: &str) -> bool {
    is_among(KEYWORDS, name) || is_among("eval yield", name)
}

pub(super) fn is_built_in(name: &str) -> bool {
    let is_class = name.starts_with(char::is_uppercase) && name.ends_with("Error");
    is_class || [RESERVED, KEYWORDS, BUILT_INS].iter().any(|words| is_among(words, name))
}
