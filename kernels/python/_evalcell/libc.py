"""Calls into the C library, without the cost of importing `ctypes`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def function(name: str) -> Callable[..., int]:
    """A C function of integers. Where it can't be had, one that returns -1."""
    try:
        from _ctypes import call_function, dlopen, dlsym  # type: ignore[attr-defined,unused-ignore]

        address = dlsym(dlopen(None), name)  # type: ignore[arg-type,unused-ignore]
    except (ImportError, OSError):
        return lambda *_: -1
    return lambda *args: call_function(address, args)  # type: ignore[return-value,unused-ignore]


fflush = function("fflush")
prctl = function("prctl")
