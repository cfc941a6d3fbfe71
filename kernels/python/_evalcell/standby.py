"""Copies of the worker, and the standby: one that waits to take over."""

from __future__ import annotations

import sys
from _signal import SIG_BLOCK, SIG_SETMASK, SIGUSR1, pthread_sigmask, sigwait  # type: ignore[import-not-found]
from os import _exit, close, fork, getpid, pipe, read, setpgid, waitpid, write

from . import streams, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Heritage:
    """What a fork would otherwise lose, or get wrong."""

    def __init__(self) -> None:
        self.threads = count_threads()
        # `random` seeds itself anew in a fork.
        self.generator = getattr(sys.modules.get("random"), "_inst", None)
        self.seed = self.generator.getstate() if self.generator else None

    def take_up(self, pipes: wire.Wire) -> None:
        if self.generator:
            self.generator.setstate(self.seed)
        if self.threads:
            streams.renew()
        for module in filter(None, map(vars(sys.modules["_evalcell"]).get, ["aio", "calls"])):
            module.after_fork()
        pipes.take_over()
        pipes.greet(self.threads)


def checkpoint(pipes: wire.Wire, request: dict[str, Any]) -> None:
    """Returns in the worker at once, and in the standby if it takes over."""

    def announce(pid: int) -> None:
        pipes.send(f'{{"standby":{pid}}}')
        pipes.answer(request["id"])

    heritage, mask = Heritage(), pthread_sigmask(SIG_BLOCK, [SIGUSR1])
    try:
        # A group of its own keeps it from signals that a cell sends to the worker's.
        if is_standby := fork_twice(lambda: setpgid(0, 0), announce):
            sigwait([SIGUSR1])
    finally:
        pthread_sigmask(SIG_SETMASK, mask)
    if is_standby:
        heritage.take_up(pipes)


def count_threads() -> int:
    """The user's: not this one, nor one that is all the driver's."""
    frames = sys._current_frames().values()
    return sum(not frame.f_code.co_filename.startswith("<evalcell ") for frame in frames)


def fork_twice(settle: Callable[[], object], announce: Callable[[int], None]) -> bool:
    """Forks a child of the keeper, since one of the worker would make a cell's `os.wait()` hang.

    True in that child, which has run `settle`. The worker calls `announce` with its id.
    """
    reader, writer = pipe()
    try:
        try:
            if (middle := quiet_fork()) == 0:
                become_orphan(writer, settle)
                return True
        finally:
            close(writer)
        pid = read(reader, 32)
    finally:
        close(reader)
    try:
        if not pid:
            raise OSError("fork failed")
        announce(int(pid))
    finally:
        try:
            # Only now, since a large process is slow to exit.
            waitpid(middle, 0)
        except ChildProcessError:
            pass  # The user ignores SIGCHLD.
    return False


def become_orphan(writer: int, settle: Callable[[], object]) -> None:
    is_settled = False
    try:
        if quiet_fork() == 0:
            settle()
            write(writer, b"%d" % getpid())
            is_settled = True
    finally:
        if not is_settled:
            _exit(0)


def quiet_fork() -> int:
    """Python warns of a fork with threads. The host's note says what matters of that."""
    filters = getattr(sys.modules.get("warnings"), "filters", [])
    ignore = ("ignore", None, DeprecationWarning, None, 0)
    filters.insert(0, ignore)
    try:
        return fork()
    finally:
        filters.remove(ignore)
