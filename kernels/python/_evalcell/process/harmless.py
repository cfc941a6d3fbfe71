"""Tells which busy threads may run on in a copy of the process: those that can reach nothing outside it.

Any other would write files, or call servers, a second time. In doubt, a thread is not harmless.
"""

from __future__ import annotations

import builtins
import gc
import sys

from .. import imports, owners
from ..cells import cells
from ..hint_types import Iterable
from . import mappings, stacks

with imports.Standard():
    from opcode import opmap
    from types import CodeType, FrameType, FunctionType, ModuleType


MAX_OBJECTS = 20_000
# Packages whose functions and classes only compute and wait.
INERT = {
    *("asyncio", "base64", "bisect", "builtins", "collections", "concurrent", "contextvars", "copy", "dataclasses"),
    *("datetime", "decimal", "enum", "fractions", "functools", "hashlib", "heapq", "itertools", "json", "math"),
    *("operator", "queue", "random", "re", "statistics", "struct", "thread", "threading", "time", "weakref", "zlib"),
}
# These only compute too, unless a file is mapped into memory.
INERT_IN_MEMORY = ("mmap", "numpy")
# Built-ins and attributes that can lead anywhere, or to a file, a socket or a process.
DOORS = {
    *("open", "eval", "exec", "getattr", "globals", "vars", "__import__", "__globals__", "__builtins__"),
    *("dump", "lib", "memmap", "save", "savetxt", "savez", "savez_compressed", "tofile"),
    *("create_subprocess_exec", "create_subprocess_shell", "get_event_loop", "get_running_loop", "new_event_loop"),
    *("open_connection", "open_unix_connection", "start_server", "start_unix_server", "ProcessPoolExecutor"),
}
# Every `Thread` has these, for its start and its end.
THREADS_OWN = {"_stderr", "_invoke_excepthook", "_started", "_tstate_lock"}


class HarmError(Exception):
    pass


def among(frames: dict[int, FrameType]) -> list[int]:
    reaches = {ident: reach(stacks.stack(top)) for ident, top in frames.items()}
    harmless = {ident: objects for ident, objects in reaches.items() if objects is not None}
    if len(harmless) == len(reaches):
        return list(harmless)
    # One of the others may come along because it is idle, and must then get no work from a busy one.
    return [ident for ident, objects in harmless.items() if not any(map(can_wake_a_thread, objects))]


def can_wake_a_thread(value: object) -> bool:
    return type(value).__name__ in ("lock", "RLock", "SimpleQueue")


def reach(roots: Iterable[object]) -> list[object] | None:
    """All the objects that these frames or functions can use, or None if they lead outside."""
    pending = list(roots)
    seen: dict[int, object] = {}
    try:
        while pending and len(seen) <= MAX_OBJECTS:
            value = pending.pop()
            if type(value) not in (int, float, str, bytes) and id(value) not in seen:
                seen[id(value)] = value
                pending += reached_from(value)
    except Exception:
        # Also a container that changed meanwhile.
        return None
    if pending or (any(map(can_map_files, seen.values())) and mappings.has_files()):
        return None
    return list(seen.values())


def can_map_files(value: object) -> bool:
    return package_of(value.__name__ if isinstance(value, ModuleType) else type(value).__module__) in INERT_IN_MEMORY


def package_of(module: object) -> str:
    return str(module).partition(".")[0].lstrip("_")


def check_package(module: object) -> None:
    if package_of(module) not in INERT and package_of(module) not in INERT_IN_MEMORY:
        raise HarmError


def reached_from(value: object) -> Iterable[object]:
    kind = type(value)
    if kind is owners.Owner or value is owners.run_as:
        return []
    if isinstance(value, FrameType):
        return [*value.f_locals.values(), *used_by(value.f_code, value.f_globals)]
    is_function = isinstance(value, FunctionType) or package_of(kind.__module__) == "numpy"
    # `from numpy import save as keep` hides the name from the code that calls it.
    if is_function and getattr(value, "__name__", None) in DOORS and value.__module__ != "__main__":
        raise HarmError
    if isinstance(value, FunctionType):
        held = [value.__closure__, value.__defaults__, value.__kwdefaults__]
        return [*held, *used_by(value.__code__, value.__globals__)]
    if isinstance(value, ModuleType):
        check_package(value.__name__)
        return []
    if isinstance(value, type):
        if value.__module__ == "__main__":
            return [*value.__bases__, *vars(value).values()]
        check_package(value.__module__)
        return []
    if kind is type(len):
        if getattr(value, "__name__", "") in DOORS:
            raise HarmError
        return [getattr(value, "__self__", None)]
    if isinstance(value, getattr(sys.modules.get("threading"), "Thread", ())):
        return [kind, *(item for name, item in vars(value).items() if name not in THREADS_OWN)]
    return [kind, *gc.get_referents(value)]


def used_by(code: CodeType, scope: dict[str, object]) -> Iterable[object]:
    """The globals that a cell's code names."""
    if scope is vars(owners):
        return
    if scope is not cells.namespace:
        check_package(scope.get("__name__"))
        return
    if DOORS.intersection(code.co_names) or opmap["IMPORT_NAME"] in code.co_code[::2]:
        raise HarmError
    # A fork prints to its own streams.
    for name in set(code.co_names) - {"print"}:
        yield scope.get(name, vars(builtins).get(name))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from used_by(inner, scope)
