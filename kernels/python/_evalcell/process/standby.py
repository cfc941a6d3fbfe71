"""The standby: a copy of the worker that waits to take over.

# The standby

The standby is made after each reply, and again when a cell arrives if a thread, a task or a signal handler may have run
since. It runs no fork handlers, and holds nothing open that a cell closes, except a mapped file's `flock` until that
cell ends. It shares its pages with the kernel until the cell changes them, and does not count towards
`max_memory_bytes`. If none can be made, the cell still runs, and a note says why.

The process and its threads have new ids. A native thread's wait with a time limit returns `EINTR` once after a
rollback, as `epoll_wait` with one does at each checkpoint. Python and the usual libraries just wait again.
"""

from __future__ import annotations

import gc
import os
import sys
from stat import S_ISREG

from ..cells import cells
from ..standard import signal
from ..wire import wire
from . import children, copies, mappings, open_files, stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .descriptors import Descriptor, Plan
    from .loop_tasks import Tasks
    from .open_files import OpenFile
    from .threads import Census

    # Repairs a standby that has taken over, and says how it differs from the worker.
    Repair = Callable[[], copies.Report]

WHY_STOPPED = "They were at work, and would have repeated it outside the process. Start them again if they are needed."
# For a rollback, and for an undo.
TAKEOVERS = [signal.SIGUSR1, signal.SIGWINCH]
MAX_JUDGEMENTS = 5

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
    children.checkpoints += 1
    folder = working_folder()
    # In the standby, a finalizer could write old bytes to a file that has changed.
    resume_collector = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    repair = None
    try:
        repair = make(pipes, shared)
    finally:
        if not repair:
            resume_collector()
    if not repair:
        answer(pipes, request, may_go_stale)
        # The first write to each page now copies it. This pays for those that every cell writes, while none waits.
        cells.warm_up()
        return
    activity = object()
    pipes.discard_input()
    try:
        # An undo brings a deleted folder back as a new one.
        if folder and not working_folder() and os.path.isdir(folder):
            os.chdir(folder)
        report = repair()
        if unsaved:
            report.notes.append(
                f"Only memory went back, and these mappings show what is there now: {copies.listed_files(unsaved)}."
            )
    except Exception as error:
        # An earlier cell has broken a module that this needs. The variables are no less whole for that.
        report = copies.Report({})
        report.notes.append(f"Threads and open files could not be checked after the rollback ({type(error).__name__}).")
    if not report.stale_files:
        resume_collector()
    copies.begin(pipes, report)


def working_folder() -> str | None:
    try:
        return os.getcwd()
    except Exception:
        return None  # It has been deleted, or a cell has replaced the function.


def make_with_threads(pipes: wire.Wire, shared: list[mappings.Mapping]) -> Repair | None:
    """Returns None in the worker."""
    from . import native

    made_at = open_files.now("dbm.dumb" in sys.modules)
    announcement = wire.template(pipes.marker, '{"standby":%}')
    # The other threads run on while they are judged. The last judgement stands, so that a checkpoint is made.
    for retries in reversed(range(MAX_JUDGEMENTS)):
        roles, have_moved = judge_threads()
        tasks, repairs = judge_tasks(bool(roles))
        # No thread may be halfway through a message.
        with pipes.sending:
            pid = native.checkpoint(pipes.stdout, announcement, shared, roles, have_moved if retries else bool, repairs)
        if pid != native.OUTDATED:
            break
    return None if pid else lambda: repair_with_threads(tasks, made_at)


def judge_threads() -> tuple[dict[int, int], Callable[[], bool]]:
    if not stacks.frames():
        return {}, bool
    from . import work

    return work.roles_in_standby()


def judge_tasks(has_threads: bool) -> tuple[Tasks | None, list[Callable[[], None]]]:
    """Also gives the repairs of the loops."""
    if "asyncio" not in sys.modules or not (has_threads or copies.is_loop_busy()):
        return None, []
    from . import event_loops, loop_tasks, native

    loops = [*event_loops.running(stacks.frames()), *copies.busy_loops()]
    native.library.evalcell_watch_tasks()
    tasks = loop_tasks.Tasks(loops, native.library.evalcell_note_task, native.library.evalcell_have_tasks_run)
    return tasks, event_loops.repairs(stacks.frames(), tasks)


