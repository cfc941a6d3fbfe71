"""Writes plain data as JSON, at a cost set by the limit and not by the value."""

from __future__ import annotations

import sys

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

quote = wire.quote

MAX_DEPTH = 100
INFINITY = float("inf")


class NotPlainError(Exception):
    pass


class TooLargeError(Exception):
    pass


def dumps(value: object, limit: int) -> str:
    """`limit` counts characters; the host checks the bytes."""
    room = limit

    def write(item: Any, depth: int) -> str:
        nonlocal room
        # Going by the true type, and the base class's methods, runs none of the user's code.
        kind = type(item)
        if issubclass(kind, str):
            if str.__len__(item) > room:
                raise TooLargeError
            text = quote(item)
        elif issubclass(kind, (list, tuple, dict)):
            if depth == MAX_DEPTH:
                raise NotPlainError
            base: Any = dict if issubclass(kind, dict) else list if issubclass(kind, list) else tuple
            room -= base.__len__(item) + 1
            if room < base.__len__(item):
                raise TooLargeError
            if base is dict:
                return "{" + ",".join([pair(key, inner, depth + 1) for key, inner in items(item)]) + "}"
            parts = [write(inner, depth + 1) for inner in base.__iter__(item)]
            return "[" + ",".join(parts) + "]"
        else:
            text = scalar(item)
        room -= len(text)
        if room < 0:
            raise TooLargeError
        return text

    def pair(key: object, item: Any, depth: int) -> str:
        if not issubclass(type(key), str):
            raise NotPlainError
        return write(key, depth) + ":" + write(item, depth)

    try:
        return write(value, 0)
    except RuntimeError:
        # A thread changed a dict meanwhile, or the cell left little room to recurse.
        raise NotPlainError from None


def items(mapping: Any) -> Any:
    # An OrderedDict keeps its order apart from the dict beneath it.
    ordered: Any = getattr(sys.modules.get("collections"), "OrderedDict", dict)
    return (ordered if issubclass(type(mapping), ordered) else dict).items(mapping)


def scalar(item: Any) -> str:
    kind = type(item)
    if item is None:
        return "null"
    if kind is bool:
        return "true" if item else "false"
    if issubclass(kind, int):
        if -(2**63) <= int.__int__(item) < 2**64:
            return int.__repr__(item)
    elif issubclass(kind, float):
        if -INFINITY < float.__float__(item) < INFINITY:
            return float.__repr__(item)
    elif kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic) and item.dtype.kind in "biuf":
        native = item.item()
        if type(native) is not kind:
            return scalar(native)
    raise NotPlainError
