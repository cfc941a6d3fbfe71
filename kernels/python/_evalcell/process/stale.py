"""After a rollback: keeps objects from before it away from the files that have changed.

A plain stream can be repaired or closed in place. A database can't be, since DuckDB finds its instance by the path, and
SQLite deletes journals by the path. So the host then moves the variables to a new process.

# Open files after a rollback

A rollback takes memory back and leaves files. An object that had a changed file open would write its old pages or its
old position over the file, even by being closed or freed. So no such object stays usable, and a note names the
variables that this costs. A file counts as changed if it, or a SQLite or DuckDB journal beside it, was written,
replaced or deleted since the checkpoint, by any process.

What happens depends on what had the changed file open:

- **A plain writer, such as a log, whose buffer the cell wrote out:** It goes on at the file's end, unless a full buffer
  left half a line there.
- **A Python reader, if the file has only grown; an `mmap` or memmap:** It goes on.
- **Any other plain file; anything that only writes, such as gzip, tar or Parquet; a `shelve` on `dbm.dumb`:** It is
  closed, and what it had buffered is dropped.
- **A database, an HDF5 or zip file, or any other library's object that reads the file:** The variables move to a new
  process.

In that move the standby flushes and closes the files that have not changed. It then writes a snapshot of the whole
kernel, and is killed so that no finalizer runs. `prelude` runs again. The outcome is still `rolled_back`, but what a
snapshot skips is gone: every connection, in-memory database, generator, thread, exit handler and open file. It takes as
long as importing the libraries again, and is not bound by `max_snapshot_bytes`. If it fails, the state is `lost`.
"""

from __future__ import annotations

import gc
import io
import os
import sys

from .. import libc
from ..cells import cells
from . import buffers, copies, descriptors, objects, open_files, script_end

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .open_files import OpenFile

# Objects from these modules remember nothing of the contents of a file that they hold.
PLAIN_HOLDERS = ("builtins", "__main__", "_io", "_csv", "csv", "contextlib", "itertools", "tempfile")
SMALLEST_BUFFER = 4096
COMPRESSORS = ("gzip.GzipFile", "bz2.BZ2File", "lzma.LZMAFile", "compression.zstd.ZstdFile", "tarfile.TarFile")


class Repair:
    """Does its work as it is made. `files` were open at the checkpoint, which was made at `since`."""

    def __init__(self, files: list[OpenFile], since: int) -> None:
        # The files that need a new process.
        self.databases = open_files.changed_databases(files, since)
        self.continued: list[str] = []
        self.closed: list[str] = []
        self.closed_objects: list[object] = []
        intact = [file for file in files if not file.is_gone]
        changed = [file for file in files if file.is_changed]
        if changed and not self.databases:
            streams = python_streams()
            for file in changed:
                if not self.repair(file, streams.get(file.number), files):
                    intact = [each for each in intact if each is not file]
        if self.closed_objects and not self.databases:
            self.close_compressors()
        if "dbm.dumb" in sys.modules:
            self.close_dumb_databases(since)
        if not self.databases and any(file.locks for file in intact):
            self.databases = open_files.restore_locks(intact)
        if self.databases:
            self.databases += [file.path for file in changed if file.is_read and not is_journal(file.path)]
            finish_unchanged([file for file in files if file.is_written and not file.is_gone])

    def repair(self, file: OpenFile, layers: list[Any] | None, files: list[OpenFile]) -> bool:
        """`layers` are Python's objects for it, from the raw file upwards. Returns whether it stays open."""
        # SQLite's readers write to its shared index too.
        if not file.is_gone and (file.path.endswith("-shm") or (not layers and is_mapped_by_python(file))):
            file.put_back()
            return True
        if layers and file.has_only_grown():
            return True
        if layers and not file.is_read and continue_writing(file, layers):
            self.continued.append(file.path)
            return True
        # LevelDB and RocksDB keep a database as a folder of logs.
        is_in_store = any(each.path == os.path.join(os.path.dirname(file.path), "LOCK") for each in files)
        if (file.is_read and (not layers or is_wrapped(layers))) or (is_in_store and not layers):
            self.databases.append(file.path)
            return False
        descriptors.cut(file.number, False)
        file.let_go()
        if layers:
            # Only the raw file, since any other layer would flush.
            layers[0].close()
            self.closed_objects += layers
        self.closed.append(file.path)
        return False

    def close_compressors(self) -> None:
        """They can write nothing now, but would claim to be open, and fail when they are closed or freed."""
        for compressor in objects.instances_of(objects.loaded_classes(COMPRESSORS)):
            if any(value is each for value in objects.reachable(compressor) for each in self.closed_objects):
                self.closed_objects.append(compressor)
                try:
                    compressor.close()
                except (OSError, ValueError):
                    continue

    def close_dumb_databases(self, since: int) -> None:
        """`shelve` may use these. They hold no file open, and write their whole index as they are closed."""
        for database in objects.instances_of(sys.modules["dbm.dumb"]._Database):
            paths = [] if database._index is None else [database._datfile, database._dirfile]
            if any(open_files.has_changed(path, since) for path in paths):
                database._index = None
                self.closed.append(os.path.abspath(os.fsdecode(paths[0])))
                self.closed_objects.append(database)

    def notes(self) -> list[str]:
        notes = []
        if self.continued and not self.databases:
            notes.append(
                f"These open files have changed since the checkpoint: {copies.listed_files(self.continued)}. "
                "Later writes go after what the failed cell wrote."
            )
        if self.closed and not self.databases:
            names = variables_that(self.is_closed)
            cost = f" So these variables can no longer use them: {copies.listed(names)}." if names else ""
            notes.append(
                f"These files changed while they were open, and are now closed: {copies.listed_files(self.closed)}."
                f"{cost} Each lacks whatever was still buffered, "
                "so it may end in the middle of a record. Open it again."
            )
        return notes

    def is_closed(self, value: object) -> bool:
        if any(value is each for each in self.closed_objects):
            return True
        # A native writer, such as Parquet's, shows only its path.
        fields = getattr(value, "__dict__", None) if hasattr(type(value), "close") else None
        texts = [each for each in (fields or {}).values() if isinstance(each, (str, os.PathLike))]
        return any(os.path.abspath(text) in self.closed for text in texts)


