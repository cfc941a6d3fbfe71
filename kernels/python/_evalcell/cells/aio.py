"""Runs cells that have a top-level `await`, and cancels the tasks of one that was stopped."""

from __future__ import annotations

import _thread
import os

from .. import imports, owners
from ..hint_types import Any, Coroutine, FrameType
from ..standard import signal
from ..wire import interrupt
from . import loop

with imports.Standard():
    import asyncio
    import gc
    from contextvars import Context, copy_context


# How long a stopped cell's tasks have to clean up. One that takes longer goes on beside later cells.
CANCEL_SECONDS = 0.25
# How long an earlier cell's task may keep the loop from a cell that is being stopped.
STEP_SECONDS = 0.2


def run(cell: Coroutine[Any, Any, object]) -> object:
    running = loop.get()
    context = Context()
    owner = owners.variable.get()
    stopped = False
    failures: list[BaseException] = []

    async def caught() -> object:
        nonlocal context
        try:
            return await cell
        except BaseException as error:
            # As a result, SystemExit and KeyboardInterrupt don't tear through the loop.
            failures.append(error)
            return None
        finally:
            context = copy_context()

    def divert(frame: FrameType | None) -> bool:
        nonlocal stopped
        is_first, stopped = not stopped, True
        is_in_task = loop.in_task(frame)
        if is_in_task and is_first and owners.variable.get() is not owner:
            # An earlier cell's task is taking a step just now. It is interrupted only if it holds the loop.
            interrupt_if_held(running)
            is_in_task = False
        if not is_in_task:
            # At once, since its next step may be due, and may never end.
            task.cancel()
            running.call_soon_threadsafe(lambda: None)
            return False
        return True

    task = running.create_task(caught())
    try:
        interrupt.divert = divert
        while not task.done():
            try:
                running.run_until_complete(task)
            except (KeyboardInterrupt, SystemExit) as error:
                if is_from_stopped_cell(error):
                    continue
                # It came from another task. The cell must not resume in a later one.
                failures.append(error)
                task.cancel()
            except RuntimeError:
                if running.is_closed() or running.is_running():
                    raise  # Otherwise the cell only stopped the loop.
    finally:
        interrupt.divert = None
        task.cancel()
        if task.cancelled():
            cell.close()
        # The task had a copy of the context, and what the cell set there must last.
        for variable, value in context.items():
            variable.set(value)
    try:
        if failures and stopped and isinstance(failures[-1], asyncio.CancelledError):
            raise KeyboardInterrupt().with_traceback(failures[-1].__traceback__)
        if failures:
            raise failures[0]
        if stopped and task.cancelled():
            raise KeyboardInterrupt
        return task.result()
    finally:
        # They lead back to this frame, and the cycle would keep the cell's coroutines until a later one.
        failures.clear()


def interrupt_if_held(running: asyncio.AbstractEventLoop) -> None:
    """Sends the interrupt again, unless the loop soon gets to its next callback."""
    is_held, deciding = _thread.allocate_lock(), _thread.allocate_lock()
    is_held.acquire()

    def watch() -> None:
        if not is_held.acquire(timeout=STEP_SECONDS):
            # The loop can't go on between the look and the signal, which would then hit the next cell.
            with deciding:
                if is_held.locked():
                    os.kill(os.getpid(), signal.SIGINT)

    def release() -> None:
        with deciding:
            is_held.release()

    running.call_soon_threadsafe(release)
    _thread.start_new_thread(watch, ())


def is_from_stopped_cell(error: BaseException) -> bool:
    stale = [task for task, owner in list(loop.task_owners.items()) if owner and owner.is_stopped]
    return any(task.done() and not task.cancelled() and task.exception() is error for task in stale)


def cancel(owner: owners.Owner) -> None:
    """Ends the tasks and timers of a cell that was stopped."""
    running = loop.current
    if running is None or not running.is_ours() or running.is_running():
        return
    # One whose making was interrupted is not on our record, and perhaps not on asyncio's either.
    due = {handle._callback.__self__ for handle in list(vars(running)["_ready"]) if is_step(handle)}
    tasks = [task for task in {*asyncio.all_tasks(running), *due} if loop.task_owners.get(task, owner) is owner]
    for task in tasks:
        task.cancel()
        # Nobody is left to hear how it ends.
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
    deadline = running.time() + CANCEL_SECONDS
    while not all(task.done() for task in tasks) and running.time() < deadline:
        try:
            running.run_until_complete(asyncio.wait(tasks, timeout=deadline - running.time()))
        except (KeyboardInterrupt, SystemExit, RuntimeError):
            continue  # A task exited, or stopped the loop.
    for timer in vars(running)["_scheduled"]:
        if timer._context.get(owners.variable) is owner and not is_asyncios_own(timer):
            timer.cancel()
    tasks.clear()
    # What the interrupt left half made warns as it is freed, which must be now.
    gc.collect(1)


def is_step(handle: Any) -> bool:
    return isinstance(getattr(handle._callback, "__self__", None), asyncio.Task)


def is_asyncios_own(timer: Any) -> bool:
    """Whether it ends a sleep or a timeout, which a task that is still cleaning up needs."""
    return str(getattr(timer._callback, "__module__", "")).startswith("asyncio.")
