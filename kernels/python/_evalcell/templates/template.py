"""The template's own process. `src/process/template.rs` is the host's end.

It is in no sandbox, and never reads a session's data: a copy that waits takes each order, and confines itself.
"""

from __future__ import annotations

import gc
import os
import sys

from ..hint_types import Any, Callable
from ..standard import signal
from . import confinement, preload, sockets
from .renewal import Renewal

CONTROL = 3
MAX_DESCRIPTORS = 8


def serve(config: dict[str, Any], scan: Callable[[str, int], tuple[Any, int]]) -> None:
    """Returns only in a copy, when its work is done."""
    # What the host has inherited must reach no sandbox.
    for number in map(int, os.listdir("/proc/self/fd")):
        if number > CONTROL:
            os.closerange(number, number + 1)
    wanted = config["template"]
    if wanted["is_for_scripts"]:
        from . import script as job
    else:
        from . import kernel as job  # type: ignore[no-redef]
    # The host takes anything but the report to be the words of a module that was imported.
    os.dup2(1, 2)
    job.prepare(config, scan)
    imported = preload.Imports()
    try:
        imported.load_all(wanted["preload"])
        job.release()
        report = imported.report()
        renewal = Renewal(wanted["folder"], imported.generators)
    except preload.UnfitError as fault:
        print(fault, flush=True)
        os._exit(0)
    sys.stdout.flush()
    with open(1, "wb", closefd=False) as host:
        host.write(b"\0".join(map(os.fsencode, ["ready", *report])))
    with open(os.devnull, "r+b") as null:
        for number in range(3):
            os.dup2(null.fileno(), number)
    del report, imported
    # A copy then neither looks at these objects nor copies their pages.
    gc.collect()
    gc.freeze()
    given = wait_as_copy()
    try:
        take_order(given, scan, renewal)
    except BaseException:
        os._exit(1)
    job.run(scan)


def wait_as_copy() -> list[int]:
    """Keeps one copy waiting, so that no session waits for a fork. It returns in each copy, once an order has come.

    It gives the socket that has the order, the three standard streams, and what a sandbox needs.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        heard, tell = os.pipe()
        if os.fork() == 0:
            break
        os.close(tell)
        if not os.read(heard, 1):
            os._exit(0)
        os.close(heard)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.close(heard)
    given = sockets.receive_descriptors(CONTROL, MAX_DESCRIPTORS)
    if not given:
        os._exit(0)
    os.close(CONTROL)
    os.write(tell, b"+")
    os.close(tell)
    return given


def take_order(given: list[int], scan: Callable[[str, int], tuple[Any, int]], renewal: Renewal) -> None:
    host, *streams = given[:4]
    order = scan(b"".join(iter(lambda: os.read(host, 1 << 16), b"")).decode(), 0)[0]
    os.setsid()
    if order["sandbox"]:
        confinement.enter(order["sandbox"], given[4:])
    os.chdir(order["cwd"])
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    renewal.apply(order["env"].get("HOME", ""), order["env"].get("TMPDIR", "/tmp"))
    del os.environ["TMPDIR"]
    os.environ.update(order["env"])
    if order["modules"]:
        sys.path.insert(1, order["modules"])
    os.write(host, b"%d" % os.getpid())
    for number in given:
        os.close(number)
