"""Remembers each of the project's modules as its import left it, to tell later what has been changed in it."""

from __future__ import annotations

import sys
from _frozen_importlib import ModuleSpec

from .. import imports
from ..hint_types import Any, Iterator

# How many objects one fingerprint covers.
MAX_OBJECTS = 10_000
SCALAR_IDS = set(map(id, (int, float, complex, bool, type(None), str, bytes)))
CONTAINERS = (dict, list, set, tuple, frozenset)

# By the module's name: its id, and the fingerprint of each of its globals.
imported: dict[str, tuple[int, dict[str, int]]] = {}


class Importing(ModuleSpec):  # type: ignore[misc,unused-ignore]
    """Lent to a module's spec, to hear of its import's end. A wrapper round the import would show in tracebacks."""

    def __setattr__(self, name: str, value: object) -> None:
        vars(self)[name] = value
        if name == "_initializing" and not value:
            object.__setattr__(self, "__class__", ModuleSpec)
            if isinstance(module := sys.modules.get(self.name), type(sys)):
                imported[self.name] = (id(module), fingerprints(module))


def await_import(name: str) -> None:
    spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
    if type(spec) is ModuleSpec and vars(spec).get("_initializing"):
        spec.__class__ = Importing


def state_of(module: Any) -> dict[str, object]:
    """Its globals, and the attributes of its own classes as `Class.attribute`."""
    state: dict[str, object] = {}
    for name, value in list(vars(module).items()):
        if not name.startswith("__") and not issubclass(type(value), type(sys)):
            state[name] = value
            if issubclass(type(value), type) and vars(value).get("__module__") == module.__name__:
                state.update((f"{name}.{key}", each) for key, each in list(vars(value).items()) if key[:2] != "__")
    return state


def fingerprints(module: Any) -> dict[str, int]:
    return {name: fingerprint(value) for name, value in state_of(module).items()}


def has_fields(value: object) -> bool:
    """Whether it is an object whose state is the user's own, and not a library's."""
    kind = type(value)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_users = kind.__module__ == "__main__" or (isinstance(file, str) and imports.is_users(file))
    return (is_users or kind.__name__ in ("SimpleNamespace", "Namespace")) and bool(kind.__dictoffset__)


def contents(root: object) -> Iterator[tuple[Any, int | None]]:
    """Each of the first objects in a value, with how many it holds, or None if it can't be looked into."""
    found = [root]
    for value in found:
        kind = type(value)
        base: Any = next((each for each in CONTAINERS if issubclass(kind, each)), None)
        if base:
            inner = [*base.__iter__(value), *(dict.values(value) if base is dict else ())]  # type: ignore[arg-type]
        elif not is_scalar(value) and not issubclass(kind, type) and has_fields(value):
            inner = list(object.__getattribute__(value, "__dict__").values())
        else:
            yield value, None
            continue
        yield value, len(inner)
        found += inner[: MAX_OBJECTS - len(found)]


def is_scalar(value: object) -> bool:
    return id(type(value)) in SCALAR_IDS


def fingerprint(root: object) -> int:
    """It changes with anything in `contents`. It keeps no object alive, and runs none of their code."""
    parts: list[object] = []
    for value, size in contents(root):
        if is_scalar(value):
            # -1 and -2 have one hash.
            parts.append((type(value), value, type(value) is not bytes and value == -1))
        else:
            parts.append((id(value), size))
    return hash(tuple(parts))
