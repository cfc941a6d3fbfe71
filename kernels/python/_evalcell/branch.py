"""Makes the kernel of a forked session: a keeper and a worker, in a Unix session of their own.

That takes three forks, which are slow in a large process. So a large one that has been forked makes
the next pair ahead of time. The pair waits for its orders, and ends if their pipe closes first.
"""

from __future__ import annotations

import os
from marshal import dumps, loads
from os import _exit, close, pipe, read, write

from . import keeper, standby, streams, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LARGE_BYTES = 48 << 20

# The pipe to the waiting pair, and its keeper's id.
spare: list[tuple[int, int]] = []


def fork_session(pipes: wire.Wire, request: dict[str, Any]) -> None:
    """Returns in this worker, and in the worker of each new kernel."""
    streams.flush()
    if not hand_over(pipes, request) and make_pair(pipes, request):
        return
    try:
        # A thread could change the variables while the pair waits.
        if is_large() and not standby.count_threads():
            make_pair(pipes, None)
    except OSError:
        return  # The next fork will say why.


def dismiss() -> None:
    """Any other request may change the variables."""
    if spare:
        close(spare.pop()[0])


def is_large() -> bool:
    with open("/proc/self/statm", "rb") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") > LARGE_BYTES


def hand_over(pipes: wire.Wire, request: dict[str, Any]) -> bool:
    if not spare:
        return False
    orders, pid = spare.pop()
    try:
        write(orders, dumps(request))
    except BrokenPipeError:
        return False
    finally:
        close(orders)
    pipes.send(f'{{"forked":{pid}}}')
    pipes.answer(request["id"])
    return True


def make_pair(pipes: wire.Wire, request: dict[str, Any] | None) -> bool:
    """True in the new worker, once it has had its orders."""
    heritage, (source, orders) = standby.Heritage(), pipe()

    def announce(pid: int) -> None:
        spare.append((os.dup(orders), pid))
        if request:
            hand_over(pipes, request)

    try:
        is_copy = standby.fork_twice(os.setsid, announce)
    except OSError:
        close(source)
        raise
    finally:
        close(orders)
    if not is_copy:
        close(source)
        return False
    try:
        relayed, relay = pipe()

        def keep() -> None:
            # The keeper goes first, since the host removes the named pipes at the worker's greeting.
            write(relay, move_in(pipes, source))
            close(relay)

        keeper.fork_worker(pipes, keep)
        close(relay)
        close(source)
        if not move_in(pipes, relayed):
            _exit(0)
        heritage.take_up(pipes)
    except BaseException:
        _exit(1)
    return True


def move_in(pipes: wire.Wire, source: int) -> bytes:
    """Waits for the orders, and takes up their pipes, marker and folder."""
    orders = b"".join(iter(lambda: read(source, 65536), b""))
    close(source)
    if orders:
        request = loads(orders)
        streams_by_name = {"stdin": [pipes.stdin], "stdout": [pipes.stdout, 1], "stderr": [pipes.stderr, 2]}
        for name, copies in streams_by_name.items():
            end = os.open(
                f"{request['folder']}/{name}", (os.O_RDONLY if name == "stdin" else os.O_WRONLY) | os.O_NONBLOCK
            )
            # Opened without that flag, a pipe whose host has gone would never open.
            os.set_blocking(end, True)
            for copy in copies:
                os.dup2(end, copy, inheritable=copy < 3)
            close(end)
        if request["cwd"]:
            os.chdir(request["cwd"])
            os.environ["PWD"] = request["cwd"]
        pipes.marker = request["marker"].encode()
    pipes.reset()
    return orders
