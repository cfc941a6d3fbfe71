"""Looks for edits at each import. A cell may edit a file and import it, and no finder hears of a loaded module."""

from __future__ import annotations

import builtins
import sys

from .. import imports
from ..hint_types import Any, FrameType, ModuleType
from ..wire import wire
from . import dependencies, reload, watch

with imports.Standard():
    from functools import wraps

standard_import: Any = None
is_importlib_mended = False


def install() -> None:
    global standard_import
    if not standard_import:
        standard_import = builtins.__import__
        vars(builtins)["__import__"] = checked_import
        if "importlib" in sys.modules:
            patch_importlib(sys.modules["importlib"])


def checked_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    __tracebackhide__ = True
    if not level:
        check(name, sys._getframe().f_back)
    return standard_import(name, globals, locals, fromlist, level)


def check(name: object, importer: FrameType | None) -> None:
    if not (watch.reloads and importer and isinstance(name, str) and name.partition(".")[0] in watch.tops):
        return
    # The project's own code must not get a second copy of itself while it runs.
    if (home := importer.f_globals.get("__name__", "")) in watch.sources:
        if importer.f_code.co_name == "<module>":
            dependencies.seen.setdefault(home, set()).add(name)
    elif wire.current.is_owner():
        is_cell = importer.f_globals is reload.namespace and importer.f_code.co_name == "<module>"
        if is_cell or watch.may_look(len(watch.sources)):
            watch.find_edits()
            reload.drop_stale()


def patch_importlib(importlib: Any) -> None:
    global is_importlib_mended
    if is_importlib_mended:
        return

    @wraps(standard_module := importlib.import_module)
    def import_module(name: str, package: str | None = None) -> Any:
        __tracebackhide__ = True
        level = len(name) - len(name.lstrip(".")) if isinstance(name, str) and isinstance(package, str) else 0
        check(dependencies.absolute(name[level:], level, package) if level else name, sys._getframe().f_back)
        return standard_module(name, package)

    @wraps(standard_reload := importlib.reload)
    def reload_module(module: ModuleType) -> Any:
        __tracebackhide__ = True
        name = getattr(module, "__name__", "")
        check(name, sys._getframe().f_back)
        if name in watch.dropped:
            reload.reregister(module)
        return standard_reload(module)

    importlib.import_module = import_module
    importlib.reload = reload_module
    is_importlib_mended = True


def patch_pytest(pytest: Any) -> None:
    """With `--import-mode=importlib` it takes loaded modules with no import."""

    @wraps(standard_main := pytest.main)
    def main(*args: object, **kwargs: object) -> Any:
        __tracebackhide__ = True
        if watch.reloads:
            watch.find_edits()
            reload.drop_stale()
        return standard_main(*args, **kwargs)

    pytest.main = main
