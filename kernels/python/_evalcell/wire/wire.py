"""The driver's end of the wire: lines in, frames out, on descriptors of its own.

No thread is set aside for reading, since it would slow each cell and not survive a fork. Whichever
thread is waiting reads for all.
"""

from __future__ import annotations

import os
import sys
from _thread import allocate_lock, get_ident
from os import getpid, read, set_blocking, write

from ..hint_types import Any, Callable, LockType

try:
    from _json import encode_basestring as quote
except ImportError:
    from json import JSONEncoder

    quote = JSONEncoder(ensure_ascii=False).encode

VERSION = 2

__all__ = ["Wire", "current", "quote", "template"]


def template(marker: bytes, json: str) -> bytes:
    """A frame for the native helper to send, with a number in place of each `%`."""
    return marker + b"=" + json.encode() + b"\n"


class Wire:
    config: dict[str, Any] = {}

    def connect(self, config: dict[str, Any], scan: Callable[[str, int], tuple[Any, int]]) -> None:
        """Takes over the standard streams."""
        self.marker: bytes = config["marker"].encode()
        self.room: int = config["frame_bytes"] - len(self.marker) - 2
        self.scan = scan
        self.config = config
        self.stdin = os.dup(0)
        self.stdout = os.dup(1)
        self.stderr = os.dup(2)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        self.owner = (0, 0)
        # As it is before any cell or installation changes it.
        self.executable = sys.executable or ""
        self.is_notebook: bool = config["notebook_output"]
        # From a cell's start to its end.
        self.is_in_cell = False
        self.reset()

    def reset(self) -> None:
        self.reading = allocate_lock()
        self.sending = allocate_lock()
        self.sleepers: list[LockType] = []
        self.arrived: list[bytes] = []
        self.unread = bytearray()
        self.requests: list[dict[str, Any]] = []
        # What to do with the answer to each call in flight.
        self.takers: dict[int, Callable[[Any], None]] = {}
        # The latest request was a stop.
        self.stopped = self.closed = False

    def discard_input(self) -> None:
        """In a standby: drops what was meant for the worker."""
        self.arrived.clear()
        self.unread.clear()
        self.requests.clear()
        self.read_ready(lambda _: None)

    def greet(self, copy: str = "{}") -> None:
        """Tells the host that this process now serves the wire. A copy of a worker adds what it lacks."""
        self.owner = (getpid(), get_ident())
        about = f'"version":{quote(sys.version.split()[0])},"path":{quote(self.executable)}'
        self.send(f'{{"ready":{{"wire":{VERSION},"pid":{getpid()},{about},"copy":{copy}}}}}')

    def is_owner(self) -> bool:
        """False in a cell's own threads and forks."""
        return self.owner == (getpid(), get_ident())

    def receive(self) -> dict[str, Any] | None:
        """The next request, or None when the host has closed the pipe."""
        self.wait(lambda: self.requests)
        return self.requests.pop(0) if self.requests else None

    def wait(self, done: Callable[[], object]) -> None:
        """Reads, or sleeps while another thread does, until `done` holds or the pipe has closed."""
        while not (done() or self.closed):
            if self.reading.acquire(False):
                try:
                    if not done():
                        self.read_more()
                        self.take(self.arrived.pop())
                finally:
                    self.stop_reading()
                continue
            sleeper = allocate_lock()
            sleeper.acquire()
            self.sleepers.append(sleeper)
            if self.reading.locked() and not done():
                sleeper.acquire()

    def read_more(self) -> None:
        """A signal's handler may raise in here. One call both reads and stores, so nothing is lost."""
        if not self.arrived:
            self.arrived.extend(map(read, (self.stdin,), (65536,)))

    def stop_reading(self) -> None:
        self.reading.release()
        while self.sleepers:
            try:
                self.sleepers.pop().release()
            except IndexError:
                return  # The next reader woke it.

    def read_ready(self, take: Callable[[bytes], None]) -> None:
        if self.arrived:
            take(self.arrived.pop())
        set_blocking(self.stdin, False)
        try:
            while more := read(self.stdin, 65536):
                take(more)
        except BlockingIOError:
            pass
        finally:
            set_blocking(self.stdin, True)

    def stop_has_come(self) -> bool:
        """The host writes a stop before it signals. A thread that is reading sees it at once."""
        if self.reading.acquire(False):
            try:
                self.read_ready(self.take)
            finally:
                self.stop_reading()
        return self.stopped

    def take(self, more: bytes) -> None:
        self.unread += more
        if not more:
            self.closed = True
            self.drop_calls()
        elif 10 in more:
            while (end := self.unread.find(10)) >= 0:
                message = self.scan(self.unread[:end].decode(), 0)[0]
                del self.unread[: end + 1]
                if "op" in message:
                    self.stopped = message["op"] == "stop"
                    self.drop_calls()
                    self.requests.append(message)
                elif taker := self.takers.pop(message["answer"], None):
                    taker(message)

    def drop_calls(self) -> None:
        """Each answer comes before the next request, or never."""
        while self.takers:
            self.takers.popitem()[1](None)

    def send(self, json: str) -> None:
        try:
            data = json.encode()
        except UnicodeEncodeError:
            data = json.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
        with self.sending:
            if len(data) <= self.room:
                self.frame(self.stdout, b"=" + data)
                return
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


# The one that this process has. `main.serve` connects it.
current = Wire()
