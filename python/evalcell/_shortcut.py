"""Lets a blocking caller read its own reply, since waking another thread for that costs as much as a small cell.

The caller only looks at what has come, and takes nothing but its own line. So a Ctrl-C can't lose another's message.
"""

from __future__ import annotations

import select
import socket
import sys
import threading
from collections.abc import Callable

assert sys.platform == "linux"

MAX_BYTES = 1 << 16
# Beside a longer wait, the other thread's cost is nothing.
PATIENCE_MS = 20


class Shortcut:
    """A server's output, which the reading thread uses as a file."""

    def __init__(self, output: socket.socket) -> None:
        self.output = output
        # The thread waits on this, so that a caller can keep it asleep.
        self.gate = select.epoll()
        self.gate.register(output, select.EPOLLIN)
        self.lock = threading.RLock()
        self.reads = 0
        # Whether the thread has handled all that it has read, and that ended with a line.
        self.is_settled = True
        self.ended_line = True

    def fileno(self) -> int:
        return self.gate.fileno()

    def settle(self) -> None:
        """The thread calls this before each wait."""
        self.is_settled = self.ended_line
        # A caller that was interrupted may have left it shut.
        self.set_gate(select.EPOLLIN)

    def read(self, size: int) -> bytes | None:
        """For the thread. Returns None if a caller has taken what there was."""
        with self.lock:
            self.reads += 1
            self.is_settled = False
            try:
                data = self.output.recv(size, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return None
            self.ended_line = data.endswith(b"\n")
            return data

    def close(self) -> None:
        with self.lock:
            self.is_settled = False
            self.gate.close()
            self.output.close()

    def set_gate(self, events: int) -> None:
        with self.lock:
            if not self.gate.closed:
                self.gate.modify(self.output, events)

    def take(self, start: bytes, is_awaited: Callable[[], bool], deliver: Callable[[bytes], None]) -> None:
        """Delivers the next line, if it comes soon and has that start."""
        waiting = select.poll()
        try:
            with self.lock:
                if not (self.is_settled and is_awaited()):
                    return
                reads = self.reads
                waiting.register(self.output, select.POLLIN)
                self.set_gate(0)
            if not waiting.poll(PATIENCE_MS):
                return
            with self.lock:
                if self.reads != reads or not self.is_settled:
                    return
                try:
                    line, end, _ = self.output.recv(MAX_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT).partition(b"\n")
                except BlockingIOError:
                    return
                if end and line.startswith(start):
                    deliver(line)
                    self.output.recv(len(line) + 1)
        finally:
            self.set_gate(select.EPOLLIN)
