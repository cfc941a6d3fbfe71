"""Patches libraries that remember the process id, or child processes, in a copy of the process.

Each step reads private attributes of a module that the user has loaded. One that fails costs only itself.
"""

from __future__ import annotations

import os
import sys

from ..hint_types import Any, Callable

SIGKILL = 9
# joblib's pool of processes.
LOKY = ("joblib.externals.loky", "loky")


def patch_if_loaded(name: str, step: Callable[[Any], object]) -> None:
    if module := sys.modules.get(name):
        try:
            step(module)
        except Exception:
            return


def after_rollback(has_lost_threads: bool) -> None:
    after_copy(has_lost_threads)
    patch_if_loaded("multiprocessing.util", adopt_finalizers)


def after_fork(has_lost_threads: bool) -> None:
    # The parent will remove this folder.
    patch_if_loaded("multiprocessing.process", lambda process: process.current_process()._config.pop("tempdir", None))
    after_copy(has_lost_threads)


def after_copy(has_lost_threads: bool) -> None:
    patch_if_loaded("multiprocessing.pool", close_process_pools)
    patch_if_loaded("multiprocessing.process", forget_children)
    for package in ("multiprocessing", *(f"{name}.backend" for name in LOKY)):
        patch_if_loaded(f"{package}.resource_tracker", forget_tracker)
    # joblib would hand its next jobs to workers that are gone.
    for package in LOKY:
        patch_if_loaded(f"{package}.reusable_executor", lambda module: setattr(module, "_executor", None))
    if has_lost_threads:
        patch_if_loaded("logging", renew_locks)


def adopt_finalizers(util: Any) -> None:
    """They run only in the process that made them, and a pool's `terminate` is one."""
    for finalizer in list(util._finalizer_registry.values()):
        finalizer._pid = os.getpid()
        if ".loky." in f".{getattr(finalizer._callback, '__module__', '')}":
            # It would name a semaphore of the dead pool to a tracker that never knew it.
            sys.modules["_multiprocessing"].sem_unlink(*finalizer._args)
            finalizer.cancel()


def forget_tracker(module: Any) -> None:
    """It is a child process. Another then starts with no warning."""
    tracker = module._resource_tracker
    if tracker._fd is not None:
        os.close(tracker._fd)
    tracker._fd = tracker._pid = None


def close_process_pools(pools: Any) -> None:
    """A worker that is gone holds the queue's lock, so using such a pool, or ending it, would hang."""
    for finalizer in list(sys.modules["multiprocessing.util"]._finalizer_registry.values()):
        pool = getattr(finalizer, "_weakref", None) and finalizer._weakref()
        if isinstance(pool, pools.Pool) and not isinstance(pool, pools.ThreadPool):
            pool._state = pool._worker_handler._state = pools.TERMINATE
            finalizer.cancel()


def forget_children(process: Any) -> None:
    """Otherwise they would seem to run for ever, and their ids would be signalled at the exit."""
    for child in list(process._children):
        child._parent_pid = os.getpid()
        if child._popen.returncode is None:
            child._popen.returncode = -SIGKILL


def renew_locks(logging: Any) -> None:
    for handler in list(logging._at_fork_reinit_lock_weakset):
        handler.createLock()
    logging._lock = type(logging._lock)()


def make_private() -> None:
    """The copy has a new `TMPDIR`, and must not draw its siblings' random numbers."""
    patch_if_loaded("tempfile", lambda tempfile: setattr(tempfile, "tempdir", None))
    patch_if_loaded("random", lambda random: random.seed())
    patch_if_loaded("numpy.random", lambda random: random.seed())
    patch_if_loaded("torch", lambda torch: torch.default_generator.seed())
    patch_if_loaded("polars", lambda polars: polars.set_random_seed(int.from_bytes(os.urandom(8), "little")))
