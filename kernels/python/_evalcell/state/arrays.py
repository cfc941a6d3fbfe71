"""Saves NumPy arrays that share memory, or that map a file, so that they still do when they come back."""

from __future__ import annotations

import gc
import os
import sys

from .. import imports, rebuild
from ..hint_types import Any, Iterable
from ..modules import baseline
from . import frames, tensors

with imports.Standard():
    from bisect import bisect_left
    from collections import deque
    from operator import getitem

# How many objects are searched for arrays, the nearest first.
MAX_SEARCHED = 200_000
FUNCTION = type(lambda: None)


class Arrays:
    def __init__(self, values: Iterable[object]) -> None:
        self.numpy: Any = sys.modules["numpy"]
        # By the id of an owner that nothing holds: an array that can't be bound, and so takes its place.
        self.heirs: dict[int, object] = {}
        by_owner: dict[int, list[tuple[int, int, bool]]] = {}
        self.tensors = tensors.Tensors()
        held = self.held_in(values)
        owners = {}
        for each, acts_as_copy in held.values():
            array = self.as_array(each)
            if array.size:
                owner = self.owner_of(array)
                owners[id(owner)] = owner
                by_owner.setdefault(id(owner), []).append((*bounds(array), acts_as_copy))
                if not self.is_plain(array) and id(owner) not in held and array.nbytes == memory_size(owner):
                    self.heirs.setdefault(id(owner), array)
        for owner, start, end in self.tensors.find_lenders(owners.values()):
            by_owner[id(owner)].append((start, end, False))
        # By the id of their owner: the ranges of addresses that two arrays or more use.
        self.shared = {owner: shared_ranges(spans) for owner, spans in by_owner.items() if len(spans) > 1}

    def held_in(self, values: Iterable[object]) -> dict[int, tuple[Any, bool]]:
        """By its id: each array that these lead to, and whether only objects that copy on write hold it."""
        found: dict[int, tuple[Any, bool]] = {}
        pending: deque[tuple[Any, bool]] = deque((value, False) for value in values)
        seen = {id(getattr(module, "__dict__", None)) for module in list(sys.modules.values())}
        copying = frames.copying_classes()
        while pending and len(seen) < MAX_SEARCHED:
            value, acts_as_copy = pending.popleft()
            kind = type(value)
            if issubclass(kind, self.numpy.ndarray) or kind is self.numpy.void or is_buffer(value):
                found[id(value)] = (value, acts_as_copy and found.get(id(value), (None, True))[1])
            elif id(value) not in seen and id(kind) not in baseline.SCALAR_IDS:
                seen.add(id(value))
                self.tensors.note(value)
                inner = contents(value)
                # Most large containers have only numbers or text, which this passes over at native speed.
                if not set(map(id, map(type, inner))) <= baseline.SCALAR_IDS:
                    acts_as_copy = acts_as_copy or issubclass(kind, copying)
                    pending += ((each, acts_as_copy) for each in inner)
        return found

    def as_array(self, value: Any) -> Any:
        """An array over the same memory. A row of a structured array is a view too."""
        if type(value) is self.numpy.void and isinstance(value.base, self.numpy.ndarray) and not value.dtype.hasobject:
            owner = self.owner_of(value.base)
            whole = self.as_array(owner)
            offset = self.numpy.frombuffer(value, "u1").__array_interface__["data"][0] - bounds(whole)[0]
            return self.numpy.ndarray((), value.dtype, owner, offset) if whole.flags.forc else value.base
        return self.numpy.frombuffer(value, "u1") if is_buffer(value) else self.numpy.asanyarray(value)

    def reduce_row(self, row: Any) -> Any:
        view = self.as_array(row)
        reduced = self.reduce(view) if view.ndim == 0 else None
        return reduced and (getitem, (view, ()))

    def owner_of(self, array: Any) -> Any:
        """The last array among its bases, or the buffer behind that."""
        base = array
        while base is not None and not is_buffer(base):
            if isinstance(base, self.numpy.ndarray):
                array = base
            # `as_strided` puts an object of its own in between.
            base = base.obj if type(base) is memoryview else getattr(base, "base", None)
        return array if base is None else base

    def is_plain(self, array: object) -> bool:
        return type(array) in (self.numpy.ndarray, self.numpy.memmap, self.numpy.matrix, self.numpy.recarray)

    def is_shared(self, array: Any, owner: Any) -> bool:
        """It goes by addresses, since a library may make a new view as it is pickled."""
        ranges = self.shared.get(id(owner))
        if not ranges:
            return False
        start, end = bounds(array)
        before = bisect_left(ranges, (end,))
        return before > 0 and ranges[before - 1][1] > start

    def reduce(self, array: Any) -> Any:
        """Returns None for an array that is saved as a copy."""
        owner = self.owner_of(array)
        is_mapped = isinstance(owner, self.numpy.memmap) and maps_file(owner)
        if owner is array:
            return reduce_memmap(array) if is_mapped else self.tensors.reduce_array(array)
        if not array.size or not (is_mapped or self.is_shared(array, owner) or self.tensors.is_under(owner)):
            return None
        whole = self.numpy.frombuffer(owner, "u1") if is_buffer(owner) else owner
        if self.heirs.get(id(owner)) is array and not is_mapped:
            return None
        can_bind = self.is_plain(array) and (is_mapped or id(owner) not in self.heirs)
        if not (can_bind and whole.flags.forc and (array.dtype == whole.dtype or not array.dtype.hasobject)):
            raise ValueError("it has a view of another array, and would come back as a copy")
        offset = array.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
        return rebuild.view, (
            owner,
            type(array),
            array.dtype,
            array.shape,
            array.strides,
            offset,
            array.flags.writeable,
        )


