"""`%time` and `%timeit`."""

from __future__ import annotations

import os
import time

from .. import imports
from . import usage

with imports.Standard():
    import re

UNITS = (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6), ("ns", 1e-9))


def duration(seconds: float) -> str:
    if seconds >= 60:
        return f"{int(seconds // 60)}min {int(seconds % 60)}s"
    unit, size = next((pair for pair in UNITS if seconds >= pair[1]), UNITS[-1])
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def timed(use: usage.Use) -> object:
    before = os.times()
    started = time.perf_counter()
    try:
        return usage.execute(use.code(), use.file, use.scope)
    finally:
        wall = time.perf_counter() - started
        after = os.times()
        user = after.user - before.user
        system = after.system - before.system
        print(f"CPU times: user {duration(user)}, sys: {duration(system)}, total: {duration(user + system)}")
        print(f"Wall time: {duration(wall)}")


def repeated(use: usage.Use) -> None:
    with imports.Standard():
        import timeit
        from textwrap import dedent
    counts = {"n": 0, "r": 7}
    text = use.text
    while option := re.match(r"-([nr]) ?(\d+)(?:\s+|$)", text):
        counts[option[1]] = int(option[2])
        text = text[option.end() :]
    if re.match(r"-[tcpqo]+\d*(\s|$)", text):
        raise usage.UsageError("%timeit has only the options -n and -r here")
    statement, setup = (dedent(use.body), text) if use.above else (text, "")
    timer = timeit.Timer(statement or "pass", setup or "pass", globals={**usage.namespace, **use.scope})
    loops = counts["n"] or 1
    runs = counts["r"] or 1
    while not counts["n"] and timer.timeit(loops) < 0.2:
        loops *= 10
    times = [total / loops for total in timer.repeat(runs, loops)]
    mean = sum(times) / runs
    spread = (sum((each - mean) ** 2 for each in times) / runs) ** 0.5
    plan = f"{runs} run{'s' * (runs > 1)}, {loops:,} loop{'s' * (loops > 1)} each"
    print(f"{duration(mean)} ± {duration(spread)} per loop (mean ± std. dev. of {plan})")
