"""Keeps asyncio's tasks and timers from repeating work outside the process after a rollback."""

from __future__ import annotations

import gc
import sys
from time import monotonic

from .. import imports
from ..hint_types import Any, Callable, FrameType, Iterator
from . import stacks

with imports.Standard():
    from collections import deque
    from functools import partial
    from types import BuiltinMethodType, CellType, FunctionType, MethodType


# A task that awaits one of these is waiting for work.
IDLE_AWAITS = {("asyncio.locks", "wait"), ("asyncio.queues", "get"), ("asyncio.tasks", "wait")}
# The way from a timer to a task goes through objects of these kinds and packages.
LINKS = (BuiltinMethodType, CellType, MethodType, deque, dict, list, partial, set, tuple)
LOOP_PACKAGES = ("asyncio", "_asyncio", "uvloop")
MAX_FOLLOWED = 20_000


class Tasks:
    """The tasks that, at a checkpoint, are in the middle of work that can reach outside the process.

    With the native helper, `note` records in the worker that one has woken, and `have_run` tells the standby.
    """

    def __init__(self, loops: list[Any], note: Callable[[], object], have_run: Callable[[], object]) -> None:
        everything = [task for loop in loops for task in sys.modules["asyncio"].all_tasks(loop)]
        timers = [(loop, timer) for loop in loops for timer in timers_of(loop)]
        timed = reached_by([timer for _, timer in timers])
        self.tasks = [task for task in everything if is_at_work(task, id(task) in timed) or outward_callbacks(task)]
        self.timers = [(loop, timer) for loop, timer in timers if calls_outside(call_of(timer))]
        # When the standby took over, by the loops' clock.
        self.took_over: float | None = None
        self.have_run = have_run
        self.is_any_ready = False
        self.are_stale: bool | None = None
        for task in self.tasks:
            awaited = task._fut_waiter
            if awaited is not None:
                note_waking(task, awaited, note)
            if awaited is None or awaited.done():
                self.is_any_ready = True

    def stale(self) -> list[Any]:
        # The next checkpoint makes the helper forget, and a loop's thread may get here only after that.
        if self.are_stale is None:
            self.are_stale = self.is_any_ready or bool(self.have_run())
        return self.tasks if self.are_stale else []

    def due(self) -> list[tuple[Any, Any]]:
        """The callbacks that may have been called since the checkpoint, each with its loop."""
        self.took_over = self.took_over or monotonic()
        return [(loop, timer) for loop, timer in self.timers if timer.when() <= self.took_over]

    def cancel_in(self, loop: Any) -> None:
        for its_loop, timer in self.due():
            if its_loop is loop:
                timer.cancel()
        ready = ready_queue(loop)
        queued = len(ready)
        for task in self.stale():
            if task.get_loop() is loop:
                for callback in outward_callbacks(task):
                    task.remove_done_callback(callback)
                task.cancel()
        # They must hear of it first. Up to Python 3.11, `wait_for` ignores a cancel once its own task has finished.
        ready.rotate(len(ready) - queued)

    def cancel(self, own_loop: Any) -> list[str]:
        """In a standby that has taken over. Returns the names of their coroutines."""
        self.cancel_in(own_loop)
        for loop in {task.get_loop() for task in self.stale()} - {own_loop}:
            # Its thread has the repair waiting, and only needs waking.
            loop.call_soon_threadsafe(int)
        names = [getattr(task.get_coro(), "__qualname__", "a task") for task in self.stale()]
        return names + ["the callbacks of call_later that were due" for _ in self.due()]


def note_waking(task: Any, awaited: Any, note: Callable[[], object]) -> None:
    """Has the future call `note` before it wakes the task, whose next step may be the process's last."""
    own = [(wake, context) for wake, context in callbacks_of(awaited) if getattr(wake, "__self__", None) is task]
    if not own:
        return  # An earlier checkpoint has done it.
    wake, context = own[0]
    removed: list[int] = []

    def wake_noted(future: Any) -> None:
        note()
        # Otherwise the loop's thread finished the future meanwhile, and has called `wake`.
        if any(removed):
            wake(future)

    awaited.add_done_callback(wake_noted, context=context)
    # No other thread can run between the removal and its record.
    removed.extend(map(awaited.remove_done_callback, [wake]))


def fields_of(loop: Any, kind: type) -> list[Any]:
    """uvloop shows its fields only to the garbage collector."""
    return [field for field in gc.get_referents(loop) if type(field) is kind]


def ready_queue(loop: Any) -> deque[Any]:
    """The callbacks that it will run next."""
    return loop._ready if hasattr(loop, "_ready") else next(iter(fields_of(loop, deque)), deque())


def timers_of(loop: Any) -> list[Any]:
    if hasattr(loop, "_scheduled"):
        return list(loop._scheduled)
    held = [each for field in fields_of(loop, set) for each in list(field)]
    return [each for each in held if type(each).__name__ == "TimerHandle"]


def callbacks_of(future: Any) -> list[tuple[Any, Any]]:
    """Each with its context."""
    return list(getattr(future, "_callbacks", None) or ())


def outward_callbacks(task: Any) -> list[Any]:
    return [callback for callback, _ in callbacks_of(task) if calls_outside([callback])]


def reached_by(timers: list[Any]) -> dict[int, object]:
    """What asyncio's own objects lead to from these, by id. A timer may wake any task that is there."""
    pending = list(timers)
    seen: dict[int, object] = {}
    while pending and len(seen) < MAX_FOLLOWED:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        kind = type(value)
        if kind is FunctionType:
            pending += value.__closure__ or ()
        elif kind.__name__ == "TaskWakeupMethWrapper":
            # Later versions of Python than 3.9 have a built-in method here.
            pending.append(value.__self__)
        elif kind in LINKS or (str(kind.__module__).startswith(LOOP_PACKAGES) and not hasattr(kind, "run_forever")):
            pending += gc.get_referents(value)
    return seen


def call_of(timer: Any) -> list[Any]:
    if hasattr(timer, "_callback"):
        return [timer._callback, timer._args]
    return [each for each in gc.get_referents(timer) if callable(each) or type(each) is tuple]


def calls_outside(call: list[Any]) -> bool:
    """Whether a callback, with its arguments, has a function of the user's that can reach outside the process."""
    targets = [getattr(each, "func", each) for each in call]
    functions = [each for each in targets if hasattr(each, "__code__")]
    if not any(imports.is_users_code(each.__code__, getattr(each, "__globals__", {})) for each in functions):
        return False
    from . import harmless

    return harmless.reach(call) is None


def awaiting(coroutine: Any) -> Iterator[FrameType]:
    """Its frame, and those of what it awaits."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def is_at_work(task: Any, is_timed: bool) -> bool:
    """One that a timer can wake is not waiting for work, since the timer fires again in the copy."""
    frames = list(awaiting(task.get_coro()))
    users = [frame for frame in frames if imports.is_users_frame(frame)]
    if not users:
        return False
    awaited = frames[frames.index(users[-1]) + 1 :]
    if awaited and awaited[0].f_code.co_name.startswith("serve"):
        return False
    if awaited:
        is_waiting = stacks.place(awaited[0]) in IDLE_AWAITS
    else:
        # `await asyncio.Future()` is how a server is kept open.
        is_waiting = type(task._fut_waiter).__name__ == "Future" and "Future" in users[-1].f_code.co_names
    if is_waiting and not is_timed:
        return False
    from . import harmless

    return harmless.reach(users) is None
