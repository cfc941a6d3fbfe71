"""For `notebook_output`: output as Jupyter's kernel would give it, in its exact order."""

from __future__ import annotations

import sys
from _io import TextIOWrapper  # type: ignore[import-not-found,unused-ignore]
from time import monotonic, sleep

from .. import imports
from ..hint_types import Any
from ..wire import streams, wire
from . import preview

with imports.Standard():
    from fcntl import ioctl
    from termios import FIONREAD


MAX_WAIT_SECONDS = 1

last_descriptor = 1
# IPython's printer, once it has been looked for.
printers: list[Any] = []


def turn_to(descriptor: int) -> None:
    """Two pipes have no order, so this waits until the host has read the one that was written last."""
    global last_descriptor
    if descriptor != last_descriptor:
        streams.flush()
        pipe = wire.current.stdout if descriptor == 2 else wire.current.stderr
        deadline = monotonic() + MAX_WAIT_SECONDS
        while any(ioctl(pipe, FIONREAD, bytes(4))) and monotonic() < deadline:
            sleep(0.0001)
        last_descriptor = descriptor


class Ordered(TextIOWrapper):
    def write(self, text: str) -> int:
        turn_to(self.fileno())
        return super().write(text)


def text_of(value: object, limit: int) -> str:
    """IPython's own printer is used if it is installed: it writes `int` for a type, and wraps long lists."""
    if type(value) in (int, float, str, bool, bytes):
        return preview.head_of_repr(value, limit)
    if not printers:
        try:
            from IPython.lib.pretty import pretty
        except Exception:
            pretty = None  # type: ignore[assignment]
        printers.append(pretty)
    return printers[0](value)[: limit + 1] if printers[0] else preview.head_of_repr(value, limit)


def install() -> None:
    streams.retired += streams.files[1:]
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        file = Ordered(streams.files[descriptor].buffer, "utf-8", "evalcell", line_buffering=True, write_through=True)
        streams.files[descriptor] = file
        vars(sys).update({name: file, f"__{name}__": file})
