"""Tells the process's buffered files from other objects, and flushes them."""

from __future__ import annotations

import io

from ..hint_types import Any

BUFFERED = (io.BufferedWriter, io.BufferedRandom)


def buffer_of(file: Any) -> Any:
    """The buffer of a file that writes straight to a descriptor, or None. Flushing any other could run any code."""
    try:
        buffer = file.buffer if issubclass(type(file), io.TextIOWrapper) else file
        return buffer if type(buffer) in BUFFERED and type(buffer.raw) is io.FileIO else None
    except ValueError:
        return None  # It has been detached.


def number_of(file: Any) -> int:
    try:
        return int(file.fileno())
    except ValueError:
        return -1  # It has been closed.


def flush(files: list[Any]) -> None:
    for file in files:
        try:
            file.flush()
        except (OSError, ValueError):
            continue  # Its next use will raise that again.
