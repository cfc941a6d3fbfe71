"""A warm Python that runs each script in a copy of itself, as if it had been started for that script.

It speaks the protocol of `kernels/launcher.c`, with one more step: after the first report, the host sends a byte, with
the descriptor of the script's own Landlock rules if there is a sandbox. The template itself never reads a request, so
no script can find another's data in its memory. Its arguments are this source, and the modules to import.
"""

from __future__ import annotations

import atexit
import builtins
import ctypes
import gc
import os
import select
import signal
import socket
import struct
import sys
import threading
import weakref
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import ModuleType

CONTROL = 3
STARTED, EXITED = 1, 2
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF, RULE_PATH_BENEATH = 445, 446, 1
READ_FILE_AND_FOLDER = 0b1100

libc = ctypes.CDLL(None)


def preload(names: list[str]) -> None:
    """What a module prints, or fails with, is for the script that imports it."""
    quiet = os.open(os.devnull, os.O_RDWR)
    for number in (1, 2):
        os.dup2(quiet, number)
    os.close(quiet)
    for name in names:
        with suppress(Exception):
            __import__(name)
    sys.stdout.flush()
    sys.stderr.flush()
    # A copy then neither looks at these objects nor copies their pages.
    gc.collect()
    gc.freeze()


def package_times() -> list[int]:
    return [
        os.stat(folder).st_mtime_ns for folder in sys.path if folder.endswith("-packages") and os.path.isdir(folder)
    ]


def serve() -> str:
    """Returns only in a script's process, with the script's path."""
    times = package_times()
    preload(sys.argv[2:])
    control = socket.socket(fileno=CONTROL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    while True:
        select.select([control], [], [])
        if package_times() != times:
            # The request waits in the socket, and running scripts keep their parent.
            os.execv(sys.executable, [sys.executable, "-c", "exec(__import__('sys').argv[1])", *sys.argv[1:]])
        descriptors = socket.recv_fds(control, 1, 4)[1]
        if not descriptors:
            os._exit(0)
        with suppress(OSError):
            if os.fork() == 0:
                break
        for number in descriptors:
            os.close(number)
    try:
        control.close()
        return keep(socket.socket(fileno=descriptors[0]), descriptors[1:])
    except BaseException:
        os._exit(1)


def keep(host: socket.socket, streams: list[int]) -> str:
    """Stays as the script's keeper, and returns in the script's process."""
    size, _ = struct.unpack("II", host.recv(8, socket.MSG_WAITALL))
    _, folder, *words = map(os.fsdecode, host.recv(size, socket.MSG_WAITALL).split(b"\0")[:-1])
    os.chdir(folder)
    # The host tells scripts apart by their Unix sessions.
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    script = os.fork()
    if script == 0:
        enter(host, streams)
        os.environ.update(dict(word.split("=", 1) for word in words[: words.index("")]))
        return words[-1]
    signal.signal(signal.SIGTERM, lambda *_: end_descendants())
    libc.prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
    for number in streams:
        os.close(number)
    host.send(struct.pack("iii", STARTED, os.getpid(), script))
    while True:
        # Its error, when no child is left, ends the keeper.
        ended, status = os.wait()
        if ended == script:
            host.send(struct.pack("iii", EXITED, status, 0))


def end_descendants() -> None:
    """The watchdog does not know this Unix session. Each child's own children become the keeper's in turn."""
    while True:
        with open("/proc/thread-self/children") as listing:
            for child in listing.read().split():
                os.kill(int(child), signal.SIGKILL)
        os.wait()


def enter(host: socket.socket, streams: list[int]) -> None:
    """Takes up the script's own Unix session, sandbox and standard streams."""
    os.setsid()
    go, rules, *_ = socket.recv_fds(host, 1, 1)
    if not go:
        os._exit(1)
    for ruleset in rules:
        # The sandbox may have a /proc of its own, which the host can't open.
        proc = os.open("/proc", os.O_PATH)
        libc.syscall(LANDLOCK_ADD_RULE, ruleset, RULE_PATH_BENEATH, struct.pack("=Qi", READ_FILE_AND_FOLDER, proc), 0)
        if libc.syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0):
            os._exit(1)
        os.close(proc)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for number in (*rules, *streams):
        os.close(number)
    host.close()


def make_main(path: str) -> ModuleType:
    sys.argv[:] = [path]
    sys.path[0] = os.path.dirname(path)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__loader__=loader, __annotations__={}, __builtins__=builtins, __file__=path, __cached__=None)
    return main


def run(path: str, main: ModuleType) -> int:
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


def leave(code: int, marker: weakref.ref[object]) -> None:
    """Python's own way out would take the preloaded modules apart, which costs more than most scripts do."""
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    flush()
    if code < 0:
        # It has been printed. Python runs the finalizers, and then ends itself with the signal.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    if threading.active_count() == 1 and not has_finalizers():
        sys.modules["__main__"] = own_module
        gc.collect()
        if marker() is None and flush():
            libc.fflush(None)
            os._exit(code)
    sys.exit(code)


def has_finalizers() -> bool:
    """Only Python's own way out runs them in the usual order. In another, a file may lose its buffer."""
    # This lists only what was made since the template froze its objects.
    made = gc.get_objects()
    kinds = {kind for kind in set(map(type, made)) if hasattr(kind, "__del__")}
    with suppress(Exception):
        left = (each for each in made if type(each) in kinds)
        return any(type(each).__module__ != "_io" or (not each.closed and each.writable()) for each in left)
    return True


def flush() -> bool:
    try:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
    except Exception:
        return False
    return True


own_module = sys.modules["__main__"]
script_path = serve()
script_module = make_main(script_path)
# Only the script's globals hold it, so it tells whether they are gone.
globals_marker: weakref.ref[object] = weakref.ref(script_module.__loader__)
exit_code = run(script_path, script_module)
del script_module
leave(exit_code, globals_marker)
