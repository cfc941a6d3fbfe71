"""A sandboxed workspace for Pydantic AI, and an `eval` tool in it. It needs the extra `evalcell[pydantic-ai]`."""

from __future__ import annotations

import base64
import math
import os
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydantic_ai import BinaryContent, RunContext, Tool, ToolDenied, ToolReturn, workspaces
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, UsageLimitExceeded, UserError
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.toolsets import FunctionToolset
from pydantic_ai.workspaces import CommandResult, FileEntry, WorkspaceRef

from ._backend import PARAMETERS, AgentTool, Backend, describe, with_notes
from ._errors import SandboxUnavailableError, ServerError, ToolError, UnknownSessionError
from ._sync import finish

__all__ = ["Workspace", "toolset"]

# The open workspaces of this process, by the ids in their refs.
backends: weakref.WeakValueDictionary[str, Backend] = weakref.WeakValueDictionary()


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (SandboxUnavailableError, ServerError, UnknownSessionError) as error:
        raise workspaces.WorkspaceUnavailableError(str(error)) from error


class Commands:
    """The part of a backend that runs commands. From it, Pydantic AI derives the calls that list and remove files."""

    def __init__(self, backend: Backend | None, ref: WorkspaceRef) -> None:
        self._found = backend
        self._ref = ref

    @property
    def _backend(self) -> Backend:
        if not self._found:
            raise UnknownSessionError("that workspace has been closed, or belongs to another process")
        return self._found

    @property
    def ref(self) -> WorkspaceRef | None:
        """It is None until the first use."""
        return None if self._found and not self._found.opened else self._ref

    async def working_dir(self) -> str:
        with translated():
            await self._backend.session()
            return str(self._backend.options["cwd"])

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("give a string with shell=True, or a list of arguments without it")
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError("timeout must be a positive number of seconds, or None")
        with translated():
            if not os.path.isdir(self._backend.options["cwd"]):
                raise UnknownSessionError("the workspace's folder is gone")
            outcome = await self._backend.exec(command, timeout, env=env)
        output = {"stdout": outcome.stdout, "stderr": with_notes(outcome.stderr, outcome)}
        if outcome.status == "timeout":
            raise workspaces.WorkspaceTimeoutError(outcome.notes[0], **output)
        if outcome.omitted.stdout or outcome.omitted.stderr:
            limit = self._backend.options["max_stdout_bytes" if outcome.omitted.stdout else "max_stderr_bytes"]
            raise workspaces.WorkspaceOutputLimitError(f"the command printed over {limit} bytes", limit=limit, **output)
        # One that was ended for its memory has no code of its own.
        return CommandResult(exit_code=137 if outcome.exit_code is None else outcome.exit_code, **output)


class Workspace(Commands):
    """A `WorkspaceBackend` with the options of a `Session`. It is sandboxed in `cwd`, unless `sandbox=False`.

    It lasts from run to run, until it is closed or dropped. With a `ref`, it joins an open one of this process.
    """

    def __init__(self, *, ref: WorkspaceRef | None = None, **options: Any) -> None:
        if ref is None:
            ref = WorkspaceRef(provider="evalcell", id=uuid.uuid4().hex)
            backend = backends[ref.id] = Backend(options)
            super().__init__(backend, ref)
        else:
            super().__init__(backends.get(ref.id), ref)
        self._shell = workspaces.Workspace(Commands(self._found, ref))

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Workspace:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Ends the kernels and all that commands left running. The folder stays."""
        if self._found:
            finish(self._found.close(is_blocking=True))

    async def aclose(self) -> None:
        """Like `close`, for async code."""
        if self._found:
            await self._found.close()

    async def read_bytes(self, path: str) -> bytes:
        with translated():
            return await self._backend.read(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        with translated():
            await self._backend.write(path, data)

    async def stat(self, path: str) -> FileEntry:
        return await self._shell.stat(path)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        return await self._shell.list_dir(path)

    async def make_dir(self, path: str) -> None:
        await self._shell.make_dir(path)

    async def remove(self, path: str) -> None:
        await self._shell.remove(path)

    async def exists(self, path: str) -> bool:
        return await self._shell.exists(path)


def toolset(workspace: Workspace | None = None, *, name: str = "eval") -> FunctionToolset[Any]:
    """An `eval` tool in `workspace`, or else in the run's. In its cells, the agent's other tools are functions."""

    async def run_cell(context: RunContext[Any], code: str, lang: str = "python") -> Any:
        place = workspace or context.workspace.backend
        if not isinstance(place, Workspace):
            raise UserError("give an evalcell Workspace to `toolset`, or to the run as `workspace=`")
        if context.workspace.read_only and context.workspace.backend is place:
            return "The cell did not run: the workspace is read-only."
        tools = [
            AgentTool(each.name, each.description, each.parameters_json_schema, partial(call, context, each.name))
            for each in context.tools.values()
            if each.name != context.tool_name and each.kind in ("function", "unapproved")
        ]
        with translated():
            text, images = await place._backend.eval(code, lang, tools)
        pictures = [BinaryContent(base64.b64decode(image.base64), media_type=image.mime_type) for image in images]
        return [text, *pictures] if pictures else text

    tool = Tool(run_cell, name=name, description=describe(None), takes_ctx=True, sequential=True)
    tool.function_schema.json_schema = PARAMETERS
    return FunctionToolset([tool], id=f"evalcell-{name}")


async def call(context: RunContext[Any], name: str, arguments: dict[str, Any]) -> Any:
    """The agent's own manager makes the call, so its validation, hooks and approvals apply."""
    assert context.tool_manager
    try:
        result = await context.tool_manager.handle_call(ToolCallPart(name, arguments), wrap_validation_errors=False)
    except (ApprovalRequired, CallDeferred):
        raise ToolError(f"`{name}` needs an approval, so call it directly and not from code", refused=True) from None
    except UsageLimitExceeded as error:
        raise ToolError(str(error), fatal=True) from None
    if isinstance(result, ToolDenied):
        raise ToolError(result.message, refused=True)
    return result.return_value if isinstance(result, ToolReturn) else result
