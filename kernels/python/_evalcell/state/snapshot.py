"""Saves variables as one pickle each, with one memo, so that they share what they shared.

# What a snapshot follows

A class's static initialisers, metaclass and `__init_subclass__` don't run again. A module's own state is saved only in
`state_dir`. Shared memory is followed through the 200,000 objects nearest to the variables, also into a library's
object, such as a frame. pandas' frames still copy on write. QuickJS needs room for a snapshot's text within
`max_memory_bytes`.

The host keeps the source of a JavaScript cell while one of the names that it declared is still its own, and of the
latest 1,000 other cells. A function from an older one is skipped.
"""

from __future__ import annotations

import os
import sys

from .. import imports, rebuild
from ..cells import cells, errors, sources
from ..modules import watch
from ..wire import plain
from . import frames, search_path, surroundings

with imports.Standard():
    import copyreg
    import enum
    import functools
    import io
    import marshal
    import pickle
    import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

    from .arrays import Arrays

# The host reads plain data from the pickles itself, but not that of subclasses. Small ones get a copy.
MAX_COPY_CHARACTERS = 1 << 16
FUNCTION_FIELDS = ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict")
CLASS_HEAD = ("__module__", "__doc__", "__slots__", "__orig_bases__")
TYPED_DICT_FIELDS = (
    "__required_keys__",
    "__optional_keys__",
    "__readonly_keys__",
    "__mutable_keys__",
    "__total__",
    "__doc__",
)
CACHE = type(functools.lru_cache(len))


