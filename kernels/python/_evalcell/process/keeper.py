"""The process above the worker. It adopts standbys and other orphans, and tells the host of each exit."""

from __future__ import annotations

import os

from .. import libc
from ..hint_types import Callable
from ..standard import signal
from ..wire import wire

PR_SET_CHILD_SUBREAPER = 36
# With the id and the wait status.
EXITED = '{"exited":[%,%]}'


def fork_worker(pipes: wire.Wire, prepare: Callable[[], None] = lambda: None) -> bool:
    """Returns in the worker alone, and says whether its keeper adopts orphans."""
    adopts = libc.function("prctl")(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if os.fork() == 0:
        # A cell that signals its own group must not hit the keeper.
        os.setpgid(0, 0)
        return adopts
    try:
        prepare()
        # It keeps all three pipes open. A standby gets them from here if a cell has closed the worker's.
        while True:
            pipes.send(EXITED.replace("%", "%d") % os.wait())
    finally:
        os._exit(0)
