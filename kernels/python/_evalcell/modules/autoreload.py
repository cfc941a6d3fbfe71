"""`%autoreload`: runs edited modules again in place, and gives their old functions and classes the new code."""

from __future__ import annotations

import sys

from .. import imports
from ..cells import notes
from ..hint_types import Any
from . import reload, watch

with imports.Standard():
    import gc
    import importlib
    from contextlib import suppress
    from types import FunctionType
    from weakref import ref

# The earlier versions of each definition that are still in use, by module and name.
versions: dict[tuple[str, str], list[ref[Any]]] = {}


def run() -> None:
    """A module that fails keeps its old code, and is tried again at its next edit."""
    new_classes: dict[type, type] = {}
    for name in reload.take_stale():
        module = sys.modules[name]
        before = dict(vars(module))
        try:
            importlib.reload(module)
        except Exception as error:
            vars(module).update(before)
            notes.pending.append(f"`{name}` could not be reloaded: {error!r:.300}")
            continue
        for key, value in before.items():
            if (issubclass(type(value), (type, FunctionType)) or is_cached(value)) and value.__module__ == name:
                alive = [old for each in versions.get((name, key), []) if (old := each()) is not None] + [value]
                versions[name, key] = list(map(ref, alive))
                for old in alive:
                    update(old, vars(module).get(key), new_classes)
    move_instances(new_classes)


def is_cached(value: object) -> bool:
    return type(value).__name__ == "_lru_cache_wrapper"


def update(old: Any, new: Any, new_classes: dict[type, type]) -> None:
    if old is new:
        return
    if issubclass(type(old), type) and issubclass(type(new), type):
        update_class(old, new, new_classes)
    elif type(old) is type(new) is FunctionType:
        update_function(old, new)
    elif is_cached(old) and is_cached(new):
        update(old.__wrapped__, new.__wrapped__, new_classes)
        old.cache_clear()
    elif type(old) is type(new) and type(old) in (classmethod, staticmethod, property):
        for part in ("__func__", "fget", "fset", "fdel"):
            update(getattr(old, part, None), getattr(new, part, None), new_classes)


def update_function(old: FunctionType, new: FunctionType) -> None:
    if old.__code__.co_freevars != new.__code__.co_freevars:
        notes.pending.append(f"An older reference to `{old.__qualname__:.100}` keeps the old code.")
        return
    for name in ("__code__", "__defaults__", "__kwdefaults__", "__doc__"):
        setattr(old, name, getattr(new, name))
    # A decorator's wrapper has the function itself in its closure.
    for name, old_cell, new_cell in zip(old.__code__.co_freevars, old.__closure__ or (), new.__closure__ or ()):
        if name != "__class__":
            with suppress(ValueError):
                old_cell.cell_contents = new_cell.cell_contents


def update_class(old: type, new: type, new_classes: dict[type, type]) -> None:
    if old in new_classes or old.__qualname__ != new.__qualname__:
        return
    new_classes[old] = new
    if is_enum(old) and is_enum(new):
        update_enum(old, new)
    for name, value in list(vars(new).items()):
        if callable(value) and name in vars(old) or type(value) in (classmethod, staticmethod, property):
            update(vars(old).get(name), value, new_classes)
        if not name.startswith("__") and (name not in vars(old) or not hasattr(type(value), "__get__")):
            with suppress(AttributeError, TypeError):
                setattr(old, name, value)
    for name, value in list(reload.namespace.items()):
        if value is old:
            reload.namespace[name] = new
    subclasses: list[type] = type.__subclasses__(old)
    for subclass in subclasses:
        # The project's own subclasses are defined anew.
        if subclass.__module__ not in watch.sources:
            with suppress(TypeError):
                subclass.__bases__ = tuple(new if base is old else base for base in subclass.__bases__)


def is_enum(kind: type) -> bool:
    return isinstance(kind, getattr(sys.modules.get("enum"), "EnumMeta", ()))


def update_enum(old: Any, new: Any) -> None:
    """Members are compared by identity, so each variable, list and dict gets the new member for the old."""
    successors = {id(member): new[name] for name, member in old.__members__.items() if name in new.__members__}
    for holder in gc.get_referrers(*old.__members__.values()):
        for key, value in list(
            holder.items() if type(holder) is dict else enumerate(holder) if type(holder) is list else ()
        ):
            if id(value) in successors and not (type(holder) is dict and holder is vars(value)):
                holder[key] = successors[id(value)]
    if new.__eq__ is object.__eq__:
        # For those that are held in any other way, such as in a tuple or as a key.
        new.__eq__ = lambda one, other: (
            type(one) is type(other) and one._name_ == other._name_ if one is not other else True
        )


def move_instances(new_classes: dict[type, type]) -> None:
    for instance in gc.get_referrers(*new_classes) if new_classes else ():
        if new := new_classes.get(type(instance)):
            # One whose slots differ stays of the old class, which has the new methods.
            with suppress(TypeError):
                object.__setattr__(instance, "__class__", new)
