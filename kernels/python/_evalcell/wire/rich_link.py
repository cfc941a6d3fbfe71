"""Rich values, for a session whose client is the Python package. Their codec loads only when one comes or goes."""

from __future__ import annotations

from .. import imports
from . import plain, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

mark: str = wire.current.config.get("rich_mark") or ""
# Each is a `via`, a space and a tool's name.
takers: set[str] = set()


def is_taken_by(via: str, name: str) -> bool:
    return bool(mark) and (via == "finisher" or f"{via} {name}" in takers)


def codec() -> Any:
    with imports.Standard():
        if TYPE_CHECKING:
            from evalcell._rich import rich_files
        else:
            from .._rich import rich_files
    return rich_files


def dumps(value: object, limit: int, file: str | None = None, is_call: bool = True) -> str:
    """Plain data stays as it is. The error's `path` and `what` say what can't be written."""
    try:
        if mark not in (text := plain.dumps(value, limit, is_exact=True)):
            return text
    except plain.NotPlainError:
        pass
    except plain.TooLargeError:
        if not file:
            raise
    files = codec()
    try:
        return str(files.dumps(value, mark, limit, file, is_call))
    except files.rich.TooLargeError:
        raise plain.TooLargeError from None
    except files.rich.RefusalError as refusal:
        fault = plain.NotPlainError(None, refusal.what)
        fault.path = refusal.path
        raise fault from None


def load(data: Any) -> Any:
    """What the client sent. It wraps the whole of a value that has a rich one anywhere."""
    if mark and type(data) is list and data[:1] == [mark]:
        return codec().load(data, mark)
    return data
