"""The names that type hints use. Importing `typing` would slow every start, so at run time each is a placeholder."""
# ruff: noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _thread import LockType
    from collections.abc import Callable, Coroutine, Iterable, Iterator
    from importlib.machinery import ModuleSpec
    from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
    from typing import Any, BinaryIO
else:

    def __getattr__(name: str) -> type:
        if not name[0].isupper():
            raise AttributeError(name)
        return object
