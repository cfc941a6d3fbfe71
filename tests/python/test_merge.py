"""Forks with a copy of the folder, and their merges."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from histories import CONNECTS, README, WAL, run, tree
from hosts import Mcp

import evalcell
from evalcell import Session


@pytest.fixture
def session(work):
    with Session(cwd=work, history=10, sandbox=True) as session:
        yield session


def test_a_forks_open_files_and_database_are_the_copys_until_a_merge(session, work):
    def rows():
        with closing(sqlite3.connect(work / "db")) as db:
            return db.execute("select n from t").fetchall()

    run(session, "import sqlite3; log = open('log', 'a'); log.write('a'); db = sqlite3.connect('db')")
    run(session, "db.execute('create table t (n)'); db.commit()")
    with session.fork(files=True) as fork:
        run(fork, "log.write('b'); db.execute('insert into t values (1)'); db.commit()")
        assert fork.eval(f"open({str(work / 'log')!r}, 'w')").status == "error"
        assert ((work / "log").read_text(), rows()) == ("a", [])
        assert fork.merge().files.changed == ["db", "log"]
    assert ((work / "log").read_text(), rows()) == ("ab", [(1,)])
    assert (session.undo().files, (work / "log").read_text(), rows()) == (["db", "log"], "a", [])


def test_a_merge_with_a_conflict_changes_nothing(session, work):
    run(session, "echo 0 > a; echo 0 > b", "bash")
    with session.fork(files=True) as fork:
        run(fork, "echo 1 > a; echo 1 > b; echo 1 > c", "bash")
        (work / "b").write_text("2\n")
        before = tree(work)
        with pytest.raises(evalcell.ConflictError, match="merged: b"):
            fork.merge()
        assert tree(work) == before
        (work / "b").write_text("0\n")
        assert fork.merge().files.changed == ["a", "b"]
        session.undo()
        assert (fork.merge().files.added, (work / "a").read_text()) == (["c"], "1\n")


@pytest.mark.parametrize(
    "connect", ["duckdb.connect('db')", "sqlite3.connect('db'); db.execute('pragma journal_mode=wal').fetchall()"]
)
def test_a_merge_waits_until_the_parent_has_closed_its_database(session, connect):
    run(
        session,
        f"import duckdb, sqlite3; db = {connect}; db.execute('create table t (n int)'); db.commit(); db.close()",
    )
    with session.fork(files=True) as fork:
        run(session, f"db = {connect}; db.execute('select * from t').fetchall()")
        run(fork, f"db = {connect}; db.execute('insert into t values (1)'); db.commit(); db.close()")
        with pytest.raises(evalcell.ConflictError, match="open for writing"):
            fork.merge()
        run(session, "db.close()")
        fork.merge()
    assert run(session, f"db = {connect}; db.execute('select n from t').fetchall()").value.json == [[1]]


@pytest.mark.parametrize("connect", CONNECTS[1:], ids=["wal", "duckdb"])
def test_the_cure_for_a_conflict_keeps_a_database_whole(session, connect):
    run(session, f"{WAL}\nimport shutil; db = {connect}; db.execute('create table t as select 1 n')")
    with session.fork(files=True) as fork:
        run(fork, f"db = {connect}; db.execute('insert into t values (2)')")
        run(session, "db.close()")
        with pytest.raises(evalcell.ConflictError, match=r"merged: db\. First connect .* one file: db\.") as refusal:
            fork.merge()
        run(fork, "db.close()")
        run(session, f"shutil.copy({str(refusal.value).split()[-1]!r} + '/db', 'db')")
        fork.merge()
    assert run(session, f"{connect}.execute('select n from t order by n').fetchall()").value.json == [[1], [2]]


def test_an_idle_connection_sees_a_merge_that_follows_an_undo(session, work):
    run(session, f"import sqlite3; db = {CONNECTS[0]}; db.execute('create table t as select 1 n')")
    with (
        session.fork(files=True) as first,
        session.fork(files=True) as second,
        closing(sqlite3.connect(work / "db")) as db,
    ):
        for number, fork in enumerate([first, second], 2):
            run(fork, f"db.execute('update t set n = {number}')")
            fork.merge()
            assert db.execute("select n from t").fetchall() == [(number,)]
            session.undo()


def test_the_parents_writer_goes_on_after_what_was_merged(session, work):
    run(session, "log = open('log', 'w'); log.write('a')")
    with session.fork(files=True) as fork:
        run(fork, "log.write('bb')")
        fork.merge()
    run(session, "log.write('c'); log.close()")
    assert (work / "log").read_text() == "abbc"


def test_a_merge_plants_no_file_that_the_sandbox_protects(session, work):
    with session.fork(files=True) as fork:
        fork.eval(
            "touch fine; git init -q; mkdir .vscode; echo {} > .vscode/tasks.json; echo {} > .mcp.json", lang="bash"
        )
        fork.merge()
    assert [name for name in tree(work) if (work / name).is_file()] == ["fine"]


def test_a_model_tries_something_in_a_fork_that_shares_the_environment(program, work):
    (work / "node_modules/two").mkdir(parents=True)
    (work / "node_modules/two/index.js").write_text("module.exports = 2")
    with Mcp(program, *README) as server:
        server.eval("python", "rows = [1]")
        assert "`try`" in server.call("fork", into="try")
        assert server.eval("node", "require('two')", session="try").startswith("2")
        server.eval("bash", "touch node_modules/two/more", fails=True, session="try")
        server.eval("python", "open('out', 'w').write(str(rows))", session="try")
        assert "keeps its files" in server.call("reset", session="try")
        assert "try: " in server.call("inspect")
        assert "added: out" in server.call("fork", session="try", merge=True)
        assert ((work / "out").read_text(), server.leave()) == ("[1]", 0)
    with Mcp(program, *README) as server:
        assert "fork that has ended" in server.eval("bash", "rm out", fails=True, session="try")
        assert (work / "out").exists()


def test_with_no_state_dir_a_cell_for_an_ended_fork_does_not_run_in_the_real_folder(program, home):
    Path("work/data").touch()
    with Mcp(program, "--cwd", "work") as server:
        server.call("fork", into="try")
    with Mcp(program, "--cwd", "work") as server:
        assert "fork that has ended" in server.eval("bash", "rm data", fails=True, session="try")
    assert Path("work/data").exists()


@pytest.mark.parametrize("sandbox", [None, {}], ids=["open", "boxed"])
@pytest.mark.parametrize("name", ["calc.pth", "__editable___calc_0_1_finder.py"])
def test_a_fork_imports_its_own_copy_of_an_editable_install_and_git_ignores_the_environment(work, sandbox, name):
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    Path(".venv/.gitignore").write_text("*")
    Path(".git/info").mkdir(exist_ok=True)
    Path(".git/info/exclude").write_bytes(b"# caf\xe9\nprivate")
    Path("private").touch()
    Path("src/calc").mkdir(parents=True)
    Path("src/calc/__init__.py").write_text("WHOSE = 'parent'")
    [packages] = Path(".venv").glob("lib/*/site-packages")
    source = Path("src").resolve()
    (packages / name).write_text(f"{source}\n" if "pth" in name else f"MAPPING = {{'calc': '{source}/calc'}}\n")
    look = "echo \"WHOSE = '$1'\" > src/calc/__init__.py; .venv/bin/python -c 'import calc; print(calc.WHOSE)'"
    with Session(sandbox=sandbox) as parent, parent.fork(files=True) as fork, fork.fork(files=True) as second:
        assert fork.exec(["sh", "-c", look, "sh", "fork"]).stdout == "fork\n"
        assert second.eval(f"set -- second; {look}", "bash").stdout == "second\n"
        assert fork.exec("git status --short").stdout == "?? src/\n"


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_fork_has_its_own_workspace_packages_and_caches_in_node_modules(work, sandbox):
    for folder in "packages/cart", "node_modules/@shop", "node_modules/two", "node_modules/.vite-temp":
        (work / folder).mkdir(parents=True)
    (work / "node_modules/two/index.js").write_text("module.exports = 2")
    (work / "packages/cart/index.js").write_text("module.exports = 'parent'")
    (work / "node_modules/@shop/cart").symlink_to("../../packages/cart")
    look = """echo "module.exports = 'fork'" > packages/cart/index.js; mkdir -p node_modules/.vite-temp
        touch node_modules/.vite-temp/config && node -p "require('@shop/cart') + require('two')" """
    with Session(cwd=work, sandbox=sandbox) as parent, parent.fork(files=True) as fork, fork.fork(files=True) as second:
        assert (second.exec(look).stdout, fork.exec(look).stdout) == ("fork2\n", "fork2\n")
        assert fork.merge().files.changed == ["packages/cart/index.js"]
    assert not any((work / "node_modules/.vite-temp").iterdir())


def test_a_parent_that_closes_its_database_costs_its_forks_undo_nothing(session):
    session.eval(f"{WAL}\ndb = {CONNECTS[1]}; db.execute('create table t (n)'); rest = (n for n in range(3))")
    with session.fork(files=True) as fork:
        fork.eval("0")
        session.eval("db.close()")
        fork.eval("next(rest)")
        assert fork.undo().not_undone == []
        assert fork.eval("[next(rest), *db.execute('select count(*) from t').fetchone()]").value.json == [0, 0]


def test_a_merges_conflict_has_a_cure_that_works(session, work):
    session.eval("echo base > log", "bash")
    with session.fork(files=True) as fork:
        fork.eval("echo fork > log; touch more", "bash")
        session.eval("echo parent > log", "bash")
        with pytest.raises(evalcell.ConflictError) as refusal:
            fork.merge()
        session.eval(f"cp {str(refusal.value).rpartition(' ')[2]}/log log", "bash")
        assert fork.merge().files.added == ["more"]
