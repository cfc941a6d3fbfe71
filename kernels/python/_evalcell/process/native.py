"""Loads and calls the native helper, which copies the process with its threads. See `../native/README.md`."""

from __future__ import annotations

import os
from _thread import allocate_lock

from .. import imports, libc

with imports.Standard():
    import ctypes
    from ctypes import POINTER, Structure, c_char, c_char_p, c_int, c_long, c_ubyte, c_ulong, py_object
    from functools import partial
    from operator import methodcaller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .descriptors import Plan
    from .mappings import Mapping

# What became of a thread, and of a descriptor.
NO_THREAD, REVIVED, STOPPED, MISSED = range(4)
ABSENT, INTACT, CHANGED, CUT = range(4)
ORDERS_BYTES = 32 << 10
# What `checkpoint` gives if it has made none. It is no standby's id.
OUTDATED = 1

library: ctypes.PyDLL


class ThreadReport(Structure):
    _fields_ = [("ident", c_ulong), ("old_tid", c_int), ("tid", c_int), ("fate", c_int), ("name", c_char * 16)]


class DescriptorReport(Structure):
    _fields_ = [
        ("path", c_char_p),
        ("flags", c_int),
        ("fate", c_int),
        ("info", c_char_p),
        ("size", c_long),
        ("tail", c_ubyte * 64),
        ("set_aside", c_int),
    ]


class Change(Structure):
    _fields_ = [("fd", c_int), ("action", c_int), ("value", c_int)]


class Watch(Structure):
    _fields_ = [("epoll", c_int), ("fd", c_int), ("event", c_char_p)]


class Remap(Structure):
    _fields_ = [("start", c_long), ("size", c_long), ("fd", c_long), ("offset", c_long)]


class Region(Structure):
    _fields_ = [("start", c_long), ("size", c_long), ("saved", c_char_p)]


class PythonThread(Structure):
    _fields_ = [("ident", c_ulong), ("role", c_int)]


class Selection(Structure):
    _fields_ = [("threads", POINTER(PythonThread)), ("count", c_int), ("is_rollback", c_int)]


class ForkRequest(Structure):
    _fields_ = [
        ("changes", POINTER(Change)),
        ("watches", POINTER(Watch)),
        ("remaps", POINTER(Remap)),
        ("change_count", c_long),
        ("watch_count", c_long),
        ("remap_count", c_long),
        ("selection", Selection),
        ("orders", c_int),
        ("wire", c_int),
        ("rules", c_int),
        ("has_python_threads", c_int),
    ]


class Stop(BaseException):
    """Raised in a thread to stop it. Making one never ends, so none of the thread's `finally` blocks runs."""

    def __init__(self) -> None:
        never = allocate_lock()
        never.acquire()
        never.acquire()


def load(code: bytes) -> None:
    """Loads it from memory, since a sandbox or a mount may forbid running a file. Raises `OSError`."""
    global library
    file = libc.memory_file()
    try:
        os.write(file, code)
        # The loader remembers a library by its path, so this must be one that no user would give.
        library = ctypes.PyDLL(f"/proc/self/fd/./././{file}")
    finally:
        os.close(file)
    for function in (library.evalcell_prepare, library.evalcell_checkpoint, library.evalcell_fork):
        function.restype = c_long
    library.evalcell_activity.restype = c_long
    library.evalcell_thread.restype = POINTER(ThreadReport)
    library.evalcell_descriptor.restype = POINTER(DescriptorReport)
    checked(library.evalcell_prepare(ctypes.pythonapi.PyThreadState_SetAsyncExc, py_object(Stop)))


def checked(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def activity() -> int:
    """While it stays the same after a copy, no other thread has run."""
    return int(library.evalcell_activity())


def selection(roles: dict[int, int], is_rollback: bool) -> Selection:
    """`roles` has each of Python's other threads, by its ident."""
    threads = [PythonThread(ident, role) for ident, role in roles.items()]
    return Selection((PythonThread * len(threads))(*threads), len(threads), is_rollback)


def checkpoint(
    wire: int,
    announcement: bytes,
    shared: list[Mapping],
    roles: dict[int, int],
    is_outdated: Callable[[], bool],
    repairs: list[Callable[[], None]],
) -> int:
    """Returns the standby's id, and in the standby 0 once it takes over. `is_outdated` is a native function."""
    buffers = [ctypes.create_string_buffer(each.size) for each in shared]
    regions = [Region(each.start, each.size, ctypes.addressof(buffer)) for each, buffer in zip(shared, buffers)]
    array = (Region * len(regions))(*regions)
    threads = ctypes.byref(selection(roles, True))
    make = partial(library.evalcell_checkpoint, wire, announcement, array, len(regions), threads)
    return copy(is_outdated, make, *repairs)


def fork(plan: Plan, roles: dict[int, int], repairs: list[Callable[[], None]], **fields: int) -> int:
    """Returns the id of the new keeper, and in the new worker 0 once it has its orders."""
    changes = [Change(fd, *change) for fd, change in plan.changes.items()]
    request = ForkRequest(
        changes=(Change * len(changes))(*changes),
        watches=(Watch * len(plan.watches))(*(Watch(*watch) for watch in plan.watches)),
        remaps=(Remap * len(plan.remaps))(*(Remap(*remap) for remap in plan.remaps)),
        remap_count=len(plan.remaps),
        change_count=len(changes),
        watch_count=len(plan.watches),
        selection=selection(roles, False),
        **fields,
    )
    return copy(partial(library.evalcell_fork, ctypes.byref(request)), *repairs)


def copy(*steps: Callable[[], int | None]) -> int:
    # The first true result ends the steps, so only the copy goes past the one that makes it. They are native
    # functions. So no Python instruction runs, and no other thread can get the GIL, before they are done.
    return checked(next(filter(None, map(methodcaller("__call__"), steps)), 0))


def orders() -> bytes:
    return (c_char * ORDERS_BYTES).in_dll(library, "evalcell_orders").raw


def reports(function: Callable[[int], Any]) -> Iterator[tuple[int, Any]]:
    index = 0
    while report := function(index):
        if report.contents.fate:
            yield index, report.contents
        index += 1


def thread_reports() -> list[ThreadReport]:
    return [report for _, report in reports(library.evalcell_thread)]


def descriptor_reports() -> dict[int, DescriptorReport]:
    return dict(reports(library.evalcell_descriptor))
