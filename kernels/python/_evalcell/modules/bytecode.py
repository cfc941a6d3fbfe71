"""Removes cached bytecode that a child process would take for an edited file's.

Python and pytest trust a cache if the file has the same size and was written in the same second.
"""

from __future__ import annotations

import os
import time

from ..hint_types import Any

MAX_FOLDERS = 2000
# The commands that may run Python.
SIGNS = ("py", "make", "tox", "nox", "uv", "coverage", ".sh")


def before_child(command: Any) -> None:
    if not any(sign in str(command) for sign in SIGNS):
        return
    pending = ["."]
    for folder in pending:
        try:
            entries = [entry for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
        except OSError:
            continue
        for entry in entries:
            if entry.name == "__pycache__":
                remove_stale(folder, entry.path)
            elif len(pending) < MAX_FOLDERS and not entry.name.startswith(".") and not is_installed(entry):
                pending.append(entry.path)


def is_installed(folder: Any) -> bool:
    return folder.name in ("node_modules", "site-packages")


def remove_stale(folder: str, cache: str) -> None:
    for name in os.listdir(cache) if os.access(cache, os.R_OK) else ():
        path = os.path.join(cache, name)
        try:
            edited = os.stat(os.path.join(folder, name.partition(".")[0] + ".py")).st_mtime_ns
            # A clock's tick can give both the same time, and the command may edit the file again within its second.
            if edited >= os.stat(path).st_mtime_ns or time.time_ns() - edited < 10**9:
                os.unlink(path)
        except OSError:
            continue
