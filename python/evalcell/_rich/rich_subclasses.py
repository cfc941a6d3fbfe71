"""Subclasses of the types that `rich` writes. One that acts unlike its base crosses as itself, or not at all."""

from __future__ import annotations

import collections
import datetime as dates
import pathlib
from collections.abc import Callable, Mapping
from decimal import Decimal
from importlib import import_module
from importlib.util import find_spec
from typing import Any

BASES = (str, int, float, complex, bytes, bytearray, list, tuple, dict, set, frozenset, Decimal)
TIMES = (dates.datetime, dates.date, dates.time, dates.timedelta)
FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str, bool, tuple, collections.Counter)}
# What any class has, and what only changes its looks.
INERT = "module doc dict weakref slots annotations annotate_func annotations_cache orig_bases parameters firstlineno \
    static_attributes classdictcell repr"
INERT_NAMES = {f"__{name}__" for name in INERT.split()}
# These have parts of their own, or are numbers.
OWN_LIBRARIES = ("numpy", "pandas")
# NumPy's scalars that round or overflow sooner than Python's numbers.
NARROW_NUMBERS = ("float16", "float32", "int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64")


def describe(value: Any, is_data: bool) -> tuple[str, Any, Any] | None:
    """Its kind, its plain form and one more part. A TypeError says why it can't cross.

    A tool's argument or result `is_data`, so there an unknown subclass goes as its base, and a path as text.
    """
    kind = type(value)
    if kind in (collections.Counter, collections.OrderedDict):
        return kind.__name__, dict(value), None
    if kind is collections.defaultdict and value.default_factory in (None, *FACTORIES.values()):
        return "defaultdict", dict(value), getattr(value.default_factory, "__name__", None)
    if kind.__bases__ == (tuple,) and hasattr(kind, "_fields") and is_bare_named_tuple(kind):
        return "namedtuple", list(value), [kind.__name__, *kind._fields]
    if not is_data and kind.__module__ == "numpy" and kind.__name__ in NARROW_NUMBERS:
        return "number", value.item(), kind.__name__
    if is_data or kind.__module__.partition(".")[0] in OWN_LIBRARIES:
        return None
    if kind in (pathlib.PosixPath, pathlib.PurePosixPath):
        return "path", str(value), kind is pathlib.PosixPath
    base = next((each for each in kind.__mro__ if each in BASES or each in TIMES), None)
    own = kind.__mro__[: kind.__mro__.index(base)] if base else ()
    differs = any(vars(each).keys() - INERT_NAMES for each in own) or (own and getattr(value, "__dict__", None))
    if differs or (not base and isinstance(value, Mapping)):
        raise TypeError(f"of type {kind.__name__}, which acts unlike a plain {(base or dict).__name__}")
    return None


def is_bare_named_tuple(kind: Any) -> bool:
    """Whether it has no method of its own."""
    usual = vars(collections.namedtuple("usual", kind._fields, rename=True))
    return not vars(kind).keys() - usual.keys() - INERT_NAMES


def make_named_tuple(items: list[Any], names: list[str]) -> Any:
    # It refuses a name that is not an identifier.
    return collections.namedtuple(names[0], names[1:], rename=True)(*items)  # type: ignore[arg-type,misc,unused-ignore]


def make_number(number: float, name: str) -> Any:
    """Where NumPy is missing, the plain number has the same value."""
    if name not in NARROW_NUMBERS:
        raise ValueError(f"{name!r} is not a type of number")
    return getattr(import_module("numpy"), name)(number) if find_spec("numpy") else number


MAKERS: dict[str, Callable[[Any, Any], Any]] = {
    "Counter": lambda items, _: collections.Counter(dict(items)),
    "OrderedDict": lambda items, _: collections.OrderedDict(items),
    "defaultdict": lambda items, factory: collections.defaultdict(factory and FACTORIES[factory], items),
    "namedtuple": make_named_tuple,
    "number": make_number,
    "path": lambda text, is_concrete: (pathlib.Path if is_concrete else pathlib.PurePosixPath)(text),
}
