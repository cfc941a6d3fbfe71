"""A sandboxed `true` through the Python client, beside bubblewrap's. The target is at most half its time."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import evalcell

BUBBLEWRAP = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-all", "--die-with-parent"]
TARGET = 0.5


def milliseconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1e3


with tempfile.TemporaryDirectory() as folder, evalcell.Session(cwd=folder, sandbox={}) as session:
    first = milliseconds(lambda: session.exec(["true"]))
    actions = [lambda: session.exec(["true"]), lambda: subprocess.run([*BUBBLEWRAP, "true"], check=True)]
    rounds = [[milliseconds(action) for action in actions] for _ in range(200)]
ours, theirs = (statistics.median(times) for times in zip(*rounds))
print(f"A command takes {ours:.2f} ms, and a session's first {first:.1f} ms. Bubblewrap's takes {theirs:.2f} ms.")
print(f"The ratio is {ours / theirs:.2f}, and the target {TARGET}.")
sys.exit(ours / theirs > TARGET)
