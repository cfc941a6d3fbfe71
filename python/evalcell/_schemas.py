"""JSON Schemas from type hints."""

from __future__ import annotations

import inspect
import types
import typing
from collections import abc
from functools import partial
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

SCALARS = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
UNIONS = (Union, getattr(types, "UnionType", Union))
LISTS = (list, abc.Sequence, abc.Iterable, abc.Collection)


def schema_of(hint: Any, inside: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Raises TypeError for a type whose values are not plain data."""
    kind = get_origin(hint) or hint
    args = get_args(hint)
    if hint in (Any, object) or hint in inside:
        return {}
    if kind is Annotated:
        notes = [note for note in args[1:] if isinstance(note, str)]
        return {**schema_of(args[0], inside), **({"description": notes[0]} if notes else {})}
    if kind is Literal:
        return {"enum": list(args)}
    if hint is None or kind in SCALARS:
        return {"type": SCALARS[type(None) if hint is None else kind]}
    if hasattr(hint, "__required_keys__"):
        return typed_dict(hint, inside)
    parts = [schema_of(arg, inside) for arg in args if arg is not ...]
    if kind in UNIONS:
        return {"anyOf": parts}
    if kind is tuple and args and ... not in args:
        return {"type": "array", "prefixItems": parts, "minItems": len(parts), "maxItems": len(parts)}
    if kind in (*LISTS, tuple):
        return {"type": "array", **({"items": parts[0]} if parts else {})}
    if kind in (dict, abc.Mapping) and args[:1] in ((), (str,), (Any,)):
        return {"type": "object", **({"additionalProperties": parts[1]} if parts else {})}
    if wrapped := getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None):
        return schema_of(wrapped, (*inside, hint))
    raise TypeError(f"{hint!r} is not plain data")


def typed_dict(hint: Any, inside: tuple[Any, ...]) -> dict[str, Any]:
    properties = {}
    required = set(hint.__required_keys__)
    for name, annotation in hint.__annotations__.items():
        inner = hint_of(hint, annotation)
        # With postponed annotations, the class itself has not seen these marks.
        mark = getattr(get_origin(inner), "_name", None)
        if mark in ("Required", "NotRequired"):
            inner = get_args(inner)[0]
            (required.add if mark == "Required" else required.discard)(name)
        properties[name] = schema_of(inner, (*inside, hint))
    return {"type": "object", "properties": properties, "required": [name for name in properties if name in required]}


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
