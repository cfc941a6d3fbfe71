"""Undo, redo and export: what they bring back, and what they must never destroy."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import nbclient
import nbformat
import pytest
from histories import CONNECTS, README, WAL, run, tree
from hosts import Mcp, eventually

import evalcell
from evalcell import Session

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def session(work):
    with Session(cwd=work, history=10, sandbox=True) as session:
        yield session


def random_command(chance):
    one, other = ("/".join(chance.choices(["a", "b", "c d", "é"], k=chance.randint(1, 2))) for _ in "12")
    return chance.choice(
        [
            f"echo {chance.randint(10, 99)} > '{one}'",
            f"echo {chance.randint(10, 99)} >> '{one}'",
            f"seq {chance.randint(20_000, 30_000)} > '{one}'",
            f"mkdir -p '{one}'",
            f"rm -rf '{one}'",
            f"mv '{one}' '{other}'",
            f"ln -s '/nowhere/{other}' '{one}'",
            f"chmod {chance.choice([700, 750, 755])} '{one}'",
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_undos_and_redos_find_the_exact_earlier_state(session, work, seed):
    chance = random.Random(seed)
    run(session, "import os; rows = []; numbers = (n for n in range(999))")
    states, undoable, undone = [({}, [])], 0, []
    for _ in range(60):
        [deed] = chance.choices(["cell", "undo", "redo"], [5, 3, 3])
        if deed == "undo" and undoable:
            count = chance.randint(1, min(3, undoable))
            assert len(session.undo(count).undone) == count
            undone.append(states[-count:])
            del states[-count:]
            undoable -= count
        elif deed == "redo" and undone:
            assert len(session.redo().undone) == len(undone[-1])
            undoable += len(undone[-1])
            states += undone.pop()
        else:
            script = "{ " + "; ".join(random_command(chance) for _ in range(4)) + "; :; } 2>/dev/null"
            rows = states[-1][1]
            if chance.random() < 0.5:
                run(session, script, "bash")
            else:
                run(session, f"rows.append(next(numbers)); os.system({script!r})")
                rows = [*rows, len(rows)]
            states.append((tree(work), rows))
            undoable, undone = min(undoable + 1, 10), []
        assert (tree(work), session.get("rows")) == states[-1]


def test_a_model_undoes_a_mistake_and_exports_a_notebook_that_jupyter_runs(program, work):
    (work / "sales.csv").write_text("month,sales\n1,10\n2,30\n")
    with Mcp(program, *README) as server:
        server.eval("python", "import os, pandas as pd\ndf = pd.read_csv('sales.csv')")
        assert "removed: sales.csv" in server.eval("python", "df = df[:0]; os.remove('sales.csv')")
        assert "sales.csv" in server.call("undo")
        assert server.eval("python", "int(df.sales.sum())").startswith("40")
        server.eval("python", "half = len(df) / 2; 1 / 0", fails=True)
        server.eval("bash", "wc -l < sales.csv")
        assert server.leave() == 0
    with Mcp(program, *README) as server:
        server.eval("python", "print(half)")
        assert server.call("export", path="job.ipynb") == "Wrote 5 cells."

    def results(notebook):
        shown = [output for cell in notebook.cells for output in cell.outputs]
        return [each.get("text") or each.get("ename") or each.data["text/plain"] for each in shown]

    notebook = nbformat.read(work / "job.ipynb", as_version=4)
    nbformat.validate(notebook)
    assert results(notebook) == ["40", "ZeroDivisionError", "3\n", "1.0\n"]
    again = nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(work)}}).execute()
    assert results(again) == ["40", "ZeroDivisionError", "3\n", "1.0\n"]


@pytest.mark.parametrize("name", ["job.ipynb", "job.md", "job.py"])
def test_run_runs_each_export_and_no_secret_is_in_it(program, work, name):
    with Session(cwd=work, history=2, redact=["hunter22"]) as session:
        for code in "key = 'hunter22'; print(key)", "n = 1", "n += 1; 1 / 0", "n += 1", "n = 0":
            session.eval(code)
        session.undo()
        session.eval("while True: pass", timeout_ms=50)
        run(session, "echo '```'; echo shell", "bash")
        run(session, "print('n is', n)")
        assert session.export(name) == 7
    assert "hunter22" not in (work / name).read_text()
    ran = subprocess.run([program, "run", name], cwd=work, capture_output=True, text=True, timeout=100)
    assert (ran.returncode, ran.stdout.splitlines()[-2:]) == (0, ["shell", "n is 3"]), ran.stderr


def test_an_export_replaces_only_an_unedited_one(session, work):
    for code in "1", "2":
        run(session, code)
        session.export("job.py")
    for text in (work / "job.py").read_text() + "mine", "mine":
        (work / "job.py").write_text(text)
        with pytest.raises(evalcell.Error, match="is not an unedited export"):
            session.export("job.py")
        assert (work / "job.py").read_text() == text


def test_a_record_of_version_1_is_read(work):
    with Session(name="a", cwd=work, history=1, state_dir="state") as session:
        run(session, "1")
    shutil.copy(FIXTURES / "record-v1.jsonl", next(Path("state").rglob("record.jsonl")))
    with Session(name="a", cwd=work, history=1, state_dir="state") as session:
        assert session.export("old.md") == 2
    assert "```python\nn = 1\n```\n\n```bash\necho kept\n```\n\n```text\nkept\n```" in (work / "old.md").read_text()


@pytest.mark.parametrize("connect", CONNECTS, ids=["sqlite", "wal", "duckdb"])
def test_an_open_database_goes_back_and_goes_on_working(session, connect):
    def rows():
        return run(session, "[n for n, in db.execute('select n from t order by n').fetchall()]").value.json

    run(session, WAL)
    run(session, f"db = {connect}; db.execute('create table t (n int)'); db.execute('insert into t values (1)')")
    run(session, "db.execute('delete from t'); db.execute('insert into t values (2)')")
    assert session.undo().not_undone == []
    session.redo()
    assert rows() == [2]
    session.undo(2)
    run(session, "db.execute('insert into t values (3)')")
    session.eval("import os; os.abort()")
    run(session, f"db.close(); db = {connect}")
    assert rows() == [1, 3]


@pytest.mark.parametrize("connect", CONNECTS, ids=["sqlite", "wal", "duckdb"])
@pytest.mark.parametrize(
    "harm", ["os.remove('db')", "db.close()", "db.close(); os.remove('db'); open('db', 'w').close()"]
)
def test_a_connection_outlives_the_removal_of_its_files(session, connect, harm):
    run(session, f"import os; numbers = (n for n in range(9))\n{WAL}")
    run(session, f"db = {connect}; db.execute('create table t (n int)'); db.execute('insert into t values (1)')")
    assert session.undo().not_undone == session.redo().not_undone == []
    run(session, harm)
    assert session.undo().not_undone == []
    run(session, "db.execute('insert into t values (?)', [next(numbers)])")
    run(session, f"db.close(); db = {connect}")
    assert run(session, "db.execute('select n from t order by n').fetchall()").value.json == [[0], [1]]
    run(session, "db.close()")
    assert run(session, "os.stat('db').st_nlink").value.json == 1


def test_a_wal_database_whose_close_was_undone_keeps_its_later_commits(session):
    def insert(session, number):
        # The next write through the mapping of its index then leaves the file's times as they are.
        time.sleep(0.02)
        run(session, f"db.execute('insert into t values ({number})');")

    run(session, f"{WAL}\ndb = {CONNECTS[1]}; db.execute('create table t (n)')")
    run(session, "db.close()")
    session.undo()
    for number in 1, 2, 3:
        insert(session, number)
    assert session.undo().files == ["db-shm", "db-wal"]
    with session.fork() as fork:
        insert(fork, 4)
    insert(session, 5)
    assert run(session, "db.execute('select n from t').fetchall()").value.json == [[1], [2], [4], [5]]


def test_a_thread_and_an_open_file_go_back(session, work):
    run(session, "import concurrent.futures as f; pool = f.ThreadPoolExecutor(); pool.submit(int).result()")
    run(session, "log = open('log', 'w'); log.write('a'); log.flush()")
    run(session, "log.write('b'); log.close(); pool.shutdown()")
    session.undo()
    run(session, "pool.submit(log.write, 'c').result(); log.close()")
    assert (work / "log").read_text() == "ac"


def test_deleted_files_and_folders_come_back_to_those_that_use_them(session, work):
    run(
        session, "import os, shutil, numpy; os.mkdir('d'); os.chdir('d'); log = open('log', 'w', 1); print(1, file=log)"
    )
    run(session, "shutil.rmtree('../d')")
    assert session.undo().not_undone == []
    run(session, "print(2, file=log); mapped = numpy.memmap('m', mode='w+', shape=1)")
    assert (work / "d/log").read_text() == "1\n2\n"
    run(session, "os.remove('m')")
    session.undo()
    run(session, "mapped[0] = 65; mapped.flush()")
    assert (work / "d/m").read_text() == "A"
    run(session, "rm d/m", "bash")
    assert "open them again: d/m" in " ".join(session.undo().not_undone)


def test_a_database_that_was_used_since_stays_whole(session, work):
    run(
        session,
        "import sqlite3; db = sqlite3.connect('db', isolation_level=None); db.execute('pragma journal_mode=wal')",
    )
    run(session, "db.execute('create table t (n)')")
    run(session, "db.execute('insert into t values (1)'); db.execute('pragma wal_checkpoint(truncate)').fetchall()")
    with closing(sqlite3.connect(work / "db", isolation_level=None)) as db:
        db.execute("insert into t values (2)")
    assert session.undo().files == []
    with closing(sqlite3.connect(work / "db")) as db:
        assert db.execute("select n from t").fetchall() == [(1,), (2,)]


@pytest.fixture
def write(work):
    """Writes a file as another program would, later than any cell so far."""

    def write(name, text):
        time.sleep(0.05)
        (work / name).write_text(text)

    return write


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_file_that_was_edited_between_two_cells_goes_back_to_the_edit_and_says_so(session, work, write):
    run(session, "printf first > notes", "bash")
    write("notes", "edited")
    run(session, "rm notes", "bash")
    undone = session.undo(2)
    assert (undone.files, texts(work)) == (["notes"], {"notes": "edited"})
    assert "These were changed afterwards, so they went back only through the later cells: notes." in undone.not_undone


def test_the_parts_of_a_database_stop_at_the_same_cell(session, work, write):
    run(session, "printf first > db", "bash")
    write("db", "edited")
    run(session, "printf second > db; printf second > db-wal", "bash")
    session.undo(2)
    assert texts(work) == {"db": "edited"}
    session.redo()
    assert texts(work) == {"db": "second", "db-wal": "second"}


def test_a_removed_journal_does_not_come_back_beside_a_newer_database(session, work, write):
    run(session, "printf old > db; printf old > db-wal", "bash")
    run(session, "rm db-wal", "bash")
    write("db", "new")
    assert (session.undo().files, texts(work)) == ([], {"db": "new"})


def test_a_journal_stays_with_a_database_that_is_too_large_for_a_redo(work):
    with Session(cwd=work, history=10, max_history_bytes=2**20) as session:
        run(session, "printf old > db; printf old > db-wal", "bash")
        run(session, "head -c 2000000 /dev/zero > db; printf new > db-wal", "bash")
        undone = session.undo()
    assert (undone.files, (work / "db-wal").read_text()) == ([], "new")
    assert "These could not be kept for a redo, so they are left as they are: db." in undone.not_undone


def test_a_moved_file_keeps_its_new_name_if_the_old_one_is_taken(session, work):
    (work / "a").write_text("only copy")
    run(session, "mv a a.bak", "bash")
    (work / "a").write_text("new")
    assert (session.undo().files, (work / "a.bak").read_text()) == ([], "only copy")


def test_a_folder_stays_covered_when_it_becomes_an_environment(session, work):
    run(session, "mkdir app; touch app/a.py", "bash")
    assert run(session, "rm app/a.py; touch app/pyvenv.cfg", "bash").files.removed == ["app/a.py"]
    assert session.undo().files == ["app/a.py", "app/pyvenv.cfg"]


def test_a_crash_keeps_its_files_until_it_is_undone(session, work):
    run(session, "import os; n = 1")
    run(session, "n = 2")
    crashed = session.eval("n = 3; open('half', 'w').close(); os.abort()")
    assert (crashed.state, crashed.files.added, list(tree(work))) == ("rolled_back", ["half"], ["half"])
    assert (session.undo().files, session.get("n")) == (["half"], 2)
    assert (session.undo().not_undone, session.get("n")) == ([], 1)


def test_a_file_that_someone_changed_since_is_left_and_named(session, work):
    run(session, "echo 1 > mine; echo 1 > its; git init -q", "bash")
    (work / "mine").write_text("2\n")
    undone = session.undo()
    assert (undone.files, (work / "mine").read_text()) == (["its"], "2\n")
    assert all(name in " ".join(undone.not_undone) for name in ("mine", ".git", "bash"))


def test_in_a_large_tree_no_change_between_cells_is_taken_for_a_cells(session, work, tmp_path):
    for number in range(2100):
        (work / f"{number % 3}").mkdir(exist_ok=True)
        (work / f"{number % 3}/{number}").write_text("old")
    os.link(work / "0/0", tmp_path / "link")
    for change in (
        lambda: None,
        lambda: (work / "1/1").write_text("new"),
        lambda: (tmp_path / "link").write_text("new"),
        lambda: (work / "new/deep").mkdir(parents=True),
        lambda: (work / "new/deep/a").touch(),
        lambda: (shutil.rmtree(work / "new"), (work / "new/deep").mkdir(parents=True)),
        lambda: (work / "new/deep/b").touch(),
        lambda: (work / "2/2").chmod(0o700),
    ):
        change()
        for _ in range(3):
            assert run(session, "echo $((++n)) >> 2/5", "bash").files == evalcell.FileChanges([], ["2/5"], [])


def test_undo_never_follows_a_link_out_of_the_folder(session, work, tmp_path):
    (tmp_path / "outside").mkdir()
    run(session, "mkdir d; echo old > d/a", "bash")
    run(session, "rm d/a; touch d/b", "bash")
    shutil.rmtree(work / "d")
    (work / "d").symlink_to(tmp_path / "outside")
    (tmp_path / "outside/b").touch()
    assert "d/a" in " ".join(session.undo().not_undone)
    assert list(tree(tmp_path / "outside")) == ["b"]


def test_contents_stay_within_their_budget_and_a_gap_is_told_once(work, tmp_path):
    (work / "huge").touch()
    os.truncate(work / "huge", 50 << 30)
    with Session(cwd=work, history=10, max_history_bytes=3_500_000) as session:
        notes = [run(session, "head -c 1000000 /dev/urandom > data", "bash").notes for _ in range(6)]
        assert ("huge" in notes[0][0], notes[1:]) == (True, [[]] * 5)
        assert sum(path.stat().st_size for path in (tmp_path / "tmp").glob("evalcell-history-*/*")) <= 3_500_000
        assert session.undo().files == ["data"]
        assert "not kept" in " ".join(session.undo(4).not_undone)
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_kill_in_the_middle_of_an_undo_loses_no_version(program, work, tmp_path):
    names = [f"{n:04}" for n in range(1500)]
    for name in names:
        (work / name).write_text("old")
    with Mcp(program, "--cwd", "work") as server:
        server.eval("python", "import os\nfor name in os.listdir(): open(name, 'w').write('new')")
        server.request("tools/call", {"name": "undo", "arguments": {}})
        eventually(lambda: (work / names[0]).read_text() == "old")
    eventually(lambda: not list((tmp_path / "tmp").glob("evalcell-history-*")))
    rescues = list((tmp_path / "tmp").glob("evalcell-rescue-*"))
    # On a fast machine the undo may have finished.
    if {(work / name).read_text() for name in names} != {"old"}:
        for side, text in ("wanted", "old"), ("replaced", "new"):
            assert {(rescues[0] / side / name).read_text() for name in names} == {text}
        with Mcp(program, "--cwd", "work") as server:
            assert str(rescues[0]) in server.eval("js", "1")


def test_a_full_disk_undoes_nothing(program, work):
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("a small disk needs a mount namespace")
    small = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m small work && exec "$@"', "-", program]
    requests = [
        ("eval", {"lang": "bash", "code": "echo old > a; head -c 700000 /dev/zero > b"}),
        ("eval", {"lang": "bash", "code": "echo new > a; rm b; mkdir .git; head -c 700000 /dev/zero > .git/fill"}),
        ("undo", {}),
        ("eval", {"lang": "bash", "code": "cat a; ls -A; rm .git/fill"}),
        ("undo", {"cells": 2}),
        ("eval", {"lang": "bash", "code": "cat a; wc -c < b"}),
    ]
    lines = (
        json.dumps({"jsonrpc": "2.0", "id": n, "method": m, "params": p}) + "\n" for n, (m, p) in enumerate(requests)
    )
    command = [*small, "serve", "--history", "9", "--cwd", "work"]
    ran = subprocess.run(command, input="".join(lines), capture_output=True, text=True, timeout=100)
    replies = {reply["id"]: reply for reply in map(json.loads, ran.stdout.splitlines())}
    assert replies[2]["error"]["data"]["kind"] == "io"
    assert replies[3]["result"]["stdout"].split() == ["new", ".git", "a"]
    assert replies[5]["result"]["stdout"].split() == ["old", "700000"]


def test_a_named_session_can_undo_redo_and_export(program, work, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("EVALCELL_SESSIONS_DIR", str(tmp_path_factory.mktemp("s")))

    def command(*args):
        return subprocess.run([program, *args], cwd=work, check=True, capture_output=True, text=True).stdout

    try:
        command("eval", "--session", "a", "--history", "3", "--lang", "bash", "touch made")
        assert ("made" in command("sessions", "undo", "a"), tree(work)) == (True, {})
        command("sessions", "redo", "a")
        command("sessions", "export", "a", "job.sh")
        assert (sorted(tree(work)), "touch made" in (work / "job.sh").read_text()) == (["job.sh", "made"], True)
    finally:
        command("sessions", "close", "a")


@pytest.mark.parametrize(
    ("before", "code"),
    [
        ("file = open('a', 'r+')", "file.write('new'); file.close()"),
        (
            "file = open('t', 'w'); file.write('old'); file.flush(); os.rename('t', 'a')",
            "file.write('!'); file.close()",
        ),
        ("file = open('a', 'r+'); view = mmap.mmap(file.fileno(), 0); file.close()", "view[:] = b'new'; view.close()"),
        ("pass", "open('t', 'w').write('new'); os.rename('t', 'a'); open('t', 'w').close()"),
        ("pass", "os.system('sed -i s/old/new/ a')"),
        ("pass", "os.system('{ echo new >/dev/fd/9; } 9<a')"),
    ],
)
def test_an_undo_takes_back_a_write_that_names_no_file(session, work, before, code):
    (work / "a").write_text("old")
    session.eval(f"import mmap, os; open('other', 'w').close(); {before}")
    time.sleep(1.1)
    assert "a" in session.eval(f"__import__('time').sleep(0.02); {code}").files.changed
    session.undo()
    assert (work / "a").read_text() == "old"


def test_an_undo_brings_back_what_a_cell_replaced_with_a_download(session, work):
    (work / "a").write_text("old")
    session.eval("true", "bash")
    time.sleep(1.1)
    download = "until [ -e ready ]; do sleep 0.01; done; sleep 0.02; echo new > download"
    with subprocess.Popen(download, shell=True, cwd=work):
        session.eval("touch ready; until [ -s download ]; do sleep 0.01; done; sleep 0.3; mv download a", "bash")
    session.undo()
    assert (work / "a").read_text() == "old"


@pytest.mark.parametrize(
    ("lang", "enter", "look"),
    [
        ("bash", "cd src", "ls"),
        ("python", "import os; os.chdir('src')", "print(*os.listdir())"),
        ("node", "process.chdir('src')", "console.log(...require('fs').readdirSync('.'))"),
        ("bun", "process.chdir('src')", "console.log(...require('fs').readdirSync('.'))"),
    ],
)
def test_a_kernel_sees_its_folder_again_when_an_undo_has_brought_it_back(session, work, lang, enter, look):
    session.exec("mkdir src; touch src/a")
    session.eval(enter, lang)
    session.exec("rm -r src")
    session.undo()
    assert session.eval(look, lang).stdout == "a\n"
