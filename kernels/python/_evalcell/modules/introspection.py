"""Patches libraries that look for a definition's file, which a cell does not have. Each loads when its library does."""

from __future__ import annotations

import os
import sys
from functools import wraps

from .. import imports
from ..cells import sources
from ..hint_types import Any


def place_of(kind: Any) -> tuple[str, int] | None:
    """The cell that defined a class, and the index of its first line. With no method to go by, the latest one."""
    if not isinstance(kind, type) or getattr(kind, "__module__", None) != "__main__":
        return None
    with imports.Standard():
        import re
    functions = [getattr(each, "__func__", each) for each in vars(kind).values() if type(each).__module__ == "builtins"]
    codes = [
        each.__code__
        for each in functions
        if hasattr(each, "__code__")
        and each.__qualname__.startswith(kind.__qualname__ + ".")
        and each.__code__.co_filename in sources.entries
    ]
    if codes and (first_line := vars(kind).get("__firstlineno__")):
        # Since Python 3.13. From 3.14, one of the codes is that of the annotations, and starts above the heading.
        return codes[0].co_filename, first_line - 1
    is_heading = re.compile(rf"\s*class\s+{re.escape(kind.__name__)}\b").match
    for cell in [codes[0].co_filename] if codes else reversed(list(sources.entries)):
        lines = sources.entries[cell][2]
        above = lines[: codes[0].co_firstlineno] if codes else lines
        if headings := [index for index, line in enumerate(above) if is_heading(line)]:
            return cell, first_decorator(lines, headings[-1])
    return None


def first_decorator(lines: list[str], start: int) -> int:
    depth = 0
    for index in reversed(range(start)):
        depth += lines[index].count(")") - lines[index].count("(")
        if depth <= 0:
            if not lines[index].lstrip().startswith("@"):
                break
            start = index
    return start


def patch_inspect(inspect: Any) -> None:
    @wraps(standard_file := inspect.getfile)
    def getfile(object: Any) -> Any:
        place = place_of(object)
        return place[0] if place else standard_file(object)

    @wraps(standard_source := inspect.findsource)
    def findsource(object: Any) -> Any:
        place = place_of(object)
        return (sources.entries[place[0]][2], place[1]) if place else standard_source(object)

    inspect.getfile = getfile
    inspect.findsource = findsource


def without_number(text: str) -> str:
    """A cell that runs again has a new number, and should find its cache all the same."""
    before, mark, rest = text.partition("<cell ")
    return before + "cell" + rest.partition(">")[2] if mark else text


def patch_joblib(module: Any) -> None:
    @wraps(standard_name := module.get_func_name)
    def get_func_name(*args: object, **kwargs: object) -> tuple[list[str], str]:
        folders, name = standard_name(*args, **kwargs)
        return list(map(without_number, folders)), name

    module.get_func_name = get_func_name


def patch_numba(caching: Any) -> None:
    """Its locator for IPython goes by a function's source, as a cell needs. Older versions keep both private."""
    base = getattr(caching, "IPythonCacheLocator", None) or caching._IPythonCacheLocator
    cache = getattr(caching, "CacheImpl", None) or caching._CacheImpl

    class CellLocator(base):  # type: ignore[misc,valid-type]
        folder = ""

        def get_cache_path(self) -> str:
            return self.folder

        @classmethod
        def from_function(cls, py_func: object, py_file: str) -> CellLocator | None:
            if py_file not in sources.entries:
                return None
            locator = cls(py_func, py_file)
            # Where numba would put it for a script.
            locator.folder = os.path.abspath(caching.config.CACHE_DIR or "__pycache__")
            try:
                locator.ensure_cache_path()
            except OSError:
                # A cache holds code, so it can't go in a folder that other users share.
                locator.folder = sys.modules["tempfile"].mkdtemp()
            return locator

    standard_base = cache.get_filename_base
    cache.get_filename_base = lambda self, fullname, flags: standard_base(self, without_number(fullname), flags)
    cache._locator_classes.insert(0, CellLocator)
