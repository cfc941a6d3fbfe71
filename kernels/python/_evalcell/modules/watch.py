"""Notices when the file of a loaded module changes."""

from __future__ import annotations

import sys
from _frozen_importlib_external import FileFinder, SourceFileLoader, cache_from_source
from os import stat, unlink
from time import monotonic, time_ns

from .. import imports
from ..hint_types import Any, Callable

# A file's times may be this coarse, so until then only its content shows a second edit.
SETTLED_NS = 2_000_000_000
# A flood of cells or imports may look at this many files at once, and then at this many a second.
MAX_LOOKS = 20_000
LOOKS_A_SECOND = 10_000

Stamp = tuple[int, int, int, int]


def stamp_of(path: str) -> Stamp | None:
    try:
        file = stat(path)
    except OSError:
        return None
    return file.st_mtime_ns, file.st_size, file.st_ino, file.st_ctime_ns


class Source:
    """A project's file, as it was last seen."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.read()

    def read(self) -> None:
        now = time_ns()
        self.stamp = stamp_of(self.path)
        self.is_settled = not self.stamp or now - self.stamp[3] > SETTLED_NS
        try:
            with open(self.path, "rb") as file:
                self.digest: int | None = hash(file.read())
        except OSError:
            self.digest = None

    def has_changed(self) -> bool:
        if self.is_settled and stamp_of(self.path) == self.stamp:
            return False
        old = self.digest
        self.read()
        return self.digest != old


# By module name: the project's files, and the first file of each installed package or compiled extension.
sources: dict[str, Source] = {}
packages: dict[str, tuple[str, object]] = {}
# The project's top-level names.
tops: set[str] = set()
# Modules that are older than their files.
stale: set[str] = set()
# Every module that was ever forgotten.
dropped: set[str] = set()

reloads = False
looks: float = MAX_LOOKS
looked_at = monotonic()


def version_of(path: str) -> object:
    """Without the time of the last change, which a new hard link moves too."""
    stamp = stamp_of(path)
    return stamp and stamp[:3]


def is_loaded(name: str, path: str) -> bool:
    return getattr(sys.modules.get(name), "__dict__", {}).get("__file__") == path


def record(name: str, path: str) -> None:
    """Comes just before the file is read."""
    if "/site-packages/" in path or "/dist-packages/" in path:
        if name.rpartition(".")[0] == "" or name.count(".") == 1 and name.partition(".")[0] not in packages:
            packages[name] = (path, version_of(path))
    elif path.startswith(imports.LIBRARY) or name == "__main__":
        return
    elif not path.endswith(".py"):
        packages[name] = (path, version_of(path))
    else:
        sources[name] = source = Source(path)
        tops.add(name.partition(".")[0])
        stale.discard(name)
        drop_old_bytecode(source)


def drop_old_bytecode(source: Source) -> None:
    """Python and pytest go by the size and the second, and so miss a quick edit."""
    try:
        cached: str = cache_from_source(source.path)
    except NotImplementedError:
        return
    paths = [cached]
    if tail := getattr(sys.modules.get("_pytest.assertion.rewrite"), "PYC_TAIL", None):
        paths.append(cached.partition(f".{sys.implementation.cache_tag}.")[0] + tail)
    for path in paths:
        try:
            if source.stamp and stat(path).st_mtime_ns <= source.stamp[3]:
                unlink(path)
        except OSError:
            continue


def may_look(count: int) -> bool:
    global looks, looked_at
    now = monotonic()
    looks = min(MAX_LOOKS, looks + (now - looked_at) * LOOKS_A_SECOND)
    looked_at = now
    if looks < 0:
        return False
    looks -= count
    return True


def find_edits() -> set[str]:
    changed = [name for name, file in list(sources.items()) if file.has_changed()]
    edited = {name for name in changed if is_loaded(name, sources[name].path)}
    stale.update(edited)
    return edited


def find_replaced() -> set[str]:
    replaced = {name for name, (path, version) in list(packages.items()) if version_of(path) != version}
    return {name for name in replaced if is_loaded(name, packages.pop(name)[0])}


def install(on_source: Callable[[], None]) -> None:
    """Both methods return before the module runs, so they are in no traceback."""
    standard_find = FileFinder.find_spec
    standard_stats = SourceFileLoader.path_stats

    def see(name: str, path: str) -> None:
        record(name, path)
        if name in sources:
            on_source()

    def find_spec(finder: Any, fullname: str, target: Any = None) -> Any:
        # pytest finds its modules this way, but has a loader of its own.
        spec = standard_find(finder, fullname, target)
        if spec and spec.origin and fullname not in sys.modules:
            see(fullname, spec.origin)
        return spec

    def path_stats(loader: Any, path: str) -> Any:
        # Editable installations and `importlib.reload` come only here.
        if isinstance(path, str) and isinstance(name := getattr(loader, "name", None), str):
            see(name, path)
            if name in sources:
                from . import baseline

                baseline.await_import(name)
        return standard_stats(loader, path)

    FileFinder.find_spec = find_spec  # type: ignore[assignment,method-assign]
    SourceFileLoader.path_stats = path_stats  # type: ignore[assignment,method-assign]
