"""Subclasses of the types that `rich` writes. One that acts unlike its base crosses as itself, or not at all."""

from __future__ import annotations

import collections
import datetime as dates
import pathlib
from collections.abc import Callable, Mapping
from decimal import Decimal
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


MAKERS: dict[str, Callable[[Any, Any], Any]] = {
    "Counter": lambda items, _: collections.Counter(dict(items)),
    "OrderedDict": lambda items, _: collections.OrderedDict(items),
    "defaultdict": lambda items, factory: collections.defaultdict(factory and FACTORIES[factory], items),
    "namedtuple": make_named_tuple,
    "path": lambda text, is_concrete: (pathlib.Path if is_concrete else pathlib.PurePosixPath)(text),
}