class Sink:
    def __init__(self, file: BinaryIO, room: int) -> None:
        self.file = file
        self.room = room

    def write(self, data: Any) -> None:
        self.room -= memoryview(data).nbytes
        if self.room < 0:
            raise ValueError("it does not fit in max_snapshot_bytes")
        self.file.write(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


def save(variables: dict[str, Any], path: str, max_bytes: int, is_whole: bool) -> dict[str, Any]:
    """If `is_whole`, records of the modules' changes and of the settings follow those of the variables."""
    skipped: list[dict[str, str]] = []
    # By their labels, with a mark that no variable's name can be taken for.
    extras: dict[tuple[str], Any] = {}
    if is_whole:
        from . import assignments, settings

        extras.update(((label,), record) for label, record in assignments.records())
        extras.update(((label,), ("setting", value)) for label, value in settings.records(skipped))
    records: dict[Any, Any] = {**variables, **extras}
    copies = write(records, path, max_bytes, skipped)
    saved = [name for name in records if name in variables]
    reply: dict[str, Any] = {"saved": saved, "skipped": skipped, "copies": copies}
    if is_whole:
        labels = [key[0] for key in records if key in extras]
        reply.update(context={**surroundings.describe(), "records": labels}, may_change=may_change())
    return reply


def may_change() -> bool:
    """Whether the kernel's variables can change with no request."""
    from ..process import branch

    return branch.parent_has_background_work if branch.is_for_saving else True


def write(records: dict[Any, Any], path: str, max_bytes: int, skipped: list[dict[str, str]]) -> dict[str, str]:
    """Moves those that can't be pickled to `skipped`. Returns the copies for other languages."""
    start = preamble()
    if len(start) > max_bytes:
        start, max_bytes = b"", 0
    shared_arrays = None
    if hasattr(sys.modules.get("numpy"), "ndarray"):
        from . import arrays

        shared_arrays = arrays.Arrays(records.values())
    while True:
        failures = len(skipped)
        copies = {}
        with open(path, "wb") as file:
            sink = Sink(file, max_bytes)
            sink.write(start)
            pickler = Pickler(sink, shared_arrays)
            for name, value in list(records.items()):
                room = sink.room
                pickler.met_objects = False
                try:
                    pickler.dump(value)
                except Exception as error:
                    if isinstance(error, OSError) and error.errno:
                        raise
                    reason = errors.message(error)[:300] or type(error).__name__
                    skipped.append({"name": name if isinstance(name, str) else name[0], "reason": reason})
                    del records[name]
                    # The memo now names objects that were never written. This pass only finds other failures.
                    sink.room = room
                    pickler = Pickler(sink, shared_arrays)
                else:
                    needs_copy = pickler.met_objects or type(value).__module__ != "builtins"
                    if isinstance(name, str) and needs_copy and (json := copy(value)):
                        copies[name] = json
        if failures == len(skipped):
            return copies


def preamble() -> bytes:
    """Opcodes to go ahead of the first pickle. They tell where the modules are, and put the namespace in the memo."""
    paths = search_path.describe()
    finding = opcodes(Call(rebuild.find_modules, paths)) + pickle.POP if any(paths) else b""
    return finding + opcodes(Call(rebuild.namespace, ())) + pickle.MEMOIZE + pickle.POP


def opcodes(call: Call) -> bytes:
    """They leave the call's result on the stack, and nothing in the memo."""
    written = io.BytesIO()
    pickler = pickle.Pickler(written, 5)
    pickler.fast = True
    pickler.dump(call)
    return written.getvalue()[:-1]


def copy(value: object) -> str | None:
    try:
        return plain.dumps(value, MAX_COPY_CHARACTERS)
    except (plain.NotPlainError, plain.TooLargeError):
        return None


def is_importable(named: Any) -> bool:
    if getattr(named, "__globals__", None) is cells.namespace:
        return False  # It is a cell's wrapper, which has taken a library function's name and place.
    found: Any = sys.modules.get(named.__module__) if named.__module__ != "__main__" else None
    for part in named.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is named


class Pickler(pickle.Pickler):
    def __init__(self, sink: Sink, shared_arrays: Arrays | None) -> None:
        super().__init__(sink, 5)
        self.arrays = shared_arrays
        self.frames = frames.Frames()
        # What holds `globals()`, as pydantic's `validate_call` does, gets the namespace that it is restored into.
        self.memo = {id(cells.namespace): (0, cells.namespace)}
        self.met_objects = False
        self.texts: dict[str, str] = {}
        # `dataclasses` compares these by identity, so a copy would silently lose a class its fields.
        fields = vars(sys.modules["dataclasses"]).items() if "dataclasses" in sys.modules else ()
        self.sentinels = {id(value): name for name, value in fields if type(value).__module__ == "dataclasses"}

    def reducer_override(self, value: Any) -> Any:
        self.met_objects = True
        kind = type(value)
        if id(value) in self.sentinels:
            return rebuild.attribute, ("dataclasses", self.sentinels[id(value)])
        if value is enum.EnumMeta:
            # Its own name is newer than Python 3.9.
            return rebuild.attribute, ("enum", "EnumMeta")
        if value is os.environ or value is os.environb:
            # A copy would store the host's own environment.
            return rebuild.attribute, ("os", "environ" if value is os.environ else "environb")
        if self.arrays and issubclass(kind, self.arrays.numpy.ndarray) and (reduced := self.arrays.reduce(value)):
            return reduced
        if self.arrays and kind is self.arrays.numpy.void:
            return self.arrays.reduce_row(value) or NotImplemented
        if self.arrays and issubclass(kind, self.arrays.tensors.storage_class):
            return self.arrays.tensors.reduce_storage(value) or NotImplemented
        if issubclass(kind, self.frames.classes) and (reduced := self.frames.reduce(value)):
            return reduced
        if issubclass(kind, type):
            is_native = not value.__flags__ & (1 << 9)
            return NotImplemented if is_native or is_importable(value) else reduce_class(value)
        if kind is types.FunctionType:
            return NotImplemented if is_importable(value) else reduce_function(value)
        if kind is types.CodeType:
            file = value.co_filename
            if file in sources.entries and file not in self.texts:
                self.texts[file] = "".join(sources.entries[file][2])
            return rebuild.code, (rebuild.BYTECODE, marshal.dumps(value), self.texts.get(file), rebuild.locate(value))
        if issubclass(kind, types.ModuleType):
            return reduce_module(value)
        return reduce_other(value, kind)


def reduce_module(module: types.ModuleType) -> Any:
    name = module.__name__
    # One that was edited comes back with its new code.
    is_known = sys.modules.get(name) is module or name in watch.dropped
    if not is_known or (name != "__main__" and module.__spec__ is None):
        raise ValueError(f"the module {name} can't be imported by its name")
    # `import a.b` binds only `a`.
    return rebuild.module, (
        name,
        [each for each in list(sys.modules) if each.startswith(name + ".") and "._" not in each],
    )


def reduce_function(function: Any) -> Any:
    code = function.__code__
    home = function.__globals__.get("__name__")
    if errors.is_driver(code.co_filename):
        raise ValueError("it is one of the session's tools")
    own = {}
    if getattr(sys.modules.get(home), "__dict__", None) is not function.__globals__:
        used = names_in(code)
        home = None
        own = {name: value for name, value in function.__globals__.items() if name in used}
    fields = {f"__{name}__": getattr(function, f"__{name}__") for name in FUNCTION_FIELDS}
    # From 3.14 on, reading `__annotations__` would evaluate them.
    lazy = "__annotate__" if getattr(function, "__annotate__", None) else "__annotations__"
    fields[lazy] = getattr(function, lazy)
    if parameters := getattr(function, "__type_params__", ()):
        fields["__type_params__"] = parameters
    return rebuild.function, (code, home, closure_of(function)), (own, fields), None, None, rebuild.fill_function


def closure_of(function: Any) -> Any:
    """From 3.14 on, a class's annotations hold its whole namespace. Only what they name is saved."""
    code = function.__code__
    if "__classdict__" not in code.co_freevars:
        return function.__closure__
    cells = dict(zip(code.co_freevars, function.__closure__))
    used = {*names_in(code), *code.co_freevars}
    namespace = {name: value for name, value in cells["__classdict__"].cell_contents.items() if name in used}
    return tuple({**cells, "__classdict__": types.CellType(namespace)}.values())


def names_in(code: types.CodeType) -> set[str]:
    return {name for each in rebuild.nested(code) for name in each.co_names}


def reduce_class(kind: Any) -> Any:
    head = {name: vars(kind)[name] for name in CLASS_HEAD if name in vars(kind)}
    if type(kind).__name__ == "_TypedDictMeta":
        keys = {name: vars(kind)[name] for name in TYPED_DICT_FIELDS if name in vars(kind)}
        # They are set afterwards, since they may name the class itself.
        keys["__annotations__"] = kind.__annotations__
        return (
            rebuild.typing_name,
            (named(type(kind).__module__, "TypedDict"), (kind.__name__, {}), {}),
            (keys, {}),
            None,
            None,
            rebuild.fill_class,
        )
    # The class makes these anew for itself.
    made = (types.MemberDescriptorType, types.GetSetDescriptorType)
    # From 3.15 on, all classes share those for `__dict__` and `__weakref__`.
    owners = (kind, object)
    fields = {
        name: value
        for name, value in vars(kind).items()
        if name not in head and name != "_abc_impl" and not (isinstance(value, made) and value.__objclass__ in owners)
    }
    members = None
    extras = {}
    if issubclass(type(kind), enum.EnumMeta):
        base = kind._member_type_
        members = [
            (name, each._value_, () if base is object else base.__getnewargs__(each))
            for name, each in kind.__members__.items()
        ]
        extras = {
            name: {key: value for key, value in vars(each).items() if not is_enums(key)}
            for name, each in kind.__members__.items()
        }
        if fields.get("_boundary_"):
            head["_boundary_"] = fields["_boundary_"].name
        fields = {
            name: value
            for name, value in fields.items()
            if name not in extras and (name == "_missing_" or not is_enums(name))
        }
    shape = (type(kind), kind.__name__, kind.__bases__, {**head, "__qualname__": kind.__qualname__}, members)
    return rebuild.bare_class, shape, (fields, extras), None, None, rebuild.fill_class


def is_enums(name: str) -> bool:
    """Whether `enum` itself sets this attribute."""
    is_sunder = name[:1] == name[-1:] == "_" and not name.startswith("__")
    return is_sunder or name in ("__new__", "__new_member__", "__objclass__")


class Call:
    """Stands for what a function will give when the snapshot is restored."""

    def __init__(self, function: Any, args: tuple[Any, ...]) -> None:
        self.reduced = function, args

    def __reduce__(self) -> Any:
        return self.reduced


def named(module: str, name: str) -> Call:
    """A module's attribute that need not be importable under a name of its own."""
    return Call(rebuild.attribute, (module, name))


def reduce_other(value: Any, kind: Any) -> Any:
    if kind is types.CellType:
        try:
            return rebuild.cell, (), (value.cell_contents,), None, None, rebuild.fill_cell
        except ValueError:
            return rebuild.cell, ()
    if kind is types.MethodType and is_users_method(value):
        # `pickle` would look it up by its name, in a class that may not yet have it, or has another by that name.
        return rebuild.method, (value.__func__, value.__self__)
    if kind.__module__ == "dbm.dumb":
        # `pickle` would take its index, which would later be written over the file's.
        raise ValueError("it has an open database")
    if kind is getattr(sys.modules.get("tempfile"), "TemporaryDirectory", None):
        return rebuild.temporary_directory, (value.name,), vars(value)
    if kind is types.MappingProxyType:
        return rebuild.mapping_proxy, (dict(value),)
    if kind in (classmethod, staticmethod):
        return kind, (value.__func__,)
    if kind is property:
        return kind, (value.fget, value.fset, value.fdel, value.__doc__)
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if getattr(kind, "__module__", None) in ("typing", "annotationlib") and (reduced := reduce_type_hint(value, kind)):
        return reduced
    is_proxy = hasattr(kind, "__getattr__") and not hasattr(kind, "__setstate__")
    is_ours = is_proxy or getattr(kind, "__module__", None) in ("__main__", "functools", "typing")
    if kind in copyreg.dispatch_table or not is_ours:
        return NotImplemented
    if kind is CACHE and not is_importable(value):
        return rebuild.cached, (value.__wrapped__, value.cache_parameters())
    if is_proxy and lends_state(value, kind):
        raise ValueError("before Python 3.11, an object whose __getattr__ answers for __getstate__ can't be saved")
    reduced = value.__reduce_ex__(5)
    if isinstance(reduced, str) and getattr(value, "__module__", None) == "__main__":
        raise ValueError("it can only be pickled by its name")
    if is_proxy and isinstance(reduced, tuple) and 2 < len(reduced) < 6:
        # `pickle` would ask the empty object for `__setstate__`, which sends most `__getattr__` into a loop.
        return (*reduced, None, None)[:5] + (rebuild.fill_object,)
    return reduced


def lends_state(proxy: Any, kind: Any) -> bool:
    """Whether `pickle` would take what `__getattr__` gives for the state. Since Python 3.11 each class has its own."""
    has_own_way = kind.__reduce_ex__ is not object.__reduce_ex__ or kind.__reduce__ is not object.__reduce__
    if has_own_way or hasattr(kind, "__getstate__"):
        return False
    try:
        return hasattr(proxy, "__getstate__")
    except Exception:
        return True


def is_users_method(method: Any) -> bool:
    """Any other is found again by its name, and so is the library's present one."""
    function = method.__func__
    owner = method.__self__ if isinstance(method.__self__, type) else type(method.__self__)
    if getattr(function, "__module__", None) == "__main__":
        return True
    name = getattr(function, "__name__", "")
    has_own = any(name in vars(each) for each in owner.__mro__ if each.__module__ == "__main__")
    return has_own or getattr(getattr(method.__self__, name, None), "__func__", None) is not function


def reduce_type_hint(value: Any, kind: Any) -> Any:
    """For those that `pickle` would look up by name, or that hold the namespace that they were made in."""
    name = getattr(value, "__name__", "")
    if kind.__name__ == "ForwardRef":
        return rebuild.typing_name, (named("typing", "ForwardRef"), (value.__forward_arg__,), {})
    is_named = kind.__name__ in ("TypeVar", "ParamSpec", "TypeVarTuple", "NewType", "TypeAliasType")
    if not is_named or (
        value.__module__ != "__main__" and getattr(sys.modules.get(value.__module__), name, None) is value
    ):
        return None
    if kind.__name__ == "NewType":
        return rebuild.typing_name, (kind, (name, value.__supertype__), {})
    if kind.__name__ == "TypeAliasType":
        return rebuild.typing_name, (kind, (name, value.__value__), {"type_params": value.__type_params__})
    settings = {
        key: getattr(value, f"__{key}__", None) for key in ("bound", "covariant", "contravariant", "infer_variance")
    }
    keywords = {key: setting for key, setting in settings.items() if setting}
    if hasattr(value, "has_default") and value.has_default():
        keywords["default"] = value.__default__
    return rebuild.typing_name, (kind, (name, *getattr(value, "__constraints__", ())), keywords)
