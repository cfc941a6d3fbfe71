"""What cells have changed in modules, for a snapshot of the whole session.

In a project's module that is whatever differs from just after its import. A library changes its own globals all the
time, so there it is only what a cell's source assigns.
"""

from __future__ import annotations

import sys

from .. import imports
from ..cells import cells, sources
from ..hint_types import Any, Iterator
from ..modules import baseline
from . import reimport

with imports.Standard():
    import zlib


# `search_path.py` saves the first, and the driver replaces the others.
NOT_SAVED = {("sys", (name,)) for name in ("path", "stdin", "stdout", "stderr")}
# The objects of these packages hold data that changes in place.
DATA_PACKAGES = {"array", "collections", "networkx", "numpy", "pandas", "polars", "random", "scipy", "sklearn", "torch"}
CODE = (type, type(sys), type(len), type(lambda: None))

# Each module and path of attributes that was assigned before the last restore, whose cells are no longer here.
restored: set[tuple[str, tuple[str, ...]]] = set()


def records() -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Each has a label for the user, and the name and arguments of the function here that applies it."""
    assigned = restored.union(*(targets_in("".join(entry[2])) for entry in list(sources.entries.values())))
    variables: dict[int, list[str]] = {}
    for variable, value in list(cells.namespace.items()):
        variables.setdefault(id(value), []).append(variable)
    for name, (identity, before) in list(baseline.imported.items()):
        module = sys.modules.get(name)
        if id(module) != identity:
            continue
        values = baseline.state_of(module)
        same = {key for key, value in values.items() if baseline.fingerprint(value) == before.get(key)}
        assigned -= {(name, tuple(key.split("."))) for key in same}
        changed = {key: values[key] for key in values.keys() - same if (name, tuple(key.split("."))) not in assigned}
        # Its own functions made these changes, which may depend on each other. So they come back together.
        if changed:
            yield f"the state of module {name}", ("set_globals", name, checksum(module), changed)
        for key in sorted(same):
            holders = variables.get(id(values[key]), []) if is_mutable(values[key]) else []
            if may_hide_changes(values[key], bool(holders)):
                yield f"{name}.{key}", ("set_globals", name, checksum(module), {key: values[key]})
            else:
                for variable in holders:
                    yield f"the link of {variable} to {name}", ("bind", variable, name, key, checksum(module))
    for name, path in sorted(assigned - NOT_SAVED):
        fields = fields_of(owner_of(sys.modules.get(name), path))
        if path[-1] in fields:
            yield ".".join((name, *path)), ("assign", name, path, fields[path[-1]])


def is_mutable(value: object) -> bool:
    return issubclass(type(value), (dict, list, set)) or (not callable(value) and baseline.has_fields(value))


def may_hide_changes(value: object, is_in_variable: bool) -> bool:
    """Whether it may have changed where its fingerprint can't see. It is then saved whether it has or not.

    Most of a library's other objects, such as clients and locks, can't be saved, and the import makes them anew.
    """
    contents = list(baseline.contents(value))
    unseen = [each for each, size in contents if size is None and not baseline.is_scalar(each)]
    unseen = [each for each in unseen if not issubclass(type(each), CODE)]
    return len(contents) >= baseline.MAX_OBJECTS or (is_in_variable and bool(unseen)) or any(map(is_data, unseen))


def is_data(value: object) -> bool:
    kind = type(value)
    return kind is bytearray or (str(kind.__module__).partition(".")[0] in DATA_PACKAGES and not callable(value))


def checksum(module: Any) -> int:
    try:
        with open(module.__file__, "rb") as file:
            return zlib.crc32(file.read())
    except OSError:
        return 0


def fields_of(owner: object) -> Any:
    return getattr(owner, "__dict__", {})


def owner_of(module: object, path: tuple[str, ...]) -> Any:
    for name in path[:-1]:
        module = fields_of(module).get(name)
    return module


def targets_in(code: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The attributes of modules, and of their classes and objects, that a cell assigns to."""
    if "." not in code and "setattr" not in code:
        return
    with imports.Standard():
        import ast
    from ..magics import escapes

    for translate in (str, lambda code: escapes.translate(code, "<cell>")):
        try:
            tree = cells.parse(translate(code), "<cell>", cells.flags)
            break
        except Exception:
            continue
    else:
        return
    for found in ast.walk(tree):
        node: Any = found
        path: list[str] = []
        if isinstance(found, ast.Call) and getattr(found.func, "id", "") == "setattr" and len(found.args) == 3:
            node, path = found.args[0], [str(getattr(found.args[1], "value", ""))]
        elif not (isinstance(found, ast.Attribute) and isinstance(found.ctx, ast.Store)):
            continue
        while isinstance(node, ast.Attribute):
            path.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name) and (target := resolve(node.id, path)):
            yield target


def resolve(variable: str, path: list[str]) -> tuple[str, tuple[str, ...]] | None:
    start = cells.namespace.get(variable, sys.modules.get(variable))
    while len(path) > 1 and isinstance(fields_of(start).get(path[0]), type(sys)):
        start, path = fields_of(start)[path[0]], path[1:]
    if isinstance(start, type):
        name, path = start.__module__, [*start.__qualname__.split("."), *path]
    elif isinstance(start, type(sys)):
        name = start.__name__
    else:
        return None
    return None if name == "__main__" else (name, tuple(path))


def load(name: str, saved_checksum: int | None = None) -> Any:
    reimport.load(name)
    if saved_checksum is not None and saved_checksum != checksum(sys.modules[name]):
        raise ValueError("its file has been edited since")
    return sys.modules[name]


# Snapshots call the next three by name, so their arguments never change.


def set_globals(name: str, saved_checksum: int, values: dict[str, object]) -> None:
    module = load(name, saved_checksum)
    for key, value in values.items():
        path = tuple(key.split("."))
        owner = owner_of(module, path)
        # A reload makes an enum's members look changed, and they can't be assigned.
        if type(value) is not owner or getattr(owner, path[-1], None) is not value:
            setattr(owner, path[-1], value)


def bind(variable: str, name: str, attribute: str, saved_checksum: int) -> None:
    """A variable that was the module's own object is that again, and not a copy."""
    cells.namespace[variable] = baseline.state_of(load(name, saved_checksum))[attribute]


def assign(name: str, path: tuple[str, ...], value: object) -> None:
    setattr(owner_of(load(name), path), path[-1], value)
    restored.add((name, path))
