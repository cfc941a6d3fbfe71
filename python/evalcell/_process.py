"""A server process, as a stream of bytes each way."""

from __future__ import annotations

import os
import select
import selectors
import shutil
import site
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from ._errors import Error, ServerError

TAIL_BYTES = 4096
EXIT_SECONDS = 5


class Transport(Protocol):
    """One thread reads, and one writes. Either raises an `Error` once the server has gone."""

    def read(self) -> bytes:
        """Returns nothing if a second passes first."""

    def write(self, data: bytes) -> None: ...

    def stop(self) -> None:
        """Ends the server, and waits for that."""

    def failure(self, cause: str) -> Error: ...


def own_command() -> list[str]:
    """The program that came with this package. Its Python cells run in this interpreter."""
    # With `pip install --target`, scripts go beside the package.
    beside = os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin")
    folders = [sysconfig.get_path("scripts"), beside, os.path.join(site.getuserbase(), "bin"), *os.get_exec_path()]
    program = os.environ.get("EVALCELL_PROGRAM") or shutil.which("evalcell", path=os.pathsep.join(folders))
    return [program or "evalcell", "serve", *(["--python", sys.executable] if sys.executable else [])]


class Process:
    def __init__(self, command: Sequence[str | os.PathLike[str]] | None) -> None:
        if isinstance(command, str) or command is not None and not command:
            raise ServerError("`command` is a list of a program and its arguments")
        words = [os.fspath(word) for word in command] if command else own_command()
        self.name = words[0]
        self.tail = b""
        pipe = subprocess.PIPE
        self.shortcut = None
        theirs = None
        try:
            # Another command may need its output to be a pipe.
            if sys.platform == "linux" and not command:
                from ._shortcut import Shortcut

                ours, theirs = socket.socketpair()
                self.shortcut = Shortcut(ours)
            # In a Unix session of its own, it does not get the terminal's Ctrl-C.
            self.process = subprocess.Popen(
                words, 0, stdin=pipe, stdout=theirs.fileno() if theirs else pipe, stderr=pipe, start_new_session=True
            )
        except OSError as fault:
            if self.shortcut:
                self.shortcut.close()
            raise ServerError(f"`{self.name}` can't be run ({fault}); install it, or give `command`") from None
        finally:
            if theirs:
                theirs.close()
        stdout = self.shortcut or self.process.stdout
        assert self.process.stdin and stdout and self.process.stderr
        self.stdin = self.process.stdin
        self.stdout = stdout
        self.stderr = self.process.stderr
        self.has_room = select.poll()
        self.has_room.register(self.stdin, select.POLLOUT)
        self.selector = selectors.PollSelector()
        for stream in (self.stdout, self.stderr):
            self.selector.register(stream, selectors.EVENT_READ)

    def read(self) -> bytes:
        if self.shortcut:
            self.shortcut.settle()
        ready = [key.fileobj for key, _ in self.selector.select(1)]
        if self.stderr in ready:
            self.read_stderr()
        data = self.stdout.read(1 << 16) if self.stdout in ready else None
        # Another process may hold the pipe open after the server's end.
        if data or (data is None and self.process.poll() is None):
            return data or b""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        for _ in range(64):
            if any(key.fileobj is self.stderr for key, _ in self.selector.select(0)):
                self.read_stderr()
        self.stdout.close()
        self.stderr.close()
        raise self.failure(f"ended with status {self.process.returncode}")

    def read_stderr(self) -> None:
        if data := self.stderr.read(1 << 16):
            self.tail = (self.tail + data)[-TAIL_BYTES:]
        else:
            self.selector.unregister(self.stderr)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        # The reader will tell why it failed.
        with suppress(OSError, ValueError):
            while rest:
                rest = rest[self.stdin.write(rest) :]

    def write_at_once(self, data: bytes) -> bool:
        """Writes all of it with no wait, or else none. Returns whether it did."""
        if len(data) > select.PIPE_BUF or not self.has_room.poll(0):
            return False
        with suppress(BrokenPipeError):
            self.stdin.write(data)
        return True

    def stop(self) -> None:
        self.stdin.close()
        # The end of input reaches a server behind `ssh` too. The signals are for one that does not heed it.
        for force, seconds in ((self.process.terminate, 1), (self.process.kill, EXIT_SECONDS)):
            try:
                self.process.wait(seconds)
            except subprocess.TimeoutExpired:
                force()
        self.process.wait()

    def failure(self, cause: str) -> Error:
        tail = self.tail.decode(errors="replace").strip()
        return ServerError(f"the server `{self.name}` {cause}" + (f"\nIts last output:\n{tail}" if tail else ""))
