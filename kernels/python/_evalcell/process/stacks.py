"""Where each of Python's other threads is."""

from __future__ import annotations

import sys
from _thread import get_ident

from ..hint_types import FrameType, Iterator

# Python still has frames for these threads, which will never run again.
stopped: set[int] = set()


def frames() -> dict[int, FrameType]:
    """The top frame of each other thread that runs Python."""
    found = sys._current_frames()
    # It would make a cycle, which would hold the callers' locals until the collector ran.
    del found[get_ident()]
    return {ident: frame for ident, frame in found.items() if ident not in stopped}


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def place(frame: FrameType) -> tuple[object, str]:
    return frame.f_globals.get("__name__"), frame.f_code.co_name
