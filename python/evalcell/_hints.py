"""Gives a tool's arguments the types of their hints. The server has checked their plain form against the schema."""

from __future__ import annotations

import dataclasses
import datetime as dates
import enum
import inspect
import json
from collections import abc
from collections.abc import Callable
from decimal import Decimal
from pathlib import PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

from . import _schemas
from ._schemas import LISTS, SCALARS, SETS, UNIONS, hint_of


class MismatchError(Exception):
    """An argument can't be of its type."""


def converter(function: Any) -> Callable[[dict[str, Any], bool], dict[str, Any]]:
    """It takes the arguments, and whether any has a rich value in it."""
    parameters = inspect.signature(function).parameters.values()
    hints = {each.name: hint_of(function, each.annotation) for each in parameters}
    are_plain = all(map(is_plain, hints.values()))
    rest = next((hints.pop(each.name) for each in parameters if each.kind is each.VAR_KEYWORD), Any)

    def convert_all(args: dict[str, Any], is_rich: bool) -> dict[str, Any]:
        if are_plain and not is_rich:
            return args
        return {name: convert(hints.get(name, rest), value, name) for name, value in args.items()}

    return convert_all


def is_plain(hint: Any) -> bool:
    """Whether plain data that fits its schema is surely of this type already."""
    kind = get_origin(hint) or hint
    args = [arg for arg in get_args(hint) if arg is not ...]
    if kind in (dict, abc.Mapping) and args and args[0] is not str:
        return False
    return kind in (Any, object, None, *SCALARS, *UNIONS, *LISTS, tuple, dict, abc.Mapping) and all(map(is_plain, args))


def convert(hint: Any, value: Any, path: str) -> Any:
    if hint in (Any, object):
        return value
    try:
        return by_kind(hint, value, path)
    except (TypeError, ValueError, ArithmeticError) as fault:
        raise MismatchError(f"{path:.200}: {describe(fault):.500}") from None


def describe(fault: Exception) -> str:
    if hasattr(fault, "errors"):
        return "; ".join(f"{'.'.join(map(str, each['loc']))} {each['msg']}".strip() for each in fault.errors()[:5])
    return str(fault)


def by_kind(hint: Any, value: Any, path: str) -> Any:
    kind = get_origin(hint) or hint
    args = get_args(hint)
    if kind is Annotated or (wrapped := _schemas.alias_of(hint)):
        return convert(args[0] if kind is Annotated else wrapped, value, path)
    if kind in UNIONS:
        return first_fitting(args, value, path)
    if kind is Literal:
        return next((each for each in args if value == getattr(each, "value", each)), None) or among(args, value)
    if hint is None or kind in SCALARS:
        return scalar(kind or type(None), value)
    if hasattr(hint, "__required_keys__") or dataclasses.is_dataclass(kind):
        hints = _schemas.field_hints(kind)
        fields = {name: convert(hints.get(name, Any), item, f"{path}.{name}") for name, item in be(dict, value).items()}
        return fields if hasattr(hint, "__required_keys__") else kind(**fields)
    if kind in (*LISTS, *SETS, tuple):
        items = be((list, set, frozenset, tuple), value)
        by_place = kind is tuple and ... not in args and len(args) == len(items)
        made = [convert(args[at * by_place] if args else Any, item, f"{path}[{at}]") for at, item in enumerate(items)]
        return (frozenset if kind is frozenset else set)(made) if kind in SETS else made
    if kind in (dict, abc.Mapping):
        keys, items = args or (Any, Any)
        return {
            convert(keys, key_of(keys, key), path): convert(items, item, f"{path}[{key!r}]")
            for key, item in be(dict, value).items()
        }
    return instance(kind, value) if isinstance(kind, type) else value


def be(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        wanted = (kind[0] if isinstance(kind, tuple) else kind).__name__
        raise TypeError(f"it is of type {type(value).__name__}, not {wanted}")
    return value


def among(choices: tuple[Any, ...], value: Any) -> Any:
    if value not in choices:
        raise ValueError(f"it is none of {choices}")
    return value


def first_fitting(choices: tuple[Any, ...], value: Any, path: str) -> Any:
    """A value that is of one of the types already stays so."""
    faults = []
    kind: object = type(value)
    for choice in sorted(choices, key=lambda choice: kind is not (get_origin(choice) or choice)):
        try:
            return convert(choice, value, path)
        except MismatchError as fault:
            faults.append(fault)
    raise faults[0]


def scalar(kind: type, value: Any) -> Any:
    if kind is str and isinstance(value, (dates.date, dates.time, Decimal)):
        return str(value) if isinstance(value, Decimal) else value.isoformat()
    # To JSON Schema, 2.0 is an integer too.
    is_whole = kind is int and isinstance(value, float) and value.is_integer()
    return value if is_whole else be((float, int) if kind is float else kind, value)


def key_of(hint: Any, key: Any) -> Any:
    """JavaScript has only strings for keys."""
    return json.loads(key) if hint in (int, float, bool) and isinstance(key, str) else key


def instance(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    if kind is dates.date and isinstance(value, str) and len(value) > len("2000-01-01"):
        # JavaScript's dates all have a time.
        value = instance(dates.datetime, value)
    if kind is dates.date and isinstance(value, dates.datetime):
        return value.date()
    if isinstance(value, kind):
        return value
    if kind is dates.datetime and isinstance(value, dates.date):
        return kind.combine(value, dates.time())
    if kind in (dates.date, dates.datetime, dates.time):
        # Python takes a Z only from 3.11 on.
        return kind.fromisoformat(be(str, value).replace("Z", "+00:00"))
    if kind is bytes:
        return bytes(value) if isinstance(value, bytearray) else be(str, value).encode()
    if kind is Decimal:
        return Decimal(str(be((str, int, float), value)))
    return kind(value) if issubclass(kind, (enum.Enum, PurePath)) else be(kind, value)
