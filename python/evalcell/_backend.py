"""What the backends for agent frameworks share: one sandboxed session with commands, files and an `eval` tool.

Its methods are coroutines. With `is_blocking` they never suspend, so `finish` can run them with no event loop.
"""

from __future__ import annotations

import asyncio
import contextvars
import copy
import errno
import inspect
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ._agents import DEFAULTS, REUSE_ADVICE
from ._errors import Error, InvalidParamsError, IoError, ServerError, UnknownSessionError
from ._protocol import CommandOutcome, ModelImage
from ._session import AsyncSession
from ._sync import Blocking
from ._tools import Tool

# Frameworks parse what commands print, so they need all of it. A cell's text for the model has a bound of its own.
MAX_OUTPUT_BYTES = 10 << 20
TURN_SECONDS = 0.005
LANGUAGES = ("python", "node", "bash")
PARAMETERS: dict[str, Any] = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "description": "The cell's source."},
        "lang": {"type": "string", "enum": list(LANGUAGES), "description": "The default is python."},
    },
    "required": ["code"],
}
DESCRIPTION = (
    "Run a cell of code in the workspace, where commands and files are too. Variables, imports and functions last from "
    "call to call. You get what it prints, its last expression, and its plots as images. "
)
CALLING = "In Python your tools are functions, called as `name(argument=value)` or `tools.name(...)`"
NESTED = "This cell did not run: it was started by a tool that a running cell is waiting for. Call that tool directly."

# The backends whose cells are waiting for the tool that is running.
waiting: contextvars.ContextVar[tuple[Backend, ...]] = contextvars.ContextVar("waiting", default=())


@dataclass
class AgentTool:
    """One of an agent's tools. `call` takes its arguments as a dict, and may be async."""

    name: str
    description: str | None
    schema: dict[str, Any]
    call: Callable[[dict[str, Any]], Any] = field(compare=False)

    def signature(self) -> str:
        def parameter(name: str, about: Any) -> str:
            kind = about.get("type", "any") if isinstance(about, dict) else "any"
            return f"{name}: {kind}" if name in self.schema.get("required", ()) else f"{name}: {kind} = ..."

        parameters = [parameter(*each) for each in self.schema.get("properties", {}).items()]
        summary = (self.description or "").strip().partition("\n")[0]
        return f"- {self.name}({', '.join(parameters)}) {summary}".rstrip()


def describe(tools: Sequence[AgentTool] | None) -> str:
    """The description of the `eval` tool. With None, cells can call the tools that the model knows already."""
    if tools is None:
        return f"{DESCRIPTION}{CALLING}."
    return DESCRIPTION + "\n".join([f"{CALLING}:", *(tool.signature() for tool in tools)]) if tools else DESCRIPTION


def with_notes(text: str, outcome: CommandOutcome) -> str:
    notes = "".join(f"[{note}]\n" for note in outcome.notes)
    return text + "\n" * bool(notes and text[-1:].strip()) + notes


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Frameworks expect Python's own errors for files, such as `FileNotFoundError`."""
    try:
        yield
    except IoError as error:
        if error.errno is None:
            raise
        # A mount, and not a file's mode, may be what the sandbox refuses with.
        number = errno.EACCES if error.errno == errno.EROFS else error.errno
        raise OSError(number, str(error).partition(": ")[2]) from None
    except InvalidParamsError as error:
        # Frameworks know Python's own words for this.
        raise ValueError(f"embedded null byte: {error}" if "NUL" in str(error) else str(error)) from None


