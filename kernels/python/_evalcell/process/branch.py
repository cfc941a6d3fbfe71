"""Makes the kernel of a forked session: a keeper and a worker, in a Unix session of their own.

Copying a large process is slow. So a large one that has been forked makes the next pair ahead of time.
The pair waits for its orders, and ends if their pipe closes first.

# What a Python fork has

A live fork has these things of its parent's:

- **Variables:** All of them, with generators, loaded libraries and the random state.
- **Native threads, and idle ones:** They come along, so thread pools, polars, duckdb and pyarrow work in both copies.
  This needs x86-64 and glibc.
- **A busy Python thread:** It comes along only if its code and data can reach nothing outside the process. Any other is
  named in `skipped`, as is a thread that serves one of the parent's sockets.
- **Open files:** The same files, with positions of their own and no locks. The parent's buffers are flushed first. One
  that the parent has locked for writing, as with a database, is read-only and stays as it was at the fork.
  Past 1 GiB it is closed.
- **Pipes and socket pairs inside the process, shared memory and its locks, and files with no name:** Copies. What has
  more than 64 MiB is read-only instead.
- **Other sockets and pipes:** They look as if their peer had closed them. The fork's first outcome names them, and the
  read-only files.
- **Child processes:** They stay with the parent, and `subprocess` gives their status as -9.

A fork runs none of the exit handlers and finalizers that it inherited, so closing it leaves the parent's temporary
files and transactions alone. Its own do run. If the parent has a file open for writing, the fork keeps every inherited
object alive, so `del` frees no memory there. `os.register_at_fork` handlers run only if the parent has no other
threads.

What a fork's cell does on purpose still reaches the parent's things: a write to one of its files, or `cleanup()` on its
temporary folder. So does an inherited asyncio task. Those rest until one of the fork's cells awaits or makes a task.
For a fork with a folder of its own, see `files`.

A Python kernel of more than 48 MiB that has been forked keeps its next fork ready, as two waiting processes, until it
gets any other request.
"""

from __future__ import annotations

import gc
import os
from marshal import dumps, loads
from os import _exit, close, pipe, read, write

from .. import hooks
from ..hint_types import Any, Callable
from ..state import surroundings
from ..wire import streams, wire
from . import copied_folder, copies, descriptors, inherited, keeper, libraries, stacks, threads

LARGE_BYTES = 48 << 20
WHY_STOPPED = "This thread was busy, and might have used the parent's files or sockets. Start it again if it is needed."

# The pipe to the waiting pair, and its keeper's id.
spare: list[tuple[int, int]] = []
inheritance: inherited.Inheritance | None = None
# `python_activity()` when those two were made.
activity: object = None
# This process is a fork that only saves the variables.
is_for_saving = False
# For such a fork: its parent had threads or tasks that may change the variables with no request.
parent_has_background_work = False


def fork_session(pipes: wire.Wire, request: dict[str, Any]) -> None:
    """Returns in this worker, and in the worker of each new kernel."""
    global parent_has_background_work
    parent_has_background_work = request["for_saving"] and has_background_work()
    # A narrower sandbox must be entered before the fork has threads, so a waiting pair is of no use.
    sandbox = request.pop("sandbox")
    if python_activity() != activity:
        dismiss()
    elif sandbox or request["for_saving"] or request["copy"]:
        dismiss_spare()
    streams.flush()
    if not hand_over(pipes, request) and make_pair(pipes, request, sandbox):
        return
    try:
        if not (sandbox or request["for_saving"] or request["copy"]) and is_large() and is_at_rest():
            make_pair(pipes, None, None)
    except OSError:
        return  # The next fork will say why.


def has_background_work() -> bool:
    if copies.is_loop_busy() or not (frames := stacks.frames()):
        return copies.is_loop_busy()
    from . import work

    return any(map(work.can_act_unasked, frames.values()))


def dismiss() -> None:
    """Any other request may change the variables."""
    global inheritance
    if inheritance and inheritance not in inherited.inheritances:
        inheritance.release()
    inheritance = None
    dismiss_spare()


def dismiss_spare() -> None:
    if spare:
        close(spare.pop()[0])


def is_large() -> bool:
    with open("/proc/self/statm", "rb") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") > LARGE_BYTES


def python_activity() -> object:
    """It stays equal for as long as only requests can have changed the variables."""
    return copies.activity() if stacks.frames() or copies.is_loop_busy() else None


