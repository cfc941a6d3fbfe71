"""Every method of a session, written once, as coroutines."""

from __future__ import annotations

import asyncio
import base64
import inspect
import io
import os
import uuid
import weakref
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from . import _values
from ._errors import (
    Error,
    InvalidParamsError,
    IoError,
    NodeLostError,
    NotTransferableError,
    SessionExistsError,
    UnknownSessionError,
    UnsupportedError,
    from_reply,
)
from ._plain import plain
from ._protocol import (
    CellError,
    CommandOutcome,
    KernelInfo,
    Merged,
    Options,
    Outcome,
    Restored,
    Saved,
    Skipped,
    ToolCall,
    Undone,
    Variable,
)
from ._results import Chunk, read
from ._server import Request, Server
from ._tools import Tool, Toolbox, as_tools

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
# Tells a value that is not given from None.
ABSENT: Any = object()
# A large file crosses in parts of this size, so that the server never holds it whole.
FILE_PART_BYTES = 4 << 20


class AsyncSession:
    """A set of kernels whose variables persist from cell to cell. Use it with `async with`, or await it.

    `tools` are functions that cells can call, and `approver` gets each `ToolCall` that needs consent:
    it gives True, or else False or a reason. The session uses `server`, or starts its own, with
    `command` if that is given. The other arguments are the options. With `state_dir`,
    the variables are kept under `name`, which is then `default` unless it is given.
    """

    name: str
    skipped: list[Skipped]
    """For a fork, the variables that it lacks."""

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
        if server and command:
            raise InvalidParamsError("give `server` or `command`, not both")
        offered = as_tools(tools)
        toolbox = Toolbox({}, approver)
        toolbox.add(offered)
        params = plain({**options, "tools": [tool._spec for tool in offered], "rich_mark": _values.MARK})
        if not server:
            server = Server(command)
            server._is_private = True
        self._is_kept = options.get("state_dir") is not None
        # A random name could never be opened again.
        self._join(server, name or ("default" if self._is_kept else None), toolbox)
        self._opening = server._send("open", {**params, "session": self.name})

    def _join(self, server: Server, name: str | None, toolbox: Toolbox) -> None:
        self.name = name or uuid.uuid4().hex
        self.skipped = []
        self._server = server
        self._toolbox = toolbox
        if server._toolboxes.setdefault(self.name, toolbox) is not toolbox:
            raise SessionExistsError(f"the session `{self.name}` is open; close it first, or choose another name")
        self._running: set[Request] = set()
        # It has its reply once the latest file has crossed.
        self._transfer: Request | None = None
        self._exchanges: dict[str, _values.Exchange] = {}
        self._leave = weakref.finalize(self, leave, server, self.name)
        self._leave.atexit = False

    def __await__(self) -> Generator[Any, None, AsyncSession]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSession:
        try:
            await self._result(self._opening)
        except BaseException:
            self._leave()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _next(self, request: Request) -> Chunk | dict[str, Any] | Error:
        loop = self._toolbox.loop = asyncio.get_running_loop()
        news = asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(news.set)

        while (taken := self._server._take(request, wake)) is None:
            await news.wait()
            news.clear()
        if isinstance(taken, Chunk):
            # A flood must leave the loop's other tasks their turns.
            await asyncio.sleep(0)
        return taken

    async def _call_back(self, callback: Callable[[Chunk], object], chunk: Chunk) -> None:
        if inspect.isawaitable(result := callback(chunk)):
            await result

    async def _await_server(self) -> None:
        await asyncio.to_thread(self._server.close)

    async def _result(self, request: Request, on_output: Callable[[Chunk], object] | None = None) -> Any:
        while isinstance(taken := await self._next(request), Chunk):
            if on_output:
                await self._call_back(on_output, taken)
        if isinstance(taken, Error):
            raise taken
        if "error" in taken:
            raise from_reply(taken["error"])
        return taken["result"]

    async def _start(self, method: str, params: dict[str, Any], request: Request | None = None) -> Request:
        await self._result(self._opening)
        if method not in ("read_file", "write_file"):
            await self._await_files()
        if not self._leave.alive:
            raise UnknownSessionError("the session is closed; open a new one")
        return self._server._send(method, {"session": self.name, **params}, request)

    async def _ask(self, method: str, **params: Any) -> Any:
        return await self._result(await self._start(method, {name: plain(value) for name, value in params.items()}))

    async def _exchange(self, lang: str) -> _values.Exchange:
        if lang not in self._exchanges:
            about = await self._ask("exchange", lang=lang)
            exchange = _values.Exchange(about["language"] == "python", None)
            # On another machine, a folder of the same name is another folder.
            with suppress(IoError), _values.Exchange(True, about["folder"]).file() as probe:
                if probe and (await self._ask("exchange", lang=lang, file=probe.name))["has_file"]:
                    exchange.folder = about["folder"]
            self._exchanges[lang] = exchange
        return self._exchanges[lang]

    async def _pack(self, value: Any, lang: str, files: ExitStack, takes_models: bool = False) -> Any:
        """A rich value may go through a file, which must last until the reply."""
        if (data := _values.as_plain(value)) is not _values.NOT_PLAIN:
            return data
        exchange = await self._exchange(lang)
        if not exchange.takes_rich_values:
            return plain(value)
        return await self._work(_values.pack, value, files.enter_context(exchange.file()), takes_models)

    async def _work(self, function: Callable[..., T], *args: Any) -> T:
        """Runs what takes long for a large value."""
        return await asyncio.to_thread(function, *args)

    async def eval(
        self,
        code: str,
        lang: str = "python",
        *,
        timeout_ms: int | None = None,
        inputs: Any = ABSENT,
        on_output: Callable[[Chunk], object] | None = None,
        typescript: bool = False,
        fresh: bool = False,
        atomic: bool = False,
        changes: bool = False,
        render: bool = False,
        reuse_calls: bool = False,
        stdin: str | None = None,
        images: bool = False,
    ) -> Outcome:
        """Runs a cell. `on_output` gets its output as it happens. Ctrl-C, or cancelling the task, cancels it."""
        flags = {"typescript": typescript, "fresh": fresh, "atomic": atomic, "changes": changes, "render": render}
        params = {"lang": lang, "code": code, "timeout_ms": timeout_ms, "stream": bool(on_output), **flags}
        params.update(reuse_calls=reuse_calls, stdin=stdin, images=images)
        request = Request()
        files = ExitStack()
        try:
            if inputs is not ABSENT:
                params["inputs"] = await self._pack(inputs, lang, files)
            outcome = read(Outcome, await self._run("eval", params, request, on_output))
        except NodeLostError as loss:
            hint = "All variables are gone. The cell may have run, and was not run again. Go on in a new session."
            error = CellError("KernelDied", str(loss), hint=hint)
            text = f"KernelDied: {loss}\n{hint}"
            return Outcome(lang, 0, "crashed", "lost", error=error, rendered=text if render else None)
        finally:
            files.close()
        if outcome.finish and is_rich(request):
            await self._work(unpack_finish, outcome)
        return outcome

    async def _run(
        self, method: str, params: dict[str, Any], request: Request, on_output: Callable[[Chunk], object] | None
    ) -> Any:
        """Runs a cell or a command, and cancels it if the caller stops waiting."""
        try:
            self._running.add(request)
            await self._start(method, params, request)
            result = await self._result(request, on_output)
        except BaseException:
            self._server._abandon(request)
            self._server._send("cancel", {"id": request.number, "abandon": True})
            raise
        finally:
            self._running.discard(request)
        if request.dropped:
            note = f"The last {request.dropped} characters were not streamed: `on_output` was too slow."
            result["notes"].append(note)
        return result

    async def exec(
        self,
        argv: Sequence[str | os.PathLike[str]] | str | None = None,
        *,
        command: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        timeout_ms: int | None = None,
        on_output: Callable[[Chunk], object] | None = None,
    ) -> CommandOutcome:
        """Runs a command beside the cells: a list is a program with its arguments, and a string is for the shell."""
        if isinstance(argv, str) and command is None:
            argv, command = None, argv
        words = argv if argv is None or isinstance(argv, str) else list(argv)
        params = plain({"argv": words, "command": command, "cwd": cwd, "env": env and dict(env)})
        params.update(timeout_ms=timeout_ms, stream=bool(on_output))
        if isinstance(stdin, str):
            params["stdin"] = stdin
        elif stdin is not None:
            params["stdin_base64"] = base64.b64encode(stdin).decode()
        return read(CommandOutcome, await self._run("exec", params, Request(), on_output))

    async def _await_files(self) -> None:
        if transfer := self._transfer:
            await self._next(transfer)

    async def _in_turn(self, transfer: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """A file crosses in parts, and no other request may come between them."""
        own = Request()
        try:
            with self._server._lock:
                before, self._transfer = self._transfer, own
            if before:
                await self._next(before)
            return await transfer()
        finally:
            with self._server._lock:
                own.reply = {}
                own.wake()
                if self._transfer is own:
                    self._transfer = None

    async def read_file(self, path: str | os.PathLike[str], *, max_bytes: int = 1 << 30) -> bytes:
        """Reads a file with a cell's rights. A failure raises `IoError`, and so does a file of over `max_bytes`."""
        return await self._in_turn(lambda: self._read_parts(path, max_bytes))

    async def _read_parts(self, path: str | os.PathLike[str], max_bytes: int) -> bytes:
        content = io.BytesIO()
        while content.tell() <= max_bytes:
            length = min(FILE_PART_BYTES, max_bytes + 1 - content.tell())
            part = await self._ask("read_file", path=path, offset=content.tell(), length=length)
            if content.write(base64.b64decode(part["base64"])) < length:
                return content.getvalue()
        raise IoError(f"EFBIG: can't read {os.fspath(path)}: it has more than {max_bytes} bytes; raise `max_bytes`")

    async def write_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        """Writes a file with a cell's rights, and makes the folders above it. Text is written as UTF-8."""
        view = memoryview(data.encode() if isinstance(data, str) else data).cast("B")
        await self._in_turn(lambda: self._write_parts(path, view))

    async def _write_parts(self, path: str | os.PathLike[str], view: memoryview) -> None:
        for start in range(0, len(view) or 1, FILE_PART_BYTES):
            part = base64.b64encode(view[start : start + FILE_PART_BYTES]).decode()
            await self._ask("write_file", path=path, base64=part, append=start > 0)

    async def cancel(self) -> None:
        """Cancels the running commands, and the running and queued cells, whose callers get their outcomes."""
        for request in sorted(self._running, key=lambda request: -request.number):
            await self._result(self._server._send("cancel", {"id": request.number}))

    async def reset(self, lang: str | None = None) -> None:
        """Discards the variables of one kernel, or of all."""
        await self._ask("reset", lang=lang)

    async def close(self) -> None:
        """Ends the session's kernels, and the server if that was its own and no fork still uses it.

        Raises `IoError` if the variables could not be saved in `state_dir`. The session is closed all the same.
        """
        await self._await_files()
        if not self._leave.detach():
            return
        unsaved = None
        try:
            await self._result(self._server._send("close", {"session": self.name}))
        except Error as error:
            # Any other means that the session is gone already.
            unsaved = error if isinstance(error, IoError) else None
        finally:
            is_last = forget(self._server, self.name)
        if is_last:
            await self._await_server()
        if unsaved:
            raise unsaved

    async def hello(self) -> dict[str, Any]:
        """The server's `version`, `protocol` and `methods`."""
        return dict(await self._ask("hello"))

    async def sessions(self) -> list[dict[str, Any]]:
        """Each session of the server, with its `name` and running `kernels`."""
        return list((await self._ask("sessions"))["sessions"])

    async def kernels(self) -> list[KernelInfo]:
        """Each kernel, started on trial."""
        return [read(KernelInfo, kernel) for kernel in (await self._ask("kernels"))["kernels"]]

    async def tools(self) -> list[dict[str, Any]]:
        """The definitions of the tools that cells can call."""
        return list((await self._ask("tools"))["tools"])

    async def set_tools(self, tools: Iterable[Tool | Callable[..., Any]]) -> None:
        """Replaces the tools for later cells."""
        offered = as_tools(tools)
        earlier = self._toolbox.functions
        try:
            self._toolbox.add(offered)
            now = self._toolbox.functions
            # A running cell keeps its definitions, such as that a name needs no approval.
            if self._running and any(now[name]._function != old._function for name, old in earlier.items()):
                raise UnsupportedError("a tool's name can't be given to another function while a cell runs")
            await self._ask("set_tools", tools=[tool._spec for tool in offered])
        except Error:
            self._toolbox.functions = earlier
            raise

    async def call(self, name: str, args: Any = ABSENT) -> Any:
        """Calls one tool with no cell, under the same rules. A failure raises `ToolError`."""
        data = {} if args is ABSENT else _values.as_plain(args)
        if data is _values.NOT_PLAIN:
            # A server's tool would get the form in which a rich value crosses.
            data = _values.pack(args, takes_models=True)[2] if name in self._toolbox.functions else plain(args)
        request = await self._start("call", {"name": name, "args": data})
        value = (await self._result(request))["value"]
        is_whole = is_rich(request) and isinstance(value, list) and value[:2] == [_values.MARK, "value"]
        return _values.unpack(value[2]) if is_whole else value

    async def instructions(self, lang: str = "python", *, max_chars: int | None = None) -> str:
        """Text for a model's prompt: how to use the kernel, its limits, and the tools."""
        return str((await self._ask("instructions", lang=lang, max_chars=max_chars))["text"])

    async def inspect(self, lang: str = "python") -> list[Variable]:
        """The user's variables, sorted."""
        return [read(Variable, variable) for variable in (await self._ask("inspect", lang=lang))["variables"]]

    async def get(self, name: str, lang: str = "python") -> Any:
        """One variable: plain data, or from Python a rich value."""
        exchange = await self._exchange(lang)
        if not exchange.takes_rich_values:
            return (await self._ask("get", name=name, lang=lang))["value"]
        with exchange.file() as file:
            data = (await self._ask("get", name=name, lang=lang, rich=True, file=file and file.name))["value"]
            return await self._work(_values.unpack, data, file)

    async def set(self, name: str, value: Any, lang: str = "python") -> None:
        """Assigns plain data to a variable, or in Python a rich value."""
        await self._set(name, value, lang)

    async def _set(self, name: str, value: Any, lang: str, takes_models: bool = False) -> None:
        with ExitStack() as files:
            data = await self._pack(value, lang, files, takes_models)
            await self._result(await self._start("set", {"name": name, "value": data, "lang": lang}))

    async def copy(self, name: str, from_lang: str, to_lang: str) -> None:
        """Copies a variable of plain data from one kernel to another."""
        await self._ask("copy", name=name, to=to_lang, **{"from": from_lang})

    async def snapshot(self, path: str | os.PathLike[str], lang: str = "python") -> Saved:
        """Saves the variables in a file on the server's machine."""
        return read(Saved, await self._ask("snapshot", path=path, lang=lang))

    async def restore(self, path: str | os.PathLike[str], lang: str = "python", *, replace: bool = False) -> Restored:
        """Brings a snapshot's variables back, which runs code from it. With `replace`, the others go."""
        return read(Restored, await self._ask("restore", path=path, lang=lang, replace=replace))

    async def fork(
        self,
        *,
        name: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        private: bool = False,
        files: bool = False,
    ) -> AsyncSession:
        """A new session on the same server, which begins with this one's variables, options and tools.

        A `private` one has its own `TMPDIR` and random state, and in a sandbox is confined to its `cwd`.
        With `files` it is private, and works in a copy of the folder, which `merge` brings home.
        """
        fork = object.__new__(type(self))
        fork._join(self._server, name, Toolbox(self._toolbox.functions, self._toolbox.approver))
        fork._is_kept = self._is_kept and bool(name)
        try:
            params = {"into": fork.name, "cwd": plain(cwd), "private": private, "temporary": self._is_kept and not name}
            fork._opening = await self._start("fork", {**params, "files": files})
            fork.skipped = [read(Skipped, each) for each in (await fork._result(fork._opening))["skipped"]]
        except BaseException:
            fork._leave()
            raise
        return fork

    async def merge(self) -> Merged:
        """Applies the files that this fork has changed to its parent's folder: all, or with `ConflictError` none."""
        return read(Merged, await self._ask("merge"))

    async def undo(self, cells: int = 1) -> Undone:
        """Takes back the latest cells, with their files and Python's variables. It needs the option `history`."""
        return read(Undone, await self._ask("undo", cells=cells))

    async def redo(self) -> Undone:
        """Brings back what the last `undo` took."""
        return read(Undone, await self._ask("redo"))

    async def export(self, path: str | os.PathLike[str]) -> int:
        """Writes the cells as a notebook, Markdown or a script, relative to `cwd`. Returns their number."""
        return int((await self._ask("export", path=path))["cells"])


def is_rich(request: Request) -> bool:
    return isinstance(request.reply, dict) and request.reply["is_rich"]


def unpack_finish(outcome: Outcome) -> None:
    if finish := outcome.finish:
        try:
            args = _values.unpack(finish.args)
            finish.args, finish.kwargs = list(args), _values.unpack(finish.kwargs)
        except NotTransferableError as fault:
            # The cell has run, and its outcome must not be lost.
            outcome.finish = None
            outcome.status = "error"
            outcome.error = CellError("ToolError", f"the arguments of {finish.name} did not arrive: {fault}")
            if outcome.rendered is not None:
                outcome.rendered += f"\nToolError: {outcome.error.message}"


def forget(server: Server, name: str) -> bool:
    """Returns whether that was the last session of a private server, which then ends."""
    server._toolboxes.pop(name, None)
    if is_last := server._is_private and not server._toolboxes and server._owner == os.getpid():
        server._fail(UnknownSessionError("the session is closed; open a new one"))
    return is_last


def leave(server: Server, name: str) -> None:
    """Closes a session without waiting, as when it is collected."""
    with suppress(Error):
        server._send("close", {"session": name})
    forget(server, name)
