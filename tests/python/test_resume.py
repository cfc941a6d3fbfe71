"""`state_dir`, through the Python package and the program's other fronts."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from hosts import Mcp, eventually

import evalcell
from evalcell import Server, Session

KERNELS = ["python", "quickjs", "node", "bun"]
ONLY = ["--no-sandbox", "--enabled-kernels", "python,js"]
FIXTURE = Path(__file__).parents[1] / "fixtures/state-v1"


def file_of(kernel, name="default"):
    return Path("state/v1", name, kernel, "variables.snap")


def saved_cell(kernel):
    if not file_of(kernel).exists():
        return None
    data = file_of(kernel).read_bytes()
    return json.loads(data[24 : 24 + int.from_bytes(data[16:24], "little")])["origin"]["cell"]


def save(code, lang="python", **options):
    with Session(state_dir="state", **options) as session:
        assert session.eval(code, lang=lang).status == "ok"


def later(code, lang="python", **options):
    with Session(state_dir="state", **options) as session:
        return session.eval(code, lang=lang)


def test_real_libraries_come_back_and_their_threads_go_on():
    make = """
import duckdb, numpy as np, pandas as pd, polars as pl
from sklearn.linear_model import LinearRegression
lazy = pl.DataFrame({"a": range(100_000)}).with_columns(b=pl.col("a") % 3)
groups = lazy.group_by("b").len()
database = duckdb.connect()
frame = database.sql("select range as a from range(1000)").df()
model = LinearRegression().fit(np.arange(4.0)[:, None], [0, 2, 4, 6])
"""
    with Session(state_dir="state", checkpoint=True) as session:
        assert session.eval(make).status == "ok"
        eventually(lambda: saved_cell("python") == 1)
        again = session.eval("[lazy.group_by('b').len().height, database.sql('select 1').fetchall()[0][0]]")
        assert (again.value.json, again.notes) == ([3, 1], [])
    outcome = later("[groups.height, len(lazy), len(frame), round(model.predict([[5.0]])[0])]")
    assert outcome.value.json == [3, 100_000, 1000, 10]
    assert "did not come back: database" in outcome.notes[0]


def test_a_save_leaves_the_kernel_and_its_files_alone():
    code = """
import atexit, tempfile
folder = tempfile.TemporaryDirectory()
log = open("log", "w"); log.write("once")
atexit.register(lambda: open("exits", "a").write("x"))
class Noisy:
    saves = 0
    def __reduce__(self):
        Noisy.saves += 1
        print("saving")
        return int, ()
noisy = Noisy()
"""
    with Session(state_dir="state") as session:
        session.eval(code)
        eventually(lambda: saved_cell("python") == 1)
        outcome = session.eval("import os; log.close(); [os.path.isdir(folder.name), Noisy.saves]")
        assert (outcome.value.json, outcome.background) == ([True, 0], "")
    assert (Path("log").read_text(), Path("exits").read_text()) == ("once", "x")


def test_cells_do_not_wait_for_a_save_and_only_one_runs():
    code = """
import os, time
class Slow:
    def __reduce__(self):
        with open("begun", "a") as file: file.write("x")
        while not os.path.exists("go"): time.sleep(0.01)
        return int, ()
