"""Removes cached bytecode that a child process would take for an edited file's.

Python and pytest trust a cache if the file has the same size and was written in the same second.
"""

from __future__ import annotations

import os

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
            # A clock's tick can give both the same time.
            if os.stat(os.path.join(folder, name.partition(".")[0] + ".py")).st_mtime_ns >= os.stat(path).st_mtime_ns:
                os.unlink(path)
        except OSError:
            continue
