"""Loads the package from the source that the host sent, since a kernel has no files of its own."""

from __future__ import annotations

import builtins
import os
import sys
from _frozen_importlib import ModuleSpec
from marshal import dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGE = "_evalcell"
# Pickles name the functions of this module, so `pickle` must be able to find it.
PICKLED = "_evalcell.rebuild"


class Loader:
    """`compiled` has each module's marshalled code, by its name inside the package."""

    def __init__(self, compiled: dict[str, bytes]) -> None:
        self.compiled = compiled
        # The modules get a copy of the built-ins, which a cell's patches don't reach.
        self.builtins = dict(vars(builtins))
        self.registered: dict[str, Any] = {}
        for folder in sorted({name.rpartition(".")[0] for name in compiled}):
            self.add_package(f"{PACKAGE}.{folder}".rstrip("."))
        sys.meta_path.append(self)

    def add_package(self, name: str) -> None:
        package = sys.modules[name] = self.registered[name] = type(sys)(name)
        # An import asks the package for a module before it asks any finder, and that way is much quicker.
        vars(package).update(__path__=[], __getattr__=lambda child: self.load(name, child))
        if name != PACKAGE:
            setattr(self.registered[PACKAGE], name.rpartition(".")[2], package)

    def load(self, package: str, child: str) -> Any:
        name = f"{package}.{child}"
        code = self.compiled.get(name.partition(".")[2])
        if code is None:
            raise AttributeError(child)
        module = type(sys)(name)
        vars(module).update(__package__=package, __builtins__=self.builtins)
        if name == PICKLED:
            sys.modules[name] = self.registered[name] = module
        exec(loads(code), vars(module))
        setattr(self.registered[package], child, module)
        return module

    # The rest serves `from ..standard import ast`, and brings back what a cell has removed from `sys.modules`.

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        is_ours = name in self.registered or (package == PACKAGE and inner in self.compiled)
        return ModuleSpec(name, self) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> Any:
        package, _, child = spec.name.rpartition(".")
        return self.registered.get(spec.name) or getattr(self.registered[package], child)

    def exec_module(self, module: Any) -> None:
        return


class Sources(dict):  # type: ignore[type-arg]
    """Takes the place of the cache where none can be written. It compiles each module when that is first needed."""

    def get(self, name: str, default: Any = None) -> Any:
        return dumps(compile(self[name], f"<evalcell {name}>", "exec", 0, True)) if name in self else default


def compile_all(sources: dict[str, str], cache: str | None) -> dict[str, bytes]:
    """Also writes the cache that `boot.py` reads, since compiling is most of a start."""
    lazy = Sources(sources)
    draft = f"{cache}.{os.getpid()}"
    try:
        os.makedirs(os.path.dirname(cache or ""), 0o700, exist_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            compiled = {name: lazy.get(name) for name in sources}
            file.write(dumps(compiled))
        os.replace(draft, cache or "")
    except OSError:
        return lazy
    return compiled
