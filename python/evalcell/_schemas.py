"""JSON Schemas from type hints."""

from __future__ import annotations

import dataclasses
import datetime as dates
import enum
import inspect
import types
import typing
from collections import abc
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

SCALARS = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
UNIONS = (Union, getattr(types, "UnionType", Union))
LISTS = (list, abc.Sequence, abc.Iterable, abc.Collection)
SETS = (set, frozenset, abc.Set)
TEXTS = {dates.date: "date", dates.datetime: "date-time", dates.time: "time", bytes: "binary"}
# Only a Python cell can give these. No other plain form stands for them.
RICH_PACKAGES = ("numpy", "pandas", "PIL")


def schema_of(hint: Any, inside: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Raises TypeError for a type whose values can't cross."""
    kind = get_origin(hint) or hint
    args = get_args(hint)
    if hint in (Any, object) or hint in inside:
        return {}
    if kind is Annotated:
        notes = [note for note in args[1:] if isinstance(note, str)]
        return {**schema_of(args[0], inside), **({"description": notes[0]} if notes else {})}
    if kind is Literal:
        return {"enum": [getattr(arg, "value", arg) for arg in args]}
    if hint is None or kind in SCALARS:
        return {"type": SCALARS[type(None) if hint is None else kind]}
    if hasattr(hint, "__required_keys__") or dataclasses.is_dataclass(kind):
        return record(kind, inside)
    if isinstance(kind, type) and (own := schema_of_class(kind)):
        return own
    parts = [schema_of(arg, inside) for arg in args if arg is not ...]
    if kind in UNIONS:
        return {"anyOf": parts}
    if kind is tuple and args and ... not in args:
        return {"type": "array", "prefixItems": parts, "minItems": len(parts), "maxItems": len(parts)}
    if kind in (*LISTS, *SETS, tuple):
        return {"type": "array", **({"items": parts[0]} if parts else {})}
    if kind in (dict, abc.Mapping):
        return {"type": "object", **({"additionalProperties": parts[1]} if parts else {})}
    if wrapped := alias_of(hint):
        return schema_of(wrapped, (*inside, hint))
    raise TypeError(f"no value of {hint!r} can cross")


def alias_of(hint: Any) -> Any:
    return getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None)


def schema_of_class(kind: Any) -> dict[str, Any] | None:
    if kind in TEXTS:
        return {"type": "string", "format": TEXTS[kind]}
    if issubclass(kind, enum.Enum):
        return {"enum": [member.value for member in kind]}
    if issubclass(kind, PurePath):
        return {"type": "string"}
    if kind is Decimal:
        return {"type": ["string", "number"]}
    if hasattr(kind, "model_json_schema"):
        schema = kind.model_json_schema()
        return dict(inlined(schema, schema.pop("$defs", {}), ()))
    if kind.__module__.partition(".")[0] in RICH_PACKAGES or kind in (dates.timedelta, complex):
        return {"description": f"A {kind.__name__}, from Python"}
    return None


def inlined(schema: Any, definitions: dict[str, Any], inside: tuple[str, ...]) -> Any:
    """A model's references are to its own root, which is not the tool's. The model checks what a cycle leaves open."""
    if isinstance(schema, list):
        return [inlined(each, definitions, inside) for each in schema]
    if not isinstance(schema, dict):
        return schema
    name = target.rpartition("/")[2] if isinstance(target := schema.get("$ref"), str) else None
    rest = {key: inlined(each, definitions, inside) for key, each in schema.items() if key != "$ref" or not name}
    return {**inlined(definitions[name], definitions, (*inside, name)), **rest} if name and name not in inside else rest


def mark_of(hint: Any) -> str | None:
    name = getattr(get_origin(hint), "_name", None)
    return name if name in ("Required", "NotRequired") else None


def field_hints(kind: Any, keeps_marks: bool = False) -> dict[str, Any]:
    """Of a dataclass or a TypedDict."""
    is_class = dataclasses.is_dataclass(kind)
    written = {each.name: each.type for each in dataclasses.fields(kind) if each.init} if is_class else None
    hints = {name: hint_of(kind, each) for name, each in (kind.__annotations__ if written is None else written).items()}
    return {name: get_args(hint)[0] if mark_of(hint) and not keeps_marks else hint for name, hint in hints.items()}


def record(kind: Any, inside: tuple[Any, ...]) -> dict[str, Any]:
    def is_required(name: str, hint: Any) -> bool:
        if dataclasses.is_dataclass(kind):
            field = kind.__dataclass_fields__[name]
            return field.default is field.default_factory is dataclasses.MISSING
        # With postponed annotations, the class itself has not seen the marks.
        return mark_of(hint) == "Required" if mark_of(hint) else name in kind.__required_keys__

    return {
        "type": "object",
        "properties": {name: schema_of(hint, (*inside, kind)) for name, hint in field_hints(kind).items()},
        "required": [name for name, hint in field_hints(kind, True).items() if is_required(name, hint)],
    }


def hint_of(function: Any, annotation: Any) -> Any:
    """One at a time, so that a name which only a type checker can see costs only its own hint."""
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    inner = inspect.unwrap(getattr(function, "func", function))
    names = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or typing)
    try:
        return (
            Any if annotation is inspect.Parameter.empty else get_type_hints(holder, names, include_extras=True)["hint"]
        )
    except (NameError, TypeError):
        return Any


def input_schema(function: Any) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    # What a `partial` has bound is the host's to say, not a cell's.
    bound = function.keywords if isinstance(function, partial) else {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"`{name}` can't be given by name")
        if parameter.kind is parameter.VAR_POSITIONAL or name in bound:
            continue
        own = schema_of(hint_of(function, parameter.annotation))
        if parameter.kind is parameter.VAR_KEYWORD:
            schema["additionalProperties"] = own
            schema["properties"].update(dict.fromkeys(bound, False))
        else:
            schema["properties"][name] = own
            schema["required"] += [name] * (parameter.default is parameter.empty)
    return schema


def output_schema(function: Any) -> dict[str, Any] | None:
    try:
        return schema_of(hint_of(function, inspect.signature(function).return_annotation)) or None
    except (TypeError, ValueError, NameError):
        return None
