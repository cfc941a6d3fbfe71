"""`reload_modules`: forgets edited modules and those that lead to them, so that an import runs the new code."""

from __future__ import annotations

import sys
from _frozen_importlib import _gcd_import as import_module  # type: ignore[attr-defined]

from .. import hooks, imports
from ..cells import notes
from ..hint_types import Any, ModuleType
from . import dependencies, watch

namespace = vars(sys.modules["__main__"])

# The user has yet to hear of these edited modules, and of these variables that held old code.
untold: set[str] = set()
old_variables: dict[str, object] = {}


def take_stale() -> list[str]:
    """The modules that must run again, in an order in which they can."""
    names = dependencies.leading_to(watch.stale)
    watch.stale.clear()
    # joblib keeps its workers, and they keep what they imported. It starts new ones when it needs them.
    pool = getattr(sys.modules.get("joblib.externals.loky.reusable_executor"), "_executor", None)
    if names and pool:
        pool.shutdown(wait=False)
    return names


def drop_stale() -> None:
    if not watch.stale:
        return
    edited = set(watch.stale)
    gone = set(take_stale())
    for name in gone:
        del sys.modules[name]
        dependencies.seen.pop(name, None)
    watch.dropped.update(gone)
    untold.update(gone & edited)
    old_variables.update({name: value for name, value in list(namespace.items()) if dependencies.origin(value) in gone})
    for name in gone:
        package, _, attribute = name.rpartition(".")
        if package in sys.modules:
            vars(sys.modules[package]).pop(attribute, None)
            import_on_use(sys.modules[package])
        elif package:
            imports.hooks[package] = import_on_use
    imports.rebind_submodules()


def import_on_use(package: ModuleType) -> None:
    """Keeps `package.module` working, with the new code."""
    own = vars(package).get("__getattr__")
    if getattr(own, "__module__", None) == __name__:
        return

    def __getattr__(name: str) -> Any:
        if (module := f"{package.__name__}.{name}") in watch.dropped:
            return import_module(module)
        if own:
            return own(name)
        raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")

    vars(package)["__getattr__"] = __getattr__


def reregister(module: ModuleType) -> None:
    """`importlib.reload` takes only a module that is loaded."""
    package, _, attribute = module.__name__.rpartition(".")
    if package:
        setattr(import_module(package), attribute, module)
    sys.modules[module.__name__] = module


def tell() -> None:
    if not (untold or old_variables):
        return
    variables = {
        name
        for name, value in old_variables.items()
        if namespace.get(name) is value and sys.modules.get(dependencies.origin(value)) is not value
    }
    if variables:
        notes.pending.append(
            f"After the edit of {notes.listed(untold)}, this is still the old code: {notes.listed(variables)}. "
            "To get the new code, import it again, and make its objects again."
        )
    elif modules := untold.difference(sys.modules):
        notes.pending.append(
            f"Edited: {notes.listed(modules)}. "
            "What was imported from it earlier is still the old code, so import it again."
        )
    untold.clear()
    old_variables.clear()


hooks.after_cell.append(tell)
