"""An undo in a folder that another session or program writes to meanwhile."""

import fcntl
import socket
import sqlite3
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from histories import README, run
from hosts import Mcp, eventually

from evalcell import IoError, Session

OPEN = """import os, pathlib, sqlite3, time
db = sqlite3.connect('db', isolation_level=None)
db.executescript('pragma journal_mode=%s; create table if not exists t(n)')"""
WAIT = "pathlib.Path('ready').touch()\nwhile not os.path.exists('done'): time.sleep(0.01)"

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def work(home):
    return home.with_name("work")


def rows(path):
    with closing(sqlite3.connect(path)) as db:
        return [n for (n,) in db.execute("select n from t")]


@contextmanager
def running(session, work, code=""):
    """A cell that lasts as long as the block."""
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(session.eval, f"{code}\n{WAIT}")
        eventually((work / "ready").exists)
        try:
            yield
        finally:
            (work / "done").touch()
        assert cell.result().status == "ok"


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_an_undo_keeps_a_row_that_another_session_committed_to_an_open_database(work, journal, sandbox):
    options = {"cwd": work, "history": 10, "sandbox": sandbox}
    with Session(**options) as first, Session(**options) as second:
        for session in first, second:
            session.eval(OPEN % journal)
        with running(first, work, "open('mine', 'w').write('1')"):
            second.eval("db.execute('insert into t values (1)')")
        notes = first.undo().not_undone
        left, place = (next(note for note in notes if words in note) for words in ("Another session's", "can find"))
        assert "db" in left
        assert rows(Path(place.split(" in ")[-1].rstrip(".")) / "db") == []
        assert not (work / "mine").exists()
        first.eval(OPEN % journal)
        for session in first, second:
            assert session.eval("db.execute('select n from t').fetchall()").value.json == [[1]]


def test_a_slip_is_undone_beside_a_long_cell_and_an_idle_session(work):
    options = {"cwd": work, "history": 10, "sandbox": True}
    with Session(**options) as slow, Session(**options) as idle, Session(**options) as quick:
        for session in slow, idle, quick:
            session.eval(OPEN % "delete")
        quick.eval("db.execute('insert into t values (1)')")
        with running(slow, work):
            began = time.monotonic()
            quick.eval("db.execute('delete from t')")
            time.sleep(12 * (time.monotonic() - began))
        assert quick.undo().files == ["db"]
        assert rows(work / "db") == [1]


@pytest.mark.parametrize("has_home", [True, False])
def test_what_an_undo_replaces_outlives_its_session_and_no_cell_can_read_it(work, home, monkeypatch, has_home):
    monkeypatch.setenv("TMPDIR", str(work.parent))
    if not has_home:
        (home / ".local").touch()
    (work / "notes").write_text("old")
    with Session(cwd=work, history=10) as session:
        many = "import os, pathlib, time\nfor n in range(2100): pathlib.Path(str(n)).touch()"
        with running(session, work, many):
            (work / "notes").write_text("edited")
        copy = Path(session.undo().backup) / "replaced/notes"
        session.eval("1")
    assert (copy.read_text(), copy.is_relative_to(home)) == ("edited", has_home)
    with Session(cwd=work, sandbox=True) as session:
        assert session.eval(f"open({str(copy)!r}).read()").status == "error"


def test_a_damaged_log_of_claims_still_protects_another_sessions_file(work, home):
    log = home / ".local/state/evalcell/undo/v1-claims"
    log.parent.mkdir(parents=True)
    log.write_bytes(b"\xff\nabc 12")
    with Session(cwd=work, history=10) as first, Session(cwd=work, history=10) as second:
        with running(first, work, "import os, pathlib, time"):
            second.eval("open('report', 'w').write('mine')")
        first.undo()
    assert (work / "report").read_text() == "mine"


def test_backups_go_when_they_are_old_or_too_large(work, home):
    now = int(time.time() * 1000)
    ages_and_sizes = [(8 * 86_400_000, 1), (3, 2**30), (4, 9), (2, 2**30), (1, 9)]
    names = [f"v1-{now - age}-{size}-a" for age, size in ages_and_sizes] + ["v2-1-1-a"]
    folder = home / ".local/state/evalcell/undo"
    for name in names:
        (folder / name).mkdir(parents=True)
    with Session(cwd=work, history=10) as session:
        session.eval("1")
    assert sorted(path.name for path in folder.iterdir()) == sorted(names[2:])


