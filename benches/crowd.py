"""What a cell, a fork and a close cost among 1,000 Python sessions, against the same among 10."""

from __future__ import annotations

import statistics
import sys
import time

from evalcell import Server, Session

FEW, MANY = 10, 1000
TARGET = 1.5


def measure(parent: Session) -> dict[str, float]:
    """Returns medians in milliseconds."""
    times: dict[str, list[float]] = {"cell": [], "fork": [], "close": []}
    for number in range(100):
        marks = [time.perf_counter()]
        fork = parent.fork()
        marks.append(time.perf_counter())
        assert fork.eval(f"x + {number}").status == "ok"
        marks.append(time.perf_counter())
        fork.close()
        marks.append(time.perf_counter())
        for work, start, end in zip(("fork", "cell", "close"), marks, marks[1:]):
            times[work].append((end - start) * 1000)
    return {work: statistics.median(each) for work, each in times.items()}


with Server() as server, Session(server=server) as first:
    first.eval("x = 1")
    others = [first.fork() for _ in range(FEW)]
    few = measure(first)
    others += [first.fork() for _ in range(MANY - FEW)]
    many = measure(first)
for work in few:
    print(f"A {work}: {few[work]:.2f} ms, and among many {many[work]:.2f}: {many[work] / few[work]:.1f} times as long.")
print(f"The target is {TARGET}.")
sys.exit(any(many[work] > TARGET * few[work] for work in few))
