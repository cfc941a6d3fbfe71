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

NO_CACHE = "PYTHONDONTWRITEBYTECODE"
SHELLS = ("sh", "bash", "dash", "zsh")
# What lets a shell's command line start several programs.
JOINS = (";", "&", "|", "\n", "`", "$(")


def before_child(command: Any, environment: Any, folder: Any = None) -> Any:
    """Returns the child's environment, or None if that needs no change."""
    words = list(map(os.fsdecode, [command] if isinstance(command, (str, bytes, os.PathLike)) else command))
    is_shell = bool(words) and os.path.basename(words[0]) in SHELLS
    line = words[2] if is_shell and words[1:2] == ["-c"] and len(words) > 2 else " ".join(words)
    is_script = any(word.startswith("./") or word.endswith(".sh") or word in SHELLS for word in programs(line))
    if not is_script and not any(sign in line for sign in SIGNS):
        return None
    remove_stale_beneath(".")
    if folder is not None:
        remove_stale_beneath(os.fsdecode(folder))
    if not is_script and not (is_shell and any(join in line for join in JOINS)):
        return None
    # It may edit a file between two starts of Python.
    environment = os.environ if environment is None else environment
    return None if environment.get(NO_CACHE) else {**environment, NO_CACHE: "1"}


def programs(line: str) -> list[str]:
    """The first words, since one such as `timeout` runs a later one."""
    return [word if word.startswith("./") else os.path.basename(word) for word in line.split(None, 4)[:4]]


def remove_stale_beneath(root: str) -> None:
    pending = [root]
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
