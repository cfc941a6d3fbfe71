"""The kernel's folder, its descriptors and what cells changed in its environment, for a snapshot of the whole session.

Paths and values are bytes, written as Latin-1 text so that any of them fit in JSON.
"""

from __future__ import annotations

import os
import time
from stat import S_ISDIR, S_ISREG

from ..cells import cells
from ..hint_types import Any

# What the host gave the kernel. None of that environment is ever saved.
start_folder = b""
start_environment: dict[bytes, bytes] = {}


def remember_start() -> None:
    global start_folder
    start_folder = os.getcwdb()
    start_environment.update(os.environb)


def move_fork(cwd: str | None, environment: dict[str, str]) -> None:
    """Gives a fork the folder and the variables that the host chose for it."""
    global start_folder
    if cwd:
        os.chdir(cwd)
        start_folder = os.getcwdb()
        environment = {**environment, "PWD": cwd}
    os.environ.update(environment)
    start_environment.update((os.fsencode(name), os.fsencode(value)) for name, value in environment.items())


def describe() -> dict[str, Any]:
    """A changed variable is None if it was removed, and else the parts between which its value at the start stands."""
    changes: dict[str, list[str] | None] = {text(name): None for name in start_environment.keys() - os.environb.keys()}
    for name, value in os.environb.items():
        old = start_environment.get(name)
        if value != old:
            # So a cell that extends PATH stores only what it added.
            is_extended = old and b":" + old + b":" in b":" + value + b":"
            changes[text(name)] = [text(part) for part in (value.split(old) if is_extended else [value])]
    try:
        folder = text(os.getcwdb())
    except FileNotFoundError:
        folder = ""
    return {"start": text(start_folder), "cwd": folder, "env": changes, "descriptors": used_descriptors()}


def used_descriptors() -> list[int]:
    """The open ones that a variable may hold as a plain number."""
    numbers = {value for value in list(cells.namespace.values()) if type(value) is int}
    used = []
    for number in map(int, os.listdir("/dev/fd")):
        try:
            mode = os.fstat(number).st_mode
        except OSError:
            continue  # It was the listing's own.
        # A file that a rollback has cut off looks like a folder.
        if number in numbers or S_ISREG(mode) or S_ISDIR(mode):
            used.append(number)
    return used


def reserve(numbers: list[int]) -> None:
    """Keeps other files from getting these numbers. A write by an old number then fails, and harms nothing."""
    dead = os.open(os.devnull, getattr(os, "O_PATH", os.O_RDONLY))
    for number in numbers:
        try:
            os.fstat(number)
        except OSError:
            os.dup2(dead, number, inheritable=False)
    if dead not in numbers:
        os.close(dead)


def enter(saved: dict[str, Any]) -> list[dict[str, str]]:
    """Returns what could not come back."""
    for name, parts in saved["env"].items():
        if parts is None:
            os.environb.pop(raw(name), None)
        else:
            os.environb[raw(name)] = start_environment.get(raw(name), b"").join(map(raw, parts))
    time.tzset()
    reserve(saved["descriptors"])
    try:
        # A session that has been given another `cwd` stays there.
        if raw(saved["start"]) == start_folder:
            os.chdir(raw(saved["cwd"]))
    except OSError as error:
        name = f"the working folder {os.fsdecode(raw(saved['cwd']))}".strip()
        return [{"name": name, "reason": f"{error.strerror}, so the kernel is in {os.getcwd()}"}]
    return []


def text(data: bytes) -> str:
    return data.decode("latin-1")


def raw(written: str) -> bytes:
    return written.encode("latin-1")
