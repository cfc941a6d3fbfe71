"""`%%capture`, which also takes the output of child processes."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..display import display
from ..wire import streams
from . import usage

with imports.Standard():
    from contextlib import ExitStack
    from tempfile import TemporaryFile

MAX_BYTES = 16 << 20


class CapturedIO:
    """What a cell would have shown. `outputs` has its displays, as bundles."""

    __module__ = "builtins"

    def __init__(self) -> None:
        self.stdout = self.stderr = ""
        self.outputs: list[dict[str, object]] = []

    def __str__(self) -> str:
        return self.stdout

    def show(self) -> None:
        print(self.stdout, end="")
        print(self.stderr, end="", file=sys.stderr)
        for bundle in self.outputs:
            display.send(bundle)

    __call__ = show


def divert(undo: ExitStack, descriptor: int, result: CapturedIO) -> None:
    file = undo.enter_context(TemporaryFile())  # noqa: SIM115
    saved = os.dup(descriptor)

    def restore() -> None:
        streams.flush()
        os.dup2(saved, descriptor)
        os.close(saved)
        setattr(result, streams.NAMES[descriptor], os.pread(file.fileno(), MAX_BYTES, 0).decode(errors="replace"))

    undo.callback(restore)
    streams.flush()
    os.dup2(file.fileno(), descriptor)


def run(use: usage.Use) -> None:
    words = use.words()
    spares = [usage.take_flag(words, f"--no-{name}") for name in ("display", "stdout", "stderr")]
    if len(words) > 1 or not all(map(str.isidentifier, words)):
        raise usage.UsageError("write %%capture, and then any of a name, --no-stdout, --no-stderr and --no-display")
    result = CapturedIO()
    with ExitStack() as undo:
        undo.callback(usage.namespace.update, dict.fromkeys(words, result))
        for descriptor in (1, 2):
            if not spares[descriptor]:
                divert(undo, descriptor, result)
        if not spares[0]:
            undo.callback(setattr, display, "captured", display.captured)
            display.captured = result.outputs
        value = usage.execute(use.code(), use.file, use.scope)
        if value is not None:
            display.show(value, False, {})
        if "matplotlib.pyplot" in sys.modules:
            from ..display import plots

            plots.show_all(value)
