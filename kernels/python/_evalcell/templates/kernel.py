"""A template whose copies become kernels."""

from __future__ import annotations

import os
import sys

from .. import main
from ..cells import cells
from ..hint_types import Any, Callable
from ..wire import wire
from . import frozen


def prepare(config: dict[str, Any], scan: Callable[[str, int], tuple[Any, int]]) -> None:
    """Before any import, so that the driver adapts each library as it does in a new kernel."""
    wire.current.connect({**config, "marker": "", "frame_bytes": 0, "project": None}, scan)
    main.install(wire.current)
    cells.warm_up()


def release() -> None:
    for number in (wire.current.stdin, wire.current.stdout, wire.current.stderr):
        os.close(number)


def run(scan: Callable[[str, int], tuple[Any, int]]) -> None:
    line = b""
    while not line.endswith(b"\n"):
        line += os.read(0, 1 << 16) or os._exit(0)
    frozen.hide()
    pipes = wire.current
    pipes.connect(scan(line.decode(), 0)[0], scan)
    adopted = main.begin(pipes)
    own: list[object] = []
    if "asyncio" in sys.modules:
        from ..cells import loop

        # A new kernel makes it when asyncio is imported. Its sockets can't be shared.
        own = [loop.get(), vars(loop.get())["_ssock"], vars(loop.get())["_csock"]]
    main.work(pipes, adopted)
    frozen.leave_quickly(0, cells.namespace, own)
