"""The files that were open at a checkpoint: which of them have changed since, and their locks."""

from __future__ import annotations

import os
from time import clock_gettime_ns, sleep, time_ns

from .. import imports

# The clock that stamps files.
CLOCK_REALTIME_COARSE = 5
# Where SQLite and DuckDB put a change before it reaches the database's own file.
JOURNALS = ("-journal", "-wal", ".wal")
TAIL_BYTES = 64


def now(is_exact: bool) -> int:
    """A time that no later change of a file is before. If `is_exact`, every earlier one is, which takes a moment."""
    start = time_ns()
    # The clock may be set back meanwhile.
    for _ in range(40 if is_exact else 0):
        if clock_gettime_ns(CLOCK_REALTIME_COARSE) > start:
            break
        sleep(0.0005)
    return clock_gettime_ns(CLOCK_REALTIME_COARSE)


def has_changed(path: str | bytes, since: int) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return status.st_size > 0 and status.st_mtime_ns >= since


class OpenFile:
    """A regular file, with its size, its last bytes and its text in /proc/self/fdinfo at the checkpoint."""

    def __init__(self, number: int, path: str, flags: int, size: int, tail: bytes, info: bytes) -> None:
        self.number = number
        self.path = path
        self.size = size
        self.tail = tail[: min(size, TAIL_BYTES)]
        self.is_read = flags & os.O_ACCMODE != os.O_WRONLY
        self.is_written = flags & os.O_ACCMODE != os.O_RDONLY
        self.appends = bool(flags & os.O_APPEND)
        rows = [line.split() for line in info.splitlines() if line]
        self.position = next((int(row[1]) for row in rows if row[0] == b"pos:"), 0)
        # Each such row is as `lock: 1: POSIX ADVISORY WRITE 4711 08:01:52 0 EOF`.
        self.locks = [row for row in rows if row[0] == b"lock:" and len(row) == 9]
        self.is_changed = False
        # The cell closed it, and it has since been deleted or replaced.
        self.is_gone = False
        # Its real descriptor, while `number` leads nowhere so that nothing can write to it.
        self.set_aside: int | None = None

    def has_only_grown(self) -> bool:
        if self.is_gone or self.is_written:
            return False
        status = os.fstat(self.number)
        tail = os.pread(self.number, len(self.tail), self.size - len(self.tail))
        return status.st_nlink > 0 and status.st_size > self.size and tail == self.tail

    def put_back(self) -> None:
        if self.set_aside is not None:
            os.dup2(self.set_aside, self.number, os.get_inheritable(self.number))
        self.let_go()

    def let_go(self) -> None:
        if self.set_aside is not None:
            os.close(self.set_aside)
        self.set_aside = None


def changed_databases(files: list[OpenFile], since: int) -> list[str]:
    """The open files that have a journal which has changed."""
    by_path = {file.path: file for file in files}

    def is_changed(journal: str) -> bool:
        return by_path[journal].is_changed if journal in by_path else has_changed(journal, since)

    return [path for path in by_path if any(is_changed(path + ending) for ending in JOURNALS)]


def restore_locks(files: list[OpenFile]) -> list[str]:
    """Gives each file the locks that it had, which its objects believe that they hold. Names those that can't."""
    with imports.Standard():
        import fcntl
    failed = []
    # A process's POSIX locks on one file are the same through all of its descriptors.
    ranges: dict[str, tuple[int, list[tuple[int, int]]]] = {}
    for file in files:
        for _, _, family, _, access, _, _, first, last in file.locks:
            operation = (fcntl.LOCK_EX if access == b"WRITE" else fcntl.LOCK_SH) | fcntl.LOCK_NB
            # A length of 0 means up to the end.
            length = 0 if last == b"EOF" else int(last) + 1 - int(first)
            try:
                if family == b"FLOCK":
                    fcntl.flock(file.number, operation)
                elif family == b"POSIX":
                    fcntl.lockf(file.number, operation, length, int(first))
                    ranges.setdefault(file.path, (file.number, []))[1].append((int(first), length))
            except OSError:
                failed.append(file.path)
    for number, held in ranges.values():
        free_from = 0
        for start, length in sorted(held):
            if start > free_from:
                fcntl.lockf(number, fcntl.LOCK_UN, start - free_from, free_from)
            free_from = start + length
        if max(held)[1]:
            fcntl.lockf(number, fcntl.LOCK_UN, 0, free_from)
    return failed