def is_journal(path: str) -> bool:
    return path.endswith((*open_files.JOURNALS, "-shm"))


def finish_unchanged(written: list[OpenFile]) -> None:
    """This process is about to be killed. What earlier cells wrote to unchanged files must not go with it."""
    streams = python_streams()
    for file in written:
        if file.is_changed or (file.is_read and file.number not in streams):
            descriptors.cut(file.number, False)
    script_end.finish_files()
    # Saving the variables runs their objects' code.
    for file in written:
        descriptors.cut(file.number, False)


def python_streams() -> dict[int, list[Any]]:
    """For each descriptor that Python's own files use: the raw file, and any buffer and text layer above it."""
    found: dict[int, list[Any]] = {}
    for stream in objects.instances_of((io.FileIO, io.BufferedReader, *buffers.BUFFERED, io.TextIOWrapper)):
        layers = [stream]
        try:
            while type(layers[0]) is not io.FileIO:
                layers.insert(0, layers[0].buffer if isinstance(layers[0], io.TextIOWrapper) else layers[0].raw)
            number = layers[0].fileno()
        except (AttributeError, ValueError):
            continue  # It is closed or detached, or it writes to another kind of object.
        found[number] = max(layers, found.get(number, []), key=len)
    return found


def continue_writing(file: OpenFile, layers: list[Any]) -> bool:
    """Drops what a plain writer had buffered, if the failed cell has written that. Returns whether it can go on."""
    is_plain = isinstance(layers[-1], io.TextIOWrapper) or is_held_only_by_variables(layers)
    if file.set_aside is None or not is_plain:
        return False
    status = os.fstat(file.set_aside)
    position = os.lseek(file.set_aside, 0, os.SEEK_CUR)
    use_memory_file(file)
    layers[-1].flush()
    is_all_written = os.fstat(file.number).st_size <= max(position - file.position, 0)
    is_at_end = file.appends or position == status.st_size
    if not (is_all_written and is_at_end and status.st_size >= file.size) or ends_in_half_a_line(file, layers):
        return False
    file.put_back()
    layers[-1].seek(0, os.SEEK_END)
    return True


def ends_in_half_a_line(file: OpenFile, layers: list[Any]) -> bool:
    """A full buffer is written out wherever it ends. The next record would join the half that is there."""
    try:
        with open(file.path, "rb") as reader:
            is_overflow = reader.seek(-1, os.SEEK_END) >= file.size + SMALLEST_BUFFER - 1
            return is_overflow and isinstance(layers[-1], io.TextIOWrapper) and reader.read() != b"\n"
    except OSError:
        return False  # It is empty, or has another name now.


def use_memory_file(file: OpenFile) -> None:
    """Puts an empty file in the place of one that has been set aside."""
    descriptors.move(libc.memory_file(), file.number)


def is_mapped_by_python(file: OpenFile) -> bool:
    """Whether the descriptor is an `mmap` object's. A mapping always shows the file as it is, so it can go on."""
    if file.set_aside is None or "mmap" not in sys.modules or os.fstat(file.set_aside).st_size < file.size:
        return False
    # Such an object hides its descriptor, but tells the size of the file there.
    mark = (1 << 40) + file.number
    use_memory_file(file)
    os.ftruncate(file.number, mark)
    for mapping in objects.instances_of(sys.modules["mmap"].mmap, with_untracked=True):
        try:
            if mapping.size() == mark:
                return True
        except (OSError, ValueError):
            continue  # It is closed, or has no file.
    return False


def is_held_only_by_variables(layers: list[Any]) -> bool:
    """A compressor may hold a binary file in a way that the collector can't see, but the reference count shows it."""
    names = sum(value is layers[-1] for value in list(cells.namespace.values()))
    control = [object()]
    return sys.getrefcount(layers[-1]) - names == sys.getrefcount(control[-1])


def is_wrapped(layers: list[Any]) -> bool:
    """Whether a library's object holds the file, as `ZipFile` does, and so may remember its contents."""
    holders = gc.get_referrers(layers[-1])
    # An object may hold it through its `__dict__`.
    holders += gc.get_referrers(*(each for each in holders if type(each) is dict and each is not cells.namespace))
    return any(type(each).__module__ not in PLAIN_HOLDERS for each in holders)


def variables_that(is_wanted: Callable[[object], bool]) -> list[str]:
    """The variables that lead to a wanted object."""
    return [name for name, value in list(cells.namespace.items()) if any(map(is_wanted, objects.reachable(value)))]
