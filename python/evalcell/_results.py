"""Reads what the server sends as the records of `_protocol`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from . import _protocol

T = TypeVar("T")


@dataclass
class Chunk:
    """A piece of output as it happens. `stream` is `stdout` or `stderr`."""

    stream: str
    text: str


@cache
def parts_of(kind: type) -> dict[str, Any]:
    """Each field's name, with the record that it holds, or else None."""
    words = {name: re.findall(r"\b(?!Any|None)[A-Z]\w+", hint) for name, hint in kind.__annotations__.items()}
    return {name: getattr(_protocol, found[0]) if found else None for name, found in words.items()}


def read(kind: type[T], data: dict[str, Any]) -> T:
    """Ignores the fields that a later server adds."""
    fields = {"has_json": "json" in data} if kind is _protocol.Value else {}
    for name, part in parts_of(kind).items():  # type: ignore[arg-type]
        if name in data:
            value = data[name]
            if part and value is not None:
                value = [read(part, each) for each in value] if isinstance(value, list) else read(part, value)
            fields[name] = value
    return kind(**fields)
