"""Imports that the user's files can't break, and hooks on the user's own imports."""

from __future__ import annotations

import os
import sys

from .hint_types import Any, Callable, CodeType, FrameType, ModuleSpec, ModuleType

LIBRARY = os.path.dirname(os.__file__)
LIBRARY_PATH = [entry for entry in dict.fromkeys(sys.path) if entry.startswith(LIBRARY)]
# The entries of `sys.path` that no cell put there.
own_path: set[str] = set()
hooks: dict[str, Callable[[Any], object]] = {}


def is_users(file: str) -> bool:
    """Whether code from this file is a cell's or the project's, and not a library's."""
    return file.startswith("<cell ") or not (file.startswith(("<", LIBRARY)) or "-packages/" in file)


def is_users_code(code: CodeType, scope: dict[str, Any]) -> bool:
    """What `exec` runs has no file. A library gives such code a module's name, as `dataclasses` does."""
    if code.co_filename == "<string>":
        return bool(scope.get("__name__", "__main__") == "__main__")
    return is_users(code.co_filename)


def is_users_frame(frame: FrameType) -> bool:
    return is_users_code(frame.f_code, frame.f_globals)


class Standard:
    """Inside it, a standard module's name means that module, whatever the user has imported."""

    names: set[str] | None = None

    def __enter__(self) -> None:
        if Standard.names is None:
            folders = filter(os.path.isdir, LIBRARY_PATH)
            Standard.names = {name.partition(".")[0] for folder in folders for name in os.listdir(folder)}
        self.hidden: dict[str, ModuleType] = {}
        for name in Standard.names.intersection(sys.modules):
            origin = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            # An installed stand-in, such as setuptools' distutils, is meant to replace it.
            if isinstance(origin, str) and not origin.startswith(LIBRARY) and "-packages" not in origin:
                self.hidden[name] = sys.modules.pop(name)
        sys.path[:0] = LIBRARY_PATH

    def __exit__(self, *_: object) -> None:
        if sys.path[: len(LIBRARY_PATH)] == LIBRARY_PATH:
            del sys.path[: len(LIBRARY_PATH)]
        sys.modules.update(self.hidden)


def after(name: str, hook: Callable[[Any], object]) -> None:
    """Calls `hook` with a module once anyone has imported it, so that the driver need not."""
    if name in sys.modules:
        hook(sys.modules[name])
    else:
        hooks[name] = hook


class Hooked:
    """The finder behind `after`, and the loader that it lends to a module for one import."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in hooks:
            for finder in sys.meta_path:
                find = None if finder is Hooked else getattr(finder, "find_spec", None)
                spec: ModuleSpec | None = find and find(name, path, target)
                if spec:
                    spec.loader = Hooked(spec.loader)  # type: ignore[assignment]
                    return spec
        return None

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        for name, child in list(sys.modules.items()):
            parent, _, attribute = name.rpartition(".")
            if parent == module.__name__:
                setattr(module, attribute, child)
        self.loader.exec_module(module)
        try:
            hooks[module.__name__](module)
        except AttributeError:
            return  # It is a user's module of that name.


def rebind_submodules() -> None:
    """A package that was forgotten or interrupted leaves submodules that its next import would not bind."""
    for parent in {name.rpartition(".")[0] for name in list(sys.modules)}.difference(sys.modules, [""]):
        hooks.setdefault(parent, lambda _: None)


def forget_folders() -> None:
    """Lets the next import see files and folders that earlier cells made."""
    # `importlib.invalidate_caches` would import modules of its own on some versions.
    sys.path_importer_cache.clear()


sys.meta_path.insert(0, Hooked)