def repair_with_threads(tasks: Tasks | None, made_at: int) -> copies.Report:
    from . import native, threads

    files = []
    closed = []
    for number, each in native.descriptor_reports().items():
        path = os.fsdecode(each.path or b"a file")
        if each.info is not None:
            file = open_files.OpenFile(number, path, each.flags, each.size, bytes(each.tail), each.info)
            file.is_changed = each.fate != native.INTACT
            file.is_gone = each.fate == native.CUT
            file.set_aside = each.set_aside if each.set_aside >= 0 else None
            files.append(file)
        elif each.fate == native.CUT:
            closed.append(path)
    report = repair_objects(threads.list_lost_threads(WHY_STOPPED), tasks, files, made_at)
    if closed:
        report.notes.append(f"The cell closed these for good, so open them again: {copies.listed_files(closed)}.")
    return report


def make_without_threads(pipes: wire.Wire, shared: list[mappings.Mapping]) -> Repair | None:
    """Returns None in the worker. The standby has descriptors of its own, or it would hold open what a cell closes."""
    from . import descriptors, threads

    census = threads.Census()
    restore_random = copies.save_random()
    contents = mappings.Contents(shared)
    tasks = None
    if copies.is_loop_busy():
        from . import loop_tasks

        tasks = loop_tasks.Tasks(copies.busy_loops(), int, lambda: True)

    def settle() -> None:
        # A group of its own keeps it from signals that a cell sends to the worker's.
        os.setpgid(0, 0)
        census.drop_ended()
        plan.apply()

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, TAKEOVERS)
    try:
        with descriptors.Plan(pipes) as plan:
            files = [as_open_file(plan.found[each]) for each in plan.paths if S_ISREG(plan.found[each].status.st_mode)]
            made_at = open_files.now(bool(files) or "dbm.dumb" in sys.modules)
            census.check_fork_is_safe()
            is_standby = copies.fork_twice(pipes, settle, lambda pid: pipes.send(f'{{"standby":{pid}}}'))
        if not is_standby:
            return None
        restore_random()
        is_undo = signal.sigwait(TAKEOVERS) == signal.SIGWINCH
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return lambda: repair_without_threads(census, plan, contents, tasks, files, made_at, is_undo)


def as_open_file(descriptor: Descriptor) -> OpenFile:
    size = descriptor.status.st_size
    try:
        tail = os.pread(descriptor.number, open_files.TAIL_BYTES, max(size - open_files.TAIL_BYTES, 0))
    except OSError:
        tail = b""  # It is only written.
    return open_files.OpenFile(descriptor.number, descriptor.path, descriptor.flags, size, tail, descriptor.info)


def repair_without_threads(
    census: Census,
    plan: Plan,
    contents: mappings.Contents,
    tasks: Tasks | None,
    files: list[OpenFile],
    made_at: int,
    is_undo: bool,
) -> copies.Report:
    contents.restore()
    files = [file for file in files if file.number not in plan.cut]
    for file in files:
        status = os.fstat(file.number)
        then = plan.found[file.number].status
        # An undo has written the old bytes, and the old time of writing.
        has_same_time = status.st_mtime_ns == then.st_mtime_ns if is_undo else status.st_ctime_ns == then.st_ctime_ns
        file.is_changed = not has_same_time or status.st_size != file.size
        if is_undo and then.st_nlink and os.readlink(f"/proc/self/fd/{file.number}").endswith(" (deleted)"):
            # Writes to it would reach nobody.
            file.is_changed = file.is_gone = True
        elif file.is_changed and file.is_written:
            # The worker's position is not known. One that was at the end most likely still was.
            if file.position == file.size:
                os.lseek(file.number, 0, os.SEEK_END)
            file.set_aside = os.dup(file.number)
    report = repair_objects(census.drop_lost_threads(), tasks, files, made_at)
    if closed := plan.losses():
        report.notes.append(f"These did not survive, so open them again: {copies.listed_files(closed)}.")
    return report


def repair_objects(lost: dict[str, str], tasks: Tasks | None, files: list[OpenFile], made_at: int) -> copies.Report:
    """`lost` has the threads that did not come back, with the reasons."""
    from . import libraries, threads

    report = copies.Report(lost)
    report.notes += threads.loss_notes(lost)
    if files or "dbm.dumb" in sys.modules:
        try:
            from . import stale

            repair = stale.Repair(files, made_at)
            report.notes += repair.notes()
            report.stale_files = copies.listed_files(repair.databases)
        except Exception:
            # An object or a module that a cell broke is in the way. A new process is always safe.
            report.stale_files = copies.listed_files(file.path for file in files if file.is_changed)
    own_loop = next(iter(copies.busy_loops()), None)
    if report.stale_files and own_loop:
        own_loop.is_paused = True
    if names := tasks and tasks.cancel(own_loop):
        report.notes.append(
            f"These asyncio tasks were cancelled, so that they do not repeat their work: {copies.listed(names)}. "
            "A `finally` block that one was in runs, perhaps for the second time."
        )
    libraries.after_rollback(bool(lost))
    return report
