"""The sandbox `"evalcell"` for Inspect, and an `eval` tool in it. It needs the extra `evalcell[inspect-ai]`."""

from __future__ import annotations

import errno
import json
import os
import pwd
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import anyio
from inspect_ai import util
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ContentImage, ContentText, execute_tools
from inspect_ai.tool import Tool, ToolCall, ToolDef, ToolParams
from inspect_ai.util import ExecResult, SandboxEnvironment, SandboxEnvironmentLimits, SandboxEnvironmentSpec
from pydantic import BaseModel

from ._backend import PARAMETERS, AgentTool, Backend, describe, with_notes
from ._errors import ServerError, ToolError, UnknownSessionError
from ._plain import plain

__all__ = ["Sandbox", "spec", "tool"]


class Config(BaseModel, frozen=True):
    """Inspect needs a value that can be hashed, so the options are JSON text."""

    options: str


def spec(**options: Any) -> SandboxEnvironmentSpec:
    """For a task's `sandbox`, in place of `"evalcell"`: gives each sample these options of a `Session`."""
    if options.keys() & {"cwd", "state_dir"}:
        raise ValueError("each sample has a new folder of its own, so give no `cwd` or `state_dir`; use its `files`")
    return SandboxEnvironmentSpec("evalcell", Config(options=json.dumps(plain(options))))


@contextmanager
def acting_as(user: str | None) -> Iterator[None]:
    own = os.geteuid()
    if user not in (None, str(own)) and not any(each.pw_name == user and each.pw_uid == own for each in pwd.getpwall()):
        raise util.SandboxUserUnsupportedError(f"the evalcell sandbox can't act as {user!r}, only as the current user")
    try:
        yield
    except (ServerError, UnknownSessionError) as error:
        raise util.SandboxUnavailableError(str(error)) from error


@util.sandboxenv(name="evalcell")
class Sandbox(SandboxEnvironment):
    """One sample's workspace: a new folder, and a sandboxed session in it."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._folder = tempfile.TemporaryDirectory(prefix="evalcell-sample-", ignore_cleanup_errors=True)
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        sizes = {"max_stdout_bytes": limit, "max_stderr_bytes": limit}
        self._backend = Backend({**sizes, **options, "cwd": self._folder.name})

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return Config(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if config is not None and not isinstance(config, Config):
            raise ValueError("the evalcell sandbox reads no file; give its options with evalcell.inspect_ai.spec(...)")
        sandbox = cls(**json.loads(config.options if config else "{}"))
        try:
            await sandbox._backend.session()
        except BaseException:
            await sandbox.close()
            raise
        return {"default": sandbox}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: Any, environments: dict[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        for environment in environments.values():
            await environment.as_type(Sandbox).close()

    async def close(self) -> None:
        """Ends the kernels and all that commands left running, and removes the folder."""
        with anyio.CancelScope(shield=True):
            try:
                await self._backend.close()
            finally:
                await anyio.to_thread.run_sync(self._folder.cleanup)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        if cmd[:2] == ["bash", "--login"]:
            # Inspect's tools ask for this. The machine's profile is not the sample's, and the sandbox can't read it.
            cmd = ["bash", "--noprofile", *cmd[1:]]
        with acting_as(user):
            outcome = await self._backend.exec(cmd, timeout, stdin=input, cwd=cwd, env=env)
        printed = outcome.stdout + outcome.stderr
        if outcome.status == "timeout":
            raise util.SandboxTimeoutError(outcome.notes[0], printed, reason="command")
        if outcome.omitted.stdout or outcome.omitted.stderr:
            raise util.OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, printed)
        if outcome.exit_code == 126 and outcome.stderr == f"evalcell: {cmd[0]}: {os.strerror(errno.EACCES)}\n":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        code = 137 if outcome.exit_code is None else outcome.exit_code
        return ExecResult(code == 0, code, outcome.stdout, with_notes(outcome.stderr, outcome))

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with acting_as(user):
            await self._backend.write(file, contents)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        try:
            with acting_as(user):
                content = await self._backend.read(file, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise util.OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return content.decode() if text else content


def tool(tools: Sequence[Tool | ToolDef] = (), *, name: str = "eval") -> Tool:
    """An `eval` tool in the sample's sandbox, whose cells can call `tools` as functions."""
    definitions = [each if isinstance(each, ToolDef) else ToolDef(each) for each in tools]
    offered = [
        AgentTool(each.name, each.description, each.parameters.model_dump(exclude_none=True), partial(call, each))
        for each in definitions
    ]

    async def run_cell(code: str, lang: str = "python") -> Any:
        with acting_as(None):
            text, images = await util.sandbox().as_type(Sandbox)._backend.eval(code, lang, offered)
        pictures = [ContentImage(image=f"data:{image.mime_type};base64,{image.base64}") for image in images]
        return [ContentText(text=text), *pictures] if pictures else text

    parameters = ToolParams.model_validate(PARAMETERS)
    return ToolDef(run_cell, name, describe(offered), parameters, parallel=False).as_tool()


async def call(definition: ToolDef, arguments: dict[str, Any]) -> Any:
    """Inspect itself makes the call, so that its approvals apply and its log has it."""
    results = []

    @wraps(definition.tool, updated=())
    async def keep_result(**given: Any) -> Any:
        # Inspect would turn the result into text for a model.
        results.append(await definition.tool(**given))
        return results[0]

    watched = ToolDef(keep_result, definition.name, definition.description, definition.parameters)
    request = ChatMessageAssistant(content="", tool_calls=[ToolCall(uuid.uuid4().hex, definition.name, arguments)])
    answer = (await execute_tools([request], [watched])).messages[0]
    if isinstance(answer, ChatMessageTool) and answer.error:
        raise ToolError(
            answer.error.message, code=answer.error.type, refused=answer.error.type in ("approval", "parsing")
        )
    return results[0] if results else answer.text
