"""Seeded writes, open transactions and crashes over real files, through `evalcell mcp --sandbox`."""

import gzip
import os
import random
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import duckdb
from hosts import Mcp

ROUNDS = int(os.environ.get("EVALCELL_CRASH_ROUNDS", "1000"))
SEED = int(os.environ.get("EVALCELL_CRASH_SEED", "1"))
SETUP = """
import gc, gzip, os, sqlite3, zipfile
def connect(name):
    if name == "duck":
        import duckdb
        db = duckdb.connect("duck.db")
    else:
        db = sqlite3.connect(name + ".db", isolation_level=None)
        # With so small a cache, an open transaction spills into the file.
        db.executescript(f"pragma journal_mode={name}; pragma cache_size=2; pragma synchronous=off")
    db.execute("create table if not exists t(n int, pad text)")
    return db
OPEN = {
    "zip": lambda: zipfile.ZipFile("a.zip", "a"),
    "gzip": lambda: gzip.open("a.gz", "at"),
    "log": lambda: open("a.log", "a"),
}
def is_open(name):
    file = globals().get(name + "_")
    return file is not None and not getattr(file, "closed", False)
def use(name):
    if not is_open(name):
        globals()[name + "_"] = OPEN[name]() if name in OPEN else connect(name)
    return globals()[name + "_"]
def close(name):
    use(name).close()
    del globals()[name + "_"]
"""
DATABASES = ["delete", "wal", "duck"]


class Store:
    """The code that changes one file, and the rows that it must then have."""

    def __init__(self, name, dice):
        self.name = name
        self.dice = dice
        self.committed = []
        # The rows that the open object holds and has not committed, or None with no transaction.
        self.pending = None

    def write(self, rows):
        file = f"use({self.name!r})"
        begin = f"{file}.execute('begin')\n" if self.pending is None and self.name in DATABASES else ""
        self.pending = [*(self.pending or []), *rows]
        if self.name in DATABASES:
            return f"{begin}{file}.executemany('insert into t values (?, ?)', [(n, 'x' * 2000) for n in {rows}])\n"
        if self.name == "zip":
            # A crash leaves no index in an archive that is being added to, with or without a checkpoint.
            return f"for n in {rows}: {file}.writestr(str(n), 'x')\n" + self.commit()
        return f"{file}.writelines(f'{{n}}\\n' for n in {rows})\n"

    def commit(self):
        if self.pending is None:
            return ""
        self.committed += self.pending
        self.pending = None
        if self.name in DATABASES:
            more = self.name == "duck" and self.dice.random() < 0.3
            return f"use({self.name!r}).execute('commit{'; checkpoint' * more}')\n"
        if self.name == "log":
            return "use('log').flush()\n"
        # It stays open for the next cell, so that a checkpoint has it.
        return f"close({self.name!r}); use({self.name!r})\n"

    def rows(self):
        if self.name == "zip":
            with zipfile.ZipFile("a.zip") as archive:
                assert archive.testzip() is None
                return list(map(int, archive.namelist()))
        if self.name == "duck":
            with duckdb.connect("duck.db") as db:
                return [n for (n,) in db.execute("select n from t").fetchall()]
        if self.name in DATABASES:
            with closing(sqlite3.connect(f"{self.name}.db")) as db:
                assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
                return [n for (n,) in db.execute("select n from t")]
        data = Path("a.log").read_bytes() if self.name == "log" else gzip.decompress(Path("a.gz").read_bytes())
        return list(map(int, data.split()))


def test_every_committed_row_is_there_exactly_once(program):
    dice = random.Random(SEED)
    stores = [Store(name, dice) for name in (*DATABASES, "zip", "gzip", "log")]
    numbers = iter(range(10**9))
    rollbacks = 0

    def work(stores):
        code = ""
        for store in dice.sample(stores, dice.randint(1, 2)):
            code += store.write([next(numbers) for _ in range(dice.choice([1, 2, 20]))])
            code += store.commit() if dice.random() < 0.6 else ""
        return code

    with Mcp(program, "--sandbox", "--cwd", ".") as server:
        server.eval("python", SETUP + "".join(f"close({store.name!r})\n" for store in stores))
        for _ in range(ROUNDS):
            if dice.random() < 0.7:
                server.eval("python", work(stores) + "None")
                continue
            before = {store: (store.pending, len(store.committed)) for store in stores}
            said = server.eval("python", work(stores) + "os.abort()", fails=True)
            assert "[Rolled back" in said
            rollbacks += 1
            # Whatever is left of the old objects is now used, closed and freed.
            left = server.eval(
                "python", "print(*filter(is_open, ['delete', 'wal', 'duck', 'gzip', 'log']), '.')"
            ).split()
            for store, (pending, count) in before.items():
                is_unchanged = len(store.committed) == count
                store.pending = pending if is_unchanged and store.name in left else None
                if is_unchanged and store.name in ("gzip", "log") and store.name not in left:
                    # A move to a new process closed it, with what earlier cells had written.
                    store.committed += pending or []
            code = "".join(store.commit() + f"close({store.name!r})\n" for store in dice.sample(stores, 2))
            server.eval("python", code + "gc.collect(); None")
        server.eval("python", "".join(store.commit() for store in stores) + "None")
        assert server.leave() == 0
    assert rollbacks > ROUNDS / 5
    for store in stores:
        assert (store.name, sorted(store.rows())) == (store.name, store.committed)
