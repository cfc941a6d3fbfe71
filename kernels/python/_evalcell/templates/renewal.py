"""What each copy must have of its own: the paths of its folders, and its random state."""

from __future__ import annotations

import gc
import os
import sys

from ..hint_types import Any
from ..process import libraries
from .preload import UnfitError

# NumPy takes 128 bits from the system. A seed that a programmer wrote is far smaller.
SYSTEM_SEED = 1 << 64


class Renewal:
    """The template's `HOME`, `TMPDIR` and working folder are in `folder`, and modules keep paths made from those."""

    def __init__(self, folder: str, generators: list[Any]) -> None:
        self.folder = folder
        self.generators = generators
        self.bit_generators: list[Any] = []
        # Each is a container, with a key of it.
        self.places: list[tuple[Any, Any]] = []
        self.made_folders = made_folders(folder)
        sys.path_importer_cache.clear()
        gc.collect()
        self.search()

    def search(self) -> None:
        paths = getattr(sys.modules.get("pathlib"), "PurePath", ())
        bit_generator = getattr(sys.modules.get("numpy.random"), "BitGenerator", ())
        is_sandboxed = os.environ.get("HOME", "").startswith(self.folder)
        ssl_context = getattr(sys.modules.get("ssl"), "SSLContext", ()) if is_sandboxed else ()
        name = os.path.basename(self.folder)
        name_bytes = name.encode()
        pending = gc.get_objects()
        seen = {*map(id, pending), id(pending)}
        parts = {id(part) for path in pending if issubclass(type(path), paths) for part in gc.get_referents(path)}
        for holder in pending:
            if issubclass(type(holder), paths) or id(holder) in parts:
                continue
            for value in gc.get_referents(holder):
                kind = type(value)
                if value is not self.folder and (kind is str or kind is bytes or issubclass(kind, paths)):
                    if (name_bytes in value) if kind is bytes else (name in str(value)):
                        self.note(holder, value)
                elif kind in (dict, tuple) and id(value) not in seen:
                    # The collector does not list one that has only plain values.
                    seen.add(id(value))
                    pending.append(value)
            if issubclass(type(holder), ssl_context):
                raise UnfitError("an import has loaded certificates, and a sandbox may have its own")
            if issubclass(type(holder), bit_generator) and has_system_seed(holder):
                self.bit_generators.append(holder)
        pending.clear()

    def note(self, holder: Any, value: Any) -> None:
        if type(holder).__name__ == "cell":
            self.places.append((Cell(holder), None))
            return
        members = holder if isinstance(holder, (dict, list)) else getattr(holder, "__dict__", None)
        pairs = enumerate(members) if isinstance(members, list) else members.items() if type(members) is dict else ()
        keys = [key for key, member in pairs if member is value]
        if not keys or self.folder not in os.fsdecode(value):
            raise UnfitError(f"an import keeps {value!r:.200} in a {type(holder).__name__}")
        self.places += [(members, key) for key in keys]

    def apply(self, home: str, temporary: str) -> None:
        """In a copy that is in its own working folder."""
        own = {"home": home, "tmp": temporary, "work": os.getcwd()}
        for made in self.made_folders:
            os.makedirs(os.path.join(home, made), exist_ok=True)
        for holder, key in self.places:
            try:
                old = holder[key]
            except LookupError:
                continue
            text = os.fsdecode(old)
            for name, path in own.items():
                text = text.replace(f"{self.folder}/{name}", path)
            if text != os.fsdecode(old):
                holder[key] = os.fsencode(text) if type(old) is bytes else type(old)(text)
        for generator in self.generators:
            generator.seed()
        for generator in self.bit_generators:
            type(generator).__init__(generator)
        libraries.make_private()
        libraries.patch_if_loaded("multiprocessing.process", renew_key)


def made_folders(folder: str) -> list[str]:
    """Those that the imports have made in the home. A copy can do without what is in a cache, but no other file."""
    if made := os.listdir(f"{folder}/work") + os.listdir(f"{folder}/tmp"):
        raise UnfitError(f"an import made {made[0]}")
    folders = []
    for path, _, files in os.walk(f"{folder}/home"):
        inner = path[len(f"{folder}/home/") :]
        if files and not inner.startswith(".cache"):
            raise UnfitError(f"an import made {files[0]}")
        folders += [inner] if inner else []
    return folders


def renew_key(process: Any) -> None:
    process.current_process().authkey = os.urandom(32)


class Cell:
    """A closure's variable, as a container."""

    def __init__(self, cell: Any) -> None:
        self.cell = cell

    def __getitem__(self, _: None) -> Any:
        return self.cell.cell_contents

    def __setitem__(self, _: None, value: Any) -> None:
        self.cell.cell_contents = value


def has_system_seed(generator: Any) -> bool:
    entropy = getattr(getattr(generator, "_seed_seq", None), "entropy", 0)
    return isinstance(entropy, int) and entropy > SYSTEM_SEED
