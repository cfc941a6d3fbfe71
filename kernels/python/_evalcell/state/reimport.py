"""Imports a project's module for a restore, without letting it empty or delete the files that it has since filled.

A module may begin a log with mode "w", or remove its old output. That was right the first time, and nobody asked for
this import.
"""

from __future__ import annotations

import builtins
import io
import os
import sys
from stat import S_ISREG
from time import time_ns

from ..hint_types import Any, Callable
from ..process import open_files
from . import search_path


def load(name: str) -> None:
    if name in sys.modules or name.partition(".")[0] not in search_path.homes:
        __import__(name)
        return
    guard = Guard()
    places: list[tuple[object, str, Callable[..., Any]]] = [(builtins, "open", guard.open), (io, "open", guard.open)]
    places += [(os, "remove", guard.remove), (os, "unlink", guard.remove)]
    stand_ins = [(module, key, StandIn(guard, getattr(module, key), act)) for module, key, act in places]
    for module, key, stand_in in stand_ins:
        setattr(module, key, stand_in)
        if stand_in.__wrapped__ in os.supports_dir_fd:
            os.supports_dir_fd.add(stand_in)
    try:
        __import__(name)
    finally:
        for module, key, stand_in in stand_ins:
            if getattr(module, key) is stand_in:
                setattr(module, key, stand_in.__wrapped__)
        guard.end()


class StandIn:
    """A module may keep it, and it then does what the original does. Unlike a function, it never becomes a method."""

    def __init__(self, guard: Guard, original: Callable[..., Any], act: Callable[..., Any]) -> None:
        self.guard = guard
        self.__wrapped__ = original
        self.__name__ = original.__name__
        self.act = act

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.guard.is_over:
            return self.__wrapped__(*args, **kwargs)
        return self.act(self.__wrapped__, *args, **kwargs)


class Guard:
    def __init__(self) -> None:
        self.is_over = False
        self.began = open_files.now(True) if sys.platform == "linux" else time_ns()
        # Each file object that leads nowhere for now, with the path that it was opened for.
        self.diverted: list[tuple[Any, Any]] = []

    def is_old(self, path: Any, **where: Any) -> bool:
        try:
            status = os.stat(path, **where)
        except (OSError, TypeError, ValueError):
            return False
        return S_ISREG(status.st_mode) and status.st_size > 0 and status.st_ctime_ns < self.began

    def open(self, original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, int) or "w" not in mode or not self.is_old(file):
            return original(file, mode, *args, **kwargs)
        kwargs["opener"] = lambda _, flags: os.open(os.devnull, flags)
        stream = original(file, mode, *args, **kwargs)
        self.diverted.append((stream, os.path.abspath(file)))
        return stream

    def remove(self, original: Callable[..., Any], path: Any, **where: Any) -> None:
        if not self.is_old(path, **where):
            original(path, **where)

    def end(self) -> None:
        """What the import wrote is in the files from the first time. A file that is still open goes on at its end."""
        self.is_over = True
        while self.diverted:
            stream, path = self.diverted.pop()
            try:
                stream.flush()
            except ValueError:
                continue  # It has been closed.
            real = os.open(path, (os.O_RDWR if stream.readable() else os.O_WRONLY) | os.O_APPEND)
            os.dup2(real, stream.fileno(), inheritable=False)
            os.close(real)
            stream.seek(0, os.SEEK_END)
