"""Names the threads that a copy of the process lacks, and tells Python that they have ended.

# When threads are lost

A note names them, or for native threads their libraries. If a later cell hangs or crashes, its note advises `reset`, as
does that of any second hang in a row after a rollback. A `ThreadPoolExecutor` starts new threads.

- **Keeping threads needs x86-64 and glibc.** Elsewhere a rollback loses them all. It also loses sockets and pipes that
  lead out of the process. There is no checkpoint while a thread may be inside NumPy's OpenBLAS, which would deadlock.
- **A thread that does not pause** within two seconds, as on a stuck disk, is not in that checkpoint.
- **A thread that kills the kernel** would do so again. So if the kernel dies after a rollback and before the next cell,
  Python's busy threads are left out. If it dies once more, the state is lost.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident, get_native_id

from ..hint_types import Any, FrameType
from . import copies, stacks

POOL = "concurrent.futures.thread"
# The functions in which a thread waits for work, or for another thread.
WAITS = {(POOL, "_worker"), ("threading", "wait"), ("threading", "join"), ("threading", "_wait_for_tstate_lock")}
FUTEX_CALLS = {"x86_64": "202", "aarch64": "98", "riscv64": "98"}
# Every thread passes through these, so they don't tell whose it is.
SYSTEM_LIBRARIES = ("libc.", "libc-", "libpthread", "libstdc++", "libgcc", "ld-", "libpython", "python")


def known() -> dict[int, Any]:
    """The `Thread` objects, by their idents."""
    return {thread.ident: thread for thread in getattr(sys.modules.get("threading"), "enumerate", list)()}


class PythonThread:
    """What must be read from a thread's frames while they exist."""

    def __init__(self, thread: Any, top: FrameType) -> None:
        self.thread = thread
        calls = list(stacks.stack(top))
        self.name: str = thread.name if thread else f"the thread of {calls[-1].f_code.co_name}"
        self.is_drivers = calls[-1].f_code.co_filename.startswith("<evalcell ")
        self.is_waiting = stacks.place(top) in WAITS
        pool = [frame.f_locals for frame in calls if stacks.place(frame) == (POOL, "_worker")]
        self.executor = pool[0]["executor_reference"]() if pool else None
        self.job = getattr(pool[0].get("work_item"), "future", None) if pool else None

    def end(self) -> None:
        """Lets `join` return, and has its pool start another. Both take private attributes, and may fail."""
        for step in (self.mark_as_ended, self.leave_pool):
            try:
                step()
            except Exception:
                continue

    def mark_as_ended(self) -> None:
        thread = self.thread
        if vars(sys.modules["threading"])["_active"].pop(thread.ident, None) is None:
            return  # `os.fork` has done it.
        if lock := getattr(thread, "_tstate_lock", None):
            lock.release()
        else:
            (getattr(thread, "_os_thread_handle", None) or thread._handle)._set_done()

    def leave_pool(self) -> None:
        if not (executor := self.executor):
            return
        executor._threads.discard(self.thread)
        executor._idle_semaphore = type(executor._idle_semaphore)(0)
        # The jobs that are waiting would run in both copies.
        while not executor._threads and not executor._work_queue.empty():
            if waiting := executor._work_queue.get_nowait():
                waiting.future.cancel()
                waiting.future.set_running_or_notify_cancel()
        if self.job:
            self.job.set_exception(RuntimeError("its thread did not come along into this copy of the kernel"))


def python_threads() -> dict[int, PythonThread]:
    threads = known()
    return {ident: PythonThread(threads.get(ident), top) for ident, top in stacks.frames().items()}


def named(python: list[PythonThread], libraries: list[str], reason: str) -> dict[str, str]:
    """Each thread's name with the reason. Those that share a name, or a library, are counted."""
    names = [each.name for each in python if not each.is_drivers]
    names += [f"{library} (native)" for library in libraries]
    return {name if names.count(name) == 1 else f"{name} x{names.count(name)}": reason for name in names}


def loss_notes(lost: dict[str, str]) -> list[str]:
    if not lost:
        return []
    reasons = " ".join(dict.fromkeys(lost.values()))
    return [f"Threads were lost in the rollback: {copies.listed(lost)}. {reasons} What needs them may hang or crash."]


