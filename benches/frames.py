"""A frame of 100 MB on its way to a kernel and back, beside pickling it through a pipe.

It needs Linux, and exits with 1 if a target is missed.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from evalcell import Session

ROUNDS = 7
MAX_RATIO = 3
PEER = """
import pickle, sys, pandas
while order := sys.stdin.buffer.read(1):
    if order == b"s":
        frame = pickle.load(sys.stdin.buffer)
    pickle.dump(frame if order == b"g" else None, sys.stdout.buffer, 5)
    sys.stdout.buffer.flush()
"""


def numbers(rows: int) -> Any:
    values = np.arange(rows)
    return pd.DataFrame({"id": values, "x": values / 7, "y": values / 3, "at": values.astype("datetime64[s]")})


def with_text(rows: int) -> Any:
    return numbers(rows).assign(name=[f"customer {row:015}" for row in range(rows)])


def kilobytes(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0])


def cost(work: Callable[[], object], pids: list[int]) -> tuple[float, int]:
    """Seconds, and the bytes that the processes' peaks grew by together."""
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    before = sum(kilobytes(pid, "VmRSS") for pid in pids)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started, 1024 * (sum(kilobytes(pid, "VmHWM") for pid in pids) - before)


def measure(name: str, frame: Any) -> bool:
    size = frame.memory_usage(deep=True).sum()
    command = [sys.executable, "-c", PEER]
    with Session() as session, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

        def ask(order: bytes) -> object:
            assert peer.stdin and peer.stdout
            peer.stdin.write(order)
            if order == b"s":
                pickle.dump(frame, peer.stdin, 5)
            peer.stdin.flush()
            return pickle.load(peer.stdout)

        kernel = session.eval("import os, pandas; os.getpid()").value
        assert kernel
        servers = Path("/proc/self/task").glob("*/children")
        children = {int(pid) for each in servers for pid in each.read_text().split()} - {peer.pid}
        pids = [int(Path("/proc/self").resolve().name), kernel.json, *children]
        ask(b"-")
        ways = {
            "`set`": (lambda: session.set("frame", frame), lambda: ask(b"s")),
            "`get`": (lambda: session.get("frame"), lambda: ask(b"g")),
        }
        is_met = True
        for way, (ours, theirs) in ways.items():
            rounds = [(*cost(ours, pids), cost(theirs, [])[0]) for _ in range(ROUNDS)]
            seconds, _, pickled = map(median, zip(*rounds))
            growth = max(each[1] for each in rounds) / size
            cells = [f"{name}, {size / 1e6:.0f} MB", way, f"{seconds * 1000:.0f}", f"{pickled * 1000:.0f}"]
            print("|", " | ".join([*cells, f"{seconds / pickled:.1f}", f"{growth:.1f}"]), "|", flush=True)
            is_met &= seconds / pickled < MAX_RATIO and growth < MAX_RATIO
        pd.testing.assert_frame_equal(session.get("frame"), frame)
    return is_met


print("| Frame | By | ms | Pickled through a pipe, ms | Ratio | Memory, times its size |\n|---|---|--:|--:|--:|--:|")
is_met = measure("Numbers and times", numbers(3_125_000))
is_met &= measure("Half text", with_text(1_560_000))
sys.exit(not is_met)
