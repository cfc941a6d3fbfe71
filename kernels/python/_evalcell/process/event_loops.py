"""Keeps asyncio's loops working in a copy of the process."""

from __future__ import annotations

import sys
from time import monotonic

from .. import imports
from ..hint_types import Any, Callable, FrameType
from . import loop_tasks, stacks

with imports.Standard():
    from functools import partial
    from itertools import compress, repeat, starmap
    from operator import le, methodcaller


def running(frames: dict[int, FrameType]) -> list[Any]:
    """The loops that other threads are running. uvloop has such a frame too, by `show_uvloop`."""
    kind: Any = getattr(sys.modules.get("asyncio"), "AbstractEventLoop", ())
    calls = [frame for top in frames.values() for frame in stacks.stack(top) if frame.f_code.co_name == "run_forever"]
    owners = [frame.f_locals.get("self") for frame in calls]
    return list({id(loop): loop for loop in owners if isinstance(loop, kind)}.values())


def show_uvloop(uvloop: Any) -> None:
    """Its own `run_forever` is compiled, and so has no frame."""
    compiled = uvloop.Loop.run_forever

    def run_forever(self: object) -> None:
        compiled(self)

    uvloop.Loop.run_forever = run_forever


def repairs(frames: dict[int, FrameType], tasks: loop_tasks.Tasks | None = None) -> list[Callable[[], None]]:
    """Native functions, each of which has one loop repair itself before it runs anything else."""
    steps: list[Callable[[], None]] = []
    for loop in running(frames):
        if hasattr(loop, "_ready"):
            steps.append(partial(loop._ready.appendleft, sys.modules["asyncio"].Handle(repair, (loop, tasks), loop)))
        else:
            # uvloop fires its timers before any other callback.
            steps.append(cancel_due([timer for its_loop, timer in (tasks.timers if tasks else ()) if its_loop is loop]))
            # Extending a list gives None, where the call itself would give a handle.
            steps.append(partial([].extend, map(loop.call_soon_threadsafe, [partial(repair, loop, tasks)])))
            # That put it last, behind any task that has already woken.
            steps.append(partial(loop_tasks.ready_queue(loop).rotate, 1))
    return steps


def cancel_due(timers: list[Any]) -> Callable[[], None]:
    """A native function that cancels those that are due when it is called."""
    are_due = map(le, [timer.when() for timer in timers], starmap(monotonic, repeat(())))
    return partial([].extend, map(methodcaller("cancel"), compress(timers, are_due)))


def repair(loop: Any, tasks: loop_tasks.Tasks | None) -> None:
    # Up to Python 3.11, asyncio takes a thread's running loop to be gone once the process id changes.
    sys.modules["asyncio"]._set_running_loop(loop)
    if tasks:
        tasks.cancel_in(loop)
