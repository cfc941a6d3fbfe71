"""Adapts libraries to cells, each when it is first imported."""

from __future__ import annotations

import os
import sys

from . import hooks, imports
from .hint_types import Any
from .wire import wire

MAX_SOCKET_FOLDER_BYTES = 64


def install(pipes: wire.Wire) -> None:
    imports.after("signal", guard_handlers)
    imports.after("asyncio", set_up_loop)
    imports.after("uvloop", show_uvloop)
    imports.after("subprocess", follow_children)
    imports.after("multiprocessing.spawn", lambda spawn: refresh_bytecode(spawn, "get_preparation_data"))
    imports.after("joblib.externals.loky.backend.spawn", lambda spawn: refresh_bytecode(spawn, "get_preparation_data"))
    # Every other way to start a program, such as `os.spawnl` and `pty.spawn`, ends in one of these.
    for name in ("execv", "execve", "posix_spawn", "posix_spawnp"):
        refresh_bytecode(os, name, lambda args: args[1] if len(args) > 1 else ())
    imports.after("inspect", lambda module: introspection().patch_inspect(module))
    imports.after("joblib.func_inspect", lambda module: introspection().patch_joblib(module))
    imports.after("numba.core.caching", lambda module: introspection().patch_numba(module))
    if sys.platform == "linux":
        imports.after("multiprocessing", default_to_fork)
    if pipes.config["sandboxed"]:
        imports.after("_multiprocessing", do_without_names)
        imports.after("multiprocessing.heap", lambda heap: heap.Arena._dir_candidates.clear())
        imports.after("multiprocessing.util", lambda util: keep_socket_paths_short(util, pipes))
        # Its workers would each find no semaphores, and warn of it.
        imports.after("joblib", lambda _: os.environ.setdefault("JOBLIB_MULTIPROCESSING", "0"))


def guard_handlers(module: Any) -> None:
    from .wire import handlers

    handlers.install(module)


def set_up_loop(module: Any) -> None:
    if module.__file__.startswith(imports.LIBRARY):
        from .cells import loop

        loop.install()
        hooks.after_stop.append(cancel_tasks)


def cancel_tasks(owner: Any) -> None:
    from .cells import aio

    aio.cancel(owner)


def show_uvloop(module: Any) -> None:
    from .process import event_loops

    event_loops.show_uvloop(module)


def follow_children(module: Any) -> None:
    from .process import children

    children.follow(module)


def refresh_bytecode(module: Any, name: str, find_command: Any = lambda _: "python") -> None:
    """Has a function that starts a program remove stale bytecode first."""
    real = getattr(module, name)

    def start(*args: Any, **options: Any) -> Any:
        from .modules import bytecode

        bytecode.before_child(find_command(args), None)
        return real(*args, **options)

    start.__doc__, start.__module__, start.__name__, start.__qualname__ = real.__doc__, module.__name__, name, name
    setattr(module, name, start)
    if real in os.supports_fd:
        os.supports_fd.add(start)


def introspection() -> Any:
    from .modules import introspection

    return introspection


def do_without_names(module: Any) -> None:
    from .process import semaphores

    semaphores.install(module)


def keep_socket_paths_short(util: Any, pipes: wire.Wire) -> None:
    """A socket's path has some 100 bytes at most, and TMPDIR may be deep inside `state_dir`."""
    standard = util.get_temp_dir

    def get_temp_dir() -> Any:
        import tempfile

        usual = tempfile.tempdir
        if len(os.fsencode(tempfile.gettempdir())) > MAX_SOCKET_FOLDER_BYTES:
            tempfile.tempdir = pipes.config["scratch"]
        try:
            return standard()
        finally:
            tempfile.tempdir = usual

    util.get_temp_dir = get_temp_dir


def default_to_fork(multiprocessing: Any) -> None:
    """Other start methods import `__main__` anew, and so can't find a cell's functions."""
    default = getattr(multiprocessing.context, "_default_context", None)
    if hasattr(default, "_default_context"):
        # Unlike the public way, this leaves a cell free to choose another.
        vars(default)["_default_context"] = multiprocessing.get_context("fork")
    else:
        multiprocessing.set_start_method("fork")
