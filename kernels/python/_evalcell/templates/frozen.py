"""A copy's inherited objects are hidden from the collector, so that their pages stay shared and its exit is quick."""

from __future__ import annotations

import atexit
import gc
import os
import sys

from .. import hooks, libc
from ..hint_types import Any, Callable, Iterable

# They would show that objects are hidden.
REVEALING = {name: getattr(gc, name) for name in ("get_objects", "get_referrers", "get_freeze_count", "freeze")}
is_frozen = False


def hide() -> None:
    """From now on, the first look at the collector's objects brings them all back."""
    global is_frozen
    is_frozen = True
    for name, standard in REVEALING.items():
        setattr(gc, name, after_thaw(standard))
    hooks.before_listing_objects.append(thaw)


def after_thaw(standard: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **options: Any) -> Any:
        thaw()
        return standard(*args, **options)

    return function


def thaw() -> None:
    global is_frozen
    if is_frozen:
        is_frozen = False
        vars(gc).update(REVEALING)
        gc.unfreeze()


def leave_quickly(code: int, variables: dict[str, Any], harmless: Iterable[object] = ()) -> None:
    """Python's own way out takes the preloaded modules apart, which can cost more than the whole session.

    This runs the exit handlers, and returns if anything else needs that way. The finalizers of `harmless` do not.
    """
    threading: Any = sys.modules.get("threading")
    if threading:
        threading._shutdown()
    atexit._run_exitfuncs()
    if is_frozen and (not threading or threading.active_count() == 1) and not has_finalizers(harmless):
        # A native object does not show that it has a finalizer.
        variables.clear()
        gc.collect()
        if not has_open_files() and flush():
            libc.fflush(None)
            os._exit(code)
    thaw()


def has_finalizers(harmless: Iterable[object]) -> bool:
    """Only Python's own way out runs them in the usual order. In another, a file may lose its buffer."""
    made = REVEALING["get_objects"]()
    try:
        kinds = {kind for kind in set(map(type, made)) if hasattr(kind, "__del__")}
        known = set(map(id, harmless))
        left = (each for each in made if type(each) in kinds and id(each) not in known)
        return any(type(each).__module__ != "_io" or (not each.closed and each.writable()) for each in left)
    except Exception:
        return True
    finally:
        made.clear()


def has_open_files() -> bool:
    """A module may hold a native object that has yet to write to one."""
    return any(int(name) > 2 and os.path.isfile(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))


def flush() -> bool:
    try:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
    except Exception:
        return False
    return True
