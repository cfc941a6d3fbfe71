"""Makes the user's functions and classes again, without running the cells that defined them.

Snapshots call these by name: they are part of the file format, so their arguments never change.
"""

from __future__ import annotations

import os
import sys

from . import imports
from .cells import cells, sources
from .hint_types import Any, Iterator
from .state import reimport, search_path

with imports.Standard():
    import marshal
    import types
    import zlib


BYTECODE = (sys.implementation.cache_tag, sys.hexversion >> 16)


def find_modules(ahead: list[str], behind: list[str], homes: dict[str, Any]) -> None:
    search_path.adopt(ahead, behind, homes)


def namespace() -> dict[str, Any]:
    return cells.namespace


def module(name: str, submodules: list[str]) -> types.ModuleType:
    reimport.load(name)
    for submodule in submodules:
        try:
            reimport.load(submodule)
        except Exception:
            continue  # The package may have changed, and most of them were never the user's concern.
    return sys.modules[name]


def attribute(module_name: str, name: str) -> Any:
    return getattr(module(module_name, []), name)


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested(constant)


def code(made_by: tuple[str, int], marshalled: bytes, source: str | None, place: tuple[Any, ...]) -> types.CodeType:
    """Bytecode does not cross versions of Python, so there the cell is compiled again."""
    # In another session the cell's own name would be another cell's.
    file = source and f"<cell {zlib.crc32(source.encode(errors='replace')):08x} of a snapshot>"
    if source and file and file not in sources.entries:
        sources.remember(file, source)
    if made_by == BYTECODE:
        loaded: types.CodeType = marshal.loads(marshalled)
        return renamed(loaded, file) if file else loaded
    if source and file:
        parts = cells.build(source, file, cells.flags | place[-1])[0]
        found = [each for part in parts for each in nested(part) if locate(each)[:-1] == place[:-1]]
        if len(found) == 1:
            return found[0]
    raise ValueError(f"it has code that {made_by[0]} compiled, and this is {BYTECODE[0]}")


def locate(code: types.CodeType) -> tuple[Any, ...]:
    return code.co_name, code.co_firstlineno, code.co_freevars, code.co_flags & cells.FUTURE_FLAGS


