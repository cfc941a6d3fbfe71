"""Sessions and cells a second on one core, through the Python client, which shares that core."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from time import perf_counter

from compare import PROGRAM, proportional_mib
from evalcell import Server, Session

SECONDS = 4
THREADS = 4
HELD = 50
numbers = count()


def add(session: Session, lang: str) -> None:
    value = session.eval(f"{(n := next(numbers))} + 1", lang).value
    assert value and value.json == n + 1


def rate(work: Callable[[], None]) -> str:
    def repeat(_: int) -> int:
        done = 0
        while perf_counter() < started + SECONDS:
            work()
            done += 1
        return done

    started = perf_counter()
    with ThreadPoolExecutor(THREADS) as threads:
        return f"{sum(threads.map(repeat, range(THREADS))) / (perf_counter() - started):,.0f}"


def measure(name: str, lang: str, setup: str | None) -> None:
    with Server([PROGRAM, "serve", "--python", sys.executable]) as server, Session(server=server) as template:
        make = template.fork if setup else partial(Session, server=server)
        assert template.eval(setup or "", lang).status == "ok"

        def cycle() -> None:
            with make() as session:
                add(session, lang)

        sessions = rate(cycle)
        cells = rate(partial(add, template, lang))
        before = proportional_mib([os.getpid()])
        held = [make() for _ in range(HELD)]
        for session in held:
            add(session, lang)
        print(f"| {name} | {sessions} | {cells} | {(proportional_mib([os.getpid()]) - before) / HELD:.1f} |")


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| Session | Opened, used and closed, a second | Cells a second | MiB each |\n|---|--:|--:|--:|")
    measure("QuickJS", "quickjs", None)
    measure("Python", "python", None)
    measure("Python, forked with pandas loaded", "python", "import pandas")
    measure("Node", "node", None)
