"""Sets the interpreter up as for a script, and serves the host's requests."""

from __future__ import annotations

import atexit
import os
import sys
from os import _exit, chdir, readlink, stat

from . import hooks, imports, owners, patches
from .cells import cells, notes, tools
from .display import notebook
from .hint_types import Any, Callable
from .modules import edits, installed
from .process import keeper, script_end
from .state import surroundings
from .wire import interrupt, streams, wire


def serve(config: dict[str, Any], scan: Callable[[str, int], tuple[Any, int]]) -> None:
    pipes = wire.current
    pipes.connect(config, scan)
    install(pipes)
    work(pipes, begin(pipes))


def begin(pipes: wire.Wire) -> bool:
    """Returns in the worker, once it has greeted the host. It says whether a keeper adopts its orphans."""
    # Elsewhere nothing needs a keeper, and on macOS a fork with no exec can crash in the system's frameworks.
    adopted = sys.platform == "linux" and keeper.fork_worker(pipes)
    folder = os.path.dirname(sys.executable or "")
    path = os.environ.get("PATH", os.defpath)
    # In a sandbox, the project's environment and the installers' wrappers stay ahead.
    start, own, rest = path.rpartition(pipes.config["ahead"] + os.pathsep) if pipes.config["ahead"] else ("", "", path)
    if folder and folder not in (*start.split(os.pathsep), rest.split(os.pathsep)[0]):
        os.environ["PATH"] = start + own + folder + os.pathsep + rest
    imports.own_path.update(sys.path)
    surroundings.remember_start()
    pipes.greet()
    return adopted


def work(pipes: wire.Wire, adopted: bool) -> None:
    try:
        answer_requests(pipes, adopted)
    finally:
        hooks.run(hooks.at_exit)
    if threading := sys.modules.get("threading"):
        # Exit handlers run and files are flushed, with no wait for threads that may never end.
        vars(threading)["_shutdown"] = lambda: None


def next_request(pipes: wire.Wire) -> dict[str, Any] | None:
    hooks.run(hooks.while_idle)
    return pipes.receive()


def answer_requests(pipes: wire.Wire, adopted: bool) -> None:
    is_after_cell = False
    while request := next_request(pipes):
        hooks.run(hooks.before_request, request["op"])
        if request["op"] in ("run", "variables"):
            pipes.answer(request["id"], run(pipes, request, pipes.config["max_value_bytes"]))
            # After the answer, so that the caller does not wait for it.
            streams.repair(pipes)
        elif request["op"] in ("checkpoint", "is_stale", "fork"):
            copy_process(pipes, request, adopted)
        elif request["op"] == "flush":
            from .process import branch

            branch.prepare()
            pipes.answer(request["id"])
        elif request["op"] == "exits":
            from .process import children

            children.learn(request["exits"])
            pipes.answer(request["id"])
        else:
            interrupt.forget()
            imports.rebind_submodules()
            if is_after_cell:
                cancel_work()
            pipes.answer(request["id"])
        is_after_cell = request["op"] == "run"


def cancel_work() -> None:
    """Before the stop is answered, so that what the work says as it ends goes to the cell that started it."""
    try:
        if owner := owners.stop():
            hooks.run(hooks.after_stop, owner)
    except Exception as error:
        print(f"The stopped cell's work could not all be cancelled: {error!r}", file=streams.files[2])
    streams.flush()


def install(pipes: wire.Wire) -> None:
    """All that does not depend on the session's folders, and so can be done in a template."""
    interrupt.install()
    tools.install()
    sys.argv[:] = [""]
    del cells.namespace["boot"]
    cells.namespace["__doc__"] = None
    streams.renew()
    # The first to be registered runs last.
    atexit.register(script_end.finish_files)
    atexit.register(script_end.drop_finalized_variables)
    atexit.register(script_end.close_shelves)
    notebook.install()
    owners.install()
    edits.install()
    installed.install()
    interrupt.wrap_system(pipes)
    sys.unraisablehook = interrupt.report_unraisable
    patches.install(pipes)


