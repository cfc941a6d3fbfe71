"""The Python driver as an ordinary package, with no kernel around it."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "kernels/python"


@pytest.fixture(autouse=True)
def on_path(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))


def test_every_module_imports():
    files = [file for file in (FOLDER / "_evalcell").rglob("*.py") if file.stem not in ("__init__", "run_pip")]
    names = [".".join(file.relative_to(FOLDER).with_suffix("").parts) for file in files]
    assert len(names) > 60
    subprocess.run([sys.executable, "-B", "-c", f"import {', '.join(names)}"], cwd=FOLDER, check=True)


def test_hooks_run_in_order_with_their_arguments():
    from _evalcell import hooks

    heard = []
    hooks.run([heard.append, lambda op: heard.append(op.upper())], "run")
    assert heard == ["run", "RUN"]


def test_a_fingerprint_sees_changes_at_any_depth():
    from _evalcell.modules import baseline

    value = {"rows": [[-1]]}
    before = baseline.fingerprint(value)
    assert baseline.fingerprint(value) == before
    value["rows"][0][0] = -2
    assert baseline.fingerprint(value) != before


def only_waits(queue):
    while True:
        try:
            job = queue.get(timeout=1)
        except TimeoutError:
            continue
        job()


def flushes(queue, flush):
    while True:
        try:
            queue.get(timeout=1)
        except TimeoutError:
            flush()


@pytest.mark.parametrize(("function", "is_idle"), [(only_waits, True), (flushes, False)])
def test_a_consumer_is_idle_only_if_a_timeout_starts_no_work(function, is_idle):
    from _evalcell.process import polling

    assert polling.only_waits_again(function.__code__, function.__code__.co_firstlineno + 3) == is_idle


def test_an_extended_variable_stores_none_of_its_old_value(monkeypatch):
    from _evalcell.state import surroundings

    monkeypatch.setenv("LIST", "secret")
    surroundings.remember_start()
    monkeypatch.setenv("LIST", "a:secret:b")
    assert surroundings.describe()["env"] == {"LIST": ["a:", ":b"]}
