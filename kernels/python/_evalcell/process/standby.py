"""The standby: a copy of the worker that waits to take over."""

from __future__ import annotations

import os
from _signal import SIG_BLOCK, SIG_SETMASK, SIGUSR1, pthread_sigmask, sigwait  # type: ignore[import-not-found]
from time import clock_gettime_ns

from ..cells import cells
from ..wire import wire
from . import copies, mappings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .descriptors import Plan
    from .threads import Census

    # Mends a standby that has taken over, and gives the threads that it lacks and the notes for the user.
    Report = Callable[[], tuple[dict[str, str], list[str]]]

# The clock that stamps files.
CLOCK_REALTIME_COARSE = 5
# Where SQLite and DuckDB put a change before it reaches the database's own file.
JOURNALS = ("-journal", "-wal", ".wal")
USUAL_CELL = "def f(a, b):\n    return [{'k': x, 'v': f'{x} a'} for x in a if x >= b]\nrows = f(range(9), 5)\nlen(rows)"

# `copies.activity()` at the last checkpoint.
activity: object = object()


def answer_if_stale(pipes: wire.Wire, request: dict[str, Any]) -> None:
    answer(pipes, request, copies.activity() != activity)


def answer(pipes: wire.Wire, request: dict[str, Any], truth: bool) -> None:
    pipes.answer(request["id"], '{"data":true}' if truth else '{"data":false}')


def checkpoint(pipes: wire.Wire, request: dict[str, Any]) -> None:
    """Returns in the worker at once, and in the standby if it takes over."""
    global activity
    make = make_with_threads if copies.has_helper() else make_without_threads
    activity = copies.activity()
    may_go_stale = copies.has_threads() or copies.activity() != activity
    shared, unsaved = mappings.to_save()
    report = make(pipes, shared)
    if not report:
        answer(pipes, request, may_go_stale)
        warm_up()
        return
    activity = object()
    pipes.discard_input()
    try:
        lost, notes = report()
        if unsaved:
            notes.append(f"What the cell wrote to these mappings stays: {copies.listed_files(unsaved)}.")
    except Exception as error:
        # An earlier cell has broken a module that this needs. The variables are no less whole for that.
        lost = {}
        notes = [f"Threads and open files could not be checked after the rollback ({type(error).__name__})."]
    copies.begin(pipes, lost, notes)


def warm_up() -> None:
    """The first write to each page now copies it. This pays for those that every cell writes, while none waits."""
    try:
        cells.build(USUAL_CELL, "<evalcell warm-up>", 0)
        cells.present({"n": 1, "rows": ["text"]}, 100)
    except Exception:
        return  # A cell's audit hook can refuse a compile.


def make_with_threads(pipes: wire.Wire, shared: list[mappings.Mapping]) -> Report | None:
    """Gives None in the worker."""
    from . import native

    made_at = clock_gettime_ns(CLOCK_REALTIME_COARSE)
    # No thread may be halfway through a message.
    with pipes.sending:
        if native.checkpoint(pipes.stdout, wire.template(pipes.marker, '{"standby":%}'), shared):
            return None
    return lambda: report_with_threads(made_at)


def report_with_threads(made_at: int) -> tuple[dict[str, str], list[str]]:
    from . import libraries, native, threads

    lost, running = threads.take_stock("They were busy, and the kernel kept dying between cells.")
    libraries.after_rollback(bool(lost))
    notes = threads.loss_notes(lost)
    if running:
        notes.append(
            f"Threads went back too, and run on ({copies.listed(sorted(running))}). "
            "One that was at work may repeat what it did outside the process."
        )
    reports = native.descriptor_reports().values()
    paths = [(os.fsdecode(report.path or b"a file"), report.fate) for report in reports]
    notes += file_notes(
        [path for path, _ in paths],
        changed=[path for path, fate in paths if fate == native.CHANGED],
        since=made_at,
    )
    if closed := [path for path, fate in paths if fate == native.CUT]:
        notes.append(f"The cell closed these for good, so open them again: {copies.listed_files(closed)}.")
    return lost, notes


def make_without_threads(pipes: wire.Wire, shared: list[mappings.Mapping]) -> Report | None:
    """Gives None in the worker. The standby has descriptors of its own, or it would hold open what a cell closes."""
    from . import descriptors, threads

    made_at = clock_gettime_ns(CLOCK_REALTIME_COARSE)
    census = threads.Census()
    restore_random = copies.save_random()
    contents = mappings.Contents(shared)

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
            return None
        restore_random()
        sigwait([SIGUSR1])
    finally:
        pthread_sigmask(SIG_SETMASK, mask)
    return lambda: report_without_threads(census, plan, contents, made_at)


def report_without_threads(
    census: Census, plan: Plan, contents: mappings.Contents, made_at: int
) -> tuple[dict[str, str], list[str]]:
    from . import libraries, threads

    contents.restore()
    lost = census.bury()
    libraries.after_rollback(bool(lost))
    notes = threads.loss_notes(lost) + file_notes(list(plan.paths.values()), plan.catch_up(), made_at)
    if closed := plan.losses():
        notes.append(f"These did not survive, so open them again: {copies.listed_files(closed)}.")
    return lost, notes


def file_notes(paths: list[str], changed: list[str], since: int) -> list[str]:
    """`paths` were open at the checkpoint."""
    for path in paths:
        journals = {path + ending for ending in JOURNALS}.difference(paths)
        if any(changed_at(journal) >= since for journal in journals):
            changed.append(path)
    if not changed:
        return []
    return [
        f"These open files have changed since the checkpoint: {copies.listed_files(changed)}. "
        "What has them open knows only their old contents, so open a database again before you use it."
    ]


def changed_at(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0
