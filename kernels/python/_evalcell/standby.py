"""Checkpoints: a fork of the worker that waits until the host tells it to take over."""

from __future__ import annotations

import sys
from _signal import SIG_BLOCK, SIG_SETMASK, SIGUSR1, pthread_sigmask, sigwait  # type: ignore[import-not-found]
from os import _exit, close, fork, pipe, read, setpgid, waitpid, write

from . import streams, wire


def checkpoint(pipes: wire.Wire, request: int) -> None:
    """Returns in the worker at once, and in the standby if it takes over."""
    threads, random = count_threads(), sys.modules.get("random")
    # `random` seeds itself anew in a fork.
    generator = getattr(random, "_inst", None)
    seed = generator.getstate() if generator else None
    mask = pthread_sigmask(SIG_BLOCK, [SIGUSR1])
    try:
        standby = fork_twice()
        if standby == 0:
            sigwait([SIGUSR1])
    finally:
        pthread_sigmask(SIG_SETMASK, mask)
    if standby:
        pipes.send(f'{{"standby":{standby}}}')
        pipes.answer(request)
        return
    if generator:
        generator.setstate(seed)
    if threads:
        streams.renew()
    for module in filter(None, map(vars(sys.modules["_evalcell"]).get, ["aio", "calls"])):
        module.after_fork()
    pipes.take_over()
    pipes.greet(threads)


def count_threads() -> int:
    """The user's: not this one, nor one that is all the driver's."""
    frames = sys._current_frames().values()
    return sum(not frame.f_code.co_filename.startswith("<evalcell ") for frame in frames)


def fork_twice() -> int:
    """Forks a child of the keeper. One of the worker would make a cell's `os.wait()` hang."""
    reader, writer = pipe()
    try:
        try:
            if (middle := quiet_fork()) == 0:
                become_orphan(writer)
                return 0
        finally:
            close(writer)
        pid = read(reader, 32)
    finally:
        close(reader)
    try:
        waitpid(middle, 0)
    except ChildProcessError:
        pass  # The user ignores SIGCHLD.
    if not pid:
        raise OSError("fork failed")
    return int(pid)


def become_orphan(writer: int) -> None:
    standby = None
    try:
        # A group of its own keeps it from signals that a cell sends to the worker's.
        setpgid(0, 0)
        if standby := quiet_fork():
            write(writer, b"%d" % standby)
    finally:
        if standby != 0:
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
