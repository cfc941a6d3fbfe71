"""The standby: a copy of the worker that waits to take over."""

from __future__ import annotations

import os
from _signal import SIG_BLOCK, SIG_SETMASK, SIGUSR1, pthread_sigmask, sigwait  # type: ignore[import-not-found]
from time import clock_gettime_ns

from . import copies, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The clock that stamps files.
CLOCK_REALTIME_COARSE = 5
# Where SQLite and DuckDB put a change before it reaches the database's own file.
JOURNALS = ("-journal", "-wal", ".wal")

# `copies.activity()` at the last checkpoint.
activity: object = object()


def is_stale() -> bool:
    return copies.activity() != activity


def checkpoint(pipes: wire.Wire, request: dict[str, Any]) -> None:
    """Returns in the worker at once, and in the standby if it takes over."""
    global activity
    make = make_with_threads if copies.has_helper() else make_without_threads
    activity = copies.activity()
    may_go_stale = copies.has_threads() or is_stale()
    if make(pipes):
        activity = object()
    else:
        pipes.answer(request["id"], f'{{"data":{"true" if may_go_stale else "false"}}}')


def make_with_threads(pipes: wire.Wire) -> bool:
    """True in the standby."""
    from . import native

    made_at = clock_gettime_ns(CLOCK_REALTIME_COARSE)
    # No thread may be halfway through a message.
    with pipes.sending:
        if native.checkpoint(pipes.stdout, wire.template(pipes.marker, '{"standby":%}')):
            return False
    from . import libraries, threads

    pipes.discard_input()
    lost, running = threads.take_stock("It was busy when the kernel died twice between cells.")
    libraries.after_rollback(bool(lost))
    notes = threads.loss_notes(lost)
    if running:
        notes.append(
            f"Threads went back too, and run on ({copies.listed(running)}). "
            "One that was at work may repeat what it did outside the process."
        )
    reports = native.descriptor_reports().values()
    paths = [(os.fsdecode(report.path or b"a file"), report.fate) for report in reports]
    notes += file_notes(
        [path for path, _ in paths],
        changed=[path for path, fate in paths if fate == native.CHANGED],
        since=made_at,
    )
    if closed := [short(path) for path, fate in paths if fate == native.CUT]:
        notes.append(f"The cell closed these for good, so open them again: {copies.listed(closed)}.")
    copies.begin(pipes, lost, notes, copies.has_threads())
    return True


def make_without_threads(pipes: wire.Wire) -> bool:
    """True in the standby. That has descriptors of its own, or it would hold open what a cell closes."""
    from . import descriptors, threads

    made_at = clock_gettime_ns(CLOCK_REALTIME_COARSE)
    census = threads.Census()

    def settle() -> None:
        # A group of its own keeps it from signals that a cell sends to the worker's.
        os.setpgid(0, 0)
        census.drop_ended()
        plan.apply()

    mask = pthread_sigmask(SIG_BLOCK, [SIGUSR1])
    try:
        with descriptors.Plan(pipes) as plan:
            census.check_fork_is_safe()
            is_standby = copies.fork_twice(pipes, settle, lambda pid: pipes.send(f'{{"standby":{pid}}}'))
        if not is_standby:
            return False
        sigwait([SIGUSR1])
    finally:
        pthread_sigmask(SIG_SETMASK, mask)
    from . import libraries

    pipes.discard_input()
    lost = census.bury(f"Threads can't be copied here: {copies.helper_fault}.")
    libraries.after_rollback(bool(lost))
    notes = threads.loss_notes(lost) + file_notes(list(plan.paths.values()), plan.catch_up(), made_at)
    if plan.cut:
        notes.append(f"These did not survive the rollback, so open them again: {copies.listed(plan.cut.values())}.")
    copies.begin(pipes, lost, notes, False)
    return True


def file_notes(paths: list[str], changed: list[str], since: int) -> list[str]:
    """`paths` were open at the checkpoint."""
    for path in paths:
        journals = {path + ending for ending in JOURNALS}.difference(paths)
        if any(changed_at(journal) >= since for journal in journals):
            changed.append(path)
    if not changed:
        return []
    return [
        f"These open files have changed since the checkpoint: {copies.listed(map(short, changed))}. "
        "What has them open knows only their old contents, so open a database again before you use it."
    ]


def changed_at(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0


def short(path: str) -> str:
    return path.removeprefix(os.environ.get("PWD", "") + "/")
