"""Puts values in the form that crosses to a kernel, and takes them out of the one that comes back."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from ._errors import IoError, NotTransferableError
from ._plain import MAX_DEPTH, plain

# No data has it by chance, so plain data needs no second look.
MARK = "rich" + os.urandom(6).hex()
MAX_INLINE_BYTES = 96 << 20
SCALARS = {str, int, float, bool, type(None)}
NOT_PLAIN: Any = object()


@dataclass
class Exchange:
    """What a server says of one kernel."""

    takes_rich_values: bool
    folder: str | None
    """For files that it can use, if it shares this machine's."""

    @contextmanager
    def file(self) -> Iterator[IO[bytes] | None]:
        if not self.folder:
            yield None
            return
        import tempfile

        try:
            with tempfile.NamedTemporaryFile(dir=self.folder, prefix="evalcell-") as file:
                yield file
        except OSError as fault:
            raise IoError(f"a temporary file failed ({fault}); check TMPDIR and its free space") from None


def is_exactly_plain(value: Any, depth: int = 0) -> bool:
    """Whether it has no tuple, path or subclass, which plain data has only as a list, a string or its base."""
    kind = type(value)
    if kind is list or kind is dict:
        items = value.values() if kind is dict else value
        return depth < MAX_DEPTH and all(type(item) in SCALARS or is_exactly_plain(item, depth + 1) for item in items)
    return kind in SCALARS or (kind.__module__ == "numpy" and kind.__name__ in ("bool", "bool_", "int64", "float64"))


def as_plain(value: Any) -> Any:
    """NOT_PLAIN if it has to go as a rich value to arrive as itself."""
    if not is_exactly_plain(value):
        return NOT_PLAIN
    try:
        data = plain(value)
    except NotTransferableError:
        return NOT_PLAIN
    return NOT_PLAIN if isinstance(data, list) and data[:1] == [MARK] else data


def pack(value: Any, file: IO[bytes] | None = None, takes_models: bool = False) -> list[Any]:
    from ._rich import rich, rich_files

    try:
        if file is None:
            return [MARK, "value", rich.Writer(MARK, MAX_INLINE_BYTES, takes_models).write(value)]
        rich_files.write(value, MARK, file, takes_models)
        return [MARK, "file", file.name]
    except rich.TooLargeError:
        raise NotTransferableError("the value is too large to cross; pass it through a file") from None
    except rich.RefusalError as refusal:
        place = "".join(f"[{key!r:.80}]" for key in refusal.path[:12])
        raise NotTransferableError(f"value{place} is {refusal.what}, which can't cross; convert it first") from None


def unpack(data: Any, file: IO[bytes] | None = None) -> Any:
    from ._rich import rich, rich_files

    try:
        if file and data == [MARK, "file", None]:
            return rich_files.read(MARK, file)
        return rich.Reader(MARK).read_all(data)
    except ValueError as fault:
        raise NotTransferableError(str(fault)) from None
