"""Runs evalcell and its peers in turn on the same cells, checks every answer, and prints the tables.

`scripts/bench` runs it. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import math
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter

from clients import Bare, Bridged, Client, Evalcell, Jupyter, MontyPool

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "target/release/evalcell"
MEASURES = ["Cold start", "Warm cell", "100,000 prints", "Host call"]
CALLS = 100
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
PYTHON_LOOP = f"n = %d\nfor _ in range({CALLS}): n = step(n=n)\nn"
CALLERS = {
    "evalcell quickjs": f"let n = %d; for (let i = 0; i < {CALLS}; i++) n = await step({{n}}); n",
    "evalcell python": PYTHON_LOOP,
    "Monty": PYTHON_LOOP,
}
# Ours may take at most this many times as long as the peer's.
TARGETS = [
    ("Warm cell", "evalcell python", "ipykernel", 1 / 50),
    ("Warm cell", "evalcell node", "Deno", 1 / 12),
    ("Warm cell", "evalcell bun", "Deno", 1 / 12),
    ("Warm cell", "evalcell quickjs", "Monty", 1),
    ("Warm cell", "evalcell quickjs, in the library", "Monty", 1 / 2),
    ("Warm cell", "evalcell bash", "bash_kernel", 1 / 20),
    ("Warm cell", "evalcell jupyter:ipykernel", "ipykernel", 1),
    ("Warm cell", "evalcell jupyter:deno", "Deno", 1),
    ("Cold start", "evalcell quickjs", "Monty", 1),
    ("Cold start", "evalcell python", "ipykernel", 1 / 25),
    ("Cold start", "evalcell python", "bare Python", 1.6),
    ("Cold start", "evalcell node", "bare Node", 1.6),
    ("100,000 prints", "evalcell python", "ipykernel", 1 / 5),
    ("Host call", "evalcell quickjs", "Monty", 1.25),
    ("Host call", "evalcell python", "Monty", 2.5),
]

samples: dict[tuple[str, str], list[float]] = defaultdict(list)
numbers = count()


def timed(name: str, measure: str, client: Client, code: str, answer: int, parts: int = 1) -> None:
    started = perf_counter()
    value = client.run(code)
    samples[name, measure].append((perf_counter() - started) * 1e3 / parts)
    assert value == answer, (name, code, value)


def plus_one(name: str, n: int) -> str:
    return f"echo $(({n} + 1))" if "bash" in name else f"{n} + 1"


def one_round(name: str) -> None:
    started = perf_counter()
    client = STARTS[name]()
    try:
        assert client.run(plus_one(name, n := next(numbers))) == n + 1
        samples[name, "Cold start"].append((perf_counter() - started) * 1e3)
        warm_cells(name, client)
    finally:
        client.close()


def warm_cells(name: str, client: Client) -> None:
    is_slow = isinstance(client, (Jupyter, Bridged))
    for _ in range(30 if is_slow else 1500):
        timed(name, "Warm cell", client, plus_one(name, n := next(numbers)), n + 1)
    if name in ("evalcell python", "ipykernel", "Monty"):
        timed(name, "100,000 prints", client, f"for i in range(100000): print(i)\n{n}", n)
        assert client.printed.startswith("0\n1\n") and client.printed.endswith("\n99998\n99999\n")
    if name in CALLERS:
        if isinstance(client, Evalcell):
            client.request("set_tools", {"tools": [{"name": "step", "global": True}]})
        for _ in range(8):
            timed(name, "Host call", client, CALLERS[name] % (n := next(numbers)), n + CALLS, CALLS)


def library_round() -> None:
    command = ["cargo", "bench", "--quiet", "--bench", "cells", "--", "warm-quickjs"]
    samples["evalcell quickjs, in the library", "Warm cell"].append(float(subprocess.check_output(command, cwd=ROOT)))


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
    assert all(kernel.run(f"{n}") == n for n, kernel in enumerate(kernels))
    theirs = proportional_mib([kernel.manager.provisioner.pid for kernel in kernels]) / SESSIONS  # type: ignore[union-attr]
    for kernel in kernels:
        kernel.close()
    print(f"\nEach of {SESSIONS} Python sessions: {ours:.1f} MiB, against ipykernel's {theirs:.1f} (target: a quarter)")
    return ours <= theirs / 4


def times(ratio: float) -> str:
    return f"{1 / ratio:.3g} times faster" if ratio < 1 else f"{ratio:.3g} times as long"


def chart(medians: dict[tuple[str, str], float]) -> str:
    rows = sorted((ms, name) for (name, measure), ms in medians.items() if measure == "Warm cell")
    shapes = ['<text x="10" y="20" font-weight="bold">One warm cell, in ms (logarithmic; shorter is faster)</text>']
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
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--quick", action="store_true", help="only the times through `serve`")
    parser.add_argument("--chart", type=Path, help="write an SVG file")
    args = parser.parse_args()
    for _ in range(args.rounds):
        for name in STARTS:
            one_round(name)
        if not args.quick:
            library_round()
    medians = {key: median(values) for key, values in samples.items()}
    print(f"| ms | {' | '.join(MEASURES)} |\n|---|--:|--:|--:|--:|")
    for name in dict.fromkeys(name for name, _ in medians):
        row = [f"{float(f'{medians[name, m]:.3g}'):g}" if (name, m) in medians else "" for m in MEASURES]
        print(f"| {name} | {' | '.join(row)} |")
    print("\n| Measure | Ours | Against | Result | Target |\n|---|---|---|---|---|")
    met = True
    for measure, ours, peer, most in TARGETS:
        if (ours, measure) in medians:
            ratio = medians[ours, measure] / medians[peer, measure]
            met &= ratio <= most
            target = "no slower" if most == 1 else times(most)
            print(
                f"| {measure} | {ours} | {peer} | {times(ratio)} | {target}{'' if ratio <= most else ': **missed**'} |"
            )
    if args.chart:
        args.chart.write_text(chart(medians))
    return int(not ((args.quick or memory()) and met))


if __name__ == "__main__":
    sys.exit(main())