class Backend:
    """The session opens at its first use, so that making one does no I/O."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        sizes = {"max_stdout_bytes": MAX_OUTPUT_BYTES, "max_stderr_bytes": MAX_OUTPUT_BYTES}
        self.options = {**DEFAULTS, "checkpoint": True, **sizes, **options}
        self.options["cwd"] = os.path.realpath(os.path.expanduser(self.options.get("cwd") or "."))
        self.opened: AsyncSession | None = None
        self.is_closed = False
        self._opening = threading.Lock()
        # Cells run one at a time and in order, since each brings its own tools and context.
        self._line: deque[object] = deque()
        self._offered: list[AgentTool] = []
        self._current: dict[str, AgentTool] = {}
        self._functions: dict[str, Callable[..., Any]] = {}
        self._context = contextvars.copy_context()

    async def session(self, is_blocking: bool = False) -> AsyncSession:
        session = self._view(is_blocking)
        await session._result(session._opening)
        return session

    def _view(self, is_blocking: bool) -> AsyncSession:
        with self._opening:
            if self.is_closed:
                raise UnknownSessionError("the workspace is closed; make a new one")
            session = self.opened = self.opened or AsyncSession(**self.options)
        if is_blocking:
            # The two classes differ only in how they wait.
            session = copy.copy(session)
            session.__class__ = Blocking
        return session

    async def close(self, is_blocking: bool = False) -> None:
        session = self._view(is_blocking) if self.opened and not self.is_closed else None
        self.is_closed = True
        if session:
            await session.close()

    async def exec(
        self, line: Sequence[str] | str, seconds: float | None, is_blocking: bool = False, **more: Any
    ) -> CommandOutcome:
        """With no `seconds`, the `timeout_ms` option holds if it was given, and else there is no limit."""
        timeout_ms = self.options.get("timeout_ms", 0) if seconds is None else math.ceil(seconds * 1000)
        session = await self.session(is_blocking)
        with as_os_errors():
            outcome = await session.exec(line, timeout_ms=timeout_ms, **more)
        if outcome.status == "cancelled":
            raise UnknownSessionError("the workspace was closed while the command ran")
        return outcome

    async def read(self, path: str, is_blocking: bool = False, **limit: int) -> bytes:
        session = await self.session(is_blocking)
        with as_os_errors():
            content = await session.read_file(path, **limit)
        # A redacted copy would damage the file when the model wrote it back.
        if any(secret and secret.encode() in content for secret in self.options.get("redact", ())):
            raise PermissionError(errno.EACCES, f"can't read {path}: it holds a secret that is redacted")
        return content

    async def write(self, path: str, content: bytes | str, is_blocking: bool = False) -> None:
        session = await self.session(is_blocking)
        with as_os_errors():
            await session.write_file(path, content)

    async def eval(
        self, code: str, lang: str, tools: Sequence[AgentTool], is_blocking: bool = False
    ) -> tuple[str, list[ModelImage]]:
        """Returns the text and the images for the model. A cell that fails or can't run says so in the text."""
        if self in waiting.get():
            return NESTED, []
        async with self._take_turn(is_blocking):
            session = await self.session(is_blocking)
            self._context = contextvars.copy_context()
            self._context.run(waiting.set, (*waiting.get(), self))
            self._current = {tool.name: tool for tool in tools}
            if list(tools) != self._offered:
                await self._offer(session, tools)
            try:
                outcome = await session.eval(code, lang, render=True, images=True)
            except (ServerError, UnknownSessionError):
                raise
            except Error as error:
                return f"The cell did not run: {error}", []
            finally:
                self._current, self._context = {}, contextvars.Context()
        # A framework's model has no way to ask for that.
        return REUSE_ADVICE.sub("", outcome.rendered or ""), outcome.images or []

    @asynccontextmanager
    async def _take_turn(self, is_blocking: bool) -> AsyncIterator[None]:
        self._line.append(ticket := object())
        try:
            # Threads and event loops may share the backend, and no lock serves both.
            while self._line[0] is not ticket:
                time.sleep(TURN_SECONDS) if is_blocking else await asyncio.sleep(TURN_SECONDS)
            yield
        finally:
            self._line.remove(ticket)

    async def _offer(self, session: AsyncSession, tools: Sequence[AgentTool]) -> None:
        def define(tool: AgentTool, is_global: bool, schema: dict[str, Any]) -> Tool:
            # The server's threads hold the function, and must not keep a backend that was dropped alive.
            function = self._functions.setdefault(tool.name, partial(call_tool, weakref.proxy(self), tool.name))
            about: dict[str, Any] = {"name": tool.name, "description": tool.description, "input_schema": schema}
            return Tool(function, parallel=True, global_=is_global, **about)

        self._offered = []
        accepted = list(self.options.get("tools", ()))
        await session.set_tools(accepted)
        for tool in tools:
            # A language may reserve the name. The framework checks the arguments too, so a schema can be spared.
            for is_global, schema in ((True, tool.schema), (False, tool.schema), (False, {"type": "object"})):
                with suppress(InvalidParamsError):
                    await session.set_tools([*accepted, defined := define(tool, is_global, schema)])
                    accepted.append(defined)
                    break
        # Their functions may hold a whole run of the agent.
        self._offered = [AgentTool(tool.name, tool.description, tool.schema, print) for tool in tools]


def call_tool(backend: Backend, name: str, /, **arguments: Any) -> Any:
    """Frameworks keep their state in the context of the code that called `eval`, so the tool runs in that."""
    context = backend._context.copy()
    result = context.run(backend._current[name].call, arguments)

    async def in_context() -> Any:
        return await context.run(asyncio.ensure_future, result)

    return in_context() if inspect.isawaitable(result) else result
