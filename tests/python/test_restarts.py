"""What an agent's restart does to a session, with the README's configuration."""

import gzip
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hosts import Mcp, eventually

from evalcell import Session

README = ["--sandbox", "--allow-install", "--cwd", "project", "--state-dir", "state"]
FIXTURE = Path(__file__).parents[1] / "fixtures/state-v1-whole"
# Saving it adds to the file `saves`, and then waits for as long as `hold` exists.
GATE = """
import os, time
class Gate:
    def __reduce__(self):
        with open("saves", "a") as file: file.write("x")
        while os.path.exists("hold"): time.sleep(0.01)
        return int, ()
gate = Gate()
"""
# Cells that leave nothing which could change a variable later.
QUIET = {
    "python": "import concurrent.futures as f; pool = f.ThreadPoolExecutor(); n = pool.submit(int).result()",
    **dict.fromkeys(["js", "node", "bun"], "n = await new Promise(done => setTimeout(done, 1, 1))"),
    "bash": "n=1",
}


@pytest.fixture
def start(program):
    for folder in "project", "tmp":
        os.mkdir(folder)
    env = {**os.environ, "TMPDIR": os.path.abspath("tmp"), "LANG": "C.UTF-8"}
    return lambda: Mcp(program, *README, env=env, start_new_session=True)


def snapshots():
    return list(Path("state").rglob("*.snap"))


def test_a_clean_restart_gives_the_age_and_claims_no_loss(start):
    with start() as server:
        server.eval("python", "n = 1")
        assert server.leave() == 0
    with start() as server:
        note = server.eval("python", "n").splitlines()[1]
    assert note.startswith("[From state_dir, the variables are back as they were after cell 1 of an earlier run: n.")
    assert note.endswith(" ago.]")


def test_a_module_that_was_edited_comes_back_with_its_new_code(start):
    with start() as server:
        server.eval("python", "open('helper.py', 'w').write('n = 1'); import helper")
        server.eval("python", "open('helper.py', 'w').write('n = 22');")
        server.eval("python", "import json")
        assert server.leave() == 0
    with start() as server:
        assert server.eval("python", "helper.n").startswith("22")


def test_a_save_leaves_the_traces_of_a_shells_last_command(start):
    with start() as server:
        server.eval("bash", ": word; (exit 2) | (exit 3)", fails=True)
        eventually(snapshots)
        assert server.eval("bash", 'echo "$? ${PIPESTATUS[*]} $_"').splitlines()[0] == "3 2 3 word"


def test_a_cell_that_the_exit_interrupted_is_said_to_be_cut_short(start):
    with start() as server:
        server.start("python", "n = 1; open('begun', 'w')\nwhile True: pass", wait_ms=1)
        eventually(Path("project/begun").exists)
        server.leave()
    with start() as server:
        assert "as cell 1 of an earlier run left them when it was cut short" in server.eval("python", "n")


def test_a_kill_of_every_process_is_told_with_the_cells_that_it_cost(program):
    def kill_after(*cells):
        command = [
            program,
            "eval",
            "--lang",
            "python",
            "--state-dir",
            "state",
            *cells,
            "open('begun', 'w')\nwhile 1: 0",
        ]
        with subprocess.Popen(command) as process:
            eventually(Path("begun").exists)
            process.kill()
        Path("begun").unlink()
        with Session(state_dir="state") as session:
            return session.eval("n = 1").notes[0]

    # No save gets past the gate.
    Path("hold").touch()
    first = kill_after(GATE)
    assert "no variables came back" in first
    assert "cell 2 was cut short" in first
    note = kill_after(GATE, "n = 2")
    assert "Later changes are lost, up to those of the last run's cell 2. The last run's cell 3 was cut short." in note
    assert "Later changes" not in kill_after()


@pytest.mark.parametrize("lang", QUIET)
def test_what_is_saved_is_not_saved_again_at_the_exit(start, lang):
    with start() as server:
        server.eval(lang, QUIET[lang])
        eventually(snapshots)
        saved = snapshots()[0].read_bytes()
        time.sleep(0.01)
        assert server.leave() == 0
    # It has the time of its save.
    assert snapshots()[0].read_bytes() == saved


@pytest.mark.parametrize("lang", ["python", "js", "node", "bun"])
def test_what_a_timer_changes_after_a_save_is_saved_at_the_exit(start, lang):
    timer = "import threading; n = 1; threading.Timer(1, lambda: globals().update(n=2)).start()"
    with start() as server:
        server.eval(lang, timer if lang == "python" else "n = 1; setTimeout(() => n = 2, 1000); 0")
        eventually(snapshots)
        time.sleep(2)
        server.leave()
    with start() as server:
        assert server.eval(lang, "n").startswith("2\n")


def test_a_save_finishes_after_the_host_has_killed_the_server(start):
    with start() as server:
        server.eval("bash", "n=42")
        Path("project/hold").touch()
        server.eval("python", GATE + "n = 42")
        server.process.stdin.close()
        eventually(Path("project/saves").exists)
        os.killpg(server.process.pid, signal.SIGKILL)
        # The streams end, though the save has not.
        assert server.process.stdout.read() == b""
    Path("project/hold").unlink()
    eventually(lambda: not os.listdir("tmp"))
    with start() as server:
        assert server.eval("python", "n").startswith("42\n")
        assert server.eval("bash", "echo $n").startswith("42\n")


