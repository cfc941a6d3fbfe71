"""The work that each contestant is timed on. Every answer is checked, and no two cells are the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from time import perf_counter, sleep

from clients import Bridged, Client, Evalcell, Jupyter

TINY = {"python": "%d + 1", "js": "%d + 1", "bash": "echo $((%d + 1))"}
REAL = {
    "python": """rows = [{"id": i, "name": f"row {i}", "score": i * 7 %% 10} for i in range(20)]
def passes(row, least):
    return row["score"] >= least
kept = [row for row in rows if passes(row, 5)]
print(len(kept), "of", len(rows), "pass")
{"n": %d, "kept": len(kept), "first": kept[0]["name"]}""",
    "js": """var rows = Array.from({length: 20}, (_, i) => ({id: i, name: `row ${i}`, score: i * 7 %% 10}))
function passes(row, least) {
  return row.score >= least }
var kept = rows.filter(row => passes(row, 5))
console.log(kept.length, "of", rows.length, "pass");
({n: %d, kept: kept.length, first: kept[0].name})""",
}
CALLS = 100
CALLERS = {
    "python": f"n = %d\nfor _ in range({CALLS}): n = step(n=n)\nn",
    "js": f"let n = %d; for (let i = 0; i < {CALLS}; i++) n = await step({{n}}); n",
}
LONG_LINES = "var line = 'x'.repeat(1e6); for (let i = 0; i < 100; i++) console.log(line); %d"
PAUSE_SECONDS = 0.03

# Milliseconds, by contestant and measure.
samples: dict[tuple[str, str], list[float]] = defaultdict(list)
numbers = count(1000)


@contextmanager
def timed(name: str, measure: str, parts: int = 1) -> Iterator[int]:
    """Gives a number that no other cell has."""
    started = perf_counter()
    yield next(numbers)
    samples[name, measure].append((perf_counter() - started) * 1e3 / parts)


def tiny_cell(client: Client, n: int) -> None:
    assert client.run(TINY[client.language] % n) in (n + 1, str(n + 1))


def real_cell(client: Client, n: int) -> None:
    value = client.run(REAL[client.language] % n)
    wanted = {"n": n, "kept": 10, "first": "row 1"}
    # Jupyter's kernels give only text.
    assert value in (wanted, str(wanted), f'{{ n: {n}, kept: 10, first: "row 1" }}'), value
    assert client.printed == "10 of 20 pass\n", client.printed


def cells(name: str, start: Callable[[], Client], measures: list[str]) -> None:
    with timed(name, "Cold start") as n:
        client = start()
        tiny_cell(client, n)
    with closing(client):
        repeats = 30 if isinstance(client, (Jupyter, Bridged)) else 1000
        for measure, cell in (("Tiny cell", tiny_cell), ("Real cell", real_cell)):
            for _ in range(repeats * (measure in measures)):
                with timed(name, measure) as n:
                    cell(client, n)
        if "100,000 prints" in measures:
            with timed(name, "100,000 prints") as n:
                assert int(client.run(f"for i in range(100000): print(i)\n{n}")) == n
            assert client.printed.startswith("0\n1\n") and client.printed.endswith("\n99998\n99999\n")
        if "100 lines of 1 MB" in measures:
            with timed(name, "100 lines of 1 MB") as n:
                assert client.run(LONG_LINES % n) == n
        if "Host call" in measures:
            host_calls(name, client)


def host_calls(name: str, client: Client) -> None:
    if isinstance(client, Evalcell):
        client.run("step = tools.step; 0")
    for _ in range(8):
        with timed(name, "Host call", CALLS) as n:
            assert client.run(CALLERS[client.language] % n) == n + CALLS


def paced_cells(program: Path) -> None:
    guarded = {"checkpoint": True, "max_memory_bytes": 4 << 30}
    for name, options in (("with `checkpoint` and a memory limit", guarded), ("evalcell python", {})):
        with closing(Evalcell(program, "python", **options)) as client:
            client.run("0")
            for _ in range(20):
                sleep(PAUSE_SECONDS)
                with timed(name, "Real cell every 30 ms") as n:
                    real_cell(client, n)
