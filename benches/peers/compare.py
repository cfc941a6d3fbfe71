"""Runs evalcell and its peers in turn on the same work, and prints each ratio's range over several runs.

`scripts/bench` runs it. It exits with 1 if a target is missed in any run.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import measures
from clients import Bare, Bridged, Client, Evalcell, Jupyter, MontyPool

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
    "bare Python": partial(Bare, "python"),
    "bare Node": partial(Bare, "node"),
}
# Ours may take at most this many times as long as the peer's.
TARGETS = [
    ("Fork with pandas, real cell, close", "evalcell python", "bare Python", 3),
    ("Open, tiny cell, close", "evalcell python", "bare Python", 1.5),
    ("Real cell every 30 ms", "with `checkpoint` and a memory limit", "evalcell python", 1.5),
    ("Real cell", "evalcell python", "Monty", 2),
    ("Real cell", "evalcell quickjs", "Monty", 2),
    ("Real cell", "evalcell node", "Deno", 1 / 10),
    ("Real cell", "evalcell bun", "Deno", 1 / 8),
    ("Tiny cell", "evalcell python", "ipykernel", 1 / 60),
    ("Tiny cell", "evalcell node", "Deno", 1 / 16),
    ("Tiny cell", "evalcell bun", "Deno", 1 / 12),
    ("Tiny cell", "evalcell quickjs", "Monty", 2),
    ("Tiny cell", "evalcell bash", "bash_kernel", 1 / 20),
    ("Tiny cell", "evalcell jupyter:ipykernel", "ipykernel", 1),
    ("Tiny cell", "evalcell jupyter:deno", "Deno", 1),
    ("Host call", "evalcell quickjs", "Monty", 1.5),
    ("Host call", "evalcell python", "Monty", 1.75),
    ("Cold start", "evalcell quickjs", "Monty", 1),
    ("Cold start", "evalcell python", "bare Python", 1.5),
    ("Cold start", "evalcell python", "ipykernel", 1 / 25),
    ("Cold start", "evalcell node", "bare Node", 1.4),
    ("100,000 prints", "evalcell python", "ipykernel", 1 / 5),
    ("100,000 prints", "evalcell python", "Monty", math.inf),
    ("100 lines of 1 MB", "evalcell bun", "evalcell node", 2),
]

# Milliseconds, by contestant and measure, in order.
Run = dict[tuple[str, str], list[float]]


def fastest(times: list[float]) -> float:
    """The time that a twentieth beat. A peer that is only a wake-up or two can have its median from noise alone."""
    return times[len(times) // 20]


def one_run(rounds: int) -> Run:
    measures.samples.clear()
    for _ in range(rounds):
        for name, start in STARTS.items():
            measures.cells(name, start, [measure for measure, *names, _ in TARGETS if name in names])
        measures.forks(PROGRAM)
        measures.sessions(PROGRAM)
        measures.paced_cells(PROGRAM)
    return {key: sorted(values) for key, values in measures.samples.items()}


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
    server = Evalcell(PROGRAM, "python")
    for n in range(SESSIONS):
        server.request("open", {"session": str(n)})
        assert server.request("eval", {"session": str(n), "lang": "python", "code": f"{n}"})["value"]["json"] == n
    ours = proportional_mib([server.process.pid]) / SESSIONS
    server.close()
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
    print("| Work | Ours | ms | Against | ms | At the median | At the fastest | Target |")
    print("|---|---|--:|---|--:|---|---|---|")
    is_met = True
    for measure, ours, peer, most in TARGETS:
        usual = [median(run[ours, measure]) / median(run[peer, measure]) for run in runs]
        best = [fastest(run[ours, measure]) / fastest(run[peer, measure]) for run in runs]
        misses = [ratio > most for ratio in usual + best]
        is_met &= not any(misses)
        verdict = ": **missed**" if all(misses) else ": **missed** in some" if any(misses) else ""
        target = "" if most == math.inf else f"{most if most >= 1 else round(1 / most):g}{verdict}"
        sides = [f"{name} | {median(median(run[name, measure]) for run in runs):.3g}" for name in (ours, peer)]
        cells = [measure, *sides, times(*usual), times(*best), target]
        print(f"| {' | '.join(cells)} |".replace("evalcell ", ""))
    return is_met


def chart(medians: dict[tuple[str, str], float]) -> str:
    rows = sorted((ms, name) for (name, measure), ms in medians.items() if measure == "Tiny cell")
    shapes = ['<text x="10" y="20" font-weight="bold">One tiny cell, in ms (logarithmic; shorter is faster)</text>']
    for index, (ms, name) in enumerate(rows):
        top = 34 + 24 * index
        width = max(2, round(130 * math.log10(ms / 0.005)))
        colour = "#2b6cb0" if name.startswith("evalcell") else "#a0aec0"
        shapes.append(f'<text x="230" y="{top + 14}" text-anchor="end">{name}</text>')
        shapes.append(f'<rect x="238" y="{top}" width="{width}" height="18" fill="{colour}"/>')
        shapes.append(f'<text x="{244 + width}" y="{top + 14}">{ms:.3g}</text>')
    size = f'width="740" height="{44 + 24 * len(rows)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=5, help="in each run")
    parser.add_argument("--quick", action="store_true", help="only the times")
    parser.add_argument("--chart", type=Path, help="write an SVG file")
    args = parser.parse_args()
    runs = [one_run(args.rounds) for _ in range(args.runs)]
    is_met = report(runs)
    if args.chart:
        args.chart.write_text(chart({key: median(median(run[key]) for run in runs) for key in runs[0]}))
    return int(not ((args.quick or memory()) and is_met))


if __name__ == "__main__":
    sys.exit(main())
