"""Which cell started the code that is running, so that a stopped cell's work is never a later one's.

A task belongs to whoever created it, a thread to whoever started it, and a pool's job to whoever submitted it.
"""

from __future__ import annotations

import sys
from _contextvars import ContextVar  # type: ignore[import-not-found,unused-ignore]
from _thread import get_ident

from . import imports
from .hint_types import Any, Callable

REFUSAL = "the cell that started this work was stopped, so it may call no tools"
# The attribute of a thread that has its owner.
MARK = "_evalcell_owner"
# The attribute that says whether a library started it.
LIBRARY_MARK = "_evalcell_is_librarys"


class Owner:
    """One cell."""

    is_stopped = False
    # Its jobs in thread pools, as a weak set, once it has any.
    futures: Any = ()


variable: ContextVar[Owner | None] = ContextVar("evalcell", default=None)


def begin() -> None:
    variable.set(Owner())


def of_thread(thread: object) -> Owner | None:
    return getattr(thread, MARK, None)


def current() -> Owner | None:
    return variable.get() or of_thread(getattr(sys.modules.get("threading"), "_active", {}).get(get_ident()))


def is_stopped() -> bool:
    owner = current()
    return bool(owner and owner.is_stopped)


def stop() -> Owner | None:
    """Marks the latest cell, cancels its timers and the jobs that have yet to begin, and gives it."""
    owner = variable.get()
    if owner:
        owner.is_stopped = True
        for future in list(owner.futures):
            future.cancel()
        threading: Any = sys.modules.get("threading")
        for thread in getattr(threading, "enumerate", list)():
            if of_thread(thread) is owner and isinstance(thread, threading.Timer):
                thread.cancel()
    return owner


def run_as(owner: Owner | None, job: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    token = variable.set(owner)
    try:
        return job(*args, **kwargs)
    finally:
        variable.reset(token)


def follow_threads(threading: Any) -> None:
    from functools import wraps

    @wraps(original := threading.Thread.start)
    def start(thread: object) -> Any:
        vars(thread).setdefault(MARK, current())
        vars(thread)[LIBRARY_MARK] = not imports.is_users_frame(sys._getframe(1))
        return original(thread)

    @wraps(report := threading.excepthook)
    def excepthook(failure: Any) -> None:
        # A thread that ends of its refusal is no news to the cell that runs now.
        if getattr(failure.exc_value, "args", None) != (REFUSAL,):
            report(failure)

    threading.Thread.start = start
    threading.excepthook = excepthook


def follow_jobs(pool: type, method: str) -> None:
    """The method takes a function first, and has one of the pool's threads run it."""
    from functools import partial, wraps

    @wraps(original := getattr(pool, method))
    def submit(self: object, /, *args: Any, **kwargs: Any) -> Any:
        owner = current()
        if any(kind.__name__ == "InterpreterPoolExecutor" for kind in type(self).__mro__):
            pass  # Its jobs go to interpreters that have no driver, and so no tools.
        elif args:
            args = (partial(run_as, owner, args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs["func"] = partial(run_as, owner, kwargs["func"])
        result = original(self, *args, **kwargs)
        if owner and method == "submit":
            if owner.futures == ():
                owner.futures = sys.modules["weakref"].WeakSet()
            owner.futures.add(result)
        return result

    setattr(pool, method, submit)


def follow_thread_pool(module: Any) -> None:
    # Its other methods go through these.
    for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
        follow_jobs(module.ThreadPool, method)


def install() -> None:
    imports.after("threading", follow_threads)
    imports.after("concurrent.futures.thread", lambda module: follow_jobs(module.ThreadPoolExecutor, "submit"))
    imports.after("multiprocessing.pool", follow_thread_pool)
