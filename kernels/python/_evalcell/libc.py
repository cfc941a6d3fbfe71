"""Calls into the C library, without the cost of importing `ctypes`."""

from __future__ import annotations

from .hint_types import Callable

MFD_CLOEXEC = 1
SPLICE_F_NONBLOCK = 2


def function(name: str) -> Callable[..., int]:
    """A C function of integers and bytes. Where it can't be had, one that returns -1."""
    try:
        from _ctypes import call_function, dlopen, dlsym  # type: ignore[attr-defined,unused-ignore]

        address = dlsym(dlopen(None), name)  # type: ignore[arg-type,unused-ignore]
    except Exception:
        return public_function(name)
    return lambda *args: call_function(address, args)  # type: ignore[return-value,unused-ignore]


def public_function(name: str) -> Callable[..., int]:
    try:
        from ctypes import CDLL

        return CDLL(None)[name]
    except (ImportError, OSError, AttributeError):
        return lambda *_: -1


def descriptor(name: str, *args: object) -> int:
    """Calls a function that opens a descriptor."""
    number = function(name)(*args)
    if number < 0:
        raise OSError(f"`{name}` could not open a descriptor")
    return number


def memory_file() -> int:
    """Some builds of Python lack `os.memfd_create`."""
    return descriptor("memfd_create", b"evalcell", MFD_CLOEXEC)


fflush = function("fflush")