def renamed(code: types.CodeType, file: str) -> types.CodeType:
    constants = tuple(renamed(each, file) if isinstance(each, types.CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def function(code: types.CodeType, home: str | None, closure: Any) -> types.FunctionType:
    return types.FunctionType(code, vars(module(home, [])) if home else {}, None, None, closure)


def fill_function(made: types.FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    made.__globals__.update(state[0])
    for name, value in state[1].items():
        setattr(made, name, value)


def fill_object(made: Any, state: Any) -> None:
    fields, slots = state if isinstance(state, tuple) else (state, None)
    if fields:
        vars(made).update(fields)
    for name, value in (slots or {}).items():
        object.__setattr__(made, name, value)


def method(function: Any, owner: Any) -> types.MethodType:
    return types.MethodType(function, owner)


def cell() -> Any:
    return types.CellType()


def fill_cell(made: Any, state: tuple[Any]) -> None:
    made.cell_contents = state[0]


def mapping_proxy(mapping: dict[Any, Any]) -> Any:
    return types.MappingProxyType(mapping)


def cached(wrapped: Any, parameters: dict[str, Any]) -> Any:
    return attribute("functools", "lru_cache")(**parameters)(wrapped)


def typing_name(kind: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    # It takes its module from the caller's frame.
    return eval("kind(*args, **keywords)", cells.namespace, {"kind": kind, "args": args, "keywords": keywords})


def bare_class(meta: Any, name: str, bases: tuple[type, ...], fields: dict[str, Any], members: Any) -> Any:
    """The user's own metaclass and `__init_subclass__` have had their effects, so they don't run again."""
    library = next(each for each in meta.__mro__ if each.__module__ != "__main__")
    namespace = library.__prepare__(name, bases)
    boundary = fields.pop("_boundary_", None)
    keywords = {"boundary": attribute("enum", boundary)} if boundary and sys.version_info >= (3, 11) else {}
    for key, value in {**fields, **(enum_fields(members) if members is not None else {})}.items():
        namespace[key] = value
    mine = {each for base in bases for each in base.__mro__ if each.__module__ == "__main__"}
    hooks = {each: vars(each)["__init_subclass__"] for each in mine if "__init_subclass__" in vars(each)}
    try:
        for each in hooks:
            type.__delattr__(each, "__init_subclass__")
        made = library.__new__(meta, name, bases, namespace, **keywords)
        library.__init__(made, name, bases, namespace)
    finally:
        for each, hook in hooks.items():
            type.__setattr__(each, "__init_subclass__", hook)
    if members is not None:
        type.__delattr__(made, "__init__")
    return made


def enum_fields(members: list[tuple[str, Any, tuple[Any, ...]]]) -> dict[str, Any]:
    """Members that are made as they were, without the user's `__new__` and `__init__`."""
    pending = iter(members)

    def new(kind: Any, *_: object) -> Any:
        _name, value, args = next(pending)
        made = kind._member_type_.__new__(kind, *args)
        made._value_ = value
        return made

    return {"__new__": new, "__init__": lambda *_: None, **{name: value for name, value, _ in members}}


def fill_class(made: Any, state: tuple[dict[str, Any], dict[str, dict[str, Any]]]) -> None:
    for name, value in state[0].items():
        type.__setattr__(made, name, value)
    for name, fields in state[1].items():
        vars(made[name]).update(fields)


def temporary_directory(path: str) -> Any:
    if not os.path.isdir(path):
        raise ValueError("a TemporaryDirectory deletes its folder when the kernel stops; `tempfile.mkdtemp` does not")
    return object.__new__(attribute("tempfile", "TemporaryDirectory"))


def view(owner: Any, kind: Any, dtype: Any, shape: Any, strides: Any, offset: int, is_writable: bool) -> Any:
    """An array over the memory of another, or of a bytearray."""
    numpy = module("numpy", [])
    if dtype.hasobject:
        first = owner.ravel("K")[offset // dtype.itemsize :]
        made = numpy.lib.stride_tricks.as_strided(first, shape, strides)
    else:
        made = numpy.ndarray(shape, dtype, owner, offset, strides)
    made = made if kind is numpy.ndarray else made.view(kind)
    if kind is numpy.memmap:
        # Without these, `flush` does nothing.
        vars(made).update(getattr(owner, "__dict__", {}))
    if not is_writable:
        made.flags.writeable = False
    return made


def storage(source: Any, dtype: Any) -> Any:
    """PyTorch's storage over the memory of another, or of an array of bytes."""
    torch = module("torch", [])
    is_storage = isinstance(source, torch.TypedStorage)
    memory = source._untyped_storage if is_storage else torch.from_numpy(source).untyped_storage()
    return torch.TypedStorage(wrap_storage=memory, dtype=dtype, _internal=True)


def tensor_array(tensor: Any) -> Any:
    return tensor.numpy()


def fill_frame(made: Any, state: tuple[Any, list[list[Any]]]) -> None:
    """Fills a frame, series or index of pandas, and counts it among the users of the arrays that it shares."""
    fields, stand_ins = state
    if fields is not None:
        made.__setstate__(fields)
    if not hasattr(made, "_mgr"):
        if not stand_ins[0]:
            stand_ins[0].append(attribute("pandas._libs.internals", "BlockValuesRefs")())
        made._references = stand_ins[0][0]
        made._references.add_index_reference(made)
        return
    for block, stand_in in zip(made._mgr.blocks, stand_ins):
        if stand_in:
            block.refs = stand_in[0]
            block.refs.add_reference(block)
        else:
            stand_in.append(block.refs)


def header_checksum(path: str, offset: int) -> int:
    """A `.npy` file has its type and shape before the data."""
    with open(path, "rb") as file:
        header = file.read(min(offset, 4096))
    return zlib.crc32(header) if header.startswith(b"\x93NUMPY") else 0


def memmap(
    path: str, offset: int, size: int, header: int, dtype: Any, shape: Any, order: str, is_writable: bool
) -> Any:
    if header_checksum(path, offset) != header:
        raise ValueError(f"{path} now has an array of another type or shape")
    # NumPy would fill a short file up with zeros.
    if os.path.getsize(path) < offset + size:
        raise ValueError(f"{path} is now too short for it")
    return module("numpy", []).memmap(path, dtype, "r+" if is_writable else "r", offset, shape, order)


FILLERS = (fill_object, fill_function, fill_cell, fill_class, fill_frame)
