"""What a standby and a fork have in common: how the process is copied, and what the copy does first."""

from __future__ import annotations

import sys
from os import _exit, close, environ, fork, getpid, pipe, read, stat, waitpid, write

from .. import hooks
from ..hint_types import Any, Callable, Iterable
from ..standard import signal
from ..wire import streams, wire

# How many names a note lists.
MAX_NAMES = 8

# The native helper as hexadecimal text, from when the host sends it until it is needed.
helper_code = ""
# Why the helper can't be used. It is empty once that is loaded.
helper_fault = "there is no native helper for this system"


def offer_helper(code: str | None) -> None:
    global helper_code
    if code and helper_fault:
        helper_code = code


def has_helper() -> bool:
    global helper_code, helper_fault
    if helper_code:
        code = bytes.fromhex(helper_code)
        helper_code = ""
        try:
            from . import native

            native.load(code)
            helper_fault = ""
        except Exception as error:
            helper_fault = f"the native helper did not load: {error}"
    return not helper_fault


def has_threads() -> bool:
    """Native ones count. The folder has a link for each thread, and two of its own."""
    return stat("/proc/self/task").st_nlink > 3


def busy_loops() -> list[Any]:
    """The cells' own event loop, if it may run tasks between cells."""
    return [loop for find in hooks.busy_loops if (loop := find())]


def is_loop_busy() -> bool:
    return bool(busy_loops())


def activity() -> object:
    """It stays equal from just before a copy for as long as nothing but requests can have changed memory."""

    if is_loop_busy() or any(
        callable(signal.getsignal(number)) for number in range(1, signal.NSIG) if number != signal.SIGINT
    ):
        return object()
    if helper_fault:
        return object() if has_threads() else None
    from . import native

    return native.activity()


def listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - MAX_NAMES} more" if len(unique) > MAX_NAMES else ""
    return ", ".join(unique[:MAX_NAMES]) + more


def listed_files(paths: Iterable[str]) -> str:
    return listed(map(plain_name, paths))


def plain_name(path: str) -> str:
    """For a descriptor's link in /proc, such as `pipe:[23167]`."""
    if not path.startswith("/") and path.endswith("]"):
        return path.replace("anon_inode:[", "").rstrip("]").partition(":[")[0]
    return path.removeprefix(environ.get("PWD", "") + "/")


class Report:
    """How a copy differs from its original."""

    def __init__(self, lost_threads: dict[str, str]) -> None:
        # The name of each thread that it lacks, with the reason.
        self.lost_threads = lost_threads
        self.notes: list[str] = []
        # The changed files that it holds old contents of. With any, it may only save its variables.
        self.stale_files = ""


def begin(pipes: wire.Wire, report: Report) -> None:
    """Has a copy serve the wire."""
    if report.lost_threads:
        # One of them may have held a stream's lock.
        streams.renew()
    from ..wire import plain

    fields = {
        "lost_threads": [{"name": name, "reason": reason} for name, reason in report.lost_threads.items()],
        "has_threads": not helper_fault and has_threads(),
        "notes": report.notes,
        "stale_files": report.stale_files or None,
    }
    pipes.greet(plain.dumps(fields, 1 << 62))


def save_random() -> Callable[[], object]:
    """`random` seeds itself anew at each `os.fork`. The copy calls what this gives, after the last of those."""
    random = sys.modules.get("random")
    if not (random and hasattr(random, "getstate")):
        return lambda: None
    state = random.getstate()
    return lambda: random.setstate(state)


def fork_twice(pipes: wire.Wire, settle: Callable[[], object], announce: Callable[[int], None]) -> bool:
    """The way without the helper. It forks a child of the keeper, since one of the worker would make a
    cell's `os.wait()` hang. True in that child, which has run `settle`. The worker calls `announce` with its id.
    """
    reader, writer = pipe()
    try:
        try:
            if (middle := quiet_fork()) == 0:
                become_orphan(writer, settle)
                forget_threads(pipes)
                return True
        finally:
            close(writer)
        said = read(reader, 4096)
    finally:
        close(reader)
    try:
        if not said.isdigit():
            raise OSError(said.decode(errors="replace") or "fork failed")
        announce(int(said))
    finally:
        try:
            # Only now, since a large process is slow to exit.
            waitpid(middle, 0)
        except ChildProcessError:
            pass  # The user ignores SIGCHLD.
    return False


def become_orphan(writer: int, settle: Callable[[], object]) -> None:
    is_settled = False
    try:
        if quiet_fork() == 0:
            settle()
            write(writer, b"%d" % getpid())
            is_settled = True
    except OSError as error:
        write(writer, str(error).encode(errors="replace"))
    finally:
        if not is_settled:
            _exit(0)


def quiet_fork() -> int:
    """Python warns of a fork with threads. The copy's notes say what matters of that."""
    filters = getattr(sys.modules.get("warnings"), "filters", [])
    ignore = ("ignore", None, DeprecationWarning, None, 0)
    filters.insert(0, ignore)
    try:
        return fork()
    finally:
        filters.remove(ignore)


def forget_threads(pipes: wire.Wire) -> None:
    """Drops the driver's locks, which threads that are gone may have held."""
    pipes.reset()
    hooks.run(hooks.after_losing_threads)
