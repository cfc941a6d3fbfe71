"""Keeps the standard streams real, line-buffered UTF-8 files, whatever a cell does to them."""

from __future__ import annotations

import os
import sys
from os import dup2, get_blocking, set_blocking

from .. import imports, libc
from ..hint_types import Any
from ..standard import codecs
from . import wire

NAMES = ("stdin", "stdout", "stderr")
files: list[Any] = [sys.stdin, sys.stdout, sys.stderr]
# Files that were replaced. Freeing one would flush it, and its lock may be held for ever.
retired: list[Any] = []


def replace_surrogates(error: Any) -> tuple[bytes, int]:
    return "\ufffd".encode() * (error.end - error.start), error.end


def reopen(descriptor: int) -> None:
    name = NAMES[descriptor]
    old = files[descriptor]
    mode = "w" if descriptor else "r"
    new: Any = open(descriptor, mode, encoding="utf-8", errors="evalcell", closefd=False)  # noqa: SIM115
    # Each line reaches the pipe in order with child processes, and survives a crash.
    new.reconfigure(line_buffering=True, write_through=True)
    new.buffer.raw.name = f"<{name}>"
    files[descriptor] = new
    setattr(sys, f"__{name}__", new)
    current = getattr(sys, name, None)
    if current is old or getattr(current, "closed", False) is True:
        setattr(sys, name, new)


def renew() -> None:
    retired.extend(files)
    for descriptor in range(3):
        reopen(descriptor)


def give_input(text: str) -> None:
    """It is a file on descriptor 0, so that child processes can read it too."""
    with imports.Standard():
        import tempfile
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        dup2(file.fileno(), 0)


def end_input() -> None:
    """Keeps what the cell did not read from the next."""
    try:
        with open(os.devnull, "rb") as empty:
            dup2(empty.fileno(), 0)
        files[0].read()
    except Exception:
        reopen(0)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return False
    return True


def part_from_children(pipes: wire.Wire, always: bool = False) -> None:
    """A child such as Node makes a pipe that it shares non-blocking, which later children can't cope with.

    So the pipe is opened anew, with flags of its own.
    """
    for descriptor, copy in ((1, pipes.stdout), (2, pipes.stderr)):
        try:
            if get_blocking(descriptor) and not always:
                continue
            if sys.platform == "linux" and os.path.sameopenfile(descriptor, copy):
                fresh = os.open(f"/proc/self/fd/{copy}", os.O_WRONLY | os.O_NONBLOCK)
                dup2(fresh, descriptor)
                os.close(fresh)
        except OSError:
            pass
        try:
            set_blocking(descriptor, True)
        except OSError:
            continue  # A thread has closed it.


def repair(pipes: wire.Wire) -> None:
    """Opens again what a cell closed."""
    for descriptor, copy in ((1, pipes.stdout), (2, pipes.stderr)):
        try:
            get_blocking(descriptor)
        except OSError:
            dup2(copy, descriptor)
    part_from_children(pipes, has_children())
    for descriptor, file in enumerate(files):
        try:
            closed = file.closed
        except ValueError:
            continue  # A cell detached its buffer to wrap it anew.
        if closed:
            reopen(descriptor)


def flush() -> None:
    out = getattr(sys, "stdout", None)
    err = getattr(sys, "stderr", None)
    for file in (out, err) if out is files[1] and err is files[2] else (out, err, files[1], files[2]):
        try:
            file.flush()  # type: ignore[union-attr]
        except Exception:
            continue
    libc.fflush(None)


codecs.register_error("evalcell", replace_surrogates)
