"""What `history` costs: a cell beside `git status`, and an undo beside a bare fork.

It exits with 1 if a target is missed.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from evalcell import Session

ROUNDS = 21
BARE_FORK = """
import os, time
start = time.perf_counter()
if not (child := os.fork()): os._exit(0)
took = time.perf_counter() - start
os.waitpid(child, 0)
took * 1000
"""


def milliseconds(work: Callable[[], object]) -> float:
    # A checkpoint follows each reply. A model takes longer than this to write its next cell.
    time.sleep(0.3)
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def cell_and_git(files: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, Session(cwd=folder, history=10) as session:

        def git(*args: str) -> None:
            settings = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
            subprocess.run(["git", *settings, *args], cwd=folder, check=True, capture_output=True)

        def cell() -> None:
            changes = session.eval("open('out', 'a').write('x')").files
            assert changes and changes.added + changes.changed == ["out"]

        for number in range(files):
            path = Path(folder, str(number // 100), str(number))
            path.parent.mkdir(exist_ok=True)
            path.write_text(str(number % 100))
        for command in "init", "add .", "commit -m all", "status":
            git(*command.split())
        print(f"{files} files: the first cell takes {milliseconds(cell):.0f} ms")
        pairs = [(milliseconds(cell), milliseconds(lambda: git("status"))) for _ in range(ROUNDS)]
    ours, gits = (statistics.median(times) for times in zip(*pairs))
    print(f"{files} files: a cell {ours:.1f} ms and git status {gits:.1f} ms, which is {ours / gits:.2f} times as long")
    return ours, gits


def undo_over_fork() -> float:
    undos, forks = [], []
    with tempfile.TemporaryDirectory() as folder, Session(cwd=folder, history=10) as session:
        session.eval("rows = [str(n).ljust(1000) for n in range(1_000_000)]")
        for _ in range(ROUNDS):
            time.sleep(0.3)
            value = session.eval(BARE_FORK).value
            assert value
            forks.append(float(value.text))
            undos.append(milliseconds(session.undo))
            assert session.eval("took").status == "error"
    undo, fork = statistics.median(undos), statistics.median(forks)
    print(f"Beside 1 GB: an undo {undo:.1f} ms and a bare fork {fork:.1f} ms, which is {undo / fork:.1f} times as long")
    return undo / fork


if __name__ == "__main__":
    small, git_status = cell_and_git(10_000)
    large, _ = cell_and_git(100_000)
    print(f"Ten times the files take {large / small:.1f} times as long")
    is_met = undo_over_fork() < 5 and small <= git_status and large / small <= 10
    print("Targets:", "met" if is_met else "MISSED")
    sys.exit(not is_met)
