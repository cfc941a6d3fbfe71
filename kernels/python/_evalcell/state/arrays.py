"""Saves NumPy arrays that share memory, or that map a file, so that they still do when they come back."""

from __future__ import annotations

import os
import sys

from .. import rebuild
from ..hint_types import Any, Iterable
from ..modules import baseline

# How many containers are searched for arrays.
MAX_CONTAINERS = 200_000


class Arrays:
    """Only arrays that the user holds are bound. pandas shares memory between frames that must act as copies."""

    def __init__(self, values: Iterable[object]) -> None:
        self.numpy: Any = sys.modules["numpy"]
        # The ids of the arrays that overlap another.
        self.shared: set[int] = set()
        # By the id of an owner that the user does not hold: an array that can't be bound, and so takes its place.
        self.heirs: dict[int, object] = {}
        by_owner: dict[int, list[tuple[int, int, int]]] = {}
        held = self.held_in(values)
        held_ids = set(map(id, held))
        for each in held:
            array = self.numpy.frombuffer(each, "u1") if type(each) is bytearray else each
            if array.size:
                owner = self.owner_of(array)
                by_owner.setdefault(id(owner), []).append((*bounds(array), id(each)))
                if not self.is_plain(array) and id(owner) not in held_ids and array.nbytes == memory_size(owner):
                    self.heirs.setdefault(id(owner), array)
        for spans in by_owner.values():
            furthest = (0, 0)
            for start, end, identity in sorted(spans):
                if start < furthest[0]:
                    self.shared.update((identity, furthest[1]))
                furthest = max(furthest, (end, identity))

    def held_in(self, values: Iterable[object]) -> list[Any]:
        """The arrays in variables, in plain containers and in objects of the user's own classes."""
        found = {}
        pending: list[Any] = [list(values)]
        seen: set[int] = set()
        while pending and len(seen) < MAX_CONTAINERS:
            value = pending.pop()
            kind = type(value)
            if issubclass(kind, self.numpy.ndarray) or kind is bytearray:
                found[id(value)] = value
            elif id(value) not in seen:
                seen.add(id(value))
                inner: Any = ()
                if issubclass(kind, baseline.CONTAINERS):
                    inner = dict.values(value) if issubclass(kind, dict) else value
                elif not issubclass(kind, type) and baseline.has_fields(value):
                    inner = vars(value).values()
                # Most large containers have only numbers or text, which this passes over at native speed.
                if not set(map(id, map(type, inner))) <= baseline.SCALAR_IDS:
                    pending += inner
        return list(found.values())

    def owner_of(self, array: Any) -> Any:
        """The last array among its bases, or the bytearray behind that."""
        base = array
        while base is not None and type(base) is not bytearray:
            if isinstance(base, self.numpy.ndarray):
                array = base
            # `as_strided` puts an object of its own in between.
            base = base.obj if type(base) is memoryview else getattr(base, "base", None)
        return array if base is None else base

    def is_plain(self, array: object) -> bool:
        return type(array) in (self.numpy.ndarray, self.numpy.memmap, self.numpy.matrix, self.numpy.recarray)

    def reduce(self, array: Any) -> Any:
        """Returns None for an array that is saved as a copy."""
        owner = self.owner_of(array)
        is_mapped = isinstance(owner, self.numpy.memmap) and maps_file(owner)
        if owner is array:
            return reduce_memmap(array) if is_mapped else None
        if not (is_mapped or id(array) in self.shared) or not array.size:
            return None
        whole = self.numpy.frombuffer(owner, "u1") if type(owner) is bytearray else owner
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


def memory_size(owner: Any) -> int:
    return len(owner) if type(owner) is bytearray else int(owner.nbytes)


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
