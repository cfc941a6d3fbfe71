"""The conversation with one server, which any number of sessions, threads and event loops can share."""

from __future__ import annotations

import copy
import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import count
from queue import SimpleQueue
from typing import Any

from . import _protocol, _tools, _values
from ._errors import Error, InvalidParamsError, ServerError, TooManyError
from ._process import Process, Transport
from ._results import Chunk

MAX_LINE_BYTES = 128 << 20
MAX_UNSENT_BYTES = 512 << 20
# With this much unread a cell waits for its callback, unless that would hold up other requests.
WAIT_CHARACTERS = 1 << 20
DROP_CHARACTERS = 64 << 20

RICH = _values.MARK.encode()

numbers = count(1)


class Request:
    """What has come for one request. The server's lock guards it."""

    def __init__(self) -> None:
        self.number = next(numbers)
        self.chunks = deque[Chunk]()
        self.unread = 0
        self.dropped = 0
        self.reply: dict[str, Any] | Error | None = None
        self.is_abandoned = False
        self.wakers: list[Callable[[], object]] = []

    def wake(self) -> None:
        while self.wakers:
            self.wakers.pop(0)()


class Server:
    """A running `evalcell serve`, for sessions to share.

    `command` starts it in another way, such as `["ssh", "host", "evalcell", "serve"]`. It has
    `ready_timeout_ms` to answer.
    """

    def __init__(
        self, command: Sequence[str | os.PathLike[str]] | None = None, *, ready_timeout_ms: int = 60_000
    ) -> None:
        self._begin(Process(command), ready_timeout_ms / 1000)

    def _begin(self, transport: Transport, seconds: float) -> None:
        self._transport = transport
        self._process = transport if isinstance(transport, Process) else None
        self._owner = os.getpid()
        # Both are written in C. A Ctrl-C can leave a `Condition` or an `Event` broken.
        self._lock = threading.RLock()
        self._unsent = SimpleQueue[bytes]()
        self._unsent_bytes = 0
        self._requests: dict[int, Request] = {}
        self._toolboxes: dict[str, _tools.Toolbox] = {}
        self._calls: dict[int, Future[None]] = {}
        self._failure: Error | None = None
        self._stopped = threading.Event()
        # It closes with its last session.
        self._is_private = False
        self._hello = hello = self._send("hello", {})
        for work, args in ((self._read, (hello, time.monotonic() + seconds)), (self._write, ())):
            threading.Thread(target=work, args=args, name="evalcell-server", daemon=True).start()

    def close(self) -> None:
        """Ends the server and its sessions."""
        if self._owner == os.getpid():
            self._fail(ServerError("the server has been closed"))
            self._stopped.wait()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, method: str, params: dict[str, Any], request: Request | None = None) -> Request:
        if self._owner != os.getpid():
            raise ServerError("this server belongs to the process that started it; start another after a fork")
        request = request or Request()
        line = encode({"id": request.number, "method": method, "params": params})
        with self._lock:
            if self._unsent_bytes > MAX_UNSENT_BYTES:
                raise TooManyError("the server is not taking its requests; wait for some replies")
            request.reply = copy.copy(self._failure)
            if not request.reply:
                self._requests[request.number] = request
                self._post(line)
        return request

    def _post(self, line: bytes) -> None:
        with self._lock:
            # Waking the thread that writes would cost more than the write.
            if self._process and not (self._unsent_bytes or self._failure) and self._process.write_at_once(line):
                return
            self._unsent_bytes += len(line)
            self._unsent.put(line)

    def _take(self, request: Request, waker: Callable[[], object]) -> Chunk | dict[str, Any] | Error | None:
        """The next chunk, or else the reply. With neither, `waker` is called when there is more."""
        with self._lock:
            if request.chunks:
                request.unread -= len(request.chunks[0].text)
                return request.chunks.popleft()
            if request.reply is None:
                request.wakers.append(waker)
            return request.reply

    def _read_own_reply(self, request: Request) -> None:
        """For a caller that may block. If the reply is not the next message, the reading thread gets it."""
        if self._process and self._process.shortcut and request.reply is None and len(self._requests) == 1:
            self._process.shortcut.take(
                b'{"jsonrpc":"2.0","id":%d,"result":' % request.number,
                lambda: request.reply is None and not request.chunks,
                lambda line: self._deliver({**json.loads(line), "is_rich": RICH in line}),
            )

    def _deliver(self, reply: dict[str, Any]) -> None:
        with self._lock:
            if request := self._requests.get(reply["id"]):
                request.reply = reply
                request.wake()
                del self._requests[request.number]

    def _abandon(self, request: Request) -> None:
        with self._lock:
            request.is_abandoned = True
            request.unread = 0
            request.chunks.clear()

    def _write(self) -> None:
        # On a thread of its own, no Ctrl-C cuts a line short, and no full pipe stops an event loop.
        while True:
            data = b"".join([self._unsent.get() for _ in range(self._unsent.qsize() or 1)])
            if self._failure:
                return
            try:
                self._transport.write(data)
            except Error as error:
                self._fail(error)
            with self._lock:
                self._unsent_bytes -= len(data)

    def _read(self, hello: Request, deadline: float) -> None:
        unread = bytearray()
        while True:
            try:
                data = self._transport.read()
            except Error as error:
                return self._fail(error)
            if hello.reply is None and time.monotonic() > deadline:
                self._fail(
                    self._transport.failure("did not answer in time; check that its command is `evalcell serve`")
                )
            unread += b"" if self._failure else data
            if b"\n" in data:
                *lines, unread = unread.split(b"\n")
                for line in lines:
                    self._receive(line)
            elif len(unread) > 8 * MAX_LINE_BYTES:
                self._fail(self._transport.failure("sent a line with no end"))

    def _receive(self, line: bytearray) -> None:
        try:
            message = json.loads(line)
            method = message.get("method")
            params = message.get("params")
            message["is_rich"] = RICH in line
            if method in ("tool", "approve"):
                given_up = self._calls[params["call_id"]] = Future()
                threading.Thread(
                    target=self._answer, args=(message, given_up), name="evalcell-tool", daemon=True
                ).start()
            elif method == "tool_cancelled":
                self._calls[params["call_id"]].cancel()
            elif method == "output":
                self._add_chunk(self._requests[params["id"]], Chunk(params["stream"], params["text"]))
            elif method is None:
                if message["id"] == self._hello.number and message["result"].get("protocol") != _protocol.VERSION:
                    cure = "install the same release of evalcell on both sides"
                    return self._fail(self._transport.failure(f"speaks another version of the protocol; {cure}"))
                self._deliver(message)
        except (ValueError, LookupError, TypeError, AttributeError):
            return None  # It is late, or is a wrapper's own output, such as a login banner.
        except Exception as fault:
            self._fail(self._transport.failure(f"could not be served ({fault!r})"))

    def _add_chunk(self, request: Request, chunk: Chunk) -> None:
        while request.unread > WAIT_CHARACTERS and len(self._requests) == 1:
            time.sleep(0.002)
        with self._lock:
            if request.dropped or request.unread > DROP_CHARACTERS:
                request.dropped += len(chunk.text)
            elif not request.is_abandoned:
                request.chunks.append(chunk)
                request.unread += len(chunk.text)
                request.wake()

    def _answer(self, message: dict[str, Any], given_up: Future[None]) -> None:
        params = message["params"]
        toolbox = self._toolboxes.get(params["session"]) or _tools.Toolbox({}, None)
        reply = toolbox.answer(message, given_up, lambda: self._is_python(params))
        self._calls.pop(params["call_id"], None)
        try:
            self._post(encode({"id": message["id"], **reply}))
        except Exception as error:
            self._post(encode({"id": message["id"], **_tools.failure(error)}))

    def _is_python(self, call: dict[str, Any]) -> bool:
        """Whether whoever made a call takes rich values. It blocks."""
        if call["kernel"] is None:
            return True
        request = self._send("exchange", {"session": call["session"], "lang": call["kernel"]})
        news = SimpleQueue[None]()
        while (reply := self._take(request, lambda: news.put(None))) is None:
            news.get()
        return isinstance(reply, dict) and reply.get("result", {}).get("language") == "python"

    def _fail(self, error: Error) -> None:
        with self._lock:
            if self._failure:
                return
            self._failure = error
            while self._requests:
                request = self._requests.popitem()[1]
                request.reply = copy.copy(error)
                request.wake()
            self._unsent.put(b"")
        for given_up in list(self._calls.values()):
            given_up.cancel()
        threading.Thread(target=self._stop, name="evalcell-server", daemon=True).start()

    def _stop(self) -> None:
        try:
            self._transport.stop()
        finally:
            self._stopped.set()


def encode(message: dict[str, Any]) -> bytes:
    line = json.dumps({"jsonrpc": "2.0", **message}, allow_nan=False).encode()
    if len(line) > MAX_LINE_BYTES:
        raise InvalidParamsError(f"a message has at most {MAX_LINE_BYTES} bytes; pass large data through a file")
    return line + b"\n"