def test_an_undo_spares_what_a_second_window_and_an_editor_wrote_during_the_cell(program, work):
    (work / "notes").write_text("old")
    with Mcp(program, *README) as first, Mcp(program, *README) as second:
        first.eval("bash", "echo first > shared; echo mine > doomed")
        second.eval("bash", "true")
        # Only then is it known that the first window has closed its files.
        time.sleep(1.1)
        first.eval("bash", "rm doomed; touch ready; until [ -e done ]; do sleep 0.01; done", wait_ms=1)
        eventually((work / "ready").exists)
        time.sleep(0.02)
        second.eval("bash", "echo second > shared; mkdir new; echo second > new/report")
        (work / "notes").write_text("edited")
        (work / "done").touch()
        assert "report" not in first.call("wait", lang="bash")
        assert "Another program wrote these" in first.call("undo")
        assert "saved" not in second.call("inspect")
    found = {name: (work / name).read_text().strip() for name in ("doomed", "shared", "new/report", "notes")}
    assert found == {"doomed": "mine", "shared": "second", "new/report": "second", "notes": "edited"}
    assert not (work / "ready").exists()


def connect(session, journal):
    run(session, OPEN % journal)
    return lambda sql: run(session, f"db.execute({sql!r}).fetchall()").value.json


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_connection_that_read_before_an_undo_sees_the_writes_after_it(work, sandbox):
    options = {"cwd": work, "history": 10, "sandbox": sandbox}
    with Session(**options) as first, Session(**options) as second:
        mine, theirs = connect(first, "delete"), connect(second, "delete")
        for sql in "insert into t values (1)", "update t set n = 6", "update t set n = 7":
            mine(sql)
        assert theirs("select n from t") == [[7]]
        for move in first.undo, first.undo, first.redo:
            assert move().not_undone == []
        mine("update t set n = n + 2")
        theirs("insert into t values (100)")
        assert rows(work / "db") == [8, 100]
        mine("create table old as select 'old'")
        assert theirs("select * from old") == [["old"]]
        first.undo()
        connect(first, "delete")("create table new as select 'new'")
        assert "no such table" in second.eval("db.execute('select * from old').fetchall()").error.message
        assert theirs("pragma integrity_check") == [["ok"]]


def test_a_database_that_nobody_else_has_open_goes_back_byte_for_byte(work):
    with Session(cwd=work, history=10, sandbox=True) as session:
        sql = connect(session, "delete")
        before = (work / "db").read_bytes()
        sql("insert into t values (1)")
        session.undo()
        assert (work / "db").read_bytes() == before


@pytest.mark.parametrize(
    ("journal", "before", "slip", "read"),
    [
        ("wal", "select 1", "update t set n = 7", "select n from t"),
        ("delete", "select 1", "update t set n = 7", "begin; select n from t"),
        ("delete", "begin; update t set n = 7", "commit", "select n from t"),
    ],
)
def test_an_undo_leaves_a_database_whose_other_connection_would_not_notice(work, journal, before, slip, read):
    options = {"cwd": work, "history": 10, "sandbox": True}
    with Session(**options) as first, Session(**options) as second:
        mine = connect(first, journal)
        for sql in "insert into t values (1)", *before.split("; "), slip:
            mine(sql)
        theirs = connect(second, journal)
        assert [theirs(sql) for sql in read.split("; ")][-1] == [[7]]
        undone = first.undo()
        assert undone.files == []
        assert "Another kernel or program has these open as a database" in " ".join(undone.not_undone)
        assert rows(Path(undone.backup) / "earlier/db") == [1]
        theirs("insert into t values (100)")
        run(second, "db.commit()")
    assert rows(work / "db") == [7, 100]


def test_an_undo_that_leaves_a_database_keeps_the_connections_and_can_be_tried_again(work):
    with Session(cwd=work, history=10, sandbox=True) as session:
        run(session, f"{OPEN % 'wal'}; scratch = sqlite3.connect(':memory:'); v = 1")
        run(session, "db.execute('insert into t values (9)'); v = 2")
        look = "[v, db.execute('select n from t').fetchall(), scratch.total_changes]"
        with closing(sqlite3.connect(work / "db")) as other:
            assert other.execute("select n from t").fetchall() == [(9,)]
            assert "has that database open too, so its variables stay" in " ".join(session.undo().not_undone)
            assert session.redo().not_undone == []
            assert session.eval(look).value.json == [2, [[9]], 0]
        assert session.undo(2).not_undone == []
        assert session.eval(look).value.json == [1, [], 0]


def test_a_database_goes_back_once_its_other_kernel_has_closed_it(work):
    with Session(cwd=work, history=10, sandbox=True) as session:
        connect(session, "wal")("insert into t values (1)")
        run(session, """python3 -c "import sqlite3; sqlite3.connect('db').executescript('delete from t')" """, "bash")
        assert "redo now" in " ".join(session.undo().not_undone)
        session.redo()
        run(session, "db.close()")
        session.undo(2)
        assert connect(session, "wal")("select n from t") == [[1]]


