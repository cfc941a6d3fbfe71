"""`reload_modules`: forgets edited modules and those that lead to them, so that an import runs the new code."""

from __future__ import annotations

import builtins
import sys

from .. import imports
from ..cells import notes
from ..wire import wire
from . import watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

with imports.Standard():
    import importlib
    from types import FunctionType, ModuleType

namespace = vars(sys.modules["__main__"])
standard_import = builtins.__import__
import_module = importlib.import_module
is_installed = False

# Every module that was ever forgotten, and those of which the user has yet to hear.
dropped: set[str] = set()
untold: set[str] = set()
# For each file, its digest and the names that it imports.
parsed: dict[str, tuple[object, set[str]]] = {}


def install() -> None:
    """A cell may edit a file and then import it, and no finder hears of a module that is loaded."""
    global is_installed, standard_import
    if not is_installed:
        is_installed = True
        standard_import = builtins.__import__
        vars(builtins)["__import__"] = checked_import
        vars(importlib)["import_module"] = checked_import_module
        checked_import_module.__module__ = "importlib"
        checked_import_module.__name__ = checked_import_module.__qualname__ = "import_module"


def checked_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    __tracebackhide__ = True
    if not level:
        check(name)
    if fromlist and dropped:
        unbind(absolute(name, level, (globals or {}).get("__package__")), fromlist)
    return standard_import(name, globals, locals, fromlist, level)


def checked_import_module(name: str, package: str | None = None) -> ModuleType:
    __tracebackhide__ = True
    check(package if package and name.startswith(".") else name)
    return import_module(name, package)


def check(name: object) -> None:
    if not (watch.reloads and isinstance(name, str) and name.partition(".")[0] in watch.tops):
        return
    importer = sys._getframe(1).f_back
    # The project's own code must not get a second copy of itself while it runs.
    if not importer or importer.f_globals.get("__name__") in watch.sources or not wire.current.is_owner():
        return
    is_cell = importer.f_globals is namespace and importer.f_code.co_name == "<module>"
    if is_cell or watch.may_look(len(watch.sources)):
        watch.find_edits()
        drop_stale()


def absolute(name: str, level: int, package: str | None) -> str:
    return ".".join(filter(None, [(package or "").rsplit(".", level - 1)[0], name])) if level else name


def unbind(package: str, names: Any) -> None:
    """`from package import module` would take the old one from the package's attribute."""
    attributes = getattr(sys.modules.get(package), "__dict__", {})
    for name in names:
        module = f"{package}.{name}"
        if module in dropped and module not in sys.modules and isinstance(attributes.get(name), ModuleType):
            del attributes[name]


def statements_in(source: watch.Source, package: str) -> set[str]:
    """What a file's `import` statements may name."""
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
        parsed[source.path] = (source.digest, names)
    return parsed[source.path][1]


def origin(value: object) -> object:
    """The name of the module that a value is, or that defined it. It runs none of a proxy's code."""
    if issubclass(type(value), ModuleType):
        return vars(value).get("__name__")
    return getattr(value if issubclass(type(value), (type, FunctionType)) else type(value), "__module__", None)


def origins(variables: dict[str, object]) -> Iterator[str]:
    return (name for name in map(origin, list(variables.values())) if isinstance(name, str))


def uses(name: str) -> set[str]:
    variables = vars(sys.modules[name])
    # These show what was imported by a computed name. A package has its modules whether or not it uses them.
    held = {each for each in origins(variables) if not each.startswith(name + ".")}
    return held | statements_in(watch.sources[name], variables.get("__package__") or "")


def drop_stale() -> None:
    if not watch.stale:
        return
    edited = set(watch.stale)
    watch.stale.clear()
    used = {name: uses(name) for name, file in list(watch.sources.items()) if watch.is_loaded(name, file.path)}
    gone = edited.intersection(used)
    while more := {name for name in used.keys() - gone if used[name] & gone}:
        gone |= more
    for name in gone:
        del sys.modules[name]
    dropped.update(gone)
    untold.update(gone & edited.union(origins(namespace)))
    imports.rebind_submodules()


def after_cell() -> None:
    if old := untold.difference(sys.modules):
        notes.pending.append(
            f"Edited, or leads to an edited module: {notes.listed(old)}. "
            "What was imported from it earlier is still the old code, so import it again."
        )
    untold.clear()


def rebind() -> None:
    """For `%autoreload`: imports the modules now, and moves the variables to their new versions."""
    for name in sorted(untold | watch.broken):
        try:
            import_module(name)
        except Exception as error:
            watch.broken.add(name)
            notes.pending.append(f"`{name}` could not be reloaded: {error!r:.300}")
    for name, value in list(namespace.items()):
        home = origin(value)
        if isinstance(home, str) and home in dropped and home in sys.modules:
            try:
                namespace[name] = renewed(value, sys.modules[home])
            except (AttributeError, TypeError):
                continue  # The new module has no such thing.


def renewed(value: object, module: ModuleType) -> object:
    if isinstance(value, ModuleType):
        return module
    definition = value if isinstance(value, (type, FunctionType)) else type(value)
    new: Any = module
    for name in definition.__qualname__.split("."):
        new = getattr(new, name)
    if definition is value:
        return new
    value.__class__ = new
    return value
