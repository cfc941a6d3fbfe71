"""Keeps a fork from running its parent's exit handlers and finalizers, and from repeating its writes.

Those would delete the parent's temporary files, roll back its transactions and end its archives.
"""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from itertools import chain, compress, filterfalse, starmap

from . import cells, streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BUFFERED = (io.BufferedWriter, io.BufferedRandom)

# In a fork, what it has inherited from each ancestor.
inheritances: list[Inheritance] = []
# Up to this many frozen objects are not the user's doing. Python 3.12 starts with some.
frozen_by_us = 1000


class Inheritance:
    """Made in the parent, where a look at every object is paid for once by all of its forks."""

    def __init__(self, has_written_files: bool) -> None:
        self.frozen = gc.get_freeze_count()
        objects = tracked_objects(self.frozen > frozen_by_us)
        self.frozen += len(objects)
        kinds = list(map(type, objects))
        kind_ids = list(map(id, kinds))
        mortal = {number for number, kind in dict(zip(kind_ids, kinds)).items() if has_finalizer(kind)}
        # A reference keeps an object's finalizer from running.
        self.held = list(compress(objects, map(mortal.__contains__, kind_ids)))
        self.files = [each for each in self.held if buffer_of(each)]
        self.objects = objects
        self.variables = {name: id(value) for name, value in list(cells.namespace.items())}
        if has_written_files:
            # A native object, such as a database connection, does not show that it has a finalizer.
            self.objects += cells.namespace.values()
        else:
            self.objects.clear()

    def release(self) -> None:
        """In the parent. The list of all objects holds itself, and would keep them until the collector ran."""
        self.objects.clear()

    def flush(self, numbers: set[int]) -> None:
        """In the parent, for those of its descriptors that are files. A pipe might never take the bytes."""
        for each in (*inheritances, self):
            flush([file for file in each.files if number_of(file) in numbers])

    def take(self) -> None:
        """In the fork."""
        global frozen_by_us
        inheritances.append(self)
        # The collector then leaves the shared pages alone, and lists only the fork's own objects.
        gc.freeze()
        frozen_by_us = self.frozen + 1000
        atexit._clear()
        if finalize := getattr(sys.modules.get("weakref"), "finalize", None):
            self.held.append(finalize._registry.copy())
            finalize._registry.clear()
            finalize._registered_with_atexit = False

    def discard_appends(self) -> None:
        """In the fork. A thread may have written more since the flush, which the parent will append itself."""
        with open(os.devnull, "wb") as null:
            for file in chain.from_iterable(each.files for each in inheritances):
                if (number := number_of(file)) > 2 and "a" in buffer_of(file).raw.mode:
                    real, inheritable = os.dup(number), os.get_inheritable(number)
                    os.dup2(null.fileno(), number)
                    flush([file])
                    os.dup2(real, number, inheritable)
                    os.close(real)


def tracked_objects(with_frozen: bool) -> list[Any]:
    if with_frozen:
        gc.unfreeze()
    # A tuple that another thread is building must get no second reference. No thread runs during this call.
    objects = list(filterfalse(tuple.__instancecheck__, chain.from_iterable(starmap(gc.get_objects, [()]))))
    if with_frozen:
        gc.freeze()
    return objects


def has_finalizer(kind: type) -> bool:
    return any("__del__" in vars(base) for base in kind.__mro__)


def buffer_of(file: Any) -> Any:
    """The buffer of a file that writes straight to a descriptor, or None. Flushing any other could run any code."""
    try:
        buffer = file.buffer if issubclass(type(file), io.TextIOWrapper) else file
        return buffer if type(buffer) in BUFFERED and type(buffer.raw) is io.FileIO else None
    except ValueError:
        return None  # It has been detached.


def number_of(file: Any) -> int:
    try:
        return int(file.fileno())
    except ValueError:
        return -1  # It has been closed.


def flush(files: list[Any]) -> None:
    for file in files:
        try:
            file.flush()
        except (OSError, ValueError):
            continue  # Its next use will raise that again.


def exit_fork() -> None:
    """Ends a fork as a script ends, but only for what the fork itself has made."""
    try:
        atexit._run_exitfuncs()
        flush([each for each in tracked_objects(False) if buffer_of(each)])
        for name, value in reversed(list(cells.namespace.items())):
            # A finalizer may need modules and functions.
            is_data = not (callable(value) or isinstance(value, type(sys)))
            if is_data and inheritances[-1].variables.get(name) != id(value):
                del cells.namespace[name]
        value = None
        gc.collect()
        for each in inheritances:
            flush(each.files)
        streams.flush()
    finally:
        os._exit(0)
