"""Writes plain data as JSON, at a cost set by the limit and not by the value."""

from __future__ import annotations

import sys
from _json import encode_basestring as quote

MAX_DEPTH = 100
INFINITY = float("inf")


class NotPlainError(Exception):
    pass


class TooLargeError(Exception):
    pass


def dumps(value: object, limit: int) -> str:
    """`limit` counts characters; the host checks the bytes."""
    room = limit

    def write(item: object, depth: int) -> str:
        nonlocal room
        # Going by the true type, and the base class's methods, runs none of the user's code.
        kind = type(item)
        if issubclass(kind, str):
            if str.__len__(item) > room:  # type: ignore[arg-type]
                raise TooLargeError
            text = quote(item)  # type: ignore[arg-type]
        elif issubclass(kind, (list, tuple, dict)):
            if depth == MAX_DEPTH:
                raise NotPlainError
            room -= 1
            if issubclass(kind, dict):
                return "{" + ",".join([pair(key, inner, depth + 1) for key, inner in items(item)]) + "}"
            parts = []
            for inner in (list if issubclass(kind, list) else tuple).__iter__(item):  # type: ignore[arg-type]
                room -= 1
                parts.append(write(inner, depth + 1))
            return "[" + ",".join(parts) + "]"
        else:
            text = scalar(item)
        room -= len(text)
        if room < 0:
            raise TooLargeError
        return text

    def pair(key: object, item: object, depth: int) -> str:
        if not issubclass(type(key), str):
            raise NotPlainError
        return write(key, depth) + ":" + write(item, depth)

    try:
        return write(value, 0)
    except RuntimeError:
        # A thread changed a dict meanwhile, or the cell left little room to recurse.
        raise NotPlainError from None


def items(mapping: object) -> list[tuple[object, object]]:
    # An OrderedDict keeps its order apart from the dict beneath it.
    ordered = getattr(sys.modules.get("collections"), "OrderedDict", dict)
    return (ordered if issubclass(type(mapping), ordered) else dict).items(mapping)  # type: ignore[arg-type,return-value]


def scalar(item: object) -> str:
    kind = type(item)
    if item is None:
        return "null"
    if kind is bool:
        return "true" if item else "false"
    if issubclass(kind, int):
        if -(2**63) <= int.__int__(item) < 2**64:  # type: ignore[arg-type]
            return int.__repr__(item)
    elif issubclass(kind, float):
        if -INFINITY < float.__float__(item) < INFINITY:  # type: ignore[arg-type]
            return float.__repr__(item)
    elif kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic) and item.dtype.kind in "biuf":  # type: ignore[attr-defined]
        native = item.item()  # type: ignore[attr-defined]
        if type(native) is not kind:
            return scalar(native)
    raise NotPlainError
