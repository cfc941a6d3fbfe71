"""The driver's end of the wire: request lines in, frames out, on descriptors of its own."""

from __future__ import annotations

import os
import sys
from _json import encode_basestring as quote
from _thread import get_ident
from os import getpid, read, set_blocking, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VERSION = 1

__all__ = ["Wire", "quote"]


class Wire:
    def __init__(self, config: dict[str, Any], scan: Callable[[str, int], tuple[Any, int]]) -> None:
        self.marker: bytes = config["marker"].encode()
        self.room: int = config["frame_bytes"] - len(self.marker) - 2
        self.scan = scan
        self.unread = bytearray()
        self.requests, self.stdout, self.stderr = os.dup(0), os.dup(1), os.dup(2)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        self.owner = (0, 0)

    def greet(self, lost_threads: int = 0) -> None:
        """Tells the host that this process now serves the wire."""
        self.owner = (getpid(), get_ident())
        about = f'"version":{quote(sys.version.split()[0])},"path":{quote(sys.executable or "")}'
        self.send(f'{{"ready":{{"wire":{VERSION},"pid":{getpid()},{about},"lost_threads":{lost_threads}}}}}')

    def is_owner(self) -> bool:
        """False in a cell's own threads and forks."""
        return self.owner == (getpid(), get_ident())

    def receive(self) -> dict[str, Any] | None:
        """The next request, or None when the host has closed the pipe."""
        searched = 0
        while (end := self.unread.find(10, searched)) < 0:
            searched = len(self.unread)
            if not (more := read(self.requests, 65536)):
                return None
            self.unread += more
        line = self.unread[:end].decode()
        del self.unread[: end + 1]
        request: dict[str, Any] = self.scan(line, 0)[0]
        return request

    def waiting(self) -> bytearray:
        """All that the host has sent and `receive` has not yet given."""
        set_blocking(self.requests, False)
        try:
            while more := read(self.requests, 65536):
                self.unread += more
        except BlockingIOError:
            pass
        finally:
            set_blocking(self.requests, True)
        return self.unread

    def stop_is_waiting(self) -> bool:
        # Inside a JSON string these quotes would be escaped.
        return b'"op":"stop"' in self.waiting()

    def send(self, json: str) -> None:
        try:
            data = json.encode()
        except UnicodeEncodeError:
            data = json.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
        for start in range(0, len(data), self.room):
            end = start + self.room
            flag = (b"+", b">", b"<", b"=")[2 * (start == 0) + (end >= len(data))]
            self.frame(self.stdout, flag + data[start:end])

    def answer(self, request: int, reply: str = "{}") -> None:
        self.frame(self.stderr, b"=%d" % request)
        self.send(f'{{"done":[{request},{reply}]}}')

    def frame(self, descriptor: int, payload: bytes) -> None:
        while True:
            try:
                write(descriptor, self.marker + payload + b"\n")
            except BlockingIOError:
                # A child process, such as Node, can set this flag on the pipe that it shares.
                set_blocking(descriptor, True)
            else:
                return
