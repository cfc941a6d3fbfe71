"""Runs evalcell and its peers in turn on the same work, and prints each ratio's range over several runs.

`scripts/bench` runs it. It exits with 1 if a target is missed in any run.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import measures
import shipped
from clients import Bare, Bridged, Client, Evalcell, Jupyter, MontyPool
from evalcell import Server, Session

PROGRAM = Path(__file__).parents[2] / "target/release/evalcell"
SESSIONS = 100

STARTS: dict[str, Callable[[], Client]] = {
    **{f"evalcell {lang}": partial(Evalcell, PROGRAM, lang) for lang in ("quickjs", "python", "node", "bun", "bash")},
    "evalcell jupyter:ipykernel": partial(Bridged, PROGRAM, "ipykernel"),
    "evalcell jupyter:deno": partial(Bridged, PROGRAM, "deno"),
    "ipykernel": partial(Jupyter, "ipykernel"),
    "Deno": partial(Jupyter, "deno"),
    "bash_kernel": partial(Jupyter, "bash_kernel"),
    "Monty": MontyPool,
    "bare Python": Bare,
}
# Ours may take at most this many times as long as the peer's.
TARGETS = [
    (shipped.WITH_PANDAS, "evalcell python", "bubblewrap", 1 / 15),
    (shipped.NEW_SESSION, "evalcell python", "bare Python", 0.5),
    (shipped.PRIVATE_FORK, "evalcell python", "bare Python", 1.5),
    (shipped.COMMAND, "evalcell python", "bubblewrap", 0.5),
    ("Real cell", "evalcell python", "bare Python", 2),
    ("Real cell", "evalcell python", "ipykernel", 1 / 25),
    ("Real cell", "evalcell python", "Monty", math.inf),
    ("Real cell", "evalcell quickjs", "Monty", 2.5),
    ("Real cell", "evalcell node", "Deno", 1 / 8),
    ("Real cell", "evalcell bun", "Deno", math.inf),
    ("Real cell every 30 ms", "with `checkpoint` and a memory limit", "evalcell python", 1.5),
    ("Tiny cell", "evalcell bash", "bash_kernel", 1 / 20),
    ("Tiny cell", "evalcell jupyter:ipykernel", "ipykernel", 1),
    ("Tiny cell", "evalcell jupyter:deno", "Deno", 1),
    ("Host call", "evalcell python", "Monty", math.inf),
    ("Cold start", "evalcell quickjs", "Monty", math.inf),
    ("Cold start", "evalcell python", "ipykernel", math.inf),
    ("100,000 prints", "evalcell python", "ipykernel", math.inf),
    ("100,000 prints", "evalcell python", "Monty", 10),
    ("100 lines of 1 MB", "evalcell bun", "evalcell node", 2),
]

# Milliseconds, by contestant and measure.
Run = dict[tuple[str, str], list[float]]


def one_run(rounds: int) -> Run:
    measures.samples.clear()
    for _ in range(rounds):
        for name, start in STARTS.items():
            measures.cells(name, start, [measure for measure, *names, _ in TARGETS if name in names])
        shipped.sandboxes(PROGRAM)
        measures.paced_cells(PROGRAM)
    return dict(measures.samples)


def proportional_mib(pids: list[int]) -> float:
    """Of these processes and all of their descendants."""
    total = 0.0
    for pid in pids:
        try:
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        except (FileNotFoundError, ProcessLookupError):
            continue  # It has just ended.
        total += next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        total += proportional_mib([int(child) for text in lists for child in text.split()])
    return total


def memory() -> bool:
    with Server([PROGRAM, "serve", "--python", sys.executable]) as server:
        before = proportional_mib([os.getpid()])
        sessions = [Session(server=server) for _ in range(SESSIONS)]
        assert all(session.eval(f"print({n})").stdout == f"{n}\n" for n, session in enumerate(sessions))
        ours = (proportional_mib([os.getpid()]) - before) / SESSIONS
    kernels = [Jupyter("ipykernel") for _ in range(SESSIONS)]
    assert all(kernel.run(f"{n}") == f"{n}" for n, kernel in enumerate(kernels))
    theirs = proportional_mib([kernel.manager.provisioner.pid for kernel in kernels]) / SESSIONS  # type: ignore[union-attr]
    for kernel in kernels:
        kernel.close()
    print(f"\nEach of {SESSIONS} Python sessions: {ours:.1f} MiB, against ipykernel's {theirs:.1f} (target: a quarter)")
    return ours <= theirs / 4


def times(*ratios: float) -> str:
    is_faster = max(ratios) < 1
    ends = [1 / max(ratios), 1 / min(ratios)] if is_faster else [min(ratios), max(ratios)]
    span = " to ".join(dict.fromkeys(f"{end:.{1 if end < 20 else 0}f}" for end in ends))
    return f"{span} times {'faster' if is_faster else 'as long'}"


def report(runs: list[Run]) -> bool:
    print("| Work | Ours | ms | Against | ms | Ratio |\n|---|---|--:|---|--:|---|")
    misses = []
    for measure, ours, peer, most in TARGETS:
        ratios = [median(run[ours, measure]) / median(run[peer, measure]) for run in runs]
        sides = [f"{name} | {median(median(run[name, measure]) for run in runs):.3g}" for name in (ours, peer)]
        print(f"| {' | '.join([measure, *sides, times(*ratios)])} |".replace("evalcell ", ""))
        if max(ratios) > most:
            misses.append(f"Missed: {measure}, {ours} against {peer}: {times(*ratios)}; the target is {times(most)}.")
    print("", *misses, sep="\n")
    return not misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3, help="in each run")
    parser.add_argument("--quick", action="store_true", help="only the times")
    args = parser.parse_args()
    runs = [one_run(args.rounds) for _ in range(args.runs)]
    is_met = report(runs)
    return int(not ((args.quick or memory()) and is_met))


if __name__ == "__main__":
    sys.exit(main())
