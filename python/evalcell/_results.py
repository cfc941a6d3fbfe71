"""What the server sends, as records. `docs/outcomes.md` has the meaning of each field."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


def read(kind: type[T], fields: dict[str, Any]) -> T:
    """Ignores the fields that a later server adds."""
    return kind(**{name: fields[name] for name in kind.__annotations__ if name in fields})


@dataclass
class Value:
    """A cell's last expression. `json` is the value itself if `has_json`, and else None."""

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
    """A loss of the variables that no earlier outcome told of."""

    reason: str


@dataclass
class Omitted:
    """How many bytes the bounds cut."""

    stdout: int = 0
    stderr: int = 0
    value: int = 0


@dataclass
class CallRecord:
    """One tool call. `status` is `ok`, `failed`, `refused`, `unsettled` or `reused`."""

    name: str
    status: str
    kind: str | None
    message: str | None
    duration_ms: float
    code: Any = None


@dataclass
class Finish:
    """The finisher that ended a cell."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass
class Changes:
    """What a cell did to the kernel's names."""

    added: list[str]
    rebound: list[str]
    removed: list[str]


@dataclass
class Spill:
    """The files of cut streams, on the server's machine."""

    stdout: str | None = None
    stderr: str | None = None


@dataclass
class Outcome:
    """How a cell ended, and what it left.

    `status` is `ok`, `error`, `timeout`, `cancelled`, `limit` or `crashed`, and `state` is `kept`,
    `rolled_back` or `lost`.
    """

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
    calls: list[CallRecord] = field(default_factory=list)
    finish: Finish | None = None
    changes: Changes | None = None
    spill: Spill | None = None
    rendered: str | None = None
    duration_ms: float = 0.0


PARTS = {
    "restarted": Restarted,
    "omitted": Omitted,
    "error": CellError,
    "finish": Finish,
    "changes": Changes,
    "spill": Spill,
}


def read_outcome(fields: dict[str, Any]) -> Outcome:
    parts: dict[str, Any] = {name: read(kind, fields[name]) for name, kind in PARTS.items() if fields.get(name)}
    if value := fields.get("value"):
        parts["value"] = Value(value["text"], value.get("json"), "json" in value)
    return read(Outcome, {**fields, **parts, "calls": [read(CallRecord, call) for call in fields["calls"]]})


@dataclass
class Chunk:
    """A piece of output as it happens. `stream` is `stdout` or `stderr`."""

    stream: str
    text: str


@dataclass
class ToolCall:
    """A call that waits for approval."""

    name: str
    args: Any
    session: str
    kernel: str | None
    cell: int | None
    call_id: int


@dataclass
class KernelInfo:
    """A kernel, and whether it can start."""

    name: str
    language: str
    available: bool
    version: str | None
    path: str | None
    reason: str | None
    capabilities: list[str]


@dataclass
class Variable:
    """One of the user's names."""

    name: str
    type: str
    preview: str


@dataclass
class Skipped:
    """A variable that a snapshot, a restore or a fork left out."""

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
    """What a restore brought back."""

    restored: list[str]
    skipped: list[Skipped]
