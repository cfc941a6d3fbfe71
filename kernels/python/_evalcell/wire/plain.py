"""Writes plain data as JSON, at a cost set by the limit and not by the value."""

from __future__ import annotations

import sys
from os import PathLike, fsdecode

from ..hint_types import Any
from . import wire

quote = wire.quote

MAX_DEPTH = 100
MIN_INTEGER = -(2**63)
END_OF_INTEGERS = 2**64
INFINITY = float("inf")
SCALARS = (int, float, bool, type(None))
# As the item of a fault, it is in no container, and so the fault is the container's own.
NOWHERE = object()


class NotPlainError(Exception):
    """`what` is such as `NaN`, and `path` has the keys that lead to it."""

    def __init__(self, item: object = None, what: str = "") -> None:
        self.item = item
        self.what = what
        self.path: list[object] = []

    def found_in(self, container: Any, members: Any) -> None:
        self.path[:0] = [key for key, member in members if member is self.item][:1]
        self.item = container


class TooLargeError(Exception):
    pass


def dumps(value: object, limit: int, is_call: bool = False, is_exact: bool = False) -> str:
    """`limit` counts characters; the host checks the bytes. In a call, dates, times and paths go as text.

    With `is_exact`, a tuple or a subclass is not plain, since it would arrive as another type.
    """
    room = limit

    def write(item: Any, depth: int) -> str:
        nonlocal room
        # Going by the true type, and the base class's methods, runs none of the user's code.
        kind = type(item)
        if kind is int and MIN_INTEGER <= item < END_OF_INTEGERS:
            text = f"{item}"
        elif is_exact and kind not in (str, list, dict, *SCALARS) and not is_wide_scalar(kind):
            raise NotPlainError(item)
        elif issubclass(kind, str):
            if str.__len__(item) > room:
                raise TooLargeError
            text = quote(item)
        elif issubclass(kind, (list, tuple, dict)):
            if depth == MAX_DEPTH:
                raise NotPlainError(item, f"circular, or more than {MAX_DEPTH} deep")
            base: Any = dict if issubclass(kind, dict) else list if issubclass(kind, list) else tuple
            room -= base.__len__(item) + 1
            if room < base.__len__(item):
                raise TooLargeError
            try:
                if base is dict:
                    return "{" + ",".join([pair(key, inner, depth + 1) for key, inner in items(item)]) + "}"
                return "[" + ",".join([write(inner, depth + 1) for inner in base.__iter__(item)]) + "]"
            except NotPlainError as fault:
                if is_call:
                    fault.what = fault.what or name_of(fault.item)
                    fault.found_in(item, items(item) if base is dict else enumerate(base.__iter__(item)))
                raise
        elif is_call and kind not in SCALARS and (converted := as_text(item)) is not None:
            text = quote(converted)
        else:
            text = scalar(item)
        room -= len(text)
        if room < 0:
            raise TooLargeError
        return text

    def pair(key: object, item: Any, depth: int) -> str:
        if not issubclass(type(key), str):
            raise NotPlainError(NOWHERE, f"a dict with a key of type {type(key).__name__}")
        return write(key, depth) + ":" + write(item, depth)

    try:
        return write(value, 0)
    except RuntimeError:
        # A thread changed a dict meanwhile, or the cell left little room to recurse.
        raise NotPlainError(NOWHERE, "changing, or too deep") from None


def is_wide_scalar(kind: type) -> bool:
    """Whether it is one of NumPy's that acts as a plain value does."""
    return kind.__module__ == "numpy" and kind.__name__ in ("bool", "bool_", "int64", "float64", "str_")


def as_text(item: Any) -> str | None:
    if "datetime" in sys.modules:
        module = sys.modules["datetime"]
        # pandas' missing time is a date too, and is not equal to itself.
        kinds: Any = (getattr(module, "date", ()), getattr(module, "time", ()))
        if isinstance(item, kinds) and item == item:
            return str(item.isoformat())
    return fsdecode(item) if isinstance(item, PathLike) else None


def name_of(item: Any) -> str:
    """For a message, such as `NaN` or `a set`."""
    kind = type(item).__name__
    if isinstance(item, float) or type(item).__module__ == "numpy" and kind.startswith("float"):
        return "NaN" if item != item else "infinite"
    return "an int of over 64 bits" if isinstance(item, int) else f"of type {kind}"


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
        if MIN_INTEGER <= int.__int__(item) < END_OF_INTEGERS:
            return int.__repr__(item)
    elif issubclass(kind, float):
        if -INFINITY < float.__float__(item) < INFINITY:
            return float.__repr__(item)
    elif kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic) and item.dtype.kind in "biuf":
        native = item.item()
        if type(native) is not kind and -INFINITY < native < INFINITY:
            return scalar(native)
    raise NotPlainError(item)
