"""Why a request could not run. A cell that ran and failed is an outcome, not an exception."""

from __future__ import annotations

import errno
from typing import Any


class Error(Exception):
    """A request could not run. `kind` is its category, as `evalcell serve` names it."""

    kind = "unknown"


class InvalidParamsError(Error):
    """An option or parameter has an unknown name or a bad value."""

    kind = "invalid_params"


class UnknownKernelError(Error):
    """No kernel has that name."""

    kind = "unknown_kernel"


class KernelUnavailableError(Error):
    """The kernel's interpreter is missing."""

    kind = "kernel_unavailable"


class StartFailedError(Error):
    """The interpreter or an MCP server ran, but did not become ready."""

    kind = "start_failed"


class UnknownSessionError(Error):
    """The session is closed."""

    kind = "unknown_session"


class SessionExistsError(Error):
    """The server has a session of that name."""

    kind = "session_exists"


class TooManyError(Error):
    """A queue is full, or the server runs as many kernels as it may."""

    kind = "too_many"


class StateLostError(Error):
    """The variables that were to be read are gone."""

    kind = "state_lost"


class UnknownVariableError(Error):
    """The kernel has no variable of that name."""

    kind = "unknown_variable"


class NotTransferableError(Error):
    """A value is not plain data, or could not be read or written in time."""

    kind = "not_transferable"


class BadSnapshotError(Error):
    """A snapshot is damaged, or from a newer release."""

    kind = "bad_snapshot"


class IoError(Error):
    """A file could not be read or written."""

    kind = "io"

    @property
    def errno(self) -> int | None:
        """The system's number for the failure of a command or a file call, such as `errno.ENOENT`."""
        name = str(self).partition(":")[0]
        return getattr(errno, name, None) if name.startswith("E") else None


class UnsupportedError(Error):
    """This kernel can't do what was asked."""

    kind = "unsupported"


class SandboxUnavailableError(Error):
    """The system can't enforce the sandbox, so nothing ran."""

    kind = "sandbox_unavailable"


class ServerError(Error):
    """The server is missing, or has ended, and its sessions with it. The message has its stderr's tail."""

    kind = "server"


class NothingToUndoError(Error):
    """The history has too few cells, or no undo to redo."""

    kind = "nothing_to_undo"


class ConflictError(Error):
    """A fork and its parent have changed the same file, so nothing was merged."""

    kind = "conflict"


class ToolError(Error):
    """A tool call failed. `Session.call` raises it, and a tool can, to say more than its message.

    `code` is the tool's own category, `refused` says that it changed nothing, and `fatal` ends the cell.
    """

    kind = "failed"

    def __init__(self, message: str, *, code: Any = None, refused: bool = False, fatal: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.refused = refused
        self.fatal = fatal


class NodeLostError(StateLostError):
    """The machine of the server has gone, which a cluster expects."""


BY_KIND = {kind.kind: kind for kind in Error.__subclasses__()}


def from_reply(fault: dict[str, Any]) -> Error:
    data = fault.get("data") or {}
    message = str(fault.get("message"))
    kind = data.get("kind", Error.kind)
    error = ToolError(message, code=data["code"]) if "code" in data else BY_KIND.get(kind, Error)(message)
    error.kind = kind
    return error
