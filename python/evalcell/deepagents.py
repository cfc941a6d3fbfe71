"""A local sandbox for deepagents, and an `eval` tool in it. It needs the extra `evalcell[deepagents]`."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from ._backend import PARAMETERS, AgentTool, Backend, describe, with_notes
from ._protocol import CommandOutcome, ModelImage
from ._sync import finish

__all__ = ["Sandbox", "tool"]

COMMAND_SECONDS = 120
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

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the kernels and all that commands left running. The folder stays."""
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
                finish(self._backend.write(absolute(path), content, is_blocking=True))
            except (OSError, ValueError) as error:
                return FileUploadResponse(path, error=FAULTS.get(type(error), str(error)))
            return FileUploadResponse(path)

        return [upload(*file) for file in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        def download(path: str) -> FileDownloadResponse:
            try:
                return FileDownloadResponse(path, finish(self._backend.read(absolute(path), is_blocking=True)))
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

    def run_cell(code: str, lang: str = "python") -> Any:
        return content(*finish(sandbox._backend.eval(code, lang, for_threads, is_blocking=True)))

    async def await_cell(code: str, lang: str = "python") -> Any:
        return content(*await sandbox._backend.eval(code, lang, for_loops))

    # With a function's own schema, arguments that don't fit are an error for the model to read.
    made = StructuredTool.from_function(run_cell, await_cell, name=name, description=describe(for_threads))
    for key, field in getattr(made.args_schema, "model_fields", {}).items():
        field.json_schema_extra = PARAMETERS["properties"][key]
    return made


def content(text: str, images: list[ModelImage]) -> Any:
    pictures = [{"type": "image", "base64": image.base64, "mime_type": image.mime_type} for image in images]
    return [{"type": "text", "text": text}, *pictures] if pictures else text