def is_buffer(value: object) -> bool:
    """Whether it is one of Python's own objects that can lend their memory to an array."""
    return type(value) in (bytearray, getattr(sys.modules.get("array"), "array", None))


def contents(value: Any) -> Any:
    """What is saved with it. A module is saved by its name, and so are a library's classes and functions."""
    kind = type(value)
    if issubclass(kind, type(sys)) or (issubclass(kind, (type, FUNCTION)) and value.__module__ != "__main__"):
        return ()
    return value if kind in (list, tuple) else gc.get_referents(value)


def shared_ranges(spans: list[tuple[int, int, bool]]) -> list[tuple[int, int]]:
    """Joins the spans that overlap. Those that all act as copies can be saved as copies."""
    groups: list[tuple[int, int, list[bool]]] = []
    for start, end, acts_as_copy in sorted(spans):
        if groups and start < groups[-1][1]:
            first, last, members = groups.pop()
            members.append(acts_as_copy)
            groups.append((first, max(last, end), members))
        else:
            groups.append((start, end, [acts_as_copy]))
    return [(start, end) for start, end, members in groups if len(members) > 1 and not all(members)]


def memory_size(owner: Any) -> int:
    return memoryview(owner).nbytes if is_buffer(owner) else int(owner.nbytes)


def bounds(array: Any) -> tuple[int, int]:
    """The addresses of its first byte, and of the one after its last."""
    start = array.__array_interface__["data"][0]
    steps = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    return start + sum(min(step, 0) for step in steps), start + sum(max(step, 0) for step in steps) + array.itemsize


def maps_file(memmap: Any) -> bool:
    """One whose changes are private, or whose file has no name, is only memory."""
    return memmap._mmap is not None and memmap.mode != "c" and bool(memmap.filename) and os.path.isfile(memmap.filename)


def reduce_memmap(memmap: Any) -> Any:
    order = "C" if memmap.flags.c_contiguous else "F"
    path = os.fspath(memmap.filename)
    place = (path, memmap.offset, memmap.nbytes, rebuild.header_checksum(path, memmap.offset))
    return rebuild.memmap, (*place, memmap.dtype, memmap.shape, order, memmap.mode != "r")
