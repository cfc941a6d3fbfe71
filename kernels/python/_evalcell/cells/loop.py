"""The event loop that lasts, and runs between cells. It loads when anyone imports asyncio.

Unlike Jupyter's, it is not running during a cell with no `await`, so `asyncio.run` and blocking clients work there.
"""

from __future__ import annotations

import os
import sys
from _thread import allocate_lock

from .. import hooks, imports, owners
from ..hint_types import Any, FrameType
from ..wire import interrupt, wire

with imports.Standard():
    import asyncio
    import select
    import selectors
    from functools import wraps
    from weakref import WeakKeyDictionary


ASYNCIO = os.path.dirname(asyncio.__file__)

pipes = wire.current
task_owners: WeakKeyDictionary[asyncio.Task[Any], owners.Owner | None] = WeakKeyDictionary()


class Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        # An epoll object would be shared with a standby, and the failed cell's changes with it.
        self.selector = selectors.PollSelector()
        super().__init__(self.selector)
        # Held while it runs between cells.
        self.idling = allocate_lock()
        # A cell gave it to another thread.
        self.is_lent = False
        # In a fork, until its own cells use it. Inherited tasks would repeat what the parent's do.
        self.is_paused = False
        self.held_calls: list[asyncio.Future[None]] = []

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        task_owners[task] = owners.current()
        self.is_paused = False
        return task

    def run_forever(self) -> None:
        if not pipes.is_owner():
            self.is_lent = True
            self.call_soon_threadsafe(lambda: self.stop() if self.idling.locked() else None)
            if self.idling.acquire(timeout=1):
                self.idling.release()
        while pipes.is_in_cell and self.held_calls:
            if not (call := self.held_calls.pop(0)).done():
                call.set_result(None)
        super().run_forever()

    async def next_cell(self) -> None:
        """Waits until a cell runs this loop."""
        self.held_calls = [call for call in self.held_calls if not call.done()]
        self.held_calls.append(self.create_future())
        await self.held_calls[-1]

    def is_ours(self) -> bool:
        return not (self.is_lent or self.is_closed())

    def has_work(self) -> bool:
        """It always listens to one socket, on which other threads wake it."""
        return bool(vars(self)["_ready"] or vars(self)["_scheduled"]) or len(self.selector.get_map()) > 1


current: Loop | None = None


def get() -> Loop:
    """Also makes it the one that `get_event_loop` gives."""
    global current
    if current is None or not current.is_ours():
        current = Loop()
    asyncio.set_event_loop(current)
    return current


def idle_loop() -> Loop | None:
    return current if current and current.is_ours() and not current.is_paused else None


def is_busy() -> bool:
    """Whether it may change variables between cells."""
    loop = idle_loop()
    return bool(loop and loop.has_work())


def run_until_request() -> None:
    while not (pipes.requests or pipes.closed) and (loop := idle_loop()):
        if not pipes.reading.acquire(False):
            # A thread is reading the answers to the last cell's calls.
            pipes.wait(lambda: pipes.requests or not pipes.takers)
            continue
        try:
            if has_input(loop):
                pipes.read_more()
                pipes.take(pipes.arrived.pop())
            else:
                run_until_input(loop)
        finally:
            pipes.stop_reading()


def has_input(loop: Loop) -> bool:
    """A loop with no work is not started until a thread wakes it, since that would slow each cell."""
    poll = select.poll()
    is_busy = loop.has_work()
    for descriptor in (pipes.stdin, *(() if is_busy else loop.selector.get_map())):
        poll.register(descriptor, select.POLLIN)
    return bool(pipes.arrived) or pipes.stdin in dict(poll.poll(0 if is_busy else None))


def run_until_input(loop: Loop) -> None:
    with loop.idling:
        try:
            if not loop.is_lent:
                loop.add_reader(pipes.stdin, loop.stop)
                interrupt.between_cells = in_task
                loop.run_forever()
        except KeyboardInterrupt:
            print("A background task held the event loop, and was interrupted.", file=sys.stderr)
        except SystemExit:
            pass  # It ends only its task.
        except Exception as error:
            loop.is_paused = True
            print(f"The event loop failed between cells: {error!r}", file=sys.stderr)
        finally:
            interrupt.between_cells = None
            loop.remove_reader(pipes.stdin)
    if not pipes.is_owner():
        os._exit(0)  # A task forked.


def in_task(frame: FrameType | None) -> bool:
    """Raising anywhere else, inside the loop's own code, would corrupt it."""
    is_foreign = False
    while frame:
        file = frame.f_code.co_filename
        if file.startswith(ASYNCIO) or file.endswith("nest_asyncio.py"):
            if frame.f_code.co_name == "_run":
                return is_foreign
        elif not file.startswith((imports.LIBRARY + "/", "<evalcell ", "<frozen ")) or "-packages/" in file:
            is_foreign = True
        frame = frame.f_back
    return False


def install() -> None:
    """Lets a cell with no `await` reach the loop."""

    @wraps(standard_create := asyncio.create_task)
    def create_task(coro: Any, **options: Any) -> Any:
        if asyncio._get_running_loop() or not pipes.is_owner():
            return standard_create(coro, **options)
        return get().create_task(coro, **options)

    @wraps(standard_running := asyncio.get_running_loop)
    def get_running_loop() -> asyncio.AbstractEventLoop:
        # A function may be asking whether it can block, and needs the truth.
        if asyncio._get_running_loop() is None and pipes.is_owner():
            caller = sys._getframe(1).f_code
            if caller.co_name == "<module>" and caller.co_filename.startswith("<cell "):
                return get()
        return standard_running()

    @wraps(standard_set := asyncio.events.set_event_loop)
    def set_event_loop(loop: asyncio.AbstractEventLoop | None) -> None:
        # `asyncio.run` and `anyio.run` end so, and would leave the thread with no loop.
        if loop is None and pipes.is_owner() and not asyncio._get_running_loop():
            get()
        else:
            standard_set(loop)

    vars(asyncio.events)["set_event_loop"] = set_event_loop
    for function in (create_task, get_running_loop):
        function.__module__ = "asyncio"
        setattr(asyncio, function.__name__, function)
    if pipes.is_owner():
        get()


def pause() -> None:
    if current:
        current.is_paused = True


hooks.while_idle.append(run_until_request)
hooks.after_fork.append(pause)
hooks.busy_loops.append(lambda: current if is_busy() else None)
