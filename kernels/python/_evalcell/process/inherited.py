"""Keeps a fork from running its parent's exit handlers and finalizers, and from repeating its writes.

Those would delete the parent's temporary files, roll back its transactions and end its archives.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys
from itertools import chain, compress

from ..cells import cells
from ..hint_types import Any
from ..wire import streams
from . import buffers, libraries, objects, script_end

# Otherwise a fork runs no exit handlers at all.
CAN_RUN_OWN_HANDLERS = hasattr(atexit, "_clear") and hasattr(atexit, "_run_exitfuncs")

# In a fork, what it has inherited from each ancestor.
inheritances: list[Inheritance] = []
# Up to this many frozen objects are not the user's doing. Python 3.12 starts with some.
frozen_by_us = 1000


class Inheritance:
    """Made in the parent, where a look at every object is paid for once by all of its forks."""

    def __init__(self, has_written_files: bool) -> None:
        self.frozen = gc.get_freeze_count()
        tracked = objects.tracked(self.frozen > frozen_by_us)
        self.frozen += len(tracked)
        # A reference keeps an object's finalizer from running.
        self.held = with_finalizers(tracked)
        self.files = [each for each in self.held if buffers.buffer_of(each)]
        self.objects = tracked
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
            buffers.flush([file for file in each.files if buffers.number_of(file) in numbers])

    def take(self) -> None:
        """In the fork."""
        global frozen_by_us
        inheritances.append(self)
        objects.inherited += self.held
        # The collector then leaves the shared pages alone, and lists only the fork's own objects.
        gc.freeze()
        frozen_by_us = self.frozen + 1000
        if CAN_RUN_OWN_HANDLERS:
            atexit._clear()
        libraries.patch_if_loaded("weakref", lambda weakref: self.disarm(weakref.finalize))

    def disarm(self, finalize: Any) -> None:
        self.held.append(finalize._registry.copy())
        finalize._registry.clear()
        finalize._registered_with_atexit = False

    def discard_appends(self) -> None:
        """In the fork. A thread may have written more since the flush, which the parent will append itself."""
        with open(os.devnull, "wb") as null:
            for file in chain.from_iterable(each.files for each in inheritances):
                if (number := buffers.number_of(file)) > 2 and "a" in buffers.buffer_of(file).raw.mode:
                    real = os.dup(number)
                    inheritable = os.get_inheritable(number)
                    os.dup2(null.fileno(), number)
                    buffers.flush([file])
                    os.dup2(real, number, inheritable)
                    os.close(real)


def with_finalizers(candidates: list[Any]) -> list[Any]:
    kinds = list(map(type, candidates))
    try:
        wanted = set(filter(has_finalizer, set(kinds)))
    except TypeError:
        # A metaclass can make its classes unhashable.
        return list(compress(candidates, map(has_finalizer, kinds)))
    return list(compress(candidates, map(wanted.__contains__, kinds)))


def has_finalizer(kind: type) -> bool:
    return any("__del__" in vars(base) for base in kind.__mro__)


def exit_fork() -> None:
    """Ends a fork as a script ends, but only for what the fork itself has made."""
    try:
        if CAN_RUN_OWN_HANDLERS:
            atexit._run_exitfuncs()
        script_end.finish_files()
        for name, value in reversed(list(cells.namespace.items())):
            # A finalizer may need modules and functions.
            is_data = not (callable(value) or isinstance(value, type(sys)))
            if is_data and inheritances[-1].variables.get(name) != id(value):
                del cells.namespace[name]
        value = None
        gc.collect()
        for each in inheritances:
            buffers.flush(each.files)
        streams.flush()
    finally:
        os._exit(0)