def list_lost_threads(why_stopped: str) -> dict[str, str]:
    """After the helper's copy: gives the threads that were lost, with the reasons."""
    from . import native

    reports = native.thread_reports()
    threads = known()
    python = python_threads()
    by_tid = {thread.native_id: ident for ident, thread in threads.items()}
    lost: dict[str, str] = {}
    for fate, reason in ((native.STOPPED, why_stopped), (native.MISSED, "It did not answer the signal to pause.")):
        gone = []
        libraries = []
        for report in reports:
            if report.fate == fate:
                ident = report.ident if fate == native.STOPPED else by_tid.get(report.old_tid, 0)
                if ident in python:
                    stacks.stopped.add(ident)
                    gone.append(python.pop(ident))
                else:
                    libraries.append(report.name.decode(errors="replace").rstrip("-_0123456789"))
        for each in gone:
            each.end()
        lost.update(named(gone, libraries, reason))
    if any(report.name.startswith(b"ZMQ") for report in reports):
        lost["zmq (native)"] = "ZeroMQ's contexts stop working when the process id changes, so make new ones."
    tids = {report.ident: report.tid for report in reports if report.fate == native.REVIVED}
    for ident, tid in {**tids, get_ident(): get_native_id()}.items():
        if ident in threads:
            threads[ident]._native_id = tid
    return lost


class Census:
    """The threads that `os.fork` is about to leave behind."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.python: list[PythonThread] = []
        # Each native thread's library, by its id.
        self.native: dict[int, str] = {}
        self.has_openblas = False
        if not copies.has_threads():
            return
        self.python = list(python_threads().values())
        code = mapped_code()
        self.has_openblas = any("openblas" in path for _, _, path in code)
        pythons = {get_native_id(), *(each.thread.native_id for each in self.python if each.thread)}
        for tid in set(map(int, os.listdir("/proc/self/task"))) - pythons:
            self.native[tid] = library_of(tid, code)

    def check_fork_is_safe(self) -> None:
        """OpenBLAS's fork handler waits for ever if another thread is in one of its calls."""
        futex = FUTEX_CALLS.get(os.uname().machine)
        for each in self.python if self.has_openblas else []:
            call = read_task(each.thread.native_id, "syscall").partition(" ")[0] if each.thread else ""
            # A wait for the GIL is a futex too.
            is_asleep = call.isdigit() and futex not in (call, None)
            if not (each.is_waiting or each.is_drivers or is_asleep):
                raise OSError(f"the thread {each.name} is running, and OpenBLAS could deadlock in a fork")

    def drop_ended(self) -> None:
        """Just after the fork. A library whose fork handler has ended its threads will start new ones."""
        self.native = {tid: name for tid, name in self.native.items() if os.path.exists(f"/proc/{self.pid}/task/{tid}")}

    def drop_lost_threads(self) -> dict[str, str]:
        stacks.stopped.clear()
        for each in self.python:
            each.end()
        return named(self.python, list(self.native.values()), f"Threads can't be copied here: {copies.helper_fault}.")


def read_task(tid: int, file: str) -> str:
    try:
        with open(f"/proc/self/task/{tid}/{file}", errors="replace") as text:
            return text.read().strip()
    except OSError:
        return ""


def mapped_code() -> list[tuple[int, int, str]]:
    with open("/proc/self/maps", errors="replace") as maps:
        rows = [line.split(None, 5) for line in maps if " r-xp " in line and "/" in line]
    spans = [(row[0].partition("-"), row[5].strip()) for row in rows]
    return [(int(start, 16), int(end, 16), path) for (start, _, end), path in spans]


def library_of(tid: int, code: list[tuple[int, int, str]]) -> str:
    """The first library that a waiting thread will return to, or else the thread's own name."""
    libraries = [span for span in code if not os.path.basename(span[2]).startswith(SYSTEM_LIBRARIES)]
    try:
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            # The last two fields are the stack pointer and the instruction pointer.
            top = os.pread(memory.fileno(), 1024, int(read_task(tid, "syscall").split()[-2], 16))
        for address in memoryview(top).cast("P"):
            for start, end, path in libraries:
                if start <= address < end:
                    inside = path.partition("-packages/")[2] or os.path.basename(path)
                    return inside.partition("/")[0].partition(".")[0].strip("_")
    except (OSError, IndexError, OverflowError, TypeError, ValueError):
        pass  # It is running, or has ended.
    return read_task(tid, "comm").rstrip("-_0123456789")
