"""Decides, around each cell, what to do about files that changed after they were imported."""

from __future__ import annotations

from .. import hooks, imports
from ..cells import notes
from ..hint_types import Any
from ..wire import wire
from . import watch

# `%autoreload` is on.
autoreloads = False
# Without `reload_modules`: the modules that were found edited as the cell began.
edited: set[str] = set()


def install() -> None:
    watch.reloads = wire.current.config["reload_modules"]
    watch.install(check_imports)
    hooks.before_cell.append(before_cell)
    hooks.after_cell.append(after_cell)
    # A cell may take `reload` or `main` from these before it imports any file of the project.
    imports.after("importlib", lambda module: watch.reloads and checks().patch_importlib(module))
    imports.after("pytest", lambda module: checks().patch_pytest(module))


def checks() -> Any:
    from . import import_checks

    return import_checks


def check_imports() -> None:
    if watch.reloads:
        checks().install()


def before_cell() -> None:
    count = len(watch.sources) + len(watch.packages)
    if not count or not watch.may_look(count):
        return
    if replaced := watch.find_replaced():
        notes.pending.append(
            f"Upgraded, rebuilt or removed since it was imported: {notes.listed(replaced)}. "
            "The old version runs until the kernel is reset."
        )
    found = watch.find_edits()
    if not watch.reloads:
        edited.update(found)
    elif watch.stale and autoreloads:
        from . import autoreload

        autoreload.run()
    elif watch.stale:
        from . import reload

        reload.drop_stale()


def after_cell() -> None:
    if edited:
        # The cell may have reloaded some itself.
        if old := edited & watch.stale:
            notes.pending.append(
                f"Edited since it was imported: {notes.listed(old)}. The old code still runs, also after an import. "
                "Run `%autoreload 2`, set the option reload_modules, or reset the kernel."
            )
        edited.clear()
