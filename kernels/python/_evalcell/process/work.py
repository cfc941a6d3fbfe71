"""Tells what each of Python's threads is doing, so that a copy of the process repeats no work outside it.

# Threads and tasks after a rollback

A thread that went back to the checkpoint would do again what it did during the cell. So each is judged by where it was:

At the checkpoint, the thread:

- **Waited for work: an idle pool, a server, a queue's consumer that does nothing at a timeout:** It comes back.
- **Was native, or one that a library started for itself:** It comes back.
- **Only computed: its code and data can reach no file, socket, process or tool:** It comes back.
- **Was at any other work:** It is left out and named, unless no such thread has woken since.

A pool's waiting jobs are then cancelled, and its running ones fail. A thread that is left out finishes the native call
that it was in, with its writes refused. It keeps any Python lock that it held. asyncio's tasks are judged in the same
way, and are cancelled, which runs their `finally` blocks. A task that a timer can wake is not waiting for work. The
callbacks of `call_later` that have come due are cancelled too.
"""

from __future__ import annotations

import sys
from time import sleep

from .. import imports, owners
from ..hint_types import Any, Callable, FrameType
from . import stacks, threads

with imports.Standard():
    from functools import partial
    from itertools import starmap
    from operator import le, methodcaller, not_

# A thread's role, as `helper.h` has it.
MAY_GO_ON, UNCLEAR, AT_WORK = range(3)
# A thread that waits inside these is in the middle of something: a request, a command or another thread's job.
CLIENTS = ("subprocess", "http.client", "urllib3.", "httpcore.", "concurrent.futures._base")
# The names by which a user's own code waits for work.
WAITING_CALLS = {"get", "recv", "recvfrom", "recv_into", "read", "readline", "select", "poll", "wait"}
SERVER_LOOPS = ("serve_forever", "run_forever")
# How long a checkpoint waits for a server to finish a request.
SETTLE_MS = 50


def roles_in_fork(frames: dict[int, FrameType]) -> dict[int, int]:
    roles = dict.fromkeys(frames, UNCLEAR)
    return {**roles, **roles_of_harmless(roles, frames)}


def roles_in_standby() -> tuple[dict[int, int], Callable[[], bool]]:
    """Also gives a native function, which says whether a thread has left the place that its role depends on."""
    for _ in range(SETTLE_MS):
        frames = stacks.frames()
        known = threads.known()
        roles = {ident: role_of(top, known.get(ident)) for ident, top in frames.items()}
        # The last cell may have been a server's client, and have ended just before the server did.
        if not any(role != MAY_GO_ON and is_server(frames[ident]) for ident, role in roles.items()):
            break
        sleep(0.001)
    harmless = roles_of_harmless(roles, frames)
    placed = {ident: frames[ident] for ident, role in roles.items() if role != AT_WORK and ident not in harmless}
    return {**roles, **harmless}, have_moved(placed)


def have_moved(frames: dict[int, FrameType]) -> Callable[[], bool]:
    """A native function, for one call, that says whether any of these is no longer its thread's top frame."""
    now = map(methodcaller("items"), starmap(sys._current_frames, [()]))
    return partial(any, map(not_, map(le, [frames.items()], now)))


def roles_of_harmless(roles: dict[int, int], frames: dict[int, FrameType]) -> dict[int, int]:
    if all(role == MAY_GO_ON for role in roles.values()):
        return {}
    from . import harmless

    return dict.fromkeys(harmless.among(frames), MAY_GO_ON)


def is_server(top: FrameType) -> bool:
    return any(frame.f_code.co_name in SERVER_LOOPS for frame in stacks.stack(top))


def role_of(top: FrameType, thread: Any) -> int:
    calls = list(stacks.stack(top))
    places = [stacks.place(frame) for frame in calls]
    if (threads.POOL, "_worker") in places:
        return MAY_GO_ON if is_pool_idle(calls[places.index((threads.POOL, "_worker"))].f_locals) else AT_WORK
    if any(frame.f_code is owners.run_as.__code__ for frame in calls):
        return AT_WORK
    has_users_code = any(map(imports.is_users_frame, calls))
    if not has_users_code and getattr(thread, owners.LIBRARY_MARK, False):
        # A library needs the threads that it started for itself, such as a monitor or a pool's manager.
        return MAY_GO_ON
    if ("threading", "join") in places or any(str(module).startswith(CLIENTS) for module, _ in places):
        return AT_WORK
    if imports.is_users_frame(top):
        return UNCLEAR if WAITING_CALLS.intersection(top.f_code.co_names) else AT_WORK
    if places[:2] == [("threading", "wait"), ("queue", "get")]:
        return MAY_GO_ON if is_consumer_idle(calls[1].f_locals, calls[2]) else AT_WORK
    return MAY_GO_ON if top.f_code.co_name in ("select", "poll", "accept", *SERVER_LOOPS) else UNCLEAR


def is_consumer_idle(get: dict[str, Any], caller: FrameType) -> bool:
    """`get` has the local variables of `Queue.get`."""
    if get["self"]._qsize():
        return False
    if get["timeout"] is None or not imports.is_users_frame(caller):
        return True
    from . import polling

    return polling.only_waits_again(caller.f_code, caller.f_lineno)


def is_pool_idle(worker: dict[str, Any]) -> bool:
    """`worker` has the local variables of a `ThreadPoolExecutor`'s thread."""
    job = getattr(worker.get("work_item"), "future", None)
    # A future's own `done` would wait for a lock.
    return bool(worker["work_queue"].empty()) and (job is None or job._state == "FINISHED")


def can_act_unasked(top: FrameType) -> bool:
    """Whether a thread may change the variables before the next cell."""
    calls = {stacks.place(frame): frame for frame in stacks.stack(top)}
    if worker := calls.get((threads.POOL, "_worker")):
        return not is_pool_idle(worker.f_locals)
    waits_for_cell = stacks.place(top) == ("threading", "wait") and top.f_locals.get("timeout", 0) is None
    return not (waits_for_cell or ("tqdm._monitor", "run") in calls)