@pytest.mark.parametrize("cells", [1, 2])
def test_a_reader_that_has_come_and_gone_does_not_split_a_log_from_its_index(work, cells):
    with Session(cwd=work, history=10, sandbox=True) as session:
        sql = connect(session, "wal")
        sql("insert into t values (1)")
        for number in range(cells):
            sql(f"update t set n = {number + 7}")
            assert rows(work / "db") == [number + 7]
        assert session.undo(cells).not_undone == []
        sql("insert into t values (100)")
        assert (sql("select n from t"), rows(work / "db")) == ([[1], [100]], [1, 100])


def test_an_undo_says_that_commits_stay_once_another_program_has_emptied_their_log(work):
    with Session(cwd=work, history=10, sandbox=True) as session:
        run(session, f"{OPEN % 'wal'}; db.close()")
        code = f"{OPEN % 'wal'}; db.execute('insert into t values (1)'); os._exit(0)"
        run(session, f"python3 <<'END'\n{code}\nEND", "bash")
        assert rows(work / "db") == [1]
        assert "changed afterwards, so they are left as they are: db-wal." in " ".join(session.undo().not_undone)


def test_a_cursor_that_comes_back_does_not_hide_later_commits_from_an_idle_connection(work):
    with Session(cwd=work, history=10, sandbox=True) as session, closing(sqlite3.connect(work / "db")) as other:
        sql = connect(session, "delete")
        sql("insert into t values (1), (2)")
        run(session, "cursor = db.execute('select n from t'); cursor.fetchone()")
        sql("insert into t values (3)")
        assert other.execute("select count(*) from t").fetchall() == [(3,)]
        assert session.undo().files == []
        sql("insert into t values (4)")
        assert other.execute("select n from t").fetchall() == [(1,), (2,), (3,), (4,)]


def test_a_spent_journal_does_not_keep_a_database_from_going_back(work):
    with Session(cwd=work, history=10, sandbox=True) as session, closing(sqlite3.connect(work / "db")) as other:
        connect(session, "persist")("insert into t values (1)")
        assert (session.undo().files, other.execute("select n from t").fetchall()) == (["db", "db-journal"], [])


@pytest.mark.parametrize("harm", ["rm db", "rm db*", "mv db moved", "echo junk > new; mv new db"])
@pytest.mark.parametrize("is_own", [True, False], ids=["own", "other"])
def test_a_database_in_use_comes_back_only_as_the_file_that_its_connection_has(work, harm, is_own):
    options = {"cwd": work, "history": 10, "sandbox": True}
    with Session(**options) as first, Session(**options) as second:
        sql = connect(first if is_own else second, "wal")
        sql("insert into t values (1)")
        run(first, harm, "bash")
        undone = first.undo()
        if is_own:
            sql("insert into t values (2)")
            sql("pragma wal_checkpoint(truncate)")
            assert (rows(work / "db"), (work / "moved").exists()) == ([1, 2], False)
        else:
            assert (undone.files, rows(Path(undone.backup) / "earlier/db")) == ([], [1])


def test_a_redo_that_would_leave_a_database_fails_and_can_be_tried_again(work):
    with Session(cwd=work, history=10, sandbox=True) as session:
        run(session, f"{OPEN % 'wal'}; db.close()")
        run(session, f"{OPEN % 'wal'}; db.execute('insert into t values (1)'); db.close()")
        session.undo()
        with closing(sqlite3.connect(work / "db")) as other:
            assert other.execute("select n from t").fetchall() == []
            with pytest.raises(IoError, match="open as a database: db. Close them there, and redo again"):
                session.redo()
        assert (session.redo().not_undone, rows(work / "db")) == ([], [1])


def test_an_undo_does_not_write_beneath_a_transaction_that_it_had_not_seen(work):
    with Session(cwd=work, history=10, sandbox=True) as session:
        connect(session, "delete")("insert into t values (1)")
        sender, receiver = socket.socketpair()
        with sender, receiver:
            # In a socket's queue the lock is in no list of descriptors, like one that was taken after the undo looked.
            with open(work / "db") as file:
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 0, 0, 0))
                socket.send_fds(sender, [b"x"], [file.fileno()])
            with pytest.raises(IoError, match="db is in use as a database; try again"):
                session.undo()
            assert rows(work / "db") == [1]
        assert (session.undo().files, rows(work / "db")) == (["db"], [])