def enter_folder_again() -> None:
    """If it has been deleted and made again, as by an undo, the kernel would go on seeing an empty one."""
    try:
        if stat(".").st_nlink == 0:
            chdir(readlink("/proc/self/cwd").removesuffix(" (deleted)"))
    except OSError:
        return


def run(pipes: wire.Wire, request: dict[str, Any], max_value_bytes: int) -> str:
    name = f"<cell {request.get('cell')}>"
    setup = request.get("setup", ())
    if "tool_names" in setup:
        tools.define_names(setup["tool_names"])
    failure: BaseException | None = None
    pipes.is_in_cell = "code" in request
    if pipes.is_in_cell:
        owners.begin()
        streams.part_from_children(pipes)
    try:
        # The user's code can run in all of this, through `__str__` or a replaced stream.
        try:
            interrupt.arm(pipes)
            imports.forget_folders()
            if pipes.config["project"]:
                from .magics import packages

                packages.find_environments()
            if "inputs" in setup:
                from .wire import rich_link

                cells.namespace["inputs"] = rich_link.load(setup["inputs"]["value"])
            if "stdin" in request:
                streams.give_input(request["stdin"])
            if pipes.is_in_cell:
                enter_folder_again()
                hooks.run(hooks.before_cell)
                reply = cells.run(request["code"], name, max_value_bytes)
            else:
                from .state import variables

                reply = variables.perform(request["task"])
        except BaseException as error:
            failure = error
            reply = describe(error, name)
            if pipes.is_in_cell:
                remember(error)
        streams.flush()
        interrupt.armed = False
    except BaseException as error:
        interrupt.armed = False
        reply = f'{{"error":{{"name":{wire.quote(type(failure or error).__name__)},"message":""}}}}'
    if "stdin" in request:
        streams.end_input()
    if pipes.is_in_cell:
        hooks.run(hooks.after_cell)
        reply = notes.add_to(reply)
    pipes.is_in_cell = False
    if not pipes.is_owner():
        end_fork(failure)
    failure = None
    interrupt.install()
    return reply


def remember(error: BaseException) -> None:
    """For debuggers, as at Python's prompt. The frames of a cell that was stopped or ran out of memory must go now."""
    if isinstance(error, Exception) and not isinstance(error, MemoryError):
        step = error.__traceback__
        while step and step.tb_frame.f_code.co_filename.startswith("<evalcell "):
            step = step.tb_next
        error.__traceback__ = step
        vars(sys).update(last_type=type(error), last_value=error, last_exc=error, last_traceback=step)


def describe(error: BaseException, name: str) -> str:
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return '{"exited":true}'
    from .cells import errors

    reply = errors.describe(error, name)
    return reply[:-1] + ',"exited":true}' if isinstance(error, SystemExit) else reply


def end_fork(failure: BaseException | None) -> None:
    """A process that the cell forked ends with the cell, as with a script."""
    status = 1 if failure else 0
    try:
        if isinstance(failure, SystemExit):
            status = failure.code & 255 if isinstance(failure.code, int) else int(failure.code is not None)
        elif failure:
            sys.excepthook(type(failure), failure, failure.__traceback__)
    finally:
        _exit(status)


def copy_process(pipes: wire.Wire, request: dict[str, Any], adopted: bool) -> None:
    try:
        if not adopted:
            raise OSError("this Python has no ctypes, or the system has no subreapers")
        from .process import copies

        copies.offer_helper(request.pop("helper", None))
        if request["op"] == "fork":
            from .process import branch

            branch.fork_session(pipes, request)
        else:
            from .process import standby

            (standby.checkpoint if request["op"] == "checkpoint" else standby.answer_if_stale)(pipes, request)
    except Exception as error:
        pipes.answer(request["id"], f'{{"error":{{"name":"OSError","message":{wire.quote(str(error))}}}}}')
