"""The work that is timed through the shipped Python client, each beside a peer or the least that could do it."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep
from typing import Any

import evalcell
from clients import BareForker
from measures import timed

BUBBLEWRAP = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-all", "--die-with-parent"]
FRAME = "import pandas as pd\nint(pd.Series([1, %d]).sum())"
PAUSE_SECONDS = 0.2

WITH_PANDAS = "Open a sandboxed session with `preload`, use pandas, close"
NEW_SESSION = "Open a sandboxed session, one cell, close"
PRIVATE_FORK = "Private sandboxed fork with pandas, one cell, close"
COMMAND = "A sandboxed command"


def race(measure: str, count: int, pause: float, actions: dict[str, Callable[[int], object]]) -> None:
    for name, action in actions.items():
        for _ in range(count):
            sleep(pause)
            with timed(name, measure) as n:
                action(n)


def check(session: evalcell.Session, code: str, wanted: int) -> None:
    outcome = session.eval(code)
    assert outcome.value and outcome.value.json == wanted, outcome


def bare(*words: str) -> None:
    subprocess.run(words, check=True)


def sandboxes(program: Path) -> None:
    with TemporaryDirectory() as folder, evalcell.Server([str(program), "serve"]) as server:

        def once(code: str, wanted: int, **options: Any) -> None:
            with evalcell.Session(server=server, cwd=folder, sandbox={}, **options) as session:
                check(session, code, wanted)

        def fork(n: int) -> None:
            with parent.fork(private=True) as own:
                check(own, FRAME % n, n + 1)

        # A server's first two sessions make its template, and are among those that are timed.
        new: dict[str, Callable[[int], object]] = {
            "evalcell python": lambda n: once(f"{n}", n),
            "bare Python": lambda n: bare(sys.executable, "-c", f"{n}"),
        }
        race(NEW_SESSION, 7, PAUSE_SECONDS, new)
        new = {
            "evalcell python": lambda n: once(FRAME % n, n + 1, preload=["pandas"]),
            "bubblewrap": lambda n: bare(*BUBBLEWRAP, sys.executable, "-c", FRAME % n),
        }
        race(WITH_PANDAS, 7, PAUSE_SECONDS, new)
        with evalcell.Session(server=server, cwd=folder, sandbox={}) as parent, closing(BareForker()) as forker:
            check(parent, FRAME % 0, 1)
            race(PRIVATE_FORK, 20, 0, {"evalcell python": fork, "bare Python": lambda n: forker.run(FRAME % n)})
            new = {
                "evalcell python": lambda _: parent.exec(["true"]),
                "bubblewrap": lambda _: bare(*BUBBLEWRAP, "true"),
            }
            race(COMMAND, 40, 0, new)
