"""A local sandbox for deepagents, and an `eval` tool in it. It needs the extra `evalcell[deepagents]`."""

from __future__ import annotations

import inspect
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain.tools import ToolRuntime
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from ._backend import PARAMETERS, AgentTool, Backend, describe, with_notes
from ._errors import Error
from ._protocol import CommandOutcome, ModelImage
from ._sync import finish

__all__ = ["Sandbox", "tool"]

COMMAND_SECONDS = 120
ARTIFACTS = ("/large_tool_results/", "/conversation_history/", "/blobs/")
PATH_METHODS = [start + name for name in ("ls", "read", "write", "edit", "grep", "glob") for start in ("", "a")]
# How long a cell waits for one that the model asked for before it, and that may never come.
ARRIVAL_SECONDS = 1
# LangChain fills the parameter in by its type, which must not be optional.
NO_RUNTIME: Any = None
FAULTS = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
    ValueError: "invalid_path",
}


class Sandbox(BaseSandbox):
    """A `BaseSandbox` with the options of a `Session`. It is sandboxed in `cwd`, unless `sandbox=False`."""

    def __init__(self, **options: Any) -> None:
        self._backend = Backend(options)
        self._id = f"evalcell-{uuid.uuid4().hex}"
        self._artifacts: str | None = None
        self._making = threading.Lock()
        for name in PATH_METHODS:
            setattr(self, name, self._with_real_path(getattr(self, name)))

    def _real_path(self, path: Any) -> Any:
        """deepagents keeps large results in folders at the root. Here those are in a temporary folder."""
        if not (isinstance(path, str) and f"{path}/".startswith(ARTIFACTS)):
            return path
        with self._making:
            self._artifacts = self._artifacts or self.execute("mktemp -d").output.strip()
        return self._artifacts + path

    def _with_real_path(self, method: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(method)
        # The base class would search the whole machine.
        default = self._backend.options["cwd"] if "glob" in method.__name__ else None

        @wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            name = "file_path" if "file_path" in signature.parameters else "path"
            given = bound.arguments.get(name)
            bound.arguments[name] = default if default and given in (None, "/") else self._real_path(given)
            return method(*bound.args, **bound.kwargs)

        return call

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the kernels and all that commands left running. The folder stays."""
        if self._artifacts and not self._backend.is_closed:
            with suppress(Error, OSError):
                finish(self._backend.exec(["rm", "-rf", "--", self._artifacts], COMMAND_SECONDS, is_blocking=True))
        finish(self._backend.close(is_blocking=True))

    @property
    def id(self) -> str:
        return self._id

    def _seconds(self, timeout: int | None) -> int | None:
        return COMMAND_SECONDS if timeout is None and "timeout_ms" not in self._backend.options else timeout

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return response(finish(self._backend.exec(command, self._seconds(timeout), is_blocking=True)))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Cancelling it ends the command, which the base class's thread would not."""
        return response(await self._backend.exec(command, self._seconds(timeout)))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        def upload(path: str, content: bytes) -> FileUploadResponse:
            try:
                finish(self._backend.write(self._real_path(absolute(path)), content, is_blocking=True))
            except (OSError, ValueError) as error:
                return FileUploadResponse(path, error=FAULTS.get(type(error), str(error)))
            return FileUploadResponse(path)

        return [upload(*file) for file in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        def download(path: str) -> FileDownloadResponse:
            try:
                real = self._real_path(absolute(path))
                return FileDownloadResponse(path, finish(self._backend.read(real, is_blocking=True)))
            except (OSError, ValueError) as error:
                return FileDownloadResponse(path, error=FAULTS.get(type(error), str(error)))

        return [download(path) for path in paths]


def absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("deepagents takes only absolute paths")
    return path


def response(outcome: CommandOutcome) -> ExecuteResponse:
    gap = "\n" * bool(outcome.stderr and outcome.stdout[-1:].strip())
    code = outcome.exit_code if outcome.exit_code is not None else 124 if outcome.status == "timeout" else 137
    is_cut = bool(outcome.omitted.stdout or outcome.omitted.stderr)
    return ExecuteResponse(with_notes(outcome.stdout + gap + outcome.stderr, outcome), code, is_cut)


class CallOrder:
    """Runs the cells of one message in the model's order, though the agent gives each call a thread."""

    def __init__(self, tool_name: str) -> None:
        self.tool_name = tool_name
        self.changed = threading.Condition()
        self.running: set[str] = set()
        self.ended: deque[str] = deque(maxlen=1000)

    @contextmanager
    def turn(self, runtime: ToolRuntime | None) -> Iterator[None]:
        own = runtime and runtime.tool_call_id or ""
        messages = runtime.state.get("messages", []) if runtime and isinstance(runtime.state, dict) else []
        calls: Any = next((each.tool_calls for each in reversed(messages) if getattr(each, "tool_calls", None)), [])
        ids = [call["id"] for call in calls if call["name"] == self.tool_name]
        earlier = set(ids[: ids.index(own)] if own in ids else ())
        with self.changed:
            self.running.add(own)
            self.changed.notify_all()
            self.changed.wait_for(lambda: earlier <= {*self.running, *self.ended}, ARRIVAL_SECONDS)
            self.changed.wait_for(lambda: not earlier & self.running)
        try:
            yield
        finally:
            with self.changed:
                self.running.discard(own)
                self.ended.append(own)
                self.changed.notify_all()


def tool(sandbox: Sandbox, tools: Sequence[BaseTool | Callable[..., Any]] = (), *, name: str = "eval") -> BaseTool:
    """An `eval` tool in `sandbox`, whose cells can call `tools` as functions.

    Such calls pass by the agent's middleware, so leave out any tool that `interrupt_on` guards.
    """
    given = [each if isinstance(each, BaseTool) else as_tool(each) for each in tools]

    def offered(is_blocking: bool) -> list[AgentTool]:
        def define(each: BaseTool) -> AgentTool:
            is_async = not is_blocking or (isinstance(each, StructuredTool) and each.func is None)
            schema = convert_to_openai_tool(each)["function"]["parameters"]
            return AgentTool(each.name, each.description, schema, each.ainvoke if is_async else each.invoke)

        return [define(each) for each in given]

    for_threads, for_loops = offered(True), offered(False)

    order = CallOrder(name)

    def run_cell(code: str, lang: str = "python", runtime: ToolRuntime = NO_RUNTIME) -> Any:
        with order.turn(runtime):
            return content(*finish(sandbox._backend.eval(code, lang, for_threads, is_blocking=True)))

    async def await_cell(code: str, lang: str = "python", runtime: ToolRuntime = NO_RUNTIME) -> Any:
        return content(*await sandbox._backend.eval(code, lang, for_loops))

    # With a function's own schema, arguments that don't fit are an error for the model to read.
    made = StructuredTool.from_function(run_cell, await_cell, name=name, description=describe(for_threads))
    for key, field in getattr(made.args_schema, "model_fields", {}).items():
        field.json_schema_extra = PARAMETERS["properties"].get(key)
    return made


def content(text: str, images: list[ModelImage]) -> Any:
    pictures = [{"type": "image", "base64": image.base64, "mime_type": image.mime_type} for image in images]
    return [{"type": "text", "text": text}, *pictures] if pictures else text
