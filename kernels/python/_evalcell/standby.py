"""Copies of the worker: a standby that waits to take over, or the kernel of a forked session."""

from __future__ import annotations

import os
import sys
from _signal import SIG_BLOCK, SIG_SETMASK, SIGUSR1, pthread_sigmask, sigwait  # type: ignore[import-not-found]
from os import _exit, close, fork, getpid, pipe, read, setpgid, waitpid, write

from . import keeper, streams, wire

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
    heritage, mask = Heritage(), pthread_sigmask(SIG_BLOCK, [SIGUSR1])
    try:
        # A group of its own keeps it from signals that a cell sends to the worker's.
        if is_standby := fork_twice(lambda: setpgid(0, 0), pipes, request["id"], "standby"):
            sigwait([SIGUSR1])
    finally:
        pthread_sigmask(SIG_SETMASK, mask)
    if is_standby:
        heritage.take_up(pipes)


def fork_session(pipes: wire.Wire, request: dict[str, Any]) -> None:
    """Returns in this worker, and in the worker of the new kernel."""
    heritage = Heritage()
    ends: list[int] = []

    def move_out() -> None:
        os.setsid()
        for end, copies in zip(ends, ([pipes.stdin], [pipes.stdout, 1], [pipes.stderr, 2])):
            for copy in copies:
                os.dup2(end, copy, inheritable=copy < 3)
        if request["cwd"]:
            os.chdir(request["cwd"])
            os.environ["PWD"] = request["cwd"]

    streams.flush()
    try:
        for name, mode in (("stdin", os.O_RDONLY), ("stdout", os.O_WRONLY), ("stderr", os.O_WRONLY)):
            ends.append(os.open(f"{request['folder']}/{name}", mode))
        is_fork = fork_twice(move_out, pipes, request["id"], "forked")
    finally:
        for end in ends:
            close(end)
    if is_fork:
        pipes.marker = request["marker"].encode()
        pipes.reset()
        keeper.fork_worker(pipes)
        heritage.take_up(pipes)


def count_threads() -> int:
    """The user's: not this one, nor one that is all the driver's."""
    frames = sys._current_frames().values()
    return sum(not frame.f_code.co_filename.startswith("<evalcell ") for frame in frames)


def fork_twice(settle: Callable[[], None], pipes: wire.Wire, request: int, role: str) -> bool:
    """Forks a child of the keeper, since one of the worker would make a cell's `os.wait()` hang.

    True in that child. The worker tells the host of it, and answers the request.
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
    if pid:
        pipes.send(f'{{"{role}":{int(pid)}}}')
        pipes.answer(request)
    try:
        # After the answer, since a large process is slow to exit.
        waitpid(middle, 0)
    except ChildProcessError:
        pass  # The user ignores SIGCHLD.
    if not pid:
        raise OSError("fork failed")
    return False


def become_orphan(writer: int, settle: Callable[[], None]) -> None:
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
