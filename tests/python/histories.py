"""What the tests of undo and of merges share."""

import os
import stat

README = ["--allow-install", "--cwd", "work", "--state-dir", "state"]
WAL = "import duckdb, sqlite3\ndef wal(db): db.execute('pragma journal_mode=wal'); return db"
CONNECTS = [
    "sqlite3.connect('db', isolation_level=None)",
    "wal(sqlite3.connect('db', isolation_level=None))",
    "duckdb.connect('db')",
]


def run(session, code, lang="python"):
    outcome = session.eval(code, lang=lang)
    assert outcome.status == "ok", outcome
    return outcome


def tree(folder):
    def about(path):
        if path.is_symlink():
            return os.readlink(path)
        return stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes()

    return {str(path.relative_to(folder)): about(path) for path in folder.rglob("*")}
