//! The names under which tools appear in cells.

use crate::api::error::Error;

const PYTHON_KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";
const PYTHON_BUILT_INS: &str = "_ Ellipsis NotImplemented BaseException BaseExceptionGroup Exception ExceptionGroup \
    GeneratorExit KeyboardInterrupt StopAsyncIteration StopIteration SystemExit abs aiter all anext any ascii bin bool \
    breakpoint bytearray bytes callable chr classmethod compile complex copyright credits delattr dict dir divmod \
    enumerate eval exec exit filter float format frozenset getattr globals hasattr hash help hex id input int \
    isinstance issubclass iter len license list locals map max memoryview min next object oct open ord pow print \
    property quit range repr reversed round set setattr slice sorted staticmethod str sum super tuple type vars zip";
const JS_RESERVED: &str = "Infinity NaN await break case catch class const continue debugger default delete do else \
    enum export extends false finally for function if import in instanceof new null return super switch this throw \
    true try typeof undefined var void while with";
const JS_KEYWORDS: &str = "arguments implements interface let package private protected public static";
const JS_BUILT_INS: &str = "AbortController AbortSignal Array ArrayBuffer Atomics BigInt BigInt64Array BigUint64Array \
    Blob Boolean Buffer Bun DOMException DataView Date Event EventTarget FinalizationRegistry Float16Array Float32Array \
    Float64Array FormData Function Headers Infinity Int16Array Int32Array Int8Array Intl Iterator JSON Map Math NaN \
    Number Object Promise Proxy Reflect RegExp Request Response Set SharedArrayBuffer String Symbol TextDecoder \
    TextEncoder URL URLSearchParams Uint16Array Uint32Array Uint8Array Uint8ClampedArray WeakMap WeakRef WeakSet \
    WebAssembly atob btoa clearImmediate clearInterval clearTimeout console crypto decodeURI decodeURIComponent \
    encodeURI encodeURIComponent escape exports fetch globalThis isFinite isNaN module navigator parseFloat parseInt \
    performance process queueMicrotask require setImmediate setInterval setTimeout structuredClone undefined unescape";
const OURS: &str = "tools inputs display";

/// Attributes of `tools` that no tool can take. With a `then`, JavaScript would take it for a promise.
pub(super) const FIXED: [&str; 4] = ["call", "aio", "meta", "then"];

/// `name` with `_` for each character that an identifier can't hold, a first digit among them.
pub(super) fn identifier(name: &str) -> String {
    let holds = |at: usize, c: char| c.is_alphabetic() || (at > 0 && c.is_ascii_digit());
    name.char_indices().map(|(at, c)| if holds(at, c) { c } else { '_' }).collect()
}

fn is_among(words: &str, name: &str) -> bool {
    words.split_ascii_whitespace().any(|word| word == name)
}

pub(super) fn is_python_keyword(name: &str) -> bool {
    is_among(PYTHON_KEYWORDS, name)
}

/// Whether a cell in `language` could assign to `name`.
pub(crate) fn is_variable_name(name: &str, language: &str) -> bool {
    let (plain, reserved) = if language == "python" {
        (name.to_owned(), is_python_keyword(name) || is_among("__builtins__ __debug__", name))
    } else {
        (
            name.replace('$', "_"),
            is_among(JS_RESERVED, name) || name.starts_with("__evalcell") || is_among("__cell __proto__", name),
        )
    };
    !name.is_empty() && !reserved && plain == identifier(&plain)
}

/// A bare function's name must be free in every language.
pub(super) fn check_bare(role: &str, name: &str) -> Result<(), Error> {
    let is_class = name.starts_with(char::is_uppercase) && (name.ends_with("Error") || name.ends_with("Warning"));
    let is_listed = [PYTHON_KEYWORDS, PYTHON_BUILT_INS, JS_RESERVED, JS_KEYWORDS, JS_BUILT_INS, OURS]
        .iter()
        .any(|words| is_among(words, name));
    if is_listed || is_class || name.starts_with("__") {
        return Err(Error::invalid(format!("the {role} `{name}` has a name that is reserved or built in; rename it")));
    }
    Ok(())
}

/// Up to three of `known` that `name` may have meant.
pub(super) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let name = format!("{name:.100}").to_lowercase();
    let mut scored: Vec<_> = known.map(|known| (strsim::jaro_winkler(&name, &known.to_lowercase()), known)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(3).map(|(_, known)| known).collect()
}
