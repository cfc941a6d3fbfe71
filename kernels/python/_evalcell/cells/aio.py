"""Runs cells that have a top-level `await`, on one event loop that lasts, so that tasks carry over."""

from __future__ import annotations

from .. import imports
from ..wire import interrupt

with imports.Standard():
    import asyncio
    import selectors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine
    from types import FrameType
    from typing import Any

CO_COROUTINE = 0x80
loop: asyncio.AbstractEventLoop | None = None


def run(cell: Coroutine[Any, Any, object]) -> object:
    global loop
    if loop is None or loop.is_closed():
        # An epoll object would be shared with a standby, and the failed cell's changes with it.
        loop = asyncio.SelectorEventLoop(selectors.PollSelector())
    asyncio.set_event_loop(loop)
    running = loop
    stopped = False
    failures: list[BaseException] = []

    async def caught() -> object:
        try:
            return await cell
        except BaseException as error:
            # As a result, SystemExit and KeyboardInterrupt don't tear through the loop.
            failures.append(error)
            return None

    def divert(frame: FrameType | None) -> bool:
        nonlocal stopped
        stopped = True
        # Raising inside the loop's own code would corrupt it.
        if not in_task(frame):
            running.call_soon_threadsafe(task.cancel)
            return False
        return True

    task = running.create_task(caught())
    try:
        interrupt.divert = divert
        while not task.done():
            try:
                running.run_until_complete(task)
            except (KeyboardInterrupt, SystemExit) as error:
                # It came from another task. The cell must not resume in a later one.
                failures.append(error)
                task.cancel()
            except RuntimeError:
                if running.is_closed() or running.is_running():
                    raise  # Otherwise the cell only stopped the loop.
    finally:
        interrupt.divert = None
        task.cancel()
    if failures and stopped and isinstance(failures[-1], asyncio.CancelledError):
        raise KeyboardInterrupt().with_traceback(failures[-1].__traceback__)
    if failures:
        raise failures[0]
    return task.result()


def in_task(frame: FrameType | None) -> bool:
    while frame:
        code = frame.f_code
        if code.co_filename.startswith("<cell ") or (code.co_flags & CO_COROUTINE and code.co_filename[0] != "<"):
            return True
        frame = frame.f_back
    return False
