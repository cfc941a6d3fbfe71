"""Finds a package that was installed through a `.pth` file, as an editable one is, since the kernel began."""

from __future__ import annotations

import sys
from os import stat
from time import time_ns

from ..hint_types import Any, ModuleSpec
from ..wire import wire

# The clock that stamps files is a little behind.
started = time_ns() - 20_000_000
# When each folder of packages had last changed, as it was read.
read_at: dict[str, int] = {}


def read_changed_folders() -> bool:
    site: Any = sys.modules.get("site")
    if not hasattr(site, "getsitepackages"):
        return False
    folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    is_any = False
    if wire.current.config["project"]:
        from ..magics import packages

        # The running cell may have just made one.
        count = len(packages.used)
        packages.find_environments()
        is_any = len(packages.used) > count
        folders += map(packages.packages_of, packages.used)
    for folder in folders:
        try:
            changed_at = stat(folder).st_mtime_ns
        except OSError:
            continue
        if changed_at > read_at.get(folder, started):
            read_at[folder] = changed_at
            site.addsitedir(folder)
            is_any = True
    return is_any


class LastResort:
    """The finder that is asked when an import is about to fail."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None or not read_changed_folders():
            return None
        spec: ModuleSpec | None = sys.modules["_frozen_importlib"]._find_spec(name, None, target)
        return spec


def install() -> None:
    sys.meta_path.append(LastResort)
