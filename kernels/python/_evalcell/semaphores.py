"""Lets `multiprocessing` work in a sandbox, where /dev/shm is closed since every process shares it."""

from __future__ import annotations

from . import imports, libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

sem_init = libc.function("sem_init")


def install(module: Any) -> None:
    named = module.SemLock

    class SemLock(named):  # type: ignore[misc,valid-type]
        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            try:
                return named(kind, value, maxvalue, name, unlink)
            except PermissionError:
                # Only a fork can share a semaphore that has no name.
                if not unlink:
                    raise
            with imports.Standard():
                from ctypes import addressof, byref, c_char
                from mmap import mmap
            memory = c_char.from_buffer(mmap(-1, 64))
            if sem_init(byref(memory), 1, value):
                raise OSError("a semaphore could not be made")
            lock = cls._rebuild(addressof(memory), kind, maxvalue, None)
            lock.memory = memory
            return lock

    module.SemLock = SemLock
