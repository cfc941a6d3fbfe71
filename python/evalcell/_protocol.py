"""The protocol's types. `scripts/generate_types.py` writes this file, so don't edit it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, TypedDict

VERSION = 2


@dataclass
class Value:
    """The value of a cell's last expression."""

    text: str
    json: Any = None
    has_json: bool = False


@dataclass
class CellError:
    """Why a cell did not end as `ok`."""

    name: str
    message: str
    traceback: str | None = None
    line: int | None = None
    column: int | None = None
    limit: str | None = None
    hint: str | None = None
    code: Any = None


@dataclass
class Restarted:
    """Reports a loss of variables that no earlier outcome reported."""

    reason: str


@dataclass
class Omitted:
    """How many bytes were cut by the size limits."""

    stdout: int = 0
    stderr: int = 0
    value: int = 0


@dataclass
class CallRecord:
    """The record of one tool call."""

    name: str
    status: str
    duration_ms: float
    kind: str | None = None
    message: str | None = None
    code: Any = None


@dataclass
class Finish:
    """A call of one of the session's `finishers`."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass
class Changes:
    """The variables that a cell added, reassigned or removed."""

    added: list[str]
    rebound: list[str]
    removed: list[str]


@dataclass
class Spill:
    """The files that hold the full text of output that was cut."""

    stdout: str | None = None
    stderr: str | None = None


@dataclass
class FileChanges:
    """The files and links that changed, as sorted paths relative to `cwd`."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    omitted: int = 0


@dataclass
class ModelImage:
    """An image that has been checked, and scaled to a size that models take."""

    mime_type: str
    base64: str


@dataclass
class Outcome:
    """How a cell ended, and what it left."""

    kernel: str
    cell: int
    status: str
    state: str
    restarted: Restarted | None = None
    value: Value | None = None
    stdout: str = ""
    stderr: str = ""
    background: str = ""
    omitted: Omitted = field(default_factory=Omitted)
    error: CellError | None = None
    notes: list[str] = field(default_factory=list)
    displays: list[dict[str, Any]] = field(default_factory=list)
    display_offsets: list[int] = field(default_factory=list)
    stderr_offsets: list[list[int]] = field(default_factory=list)
    exited: bool = False
    calls: list[CallRecord] = field(default_factory=list)
    finish: Finish | None = None
    changes: Changes | None = None
    files: FileChanges | None = None
    spill: Spill | None = None
    duration_ms: float = 0.0
    rendered: str | None = None
    images: list[ModelImage] | None = None


@dataclass
class CommandOutcome:
    """How a command ended, and what it printed."""

    status: str
    stdout: str
    stderr: str
    omitted: Omitted
    notes: list[str]
    duration_ms: float
    exit_code: int | None = None
    signal: int | None = None
    files: FileChanges | None = None
    spill: Spill | None = None


@dataclass
class ToolCall:
    """A call that the client must run or approve."""

    call_id: int
    name: str
    args: Any
    session: str | None = None
    kernel: str | None = None
    cell: int | None = None


@dataclass
class KernelInfo:
    """A kernel that a session knows, and whether it can start."""

    name: str
    language: str
    available: bool
    capabilities: list[str]
    version: str | None = None
    path: str | None = None
    reason: str | None = None


@dataclass
class Variable:
    """One of the user's variables, from `Session::inspect`."""

    name: str
    type: str
    preview: str
    size: str | None = None


@dataclass
class Skipped:
    """A variable that could not be saved, or could not be restored correctly."""

    name: str
    reason: str
    kernel: str | None = None


@dataclass
class Saved:
    """What a snapshot holds."""

    saved: list[str]
    skipped: list[Skipped]


@dataclass
class Restored:
    """What a restore did."""

    restored: list[str]
    skipped: list[Skipped]


@dataclass
class HistoryCell:
    """One cell of a session's history."""

    kernel: str
    cell: int


@dataclass
class Undone:
    """What an undo or a redo did."""

    undone: list[HistoryCell]
    files: list[str]
    not_undone: list[str]
    backup: str | None = None


@dataclass
class Merged:
    """What a merge did to the parent's folder."""

    files: FileChanges
    notes: list[str] = field(default_factory=list)


class SandboxOptions(TypedDict, total=False):
    """What sandboxed kernels may use."""

    read: list[Any] | tuple[str | PathLike[str], ...]
    write: list[Any] | tuple[str | PathLike[str], ...]
    hosts: list[Any] | tuple[str | PathLike[str], ...]
    network: bool
    install: bool


class KernelOptions(TypedDict, total=False):
    """Settings for one kernel, as an entry of the `kernels` option."""

    driver: str | PathLike[str] | None
    command: str | PathLike[str] | list[Any] | tuple[str | PathLike[str], ...] | None
    env: Mapping[str, str | PathLike[str] | None]


class Options(TypedDict, total=False):
    """How a session runs its cells."""

    timeout_ms: int
    deadline_ms: int | None
    grace_ms: int
    start_timeout_ms: int
    idle_timeout_ms: int
    max_source_bytes: int
    max_stdout_bytes: int
    max_stderr_bytes: int
    max_value_bytes: int
    max_display_bytes: int
    max_memory_bytes: int | None
    max_pending_bytes: int
    max_snapshot_bytes: int
    state_dir: str | PathLike[str] | None
    state_fallback: bool
    spill_dir: str | PathLike[str] | None
    max_spill_bytes: int
    max_total_spill_bytes: int | None
    cwd: str | PathLike[str] | None
    enabled_kernels: list[Any] | tuple[str | PathLike[str], ...] | None
    preload: list[Any] | tuple[str | PathLike[str], ...]
    checkpoint: bool
    history: int
    max_history_bytes: int
    out_of_process: bool
    reload_modules: bool
    notebook_output: bool
    finishers: list[Any] | tuple[str | PathLike[str], ...]
    call_log: str | PathLike[str] | None
    parse_json_text: bool
    call_timeout_ms: int
    max_calls: int
    max_concurrent_calls: int
    max_session_calls: int | None
    max_result_bytes: int
    max_total_result_bytes: int
    fatal_budgets: bool
    env: Mapping[str, str | PathLike[str] | None]
    kernels: Mapping[str, KernelOptions]
    worker_command: str | PathLike[str] | list[Any] | tuple[str | PathLike[str], ...] | None
    mcp_servers: Mapping[str, Mapping[str, Any]]
    globals: Mapping[str, Any]
    prelude: Mapping[str, str | PathLike[str]]
    rich_mark: str | PathLike[str] | None
    sandbox: SandboxOptions | bool | None
    protected_files: list[Any] | tuple[str | PathLike[str], ...]
    secret_files: list[Any] | tuple[str | PathLike[str], ...]
    redact: list[Any] | tuple[str | PathLike[str], ...]