def test_a_save_that_never_ends_is_given_up(start):
    with start() as server:
        Path("project/hold").touch()
        server.eval("python", GATE)
    eventually(lambda: not os.listdir("tmp"), 90)
    with start() as server:
        assert "no variables came back" in server.eval("python", "1")


def test_a_killed_library_host_leaves_no_temporary_folder(program, start):
    command = [program, "eval", "--sandbox", "--cwd", "project", "--lang", "bash", "touch ~/file begun; sleep 99"]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": os.path.abspath("tmp")}) as process:
        eventually(Path("project/begun").exists)
        assert os.listdir("tmp")
        process.kill()
    eventually(lambda: not os.listdir("tmp"))


def test_a_failed_save_is_in_the_exit_code(start):
    with start() as server:
        server.eval("python", "import os\nclass Bad:\n    def __reduce__(self): os.abort()\nbad = Bad()")
        assert server.leave() == 2
    with start() as server:
        assert "The last save failed" in server.eval("python", "1")


def test_an_idle_stop_keeps_a_kernel_that_it_could_not_save():
    with Session(state_dir="state", idle_timeout_ms=100) as session:
        session.eval("import os\nclass Bad:\n    def __reduce__(self): open('tries', 'ab', 0).write(b'x'); os.abort()")
        session.eval("bad = Bad(); lazy = iter(n for n in [42])")
        eventually(lambda: Path("tries").exists() and len(Path("tries").read_text()) > 2)
        outcome = session.eval("del bad; next(lazy)")
        assert (outcome.value.json, outcome.restarted) == (42, None)


def test_two_windows_each_keep_a_session_of_their_own(start):
    with start() as first, start() as second:
        assert first.eval("python", "n = 1; print(n)") == "1\n[ok]"
        assert "saved as `default#2`" in second.eval("python", "n = 2")
        assert [first.leave(), second.leave()] == [0, 0]
    with start() as first, start() as second:
        assert [server.eval("python", "n")[0] for server in (first, second)] == ["1", "2"]


def test_a_cancel_that_crosses_the_reply_does_not_hide_the_loss(program):
    with Mcp(program) as server:
        server.eval("bash", "n=1")
        server.eval("bash", "kill -9 $$", fails=True)
        # The client has given up on that request, and ignores its reply.
        server.send(method="notifications/cancelled", params={"requestId": server.last_id})
        assert "abandoned cell 2 ended the kernel" in server.eval("bash", "echo $n")


def test_the_hosts_environment_is_never_stored(program):
    cells = {
        "python": "import os; from os import environ, environb; environ['PATH'] += ':/added'",
        "node": "const env = process.env; env.PATH += ':/added'",
        "bun": "const {env} = require('process'); env.PATH += ':/added'; 0",
        "bash": "PATH=$PATH:/added",
    }
    env = {**os.environ, "TOKEN": "hunter2", "PATH": os.environ["PATH"] + ":/hunter3"}
    for lang, code in cells.items():
        subprocess.run([program, "eval", "-l", lang, "--state-dir", "state", code], env=env, check=True)
    stored = [path.read_bytes() for path in snapshots()]
    assert [(b"/added" in data, b"hunter" in data) for data in stored] == [(True, False)] * 4


def test_a_sandboxs_home_goes_only_to_one_that_allows_no_more():
    os.mkdir("work")

    def files(write, **sandbox):
        with Session(state_dir="state", cwd="work", sandbox=sandbox) as session:
            return session.eval(f"ls ~; touch ~/{write}", "bash").stdout.split()

    assert files("wide", network=True) == []
    assert files("narrow") == ["wide"]
    assert files("again", network=True) == []
    assert files("last") == ["narrow", "wide"]


def test_a_session_in_another_folder_stays_there_and_says_so():
    os.makedirs("old/sub")
    os.mkdir("new")
    with Session(state_dir="state", cwd="old") as session:
        session.eval("import os; os.chdir('sub')")
    with Session(state_dir="state", cwd="new") as session:
        outcome = session.eval("os.getcwd()")
    assert outcome.value.json == os.path.realpath("new")
    assert f"this one works in {outcome.value.json}." in outcome.notes[0]


def test_a_close_during_a_cell_finishes_a_compressed_file():
    code = "import gzip; file = gzip.open('a.gz', 'wt'); file.write('abc'); open('begun', 'w')\nwhile True: pass"
    with Session() as session, ThreadPoolExecutor() as threads:
        running = threads.submit(session.eval, code)
        eventually(Path("begun").exists)
        session.close()
        assert (running.result().status, running.result().state) == ("cancelled", "lost")
    assert gzip.decompress(Path("a.gz").read_bytes()) == b"abc"


def test_the_fixture_of_a_whole_session_opens():
    shutil.copytree(FIXTURE, "state")
    cells = {
        "python": "print(os.environ['MODE'], string.digits, decimal.getcontext().prec, head.base is not None, *head)",
        "node": "console.log(process.env.MODE, os.EOL2, 3, 'True', ...head)",
        "bash": 'echo $MODE "$(digits)" $n True ${head[@]}',
    }
    with Session(state_dir="state") as session:
        for lang, code in cells.items():
            outcome = session.eval(code, lang)
            assert outcome.stdout == "test 01 3 True 1 2\n"
            assert "did not come back" not in outcome.notes[0]
            assert "no record" not in outcome.notes[0]
