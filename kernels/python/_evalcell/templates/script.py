"""A template whose copies each run one script, as if they had been started for it.

A copy speaks the protocol of `kernels/launcher.c` on its standard input, for one command.
"""

from __future__ import annotations

import builtins
import os
import sys
from _frozen_importlib_external import SourceFileLoader

from .. import imports, libc
from ..hint_types import Any, ModuleType
from ..standard import signal
from . import frozen, sockets

STARTED, EXITED = 1, 2
PR_SET_CHILD_SUBREAPER = 36

prctl = libc.function("prctl")


def prepare(*_: object) -> None:
    sys.meta_path.remove(imports.Hooked)


def release() -> None:
    return


def run(_: object) -> None:
    try:
        path = keep()
    except BaseException:
        os._exit(1)
    main = make_main(path)
    frozen.hide()
    code = execute(path, main)
    if code < 0:
        # It has been printed. Python runs the finalizers, and then ends itself with the signal.
        frozen.thaw()
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    frozen.leave_quickly(code, vars(main))
    del main
    sys.exit(code)


def read(number: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(number, size - len(data)) or os._exit(1)
    return data


def keep() -> str:
    """Stays as the script's keeper, and returns in the script's process, with its path."""
    host, *streams = sockets.receive_descriptors(0, 4)
    size = sockets.array("I", read(host, 8))[0]
    _, folder, *words = map(os.fsdecode, read(host, size).split(b"\0")[:-1])
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    keeper = os.getpid()
    script = os.fork()
    if script == 0:
        report(host, [STARTED, keeper, os.getpid()])
        os.setpgid(0, 0)
        os.chdir(folder)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for number in (host, *streams):
            os.close(number)
        os.environ.update(dict(word.split("=", 1) for word in words[: words.index("")]))
        return words[-1]
    for number in streams:
        os.close(number)
    while True:
        # Its error, when no child is left, ends the keeper.
        ended, status = os.wait()
        if ended == script:
            report(host, [EXITED, status, 0])


def report(host: int, numbers: list[int]) -> None:
    """The keeper must outlive a host that no longer listens, or the script's other processes would be lost."""
    try:
        os.write(host, sockets.array("i", numbers))
    except OSError:
        return


def make_main(path: str) -> ModuleType:
    sys.argv[:] = [path]
    sys.path[0] = os.path.dirname(path)
    sys.meta_path[:] = [finder for finder in sys.meta_path if not type(finder).__module__.startswith("_evalcell")]
    for name in [name for name in sys.modules if name.startswith("_evalcell")]:
        del sys.modules[name]
    main = sys.modules["__main__"] = type(sys)("__main__")
    more: dict[str, Any] = {"__annotations__": {}} if sys.version_info < (3, 14) else {}
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__loader__=loader, **more, __builtins__=builtins, __file__=path, __cached__=None)
    return main


def execute(path: str, main: ModuleType) -> int:
    """Returns the exit code."""
    try:
        with open(path, "rb") as file:
            source = file.read()
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return (end.code or 0) & 255
        print(end.code, file=sys.stderr)
        return 1
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0
