"""The blocking session. It runs the same coroutines, which never suspend here, so it needs no event loop."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Coroutine, Iterable, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import Error
from ._protocol import Options, Skipped, ToolCall
from ._results import Chunk
from ._server import Request, Server
from ._session import AsyncSession
from ._tools import Tool

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec, Unpack

    P = ParamSpec("P")
T = TypeVar("T")


class Blocking(AsyncSession):
    async def _next(self, request: Request) -> Chunk | dict[str, Any] | Error:
        self._server._read_own_reply(request)
        news = SimpleQueue[None]()
        while (taken := self._server._take(request, lambda: news.put(None))) is None:
            news.get()
        return taken

    async def _call_back(self, callback: Callable[[Chunk], object], chunk: Chunk) -> None:
        if inspect.iscoroutine(result := callback(chunk)):
            result.close()
            raise TypeError("an async `on_output` needs an AsyncSession")

    async def _work(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def _await_server(self) -> None:
        self._server.close()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking session's coroutine suspended")


def blocking(
    method: Callable[Concatenate[AsyncSession, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Session, P], T]:
    @functools.wraps(method)
    def call(self: Session, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._inner, *args, **kwargs))

    return call


class Session:
    """A set of kernels whose variables persist from cell to cell. Any thread can use it.

    It takes the arguments of `AsyncSession`, and has the same methods, which block.
    """

    def __init__(
        self,
        *,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        approver: Callable[[ToolCall], Any] | None = None,
        server: Server | None = None,
        command: Sequence[str | os.PathLike[str]] | None = None,
        name: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        opening = Blocking(tools=tools, approver=approver, server=server, command=command, name=name, **options)
        self._inner = finish(opening.__aenter__())

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _into_async(self) -> AsyncSession:
        """The two differ only in how they wait. This one must not be used again."""
        inner: AsyncSession = self._inner
        inner.__class__ = AsyncSession
        return inner

    @property
    def name(self) -> str:
        """Its name on the server."""
        return self._inner.name

    @property
    def skipped(self) -> list[Skipped]:
        """For a fork, the variables that it lacks."""
        return self._inner.skipped

    eval = blocking(AsyncSession.eval)
    exec = blocking(AsyncSession.exec)
    read_file = blocking(AsyncSession.read_file)
    write_file = blocking(AsyncSession.write_file)
    cancel = blocking(AsyncSession.cancel)
    reset = blocking(AsyncSession.reset)
    close = blocking(AsyncSession.close)
    hello = blocking(AsyncSession.hello)
    sessions = blocking(AsyncSession.sessions)
    kernels = blocking(AsyncSession.kernels)
    tools = blocking(AsyncSession.tools)
    set_tools = blocking(AsyncSession.set_tools)
    call = blocking(AsyncSession.call)
    instructions = blocking(AsyncSession.instructions)
    inspect = blocking(AsyncSession.inspect)
    get = blocking(AsyncSession.get)
    set = blocking(AsyncSession.set)
    copy = blocking(AsyncSession.copy)
    snapshot = blocking(AsyncSession.snapshot)
    restore = blocking(AsyncSession.restore)
    merge = blocking(AsyncSession.merge)
    undo = blocking(AsyncSession.undo)
    redo = blocking(AsyncSession.redo)
    export = blocking(AsyncSession.export)

    def fork(
        self,
        *,
        name: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        private: bool = False,
        files: bool = False,
    ) -> Session:
        """A new session on the same server, which begins with this one's variables, options and tools.

        A `private` one has its own `TMPDIR` and random state, and in a sandbox is confined to its `cwd`.
        With `files` it is private, and works in a copy of the folder, which `merge` brings home.
        """
        fork = object.__new__(Session)
        fork._inner = finish(self._inner.fork(name=name, cwd=cwd, private=private, files=files))
        return fork
