"""SIGINT, which raises only while a cell runs, and so never in the middle of a frame."""

from __future__ import annotations

import os
import sys
from _thread import interrupt_main

from ..hint_types import Any, Callable, FrameType
from ..standard import signal
from . import wire

armed = False
# A signal came while no cell ran. It is for the next cell only if a stop request follows that.
missed = False
# The stop has been raised ahead of its signal, which must not interrupt the clean-up.
forestalled = False
# What a cell's own handler raised while the wire was in use.
postponed: BaseException | None = None
# While an event loop runs: stops the cell some other way, and says whether to raise too.
divert: Callable[[FrameType | None], bool] | None = None
# While it runs between cells: says whether a task holds it, and so keeps the next cell from beginning.
between_cells: Callable[[FrameType | None], bool] | None = None


def handle(_number: int, frame: FrameType | None) -> None:
    global missed, forestalled
    if forestalled:
        forestalled = False
    elif not armed:
        missed = True
        if between_cells and between_cells(frame):
            raise KeyboardInterrupt
    elif divert is None or divert(frame):
        raise KeyboardInterrupt


def install() -> None:
    signal.signal(signal.SIGINT, handle)


class Repeat:
    """Interrupts as it is freed. That runs no Python code, in which the interrupt would be lost once more."""

    __del__ = interrupt_main


def report_unraisable(report: Any) -> Repeat | None:
    """Python drops an interrupt that lands in a finalizer, and every import runs one. The host sends no other."""
    last = report.exc_traceback
    while last and last.tb_next:
        last = last.tb_next
    if armed and last and last.tb_frame.f_code is handle.__code__:
        return Repeat()
    sys.__unraisablehook__(report)
    return None


def arm(pipes: wire.Wire) -> None:
    global armed, missed, postponed
    postponed = None
    armed = True
    if missed:
        missed = False
        if pipes.stop_has_come():
            raise KeyboardInterrupt


def forget() -> None:
    global missed, forestalled
    missed = forestalled = False


class Deferred:
    """Holds the interrupt off while the main thread uses the wire. The stop request itself wakes that."""

    def __init__(self, pipes: wire.Wire) -> None:
        self.pipes = pipes
        self.holds = armed and pipes.is_owner()
        self.was_stopped = pipes.stopped

    def __enter__(self) -> None:
        global armed
        if self.holds:
            armed = False

    def __exit__(self, *_: object) -> None:
        global armed, missed, forestalled, postponed
        if self.holds:
            is_stopped = self.pipes.stopped and not self.was_stopped
            forestalled = forestalled or is_stopped
            armed = True
            if missed or is_stopped:
                missed, forestalled = False, forestalled and not missed
                raise KeyboardInterrupt
            if error := postponed:
                postponed = None
                raise error


def wrap_system(pipes: wire.Wire) -> None:
    """`os.system` ignores SIGINT while it waits, so a stopped cell would run on after it."""
    real = os.system

    def system(command: str) -> int:
        from ..modules import bytecode

        if bytecode.before_child(["sh", "-c", command], None):
            command = f"export {bytecode.NO_CACHE}=1; {os.fsdecode(command)}"
        status = real(command)
        if armed and pipes.is_owner() and pipes.stop_has_come():
            raise KeyboardInterrupt
        return status

    system.__doc__ = real.__doc__
    system.__module__ = "os"
    system.__qualname__ = "system"
    os.system = system  # type: ignore[assignment]
