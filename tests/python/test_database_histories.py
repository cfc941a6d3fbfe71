"""Seeded runs of writes, crashes, forks and undos on one SQLite file, by two sessions and another program."""

import json
import random
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from histories import run

import evalcell
from evalcell import Session

READ = """{name: db.execute(f'select * from {name}').fetchall()
    for name, in db.execute('select name from sqlite_master').fetchall()}"""
MOVES = (
    ["write"] * 3
    + ["read", "undo"] * 2
    + ["create", "close", "checkpoint", "crash", "outside", "bash", "fork", "merge"]
)


def read(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return json.loads(json.dumps(eval(READ, {"db": db})))


def on_disk(work):
    """It reads a copy, so that no connection can tell."""
    with tempfile.TemporaryDirectory() as copy:
        for path in work.glob("db*"):
            shutil.copy(path, copy)
        return read(Path(copy, "db"))


def connected(journal, code):
    connect = (
        f"db = sqlite3.connect('db', isolation_level=None); db.execute('pragma journal_mode={journal}').fetchall()"
    )
    return f"import os, sqlite3\nif globals().get('db') is None: {connect}\n{code}"


def act(session, work, journal, move, number, tables):
    """Returns how many steps it added to the session's history, and the tables that it should have left."""
    insert = f"db.execute('insert into t values ({number})');"
    longer = {**tables, "t": [*tables["t"], [number]]}
    if move == "write":
        run(session, connected(journal, insert))
        return 1, longer
    if move == "create":
        run(session, connected(journal, f"db.execute('create table t{number} as select {number}');"))
        return 1, {**tables, f"t{number}": [[number]]}
    if move == "read":
        assert run(session, connected(journal, READ)).value.json == tables
    if move == "close":
        run(session, connected(journal, "db.close(); db = None"))
    if move == "checkpoint":
        run(session, connected(journal, "db.execute('pragma wal_checkpoint(truncate)').fetchall()"))
    if move == "crash":
        assert session.eval(connected(journal, "os.abort()"), "python").status == "crashed"
    if move == "outside":
        assert read(work / "db") == tables
        return 0, tables
    if move == "bash":
        run(session, f"python3 <<'END'\n{connected(journal, insert)}\nEND", "bash")
        return 1, longer
    if move == "fork":
        with session.fork() as fork:
            run(fork, connected(journal, insert))
        return 0, longer
    if move == "merge":
        with session.fork(files=True) as fork, suppress(evalcell.ConflictError):
            run(fork, connected(journal, insert))
            fork.merge()
            return 1, longer
        return 0, tables
    return 1, tables


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("seed", range(6))
def test_a_database_has_each_commit_that_was_not_undone(work, journal, seed):
    chance = random.Random(seed)
    with closing(sqlite3.connect(work / "db")) as db:
        db.executescript(f"pragma journal_mode={journal}; create table t (n)")
    options = {"cwd": work, "history": 10, "sandbox": chance.random() < 0.5}
    with Session(**options) as first, Session(**options) as second:
        # The tables before each of a session's steps.
        pasts = {first: [], second: []}
        sessions = chance.choice([[first], [first, first, second]])
        has_other_writer = len(sessions) > 1
        for number in range(30):
            session, move, before = chance.choice(sessions), chance.choice(MOVES), on_disk(work)
            print(number, session is first, move)
            has_other_writer |= move == "fork"
            if move != "undo":
                steps, expected = act(session, work, journal, move, number, before)
                pasts[session] += [before] * steps
                assert on_disk(work) == expected
                continue
            with suppress(evalcell.NothingToUndoError):
                count = chance.randint(1, 3)
                undone = session.undo(count)
                print(undone)
                earlier = [pasts[session].pop() for _ in range(count)]
                assert on_disk(work) in (before, *earlier)
                if not has_other_writer and not undone.not_undone:
                    assert on_disk(work) == earlier[-1]
        last = on_disk(work)
    assert on_disk(work) == last
