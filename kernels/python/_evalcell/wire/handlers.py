"""Keeps what a cell's own signal handler raises out of the driver's code. It loads when `signal` is imported."""

from __future__ import annotations

import sys
from functools import wraps

from ..hint_types import Any, Callable, FrameType
from . import interrupt, wire


class Guarded:
    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except BaseException as error:
            pipes = wire.current
            is_waiting = frame is not None and frame.f_code is wire.Wire.read_more.__code__
            if interrupt.armed or not pipes.is_owner() or (pipes.is_in_cell and is_waiting):
                raise
            if pipes.is_in_cell:
                interrupt.postponed = error
            elif isinstance(error, SystemExit):
                raise
            else:
                print(f"Between cells, the handler of signal {number} raised {error!r}", file=sys.stderr)


def unguarded(handler: object) -> object:
    return handler.handler if isinstance(handler, Guarded) else handler


def install(module: Any) -> None:
    @wraps(set_handler := module.signal)
    def signal(signalnum: int, handler: Any) -> object:
        is_own = handler is interrupt.handle
        return unguarded(set_handler(signalnum, Guarded(handler) if callable(handler) and not is_own else handler))

    @wraps(get_handler := module.getsignal)
    def getsignal(signalnum: int) -> object:
        return unguarded(get_handler(signalnum))

    module.signal = signal
    module.getsignal = getsignal
