"""Saves PyTorch's tensors so that they still share memory, with each other and with NumPy's arrays."""

from __future__ import annotations

import sys

from .. import rebuild
from ..hint_types import Any, Iterable, Iterator


class Tensors:
    def __init__(self) -> None:
        self.torch: Any = sys.modules.get("torch", ())
        is_loaded = hasattr(self.torch, "TypedStorage")
        self.tensor_class: Any = self.torch.Tensor if is_loaded else ()
        self.storage_class: Any = self.torch.TypedStorage if is_loaded else ()
        # The address and size of each storage that NumPy may have lent or borrowed.
        self.fixed: set[tuple[int, int]] = set()
        # By those: the part of an array that is the storage's memory.
        self.lenders: dict[tuple[int, int], Any] = {}
        # By the address of its native object: the first storage that was pickled.
        self.first: dict[int, Any] = {}

    def note(self, value: Any) -> None:
        """Takes each object that is to be saved."""
        if issubclass(type(value), self.tensor_class) and value.is_cpu and value.layout == self.torch.strided:
            memory = value.untyped_storage()
            if not memory.resizable():
                self.fixed.add((memory.data_ptr(), memory.nbytes()))

    def find_lenders(self, owners: Iterable[Any]) -> Iterator[tuple[Any, int, int]]:
        """Each of these arrays or buffers that has lent memory to a tensor, with the addresses of that."""
        for owner in owners if self.fixed else ():
            if hasattr(owner, "flags") and (self.is_under(owner) or not owner.flags.forc or owner.dtype.hasobject):
                continue
            size = owner.nbytes if hasattr(owner, "flags") else memoryview(owner).nbytes
            memory = sys.modules["numpy"].ndarray(size, "u1", owner)
            address = memory.__array_interface__["data"][0]
            for start, length in self.fixed:
                if length and address <= start <= address + size - length:
                    self.lenders[start, length] = memory[start - address :][:length]
                    yield owner, start, start + length

    def is_under(self, owner: object) -> bool:
        """Whether a tensor has lent this array its memory."""
        return isinstance(getattr(owner, "base", None), self.tensor_class)

    def reduce_array(self, array: Any) -> Any:
        return (rebuild.tensor_array, (array.base,)) if self.is_under(array) else None

    def reduce_storage(self, storage: Any) -> Any:
        """Each tensor is pickled with a new object for its storage, which would make each a copy."""
        memory = storage._untyped_storage
        first = self.first.setdefault(memory._cdata, storage)
        source = self.lenders.get((memory.data_ptr(), memory.nbytes())) if first is storage else first
        return None if source is None else (rebuild.storage, (source, storage.dtype))