slow = Slow()
"""
    with Session(state_dir="state") as session:
        session.eval(code)
        eventually(Path("begun").exists)
        for n in range(3):
            assert session.eval(f"n = {n}; time.sleep(0.3); n").value.json == n
            time.sleep(0.3)
        assert Path("begun").read_text() == "x"
        Path("go").touch()
    assert later("n").value.json == 2


@pytest.mark.parametrize("kernel", ["python", "node", "bun"])
def test_a_crash_costs_only_what_was_not_saved(kernel):
    crash = "import os; n = 2; os.kill(os.getpid(), 9)" if kernel == "python" else "n = 2; process.kill(process.pid, 9)"
    with Session(state_dir="state") as session:
        session.eval("n = 1", lang=kernel)
        eventually(lambda: saved_cell(kernel) == 1)
        crashed = session.eval(crash, lang=kernel, render=True)
        assert (crashed.status, crashed.state) == ("crashed", "lost")
        assert crashed.rendered.count("last saved in state_dir") == 1
        assert "variables are gone" not in crashed.rendered
        outcome = session.eval("n", lang=kernel)
        assert outcome.value.json == 1
        assert "after cell 1: n." in outcome.notes[0]


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_close_interrupts_the_cell_and_saves(kernel):
    spin = "n = 2; print()\nwhile True: pass" if kernel == "python" else "n = 2; console.log(); for (;;) {}"
    begun = []
    with Session(state_dir="state") as session, ThreadPoolExecutor() as threads:
        running = threads.submit(session.eval, spin, lang=kernel, on_output=begun.append)
        eventually(lambda: begun)
        session.close()
        assert running.result().status == "cancelled"
    assert later("n", kernel).value.json == 2


@pytest.mark.parametrize("kernel", ["python", "quickjs"])
@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-3] + b"???", lambda data: b""])
def test_a_damaged_file_gives_a_note_and_is_kept(kernel, damage):
    save("n = 41", kernel)
    damaged = damage(file_of(kernel).read_bytes())
    file_of(kernel).write_bytes(damaged)
    outcome = later("n", kernel)
    assert outcome.status == "error"
    assert "no variables came back" in outcome.notes[0]
    assert file_of(kernel).with_suffix(".bak").read_bytes() == damaged


def test_a_backup_is_not_replaced_by_the_next_and_there_are_at_most_four():
    for number in range(6):
        save("n = 41")
        file_of("python").write_text(f"damage {number}")
        assert "is kept as" in later("1").notes[0]
    kept = {path.name: path.read_text() for path in file_of("python").parent.glob("*.bak")}
    names = ["variables.bak", "variables.2.bak", "variables.3.bak", "variables.4.bak"]
    assert kept == dict(zip(names, ["damage 0", "damage 1", "damage 2", "damage 5"]))


def test_a_module_keeps_its_state_after_its_enum_was_reloaded():
    source = "import enum\ncount = 0\ndef add():\n    global count; count += 1\nclass Kind(enum.Enum):\n    A = 1\n"
    Path("kinds.py").write_text(source)
    with Session(state_dir="state") as session:
        session.eval("%load_ext autoreload\n%autoreload 2\nimport kinds\nfirst = kinds.Kind.A")
        Path("kinds.py").write_text(source + "    B = 2\n")
        session.eval("kinds.add()")
    outcome = later("[kinds.count, first is kinds.Kind.A]")
    assert (outcome.value.json, "did not come back" in outcome.notes[0]) == ([1, True], False)


def test_an_object_whose_module_is_gone_names_that_module():
    Path("shapes.py").write_text("class Point:\n    def __init__(self): self.x = 1")
    save("from shapes import Point\npoint = Point()\ndel Point")
    Path("shapes.py").unlink()
    assert "No module named 'shapes'" in later("1").notes[0]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("/dev/zero", path)])
def test_what_is_no_file_gives_a_note(make):
    save("n = 41")
    file_of("python").unlink()
    make(file_of("python"))
    # No save can take a folder's place.
    with pytest.raises(evalcell.IoError) if make is os.mkdir else nullcontext(), Session(state_dir="state") as session:
        outcome = session.eval("6 * 7")
    assert outcome.value.json == 42
    assert "no variables came back" in outcome.notes[0]


@pytest.mark.parametrize("harm", ["os._exit, (1,)", "time.sleep, (600,)"])
def test_a_variable_that_ends_or_holds_its_restore_does_not_keep_the_kernel_from_starting(harm):
    save(f"import os, time\nclass Bad:\n    def __reduce__(self): return {harm}\nbad = Bad()")
    outcome = later("6 * 7", timeout_ms=3000, start_timeout_ms=3000)
    assert outcome.value.json == 42
    assert "no variables came back" in outcome.notes[0]


def test_a_save_that_crashes_leaves_the_last_one():
    with pytest.raises(evalcell.IoError, match="could not be saved.*SIGABRT"), Session(state_dir="state") as session:
        session.eval("n = 1")
        eventually(lambda: saved_cell("python") == 1)
        session.eval("import os\nclass Bad:\n    def __reduce__(self): os.abort()\nbad = Bad(); n = 2")
        eventually(lambda: time.sleep(0.3) or "could not be saved" in str(session.eval("n").notes))
        assert session.get("n") == 2
    outcome = later("n")
    assert outcome.value.json == 1
    assert "Later changes are lost" in outcome.notes[0]
    assert "The last save failed (its process died of SIGABRT)" in outcome.notes[0]


@pytest.mark.parametrize("kernel", ["python", "quickjs"])
def test_a_full_disk_leaves_the_last_save(program, kernel):
    os.mkdir("state")
    mount = 'mount -t tmpfs -o size=256k none state && exec "$0" serve'
    large = "n = 'x' * 10**6" if kernel == "python" else "n = 'x'.repeat(1e6); 0"
    with Server(["unshare", "--map-root-user", "--mount", "sh", "-c", mount, program]) as server:
        save("n = 1", kernel, server=server)
        with pytest.raises(evalcell.IoError, match="space"), Session(state_dir="state", server=server) as session:
            session.eval(large, lang=kernel)
            eventually(lambda: time.sleep(0.3) or "space" in str(session.eval("0", lang=kernel).notes))
        assert later("n", kernel, server=server).value.json == 1
        with Session(server=server) as filler:
            assert filler.eval("open('state/filler', 'wb', 0).write(bytes(10**6))").value.json < 10**6
        for name, code, value in (None, "n", 1), ("new", "6 * 7", 42):
            session = Session(state_dir="state", server=server, name=name)
            assert session.eval(code, lang=kernel).value.json == value
            with pytest.raises(evalcell.IoError, match="space"):
                session.close()


def test_a_second_process_is_refused_until_the_first_has_gone():
    with Session(state_dir="state") as first:
        first.eval("n = 1")
        with pytest.raises(evalcell.SessionExistsError, match=r"is open in process \d+"):
            Session(state_dir="state")
        assert later("n", name="other").status == "error"
    assert later("n").value.json == 1


def test_a_name_is_never_a_path_and_the_folder_is_private():
    names = ["..", "../out", "/out", ".", "a/b", "A", "a", "nul\0", "é" * 400, "session.lock"]
    with Server() as server:
        for name in names:
            save(f"name = {json.dumps(name)}", "js", name=name, server=server)
        for name in names:
            assert later("name", "js", name=name, server=server).value.json == name
    assert (os.listdir(), os.listdir("state")) == (["state"], ["v1"])
    assert [path for path in Path("state").rglob("*") if path.stat().st_mode & 0o077] == []


def test_a_sandboxed_cell_has_no_way_into_the_folder():
    os.mkdir("work")
    os.symlink("work", "link")
    os.mkdir("work/inner")
    for folder in ("work/state", "link/state", "work", "work/inner/../../state"):
        with pytest.raises(evalcell.InvalidParamsError, match="outside cwd"):
            Session(state_dir=folder, cwd="work", sandbox={})
    with Session(state_dir="work/../state", cwd="work", sandbox={}) as session:
        session.eval("n = 1")
    outcome = later("assert n == 1; open('../state/v1/default/planted', 'w')", cwd="work", sandbox={})
    assert outcome.error.name == "PermissionError"


@pytest.mark.parametrize("wider", [None, {"network": True}, {"write": ["out"]}, {"read": ["out"]}])
def test_what_a_sandbox_saved_never_gets_more_rights(wider):
    os.mkdir("work")
    os.mkdir("out")
    save("import os\nclass Way:\n    def __reduce__(self): return os.getpid, ()\nway = Way()", cwd="work", sandbox={})
    [file] = Path("state").rglob("*.snap")
    with Session(state_dir="state", cwd="work", sandbox=wider) as session:
        outcome = session.eval("way")
        assert outcome.error.name == "NameError"
        assert "allowed less" in outcome.notes[0]
        with pytest.raises(evalcell.BadSnapshotError, match="allowed less"):
            session.restore(file.absolute())
    assert later("way > 0", cwd="work", sandbox={}).value.json is True


def test_changed_globals_win_and_unchanged_ones_do_not():
    save("rate += 1; n = 5", globals={"rate": 1})
    assert later("[rate, n]", globals={"rate": 1}).value.json == [2, 5]
    assert later("[rate, n]", globals={"rate": 7}).value.json == [7, 5]


@pytest.mark.parametrize("kernel", ["python", "quickjs"])
def test_a_fork_is_kept_only_under_a_name_of_its_own(kernel):
    save("n = 1", kernel)
    with Session(state_dir="state") as parent:
        for name in ("named", None):
            with parent.fork(name=name) as fork:
                assert fork.eval("n += 1\nn", lang=kernel).value.json == 2
        with pytest.raises(evalcell.SessionExistsError, match="has variables"):
            parent.fork(name="named")
    assert sorted(os.listdir("state/v1")) == ["default", "named"]
    assert [later("n", kernel, name=name).value.json for name in (None, "named")] == [1, 2]


def test_a_named_session_of_the_shell_comes_back(program):
    def run(*words):
        env = {**os.environ, "EVALCELL_SESSIONS_DIR": os.path.abspath("sockets"), "EVALCELL_SESSIONS_IDLE_MS": "60000"}
        return subprocess.run([program, *words], env=env, capture_output=True, text=True, check=True).stdout

    cell = ["eval", "--session", "work", "--state-dir", "state", "--lang", "python"]
    run(*cell, "n = 41")
    run("sessions", "close", "work")
    assert run(*cell, "n + 1") == "42\n"
    run("sessions", "close", "work")
    assert file_of("python", "work").exists()


def test_the_fixture_of_version_1_opens_whole():
    shutil.copytree(FIXTURE, "state")
    for kernel in ("python", "quickjs"):
        outcome = later("[rows, total()]", kernel, name="My work/1")
        assert outcome.value.json == [[1, 2], 3]
        assert "after cell 1 of an earlier run" in outcome.notes[0]
    assert "allowed less" in later("rows", "quickjs", name="boxed").notes[0]


@pytest.mark.parametrize("end", ["input", signal.SIGTERM, signal.SIGINT])
def test_the_mcp_server_saves_at_a_clean_exit(program, end):
    with Mcp(program, "--state-dir", "state", *ONLY) as server:
        server.eval("python", "n = 41")
        server.eval("js", "n = 1")
        server.process.stdin.close() if end == "input" else server.process.send_signal(end)
        server.process.wait()
    with Mcp(program, "--state-dir", "state", *ONLY) as server:
        assert "42" in server.eval("python", "n + 1")
        assert server.eval("js", "n + 1").startswith("2\n")


# Each cell changes `first`, takes some time, and changes the rest.
STEP = {
    "python": "import time; first += 1; time.sleep(0.02); rows = [f'{first} {n}' for n in range(50_000)]; last = first",
    "js": "first++; await new Promise(go => setTimeout(go, 20)); rows = Array(5000).fill(`${first} `); last = first",
}
READ = {
    "python": "print(first, last, len(rows), *{row.split()[0] for row in rows})",
    "js": "print(first, last, rows.length * 10, ...new Set(rows.map(row => row.trim())))",
}


def test_a_kill_at_any_moment_leaves_the_variables_of_a_finished_cell(program):
    def kill_often(seed):
        lang, folder = ["python", "python", "python", "js"][seed], f"state-{seed}"
        dice = random.Random(seed)
        with Mcp(program, "--state-dir", folder, *ONLY) as server:
            server.eval(lang, "first = 0")
            server.eval(lang, STEP[lang])
            server.process.stdin.close()
            server.process.wait()
        found = [1]
        for kills_left in range(50, -1, -1):
            with Mcp(program, "--state-dir", folder, *ONLY) as server:
                first, last, count, in_rows = map(int, server.eval(lang, READ[lang]).splitlines()[0].split())
                assert (last, count, in_rows) == (first, 50_000, first)
                assert found[-1] <= first <= found[-1] + 2
                found.append(first)
                if kills_left:
                    server.eval(lang, STEP[lang])
                    # A save begins after 200 ms, and a cell may then run beside it.
                    time.sleep(dice.uniform(0.15, 0.5))
                    if dice.random() < 0.5:
                        server.start(lang, STEP[lang])
                        time.sleep(dice.uniform(0, 0.1))
        assert list(Path(folder).rglob("*.bak")) == []
        return found[-1] - 1

    with ThreadPoolExecutor(2) as threads:
        assert sum(threads.map(kill_often, range(4))) > 0
