"""The exception of a failed tool call."""

from __future__ import annotations


class ToolError(Exception):
    """A tool call failed. `kind` says how, and `code` is the tool's own category, if it gave one."""

    __module__ = "builtins"
    # The option whose limit the call met.
    limit: str | None = None

    def __init__(self, message: str = "", kind: str = "failed", code: object = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code
        self.message = message
