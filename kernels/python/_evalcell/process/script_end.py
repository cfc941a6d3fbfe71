"""What the interpreter does at the end of a script."""

from __future__ import annotations

import atexit
import os
import sys
from stat import S_ISREG
from time import monotonic

from ..cells import cells, notes
from ..hint_types import Any
from ..wire import streams

CHILD_SECONDS = 2
# These write an index or a trailer as they are closed, and are not `io` streams.
ARCHIVES = ("zipfile.ZipFile", "tarfile.TarFile", "wave.Wave_write")
# The same, with a file that Python can't see.
NATIVE_ARCHIVES = (
    "pyarrow.parquet.ParquetWriter",
    "pyarrow.CompressedOutputStream",
    "pyarrow.BufferedOutputStream",
    "zstandard.ZstdCompressionWriter",
)


def finish() -> None:
    """Waits for the threads that are not daemons, runs the exit handlers, and finishes the open files."""
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit.unregister(finish_files)
    atexit.unregister(close_shelves)
    atexit.unregister(drop_finalized_variables)
    atexit._run_exitfuncs()
    close_shelves()
    if errors := finish_files():
        raise errors[0]
    if "subprocess" in sys.modules and streams.has_children():
        await_children(sys.modules["subprocess"])


def drop_finalized_variables() -> None:
    """A library's native code can keep the driver, and so the variables, alive past the interpreter's end."""
    if len(sys._current_frames()) == 1:
        for name, value in list(cells.namespace.items()):
            if any("__del__" in vars(base) and base.__module__ == "__main__" for base in type(value).__mro__):
                del cells.namespace[name]


def close_shelves() -> None:
    """With `writeback`, a shelf writes as it is closed. That fails once the interpreter has begun to drop modules."""
    if "shelve" in sys.modules:
        from . import objects

        kinds = objects.loaded_classes(["shelve.Shelf"])
        for shelf in objects.tracked():
            if issubclass(type(shelf), kinds):
                shelf.close()


def await_children(subprocess: Any) -> None:
    """They would outlive a script, but they end with the kernel. So they get a moment."""
    from . import objects

    deadline = monotonic() + CHILD_SECONDS
    for child in objects.instances_of(subprocess.Popen):
        try:
            if getattr(child, "_child_created", False):
                # The interpreter's exit would close the pipe, and the child may be waiting for that.
                if child.stdin:
                    child.stdin.close()
                child.wait(max(deadline - monotonic(), 0))
        except (OSError, subprocess.TimeoutExpired):
            notes.pending.append(f"The child process {child.args!s:.200} was still running, and was ended.")


def finish_files() -> list[Exception]:
    """Closes compressed files and archives, and flushes the rest. A fork leaves those that it inherited alone.

    The interpreter frees objects in no useful order, so it may close a file before the compressor that writes to it.
    And a live thread can keep them from being freed at all.
    """
    if not has_regular_files():
        return []
    import io
    from _io import _IOBase

    from . import buffers, objects

    everything = objects.tracked()
    plain = [each for each in everything if buffers.buffer_of(each)]
    layers = (io.FileIO, io.BufferedReader, io.BytesIO, io.StringIO)
    kinds = (_IOBase, *objects.loaded_classes(ARCHIVES))

    def is_wrapper(value: object) -> bool:
        return issubclass(type(value), kinds) and type(value) not in layers and not buffers.buffer_of(value)

    def is_written(value: Any) -> bool:
        return type(value) is io.FileIO and not value.closed and value.writable() and value.fileno() > 2

    reaches = [list(objects.reachable(each)) for each in everything if is_wrapper(each)]
    # One that writes to another reaches all that the other does, and so goes first.
    reaches.sort(key=lambda reach: -sum(map(is_wrapper, reach)))
    wrappers: list[Any] = [reach[0] for reach in reaches if any(map(is_written, reach))]
    native = objects.loaded_classes(NATIVE_ARCHIVES)
    # The collector does not list all native objects.
    held = [*everything, *(() if objects.inherited else vars(sys.modules["__main__"]).values())] if native else []
    wrappers[:0] = [each for kind in native for each in held if issubclass(type(each), kind)]
    errors = []
    for step in [each.close for each in wrappers] + [each.flush for each in plain]:
        try:
            step()
        except ValueError:
            continue  # Its file has been closed.
        except Exception as error:
            errors.append(error)
    return errors


def has_regular_files() -> bool:
    """It saves a look at every object."""
    for name in os.listdir("/dev/fd"):
        try:
            if S_ISREG(os.fstat(int(name)).st_mode):
                return True
        except OSError:
            continue  # It was the listing's own.
    return False