def is_at_rest() -> bool:
    """Otherwise a waiting pair would soon be out of date."""
    return not copies.is_loop_busy() and all(stacks.place(top) in threads.WAITS for top in stacks.frames().values())


def hand_over(pipes: wire.Wire, request: dict[str, Any]) -> bool:
    if not spare:
        return False
    orders, pid = spare.pop()
    # The helper's keeper reads only the first two parts.
    exit_frame = wire.template(request["marker"].encode(), keeper.EXITED)
    try:
        write(orders, b"\0".join([os.fsencode(request["folder"]), exit_frame, dumps(request)]))
    except BrokenPipeError:
        return False
    finally:
        close(orders)
    pipes.send(f'{{"forked":{pid}}}')
    pipes.answer(request["id"])
    return True


def read_orders(orders: bytes) -> dict[str, Any]:
    request: dict[str, Any] = loads(orders.split(b"\0", 2)[2])
    return request


def make_pair(pipes: wire.Wire, request: dict[str, Any] | None, sandbox: dict[str, Any] | None) -> bool:
    """True in the new worker, once it has had its orders."""
    for_saving = bool(request and request["for_saving"])
    # The helper keeps the kernel waiting for one copy, and `fork` for two.
    has_helper = (for_saving or copies.has_threads()) and copies.has_helper()
    # A look at every object takes long, and such a fork frees none, unless threads that held them are lost.
    heritage = None if for_saving and (has_helper or not stacks.frames()) else prepare()
    writable = tuple(os.path.join(folder, "") for folder in sandbox["writable"]) if sandbox else ("/",)

    copy = copied_folder.CopiedFolder(*request["copy"]) if request and request["copy"] else None
    if copy:
        copy.find_connections()

    def may_write(path: str) -> bool:
        return path.startswith(writable) and not (copy and path.startswith(copy.parents))

    def announce(pid: int) -> None:
        spare.append((os.dup(orders), pid))
        if request:
            hand_over(pipes, request)

    def own_file(path: str) -> str | None:
        return copy.own_file(path) if copy else None

    with descriptors.Plan(pipes, may_write, own_file, runs_cells=not for_saving) as plan:
        rules = -1
        if sandbox:
            from . import landlock

            rules = plan.hold(landlock.make_rules(sandbox))
        source, orders = pipe()
        plan.hold(orders)
        try:
            if has_helper:
                begun = make_with_threads(pipes, plan, source, rules, announce, for_saving)
            else:
                begun = make_without_threads(pipes, plan, source, rules, announce)
        except BaseException:
            close(source)
            raise
    if not begun:
        close(source)
        return False
    try:
        start(pipes, plan, heritage, copy, *begun)
    except BaseException:
        _exit(1)
    return True


def prepare() -> inherited.Inheritance:
    """Writes out the buffered files, so that the fork begins with nothing of its parent's to flush."""
    global inheritance, activity
    now = python_activity()
    written = {each.number for each in descriptors.open_descriptors() if each.is_written}
    if inheritance is None or now != activity:
        dismiss()
        inheritance = inherited.Inheritance(bool(written))
        activity = now
    inheritance.flush(written)
    return inheritance


def make_with_threads(
    pipes: wire.Wire, plan: descriptors.Plan, source: int, rules: int, announce: Callable[[int], None], for_saving: bool
) -> tuple[dict[str, Any], Callable[[], dict[str, str]]] | None:
    """In the new worker, gives its orders and a function that names the threads that it lacks."""
    from . import native

    frames = stacks.frames()
    roles: dict[int, int] = {}
    repairs = []
    if frames:
        from . import event_loops, work

        # A busy thread would change the variables as they are saved.
        roles = dict.fromkeys(frames, work.UNCLEAR) if for_saving else work.roles_in_fork(frames)
        repairs = event_loops.repairs(frames)
    fields = {"orders": source, "wire": pipes.stdout, "rules": rules, "has_python_threads": bool(frames)}
    # No thread may be halfway through a message.
    with pipes.sending:
        pid = native.fork(plan, roles, repairs, **fields)
        if not pid:
            plan.give_up_held()  # The helper has closed them.
            request = read_orders(native.orders())
            pipes.marker = request["marker"].encode()
    if pid:
        announce(pid)
        return None
    for number, report in native.descriptor_reports().items():
        if report.fate == native.CUT and number in plan.paths:
            plan.cut[number] = plan.paths[number]
    return request, lambda: threads.list_lost_threads(WHY_STOPPED)


