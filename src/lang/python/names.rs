//! Which names Python reserves or builds in.

use crate::api::language::identifier;
use crate::lang::built_in::is_among;

const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";
const BUILT_INS: &str = "_ Ellipsis NotImplemented BaseException BaseExceptionGroup Exception ExceptionGroup \
    GeneratorExit KeyboardInterrupt StopAsyncIteration StopIteration SystemExit abs aiter all anext any ascii bin bool \
    breakpoint bytearray bytes callable chr classmethod compile complex copyright credits delattr dict dir divmod \
    enumerate eval exec exit filter float format frozenset getattr globals hasattr hash help hex id input int \
    isinstance issubclass iter len license list locals map max memoryview min next object oct open ord pow print \
    property quit range repr reversed round set setattr slice sorted staticmethod str sum super tuple type vars zip";

pub(super) fn is_keyword(name: &str) -> bool {
    is_among(KEYWORDS, name)
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name == identifier(name) && !is_keyword(name) && !is_among("__builtins__ __debug__", name)
}

pub(super) fn is_built_in(name: &str) -> bool {
    let is_class = name.starts_with(char::is_uppercase) && (name.ends_with("Error") || name.ends_with("Warning"));
    is_class || is_keyword(name) || is_among(BUILT_INS, name)
}
