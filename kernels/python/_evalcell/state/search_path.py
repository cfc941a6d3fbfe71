"""Takes along in a snapshot what cells did so that their modules could be found."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..hint_types import Any

with imports.Standard():
    from importlib.machinery import ModuleSpec
    from importlib.util import spec_from_file_location


# While a snapshot is restored: the file and the package folders of each module that only a cell's doing led to.
homes: dict[str, tuple[str | None, list[str] | None]] = {}


def describe() -> tuple[list[str], list[str], dict[str, Any]]:
    """The entries of `sys.path` that cells put ahead of the standard library, those behind it, and `homes`."""
    entries = [entry for entry in sys.path if isinstance(entry, str)]
    library = entries.index(imports.LIBRARY) if imports.LIBRARY in entries else 0
    added = [(place < library, entry) for place, entry in enumerate(entries) if entry not in imports.own_path]
    usual = tuple(os.path.join(entry, "") for entry in imports.own_path if entry)
    found = {}
    for name, module in list(sys.modules.items()):
        # `getattr` would load a lazy module.
        spec = (
            object.__getattribute__(module, "__dict__").get("__spec__") if issubclass(type(module), type(sys)) else None
        )
        if isinstance(spec, ModuleSpec) and spec.name == name and "." not in name:
            file = spec.origin if spec.has_location else None
            folders = spec.submodule_search_locations and list(spec.submodule_search_locations)
            if (place := file or (folders and folders[0])) and not place.startswith(usual):
                found[name] = (file, folders)
    return [entry for is_ahead, entry in added if is_ahead], [entry for is_ahead, entry in added if not is_ahead], found


def adopt(ahead: list[str], behind: list[str], found: dict[str, Any]) -> None:
    sys.path[:0] = [entry for entry in ahead if entry not in sys.path]
    sys.path += [entry for entry in behind if entry not in sys.path]
    homes.update(found)
    if Finder not in sys.meta_path:
        sys.meta_path.append(Finder)


def forget_homes() -> None:
    homes.clear()
    if Finder in sys.meta_path:
        sys.meta_path.remove(Finder)


class Finder:
    """The last resort, for a module whose entry was taken off the path again, or that was loaded by its file."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        file, folders = homes.get(name, (None, None))
        if file and os.path.exists(file):
            return spec_from_file_location(name, file, submodule_search_locations=folders)
        if file or not folders or not os.path.isdir(folders[0]):
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders
        return spec
