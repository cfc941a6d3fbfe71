"""Imports a template's modules, and refuses those whose copies would differ from a new interpreter's."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..hint_types import Any, ModuleSpec

# Their libraries do without them in a copy.
SPARE_THREADS = ("jemalloc_bg_thd",)
MAX_SETTINGS = 20


class UnfitError(BaseException):
    """No library's `except Exception` stops it."""


class Imports:
    """While it imports, it is the finder that hears first of each name that anyone looks for."""

    def __init__(self) -> None:
        # A file of such a name in the working folder would have been imported.
        self.names: set[str] = set()
        self.finding: set[str] = set()
        # Each `random.Random` that took its seed from the system.
        self.generators: list[Any] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another finder may ask all the rest in its turn.
        if name in self.finding:
            return None
        if path is None:
            self.names.add(name)
        finders = [getattr(finder, "find_spec", None) for finder in sys.meta_path]
        self.finding.add(name)
        try:
            spec: ModuleSpec | None = next(filter(None, (find and find(name, path, target) for find in finders)), None)
        finally:
            self.finding.remove(name)
        if spec and spec.has_location and imports.is_users(spec.origin or ""):
            # It may be edited, or have been written by a cell.
            raise UnfitError(f"{spec.origin} is not in an installed package")
        return spec

    def load_all(self, wanted: list[str]) -> None:
        if not wanted:
            return
        sys.meta_path.insert(0, self)
        random: Any = __import__("random")
        seed = random.Random.seed

        def note_seed(generator: Any, a: Any = None, *args: Any, **options: Any) -> None:
            self.generators = [each for each in self.generators if each is not generator] + [generator] * (a is None)
            seed(generator, a, *args, **options)

        def note_draw(size: int) -> bytes:
            caller = sys._getframe(1)
            # `Renewal` renews these two: the key of `multiprocessing`, and the seeds of NumPy's generators.
            is_renewed = caller.f_globals["__name__"] == "multiprocessing.process" or (
                caller.f_code.co_name == "getrandbits" and size == 16
            )
            if self in sys.meta_path and not is_renewed:
                raise UnfitError(f"{caller.f_code.co_name} drew random bytes during an import")
            return urandom(size)

        urandom = os.urandom
        random.Random.seed, random._urandom, os.urandom = note_seed, note_draw, note_draw
        for name in wanted:
            self.load(name)
        random.Random.seed, random._urandom, os.urandom = seed, urandom, urandom
        sys.meta_path.remove(self)

    def load(self, name: str) -> None:
        try:
            __import__(name)
        except Exception as error:
            # The working folder may have it.
            if not isinstance(error, ModuleNotFoundError) or error.name != name.partition(".")[0]:
                raise UnfitError(f"importing {name} failed: {error!r}") from None

    def settings_files(self) -> list[str]:
        """The usual places for the settings of the packages, whether or not they exist. A sandbox's home has none."""
        home = os.environ.get("HOME", "")
        if not home or home.startswith(os.path.dirname(os.getcwd())):
            return []
        config = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
        packages = [name for name in self.names if "-packages/" in str(getattr(sys.modules.get(name), "__file__", ""))]
        places = [place for name in packages for place in (f"{config}/{name}", f"{home}/.{name}", f"{home}/.{name}rc")]
        folders = filter(os.path.isdir, places)
        return places + [f"{folder}/{name}" for folder in folders for name in os.listdir(folder)[:MAX_SETTINGS]]

    def report(self) -> list[str]:
        """The search path, the files that were loaded, and the names, with an empty word after each list."""
        check_nothing_is_shared()
        files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
        files.update(self.settings_files())
        names = self.names | ({"matplotlibrc"} if "matplotlib" in sys.modules else set())
        return [*filter(None, sys.path), "", *(file for file in files if isinstance(file, str) and file), "", *names]


def check_nothing_is_shared() -> None:
    # OpenBLAS ends its threads at a fork, and starts them again when it needs them.
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        try:
            with open(f"/proc/self/task/{thread}/comm") as file:
                name = file.read().strip()
        except OSError:
            continue
        if name not in SPARE_THREADS:
            raise UnfitError(f"an import started the thread {name}")
    for number in os.listdir("/proc/self/fd"):
        if int(number) > 3 and os.path.lexists(path := f"/proc/self/fd/{number}"):
            raise UnfitError(f"an import left {os.readlink(path)} open")
    with open("/proc/self/maps", errors="replace") as mappings:
        if any(line.split()[1] in ("rw-s", "rwxs") for line in mappings):
            raise UnfitError("an import mapped shared memory")
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return
    raise UnfitError("an import started a process")
