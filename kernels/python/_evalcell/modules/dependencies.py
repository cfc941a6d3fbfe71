"""Finds which of the project's modules lead to an edited one."""

from __future__ import annotations

import sys

from .. import imports
from . import watch

with imports.Standard():
    from types import FunctionType, ModuleType

# What each module was seen to import as it ran, which includes computed names.
seen: dict[str, set[str]] = {}
# For each file: its digest, the modules that its statements may import, and the attributes that it reads.
parsed: dict[str, tuple[object, set[str], set[str]]] = {}


def absolute(name: str, level: int, package: str | None) -> str:
    return ".".join(filter(None, [(package or "").rsplit(".", level - 1)[0], name])) if level else name


def names_in(source: watch.Source, package: str) -> tuple[set[str], set[str]]:
    if source.path not in parsed or parsed[source.path][0] != source.digest:
        with imports.Standard():
            import ast
        try:
            with open(source.path, "rb") as file:
                nodes = list(ast.walk(ast.parse(file.read())))
        except (OSError, SyntaxError, ValueError, RecursionError):
            nodes = []
        names = {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
        for node in nodes:
            if isinstance(node, ast.ImportFrom):
                base = absolute(node.module or "", node.level, package)
                names.update([base, *(f"{base}.{each.name}" for each in node.names)])
        parsed[source.path] = (source.digest, names, {node.attr for node in nodes if isinstance(node, ast.Attribute)})
    return parsed[source.path][1:]


def origin(value: object) -> str:
    """The name of the module that a value is, or that defined it. It runs none of a proxy's code."""
    if issubclass(type(value), ModuleType):
        name = vars(value).get("__name__")
    else:
        name = getattr(value if issubclass(type(value), (type, FunctionType)) else type(value), "__module__", None)
    return name if isinstance(name, str) else ""


def uses(name: str) -> set[str]:
    variables = vars(sys.modules[name])
    # A package has its modules whether or not it uses them.
    held = {each for each in map(origin, list(variables.values())) if not each.startswith(name + ".")}
    imported, attributes = names_in(watch.sources[name], variables.get("__package__") or "")
    used = held | imported | seen.get(name, set())
    # `import shop` and then `shop.rates.VAT` uses `shop.rates`. Sorted, a package comes before its modules.
    for module in sorted(watch.sources):
        package, _, attribute = module.rpartition(".")
        if attribute in attributes and package in used:
            used.add(module)
    return used


def leading_to(edited: set[str]) -> list[str]:
    """Those of `edited` that are loaded, and the modules that lead to them. Each comes after the ones that it uses."""
    used = {name: uses(name) for name, file in list(watch.sources.items()) if watch.is_loaded(name, file.path)}
    waiting = edited.intersection(used)
    while more := {name for name in used.keys() - waiting if used[name] & waiting}:
        waiting |= more
    order = []
    while waiting:
        # A cycle is entered at its deepest name.
        ready = sorted(name for name in waiting if used[name] & waiting <= {name}) or [max(waiting)]
        order += ready
        waiting.difference_update(ready)
    return order