def make_without_threads(
    pipes: wire.Wire, plan: descriptors.Plan, source: int, rules: int, announce: Callable[[int], None]
) -> tuple[dict[str, Any], Callable[[], dict[str, str]]] | None:
    """As `make_with_threads`."""
    census = threads.Census()
    restore_random = copies.save_random()

    def settle() -> None:
        os.setsid()
        census.drop_ended()
        plan.apply()
        if rules >= 0:
            from . import landlock

            landlock.enter(rules)

    def keep() -> None:
        for number in plan.found.keys() - plan.streams().keys() - {source, relay}:
            os.closerange(number, number + 1)
        # The keeper goes first, since the host removes the named pipes at the worker's greeting.
        write(relay, move_in(pipes, plan, source))
        close(relay)

    census.check_fork_is_safe()
    if not copies.fork_twice(pipes, settle, announce):
        return None
    try:
        plan.__exit__()
        relayed, relay = pipe()
        keeper.fork_worker(pipes, keep)
        restore_random()
        close(relay)
        close(source)
        request = read_orders(move_in(pipes, plan, relayed))
    except BaseException:
        _exit(1)
    return request, census.drop_lost_threads


def move_in(pipes: wire.Wire, plan: descriptors.Plan, source: int) -> bytes:
    """Waits for the orders, and takes up their pipes and marker. It exits if there are none."""
    orders = b"".join(iter(lambda: read(source, 65536), b""))
    close(source)
    if not orders:
        _exit(0)
    request = read_orders(orders)
    for stream, name in enumerate(streams.NAMES):
        end = os.open(f"{request['folder']}/{name}", (os.O_WRONLY if stream else os.O_RDONLY) | os.O_NONBLOCK)
        # Opened without that flag, a pipe whose host has gone would never open.
        os.set_blocking(end, True)
        for number in (number for number, its in plan.streams().items() if its == stream):
            os.dup2(end, number, inheritable=number < 3)
        close(end)
    pipes.marker = request["marker"].encode()
    return orders


def start(
    pipes: wire.Wire,
    plan: descriptors.Plan,
    heritage: inherited.Inheritance | None,
    copy: copied_folder.CopiedFolder | None,
    request: dict[str, Any],
    count_losses: Callable[[], dict[str, str]],
) -> None:
    """In the new worker."""
    global is_for_saving
    if is_for_saving := request["for_saving"]:
        gc.disable()
    if heritage:
        heritage.take()
    hooks.run(hooks.after_fork)
    lost = count_losses()
    if heritage and lost and not copies.helper_fault:
        heritage.discard_appends()
    if not is_for_saving:
        plan.share_databases()
    libraries.after_fork(bool(lost))
    # It stays in the same subfolder of a copy.
    here = copy and copy.moved(os.readlink("/proc/self/cwd"))
    surroundings.move_fork(request["cwd"], request["env"])
    if request["private"]:
        libraries.make_private()
    report = copies.Report(lost)
    if copy:
        if here and here.startswith(copy.own) and os.path.isdir(here):
            os.chdir(here)
        copy.move_modules()
        if moved := copy.move_connections():
            plan.read_only = [path for path in plan.read_only if not path.startswith(tuple(moved))]
            # An undo would take the parent's changes to these for the fork's.
            for number in [number for number, path in plan.paths.items() if path.startswith(tuple(moved))]:
                descriptors.cut(number, is_channel=False)
            report.notes.append(
                f"The connections to {copies.listed(map(os.path.basename, moved))} were opened again in the copy, "
                "without their temporary tables, functions and type converters."
            )
    if closed := copies.listed_files(plan.losses()):
        report.notes.append(f"These stayed with the fork's parent, and are closed here: {closed}.")
    if read_only := copies.listed_files(plan.read_only):
        cure = " To change the fork's own, open them again." if copy else ""
        report.notes.append(f"These open files are the parent's, and read-only here: {read_only}.{cure}")
    copies.begin(pipes, report)


def leave() -> None:
    if is_for_saving:
        # The exit handlers and the unwritten buffers are its parent's.
        _exit(0)
    dismiss()
    if inherited.inheritances:
        inherited.exit_fork()


hooks.before_request.append(lambda op: None if op == "fork" else dismiss())
hooks.at_exit.append(leave)
