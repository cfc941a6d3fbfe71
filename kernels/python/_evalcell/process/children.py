"""Gives a true exit status for a child process that a rollback has ended, or that a fork has left behind.

Such a process is no child of the copy. `subprocess` takes that to mean status 0.
"""

from __future__ import annotations

import os
import sys

from ..hint_types import Any
from ..modules import bytecode
from ..wire import wire

# For one that the rollback killed, or whose end nobody saw.
SIGKILL = 9

# The wait status of each process that the host has seen end since the checkpoint.
statuses: dict[int, int] = {}
# How many checkpoints this process has made.
checkpoints = 0


def return_code(pid: int) -> int:
    return os.waitstatus_to_exitcode(statuses.get(pid, SIGKILL))


def learn(exits: list[list[int]]) -> None:
    """Takes what the host knows, just after a rollback."""
    statuses.update((pid, status) for pid, status in exits)
    for child in list(getattr(sys.modules.get("multiprocessing.process"), "_children", ())):
        if child.pid in statuses:
            child._popen.returncode = return_code(child.pid)


def follow(subprocess: Any) -> None:
    """It replaces private methods, which all of `Popen`'s ways to wait go through."""
    popen = subprocess.Popen
    standard_wait = popen._try_wait
    standard_poll = popen._internal_poll
    standard_handle = popen._handle_exitstatus
    standard_new = popen.__new__
    standard_execute = popen._execute_child
    execute_parameters = standard_execute.__code__.co_varnames[1:]
    # A finalizer may poll when the modules have gone.
    getpid = os.getpid

    def new(kind: type, *args: object, **options: object) -> Any:
        child = standard_new(kind)
        child._evalcell_start = (getpid(), checkpoints)
        return child

    def execute(child: Any, *args: Any) -> None:
        given = dict(zip(execute_parameters, args))
        command = given["args"] if isinstance(given["args"], (str, bytes, os.PathLike)) else list(given["args"])
        words = ["sh", "-c", *(command if isinstance(command, list) else [command])] if given["shell"] else command
        given.update(args=command, env=bytecode.before_child(words, given["env"], given["cwd"]) or given["env"])
        standard_execute(child, *given.values())

    def is_orphan(child: Any) -> bool:
        return "_evalcell_start" in vars(child) and child._evalcell_start[0] != getpid()

    def try_wait(child: Any, flags: int) -> Any:
        result = (child.pid, 0) if is_orphan(child) else standard_wait(child, flags)
        # A thread may have been inside the call at the checkpoint.
        return (child.pid, statuses.get(child.pid, SIGKILL)) if is_orphan(child) else result

    def poll(child: Any, *args: Any, **kwargs: Any) -> Any:
        if child.returncode is None and is_orphan(child):
            child.returncode = return_code(child.pid)
        return standard_poll(child, *args, **kwargs)

    def handle(child: Any, status: int, *args: Any, **kwargs: Any) -> None:
        standard_handle(child, status, *args, **kwargs)
        pipes = wire.current
        # The standby still takes it to be running, and the keeper will never hear of its end.
        if vars(child).get("_evalcell_start", (0, checkpoints))[1] < checkpoints and pipes.is_owner():
            pipes.frame(pipes.stdout, b'={"exited":[%d,%d]}' % (child.pid, status))

    vars(new)["__wrapped__"] = popen.__init__  # For `inspect.signature`.
    popen.__new__ = staticmethod(new)
    popen._execute_child = execute
    popen._try_wait = try_wait
    popen._internal_poll = poll
    popen._handle_exitstatus = handle
