"""Shared memory, which a copy of the process would otherwise have in common with the original.

`multiprocessing` keeps its locks there, and so every user of tqdm has some.
"""

from __future__ import annotations

import os
import sys
from errno import EFAULT

from .. import imports, libc
from ..hint_types import Any

PROT_READ = 1
PROT_WRITE = 2
MAP_SHARED = 1
MAP_FIXED = 0x10
# The names of anonymous memory, of semaphores and of `multiprocessing`'s heap.
MEMORY_NAMES = ("zero", "sem.", "semaphore-", "pym-", "memfd:evalcell")
# Each checkpoint copies this much at most.
MAX_SAVED_BYTES = 4 << 20


class Mapping:
    def __init__(self, line: bytes) -> None:
        span, _, offset, _, inode, path = line.split(None, 5)
        self.start, end = (int(address, 16) for address in span.split(b"-"))
        self.size = end - self.start
        self.offset = int(offset, 16)
        self.inode = int(inode)
        self.place = (self.start, self.size, self.inode)
        self.path = os.fsdecode(path).removesuffix(" (deleted)")
        self.has_name = not path.endswith(b" (deleted)") or self.is_linked_again()
        # Other programs may have what still has a name, unless it is one of a sandbox's semaphores.
        name = os.path.basename(self.path)
        self.is_memory = name.startswith("semaphore-" if self.has_name else MEMORY_NAMES)

    def is_linked_again(self) -> bool:
        """An undo gives a deleted file its name back, and Linux goes on calling the mapping deleted."""
        try:
            return os.stat(self.path).st_ino == self.inode
        except OSError:
            return False

    def view(self) -> Any:
        with imports.Standard():
            from ctypes import c_char
        return memoryview((c_char * self.size).from_address(self.start)).cast("B")

    def write_to(self, file: int) -> bool:
        """Returns whether it is still mapped. This stops where a plain read would crash, as past a file's end."""
        try:
            os.write(file, self.view())
        except OSError as error:
            if error.errno != EFAULT:
                raise
            return False
        return True

    def read(self) -> bytes:
        with open(libc.memory_file(), "rb", 0) as file:
            self.write_to(file.fileno())
            return os.pread(file.fileno(), self.size, 0)


def writable() -> list[Mapping]:
    """Those of devices are left out."""
    with open("/proc/self/maps", "rb") as maps:
        found = [Mapping(line) for line in maps.read().splitlines() if b" rw-s " in line and b" /" in line]
    return [each for each in found if each.is_memory or not each.path.startswith("/dev/") or "/shm/" in each.path]


def has_files() -> bool:
    """Whether a write to memory can reach a file."""
    return any(not each.is_memory for each in writable())


def remap(start: int, size: int, file: int, offset: int) -> None:
    """As the helper does in a fork: puts `file` there, or with -1 makes the memory read-only."""
    with imports.Standard():
        from ctypes import CDLL, c_long
    if file < 0:
        CDLL(None).mprotect(c_long(start), c_long(size), PROT_READ)
    else:
        CDLL(None).mmap(
            c_long(start), c_long(size), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, c_long(offset)
        )


def to_save() -> tuple[list[Mapping], list[str]]:
    """What a checkpoint saves, and the names of what a rollback leaves as the cell made it.

    A rollback ends the child processes, so no other process has the saved memory then.
    """
    saved = []
    unsaved = []
    room = MAX_SAVED_BYTES
    # Reading the list takes longer than a small checkpoint, and Python gets such memory only from these.
    is_possible = "mmap" in sys.modules or "_multiprocessing" in sys.modules
    for each in sorted(writable(), key=lambda each: each.size) if is_possible else []:
        if each.is_memory and each.size <= room:
            room -= each.size
            saved.append(each)
        else:
            unsaved.append("shared memory" if each.is_memory else each.path)
    return saved, unsaved


class Contents:
    """As the helper's `memory.c`, for a standby that has no threads. One of the worker's may unmap a region."""

    def __init__(self, mappings: list[Mapping]) -> None:
        self.by_place = {each.place: each.read() for each in mappings}

    def restore(self) -> None:
        for each in writable() if self.by_place else []:
            content = self.by_place.get(each.place, b"")
            each.view()[: len(content)] = content
