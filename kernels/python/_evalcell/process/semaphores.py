"""Lets `multiprocessing` and joblib work in a sandbox, where /dev/shm is closed since every process shares it.

A semaphore then lives in anonymous memory, or if another program must find it, in a file in `TMPDIR`.
"""

from __future__ import annotations

import os

from .. import imports, libc
from ..hint_types import Any

BYTES = 64
# Gives the address of the semaphore at `path`, in a worker that has no driver. The mapping lasts as long as that.
ATTACH = """(lambda ctypes, mmap, file: (
    memory := ctypes.c_char.from_buffer(mmap.mmap(file.fileno(), 0)),
    file.close(),
    vars(mmap).setdefault("semaphores", []).append(memory),
    ctypes.addressof(memory),
)[-1])(__import__("ctypes"), __import__("mmap"), open(path, "r+b"))"""

sem_init = libc.function("sem_init")


class Handle(int):
    """An address, which pickles as the same semaphore's address in the process that loads it."""

    path = ""

    def __reduce__(self) -> Any:
        return eval, (ATTACH, {"path": self.path})


class Name(str):
    """It pickles as None, so that a worker uses the handle and does not look in /dev/shm."""

    def __reduce__(self) -> Any:
        return type(None), ()


def install(module: Any) -> None:
    named = module.SemLock
    unlink_named = module.sem_unlink
    paths: dict[str, str] = {}

    # A subclass of the real one would crash on Python 3.9, whose `_rebuild` makes no room for attributes.
    class SemLock:
        SEM_VALUE_MAX = named.SEM_VALUE_MAX
        _rebuild = named._rebuild

        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            try:
                return named(kind, value, maxvalue, name, unlink)
            except PermissionError:
                return super().__new__(cls)

        def __init__(self, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> None:
            with imports.Standard():
                from ctypes import addressof, byref, c_char
            mapping, path = shared_memory(has_name=not unlink)
            self.memory = c_char.from_buffer(mapping)
            if sem_init(byref(self.memory), 1, value):
                raise OSError("a semaphore could not be made")
            self.real = named._rebuild(addressof(self.memory), kind, maxvalue, None)
            self.handle = Handle(addressof(self.memory))
            self.name = Name(name) if path else None
            if path:
                self.handle.path = paths[name] = path

        def __getattr__(self, name: str) -> Any:
            return getattr(self.real, name)

    def sem_unlink(name: str) -> None:
        if name in paths:
            os.unlink(paths.pop(name))
        else:
            unlink_named(name)

    module.SemLock = SemLock
    module.sem_unlink = sem_unlink


def shared_memory(has_name: bool) -> tuple[Any, str]:
    with imports.Standard():
        from mmap import mmap
        from tempfile import mkstemp
    if not has_name:
        return mmap(-1, BYTES), ""
    file, path = mkstemp(prefix="semaphore-")
    try:
        os.write(file, bytes(BYTES))
        return mmap(file, BYTES), path
    finally:
        os.close(file)
