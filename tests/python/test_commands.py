"""Commands and file calls, beside cells."""

import asyncio
import errno
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evalcell


def is_alive(pid):
    try:
        return bool(Path(f"/proc/{int(pid)}/cmdline").read_bytes())
    except OSError:
        return False


def wait_for(name):
    deadline = time.monotonic() + 30
    while not (Path(name).exists() and Path(name).read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return Path(name).read_text()


@pytest.fixture(params=[False, {}], ids=["open", "sandbox"])
def session(request):
    with evalcell.Session(sandbox=request.param) as session:
        yield session


def test_a_timeout_ends_what_left_the_group_or_ignores_signals_and_spares_other_commands(session):
    server = session.exec("sleep 600 & echo $!").stdout
    script = "(setsid sleep 600 & echo $!); set -m; (trap '' TERM; sleep 600) & echo $!; trap '' TERM; wait"
    outcome = session.exec(script, timeout_ms=1000)
    assert (outcome.status, outcome.exit_code) == ("timeout", None)
    assert [is_alive(pid) for pid in [*outcome.stdout.split(), server]] == [False, False, True]


def test_a_later_command_can_end_an_earlier_ones_child_and_a_close_ends_a_daemon(system):
    with evalcell.Session(sandbox={}) as session:
        first, daemon = session.exec("sleep 600 & echo $!; setsid sleep 600 & echo $!").stdout.split()
        assert session.exec(f"kill {first}").exit_code == 0
        assert is_alive(daemon)
    assert not is_alive(daemon)


def test_a_background_child_that_floods_holds_nothing_up_and_may_go_on_writing(session):
    assert session.exec("(sleep 0.2; head -c 1000000 /dev/zero; echo done > end) &").status == "ok"
    wait_for("end")
    assert session.exec("yes &").status == "ok"


def test_a_command_streams_runs_beside_a_cell_and_can_be_cancelled():
    async def main():
        async with evalcell.AsyncSession() as session:
            cell = asyncio.ensure_future(session.eval("import os\nwhile not os.path.exists('go'): pass"))
            seen = asyncio.Queue()
            command = asyncio.ensure_future(session.exec("echo $$; touch go; sleep 600", on_output=seen.put))
            pid = (await seen.get()).text
            assert (await cell).status == "ok"
            await session.cancel()
            assert ((await command).status, is_alive(pid)) == ("cancelled", False)

    asyncio.run(main())


@pytest.mark.parametrize("code", ["kill -9 $PPID; sleep 600", "kill -9 $(cut -d' ' -f6 /proc/$$/stat); sleep 600"])
def test_a_command_that_kills_its_keeper_or_the_launcher_is_ended_and_the_next_runs(session, code):
    for _ in range(30):
        assert session.exec(code).status == "crashed"
        assert session.exec(["echo", "next"]).stdout == "next\n"


def test_exit_codes_and_bad_requests(session):
    Path("plain").write_text("")
    codes = [session.exec(line).exit_code for line in (["./plain"], ["./none"], "kill -TERM $$", "kill 0")]
    assert codes == [126, 127, 143, 143]
    with pytest.raises(evalcell.IoError, match="ENOENT.*none"):
        session.exec(["true"], cwd="none")
    for bad in ({"argv": []}, {"argv": ["a\0"]}, {"argv": ["a"], "command": "b"}, {"command": "a", "env": {"=": ""}}):
        with pytest.raises(evalcell.InvalidParamsError):
            session.exec(**bad)


def test_a_long_shell_command_and_binary_input_arrive_whole(session):
    text = "é" * 300_000
    assert session.exec(f"wc -c <<'END'\n{text}\nEND\necho $#").stdout.split() == ["600001", "0"]
    assert session.exec(["od", "-An", "-tu1"], stdin=b"\0\xff").stdout.split() == ["0", "255"]
    assert session.exec(["true"], stdin="x" * 1_000_000).status == "ok"


def test_a_command_has_the_sessions_environment_bounds_redaction_and_memory_limit(monkeypatch):
    monkeypatch.setenv("MY_KEY", "madeup")
    limits = {"max_stdout_bytes": 1000, "max_memory_bytes": 100 << 20}
    with evalcell.Session(sandbox={}, env={"A": "hidden-word"}, redact=["hidden-word"], **limits) as session:
        assert session.exec("echo $A $MY_KEY").stdout == "[redacted]\n"
        assert session.exec("seq 100000").omitted.stdout > 500_000
        hog = session.exec(["python3", "-c", "import time; x = b'x' * (300 << 20); time.sleep(600)"])
        assert (hog.status, "max_memory_bytes" in hog.notes[0]) == ("limit", True)
        assert session.exec(["true"]).status == "ok"


def test_an_undo_takes_a_command_back_and_an_export_has_it(program):
    Path("data").write_text("work")
    with evalcell.Session(history=5, sandbox={}) as session:
        session.eval("x = 1")
        assert session.exec(["rm", "data"]).files.removed == ["data"]
        undone = session.undo()
        assert (undone.undone[0].kernel, Path("data").read_text(), session.get("x")) == ("exec", "work", 1)
        session.exec('cat > "$NAME"', env={"NAME": "it's"}, stdin="$(text)")
        session.eval("assert input() == 'given'", stdin="given")
        session.export("all.md")
    os.remove("it's")
    subprocess.run([program, "run", "all.md"], check=True, timeout=60)
    assert Path("it's").read_text() == "$(text)"


def test_an_undo_waits_for_a_running_command():
    with evalcell.Session(history=5) as session, ThreadPoolExecutor() as pool:
        running = pool.submit(session.exec, "echo a > first; sleep 0.5; echo b > second")
        wait_for("first")
        assert session.undo().files == ["first", "second"]
        assert running.result().status == "ok"


def test_a_fork_with_files_runs_commands_in_its_copy():
    with evalcell.Session(sandbox={}) as session, session.fork(files=True) as fork:
        fork.write_file("a", "copy")
        assert fork.exec(f"cat a; echo x > {Path.cwd()}/b").stdout == "copy"
        assert os.listdir() == []


def test_a_fork_with_files_has_a_history_and_a_private_fork_has_one_tmp():
    Path("a").touch()
    with evalcell.Session(sandbox={}, history=5) as session:
        session.eval("x = 1")
        with session.fork(files=True) as fork:
            fork.exec("rm a")
            assert fork.undo().files == ["a"]
        with session.fork(private=True) as fork:
            if fork.eval("open('/tmp/note', 'w').write('cell')").status == "ok":
                assert fork.read_file("/tmp/note") == b"cell"


def test_requests_sent_at_once_do_not_overtake_a_write(program):
    parts = [("write_file", {"path": "p", "base64": "YQ==", "append": n > 0}) for n in range(20)]
    reads = [("eval", {"lang": "bash", "code": "wc -c < p"}), ("exec", {"command": "wc -c < p"})]
    for last, expected in ((reads, ["20\n"] * 2), ([("close", {})], [])):
        lines = [json.dumps({"id": n, "method": m, "params": p}) for n, (m, p) in enumerate([*parts, *last])]
        ran = subprocess.run([program, "serve", "--sandbox"], input="\n".join(lines), text=True, capture_output=True)
        results = [json.loads(line)["result"] for line in ran.stdout.splitlines()]
        assert ([each["stdout"] for each in results if each], Path("p").read_text()) == (expected, "a" * 20)


def test_an_undo_leaves_a_write_that_came_meanwhile_and_tells_of_steps_that_overlapped():
    with evalcell.Session(history=5) as session, ThreadPoolExecutor() as pool:
        running = pool.submit(session.exec, "echo a > first; until [ -e go ]; do sleep 0.01; done")
        wait_for("first")
        session.write_file("new/keep", "mine")
        session.exec("touch go")
        running.result()
        assert "at the same time" in session.undo().not_undone[0]
        session.undo()
        assert [str(path) for path in Path().rglob("*")] == ["new", "new/keep"]


def test_file_calls_see_what_a_cell_sees(system):
    subprocess.run(["git", "init", "-q"], check=True)
    with evalcell.Session(sandbox={}) as session:
        path = session.eval("import tempfile; f = tempfile.mktemp(); open(f, 'w').write('own'); f").value.json
        assert session.read_file(path) == b"own"
        for path in (".git/hooks/pre-commit", ".mcp.json", "/etc/evalcell-test"):
            with pytest.raises(evalcell.IoError, match="EACCES|EROFS"):
                session.write_file(path, "x")
            assert not Path(path).exists()
        session.exec("echo x > .git/hooks/pre-commit; mkdir .vscode; echo x > .vscode/tasks.json")
        assert not Path(".git/hooks/pre-commit").exists() and not Path(".vscode/tasks.json").exists()


def test_file_calls_name_their_errors_and_never_wait(session):
    os.mkfifo("pipe")
    Path("file").write_text("abc")
    for path, number in {
        "pipe": errno.EINVAL,
        "/dev/zero": errno.EINVAL,
        ".": errno.EISDIR,
        "file/a": errno.ENOTDIR,
    }.items():
        for call in (session.read_file, lambda path: session.write_file(path, b"")):
            with pytest.raises(evalcell.IoError) as raised:
                call(path)
            assert raised.value.errno == number
    assert session.read_file("file", max_bytes=3) == b"abc"
    with pytest.raises(evalcell.IoError, match="EFBIG"):
        session.read_file("file", max_bytes=2)


def test_a_large_file_crosses_without_filling_the_server():
    data = os.urandom(1 << 20) * 100
    with evalcell.Server() as server, evalcell.Session(server=server) as session:
        session.write_file("large", data)
        assert session.read_file("large") == data
        status = Path(f"/proc/{server._transport.process.pid}/status").read_text()
        assert int(status.split("VmHWM:")[1].split()[0]) << 10 < len(data)


def test_a_cells_input_reaches_children_and_a_debugger_and_does_not_outlast_a_crash():
    with evalcell.Session(checkpoint=True) as session:
        assert session.eval("import os; os.system('cat');", stdin="é\n").stdout == "é\n"
        assert "(Pdb) 42" in session.eval("x = 42\nbreakpoint()\nx;", stdin="p x\nc\n").stdout
        assert session.eval("os._exit(1)", stdin="left\n").state == "rolled_back"
        assert session.eval("import sys; sys.stdin.read()").value.json == ""
        assert session.eval("input(); sys.stdin.close()", stdin="a\nb\n").status == "ok"
        assert session.eval("input()", stdin="c").value.json == "c"
        assert [session.eval("read a; echo $a", "bash", stdin=text).stdout for text in ("1\n2\n", None)] == [
            "1\n",
            "\n",
        ]
        with pytest.raises(evalcell.UnsupportedError):
            session.eval("1", "js", stdin="")


@pytest.mark.parametrize("named", [[], ["--session", "work"]])
def test_the_command_line(program, named, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("EVALCELL_SESSIONS_DIR", str(tmp_path_factory.mktemp("sessions")))
    data = bytes(range(256)) * 20_000

    def run(command, *args, stdin=b""):
        return subprocess.run([program, command, *named, *args], input=stdin, capture_output=True, timeout=60)

    try:
        ran = run("exec", "--", "sh", "-c", "cat; echo e >&2; exit 7", stdin=b"in")
        assert (ran.returncode, ran.stdout, ran.stderr) == (7, b"in", b"e\n")
        assert run("exec", "--timeout", "100ms", "--", "sleep", "600").returncode == 124
        assert run("write-file", "a/b", stdin=data).returncode == 0
        assert run("read-file", "a/b").stdout == data
        assert b"ENOENT" in run("read-file", "none").stderr
        if not named:
            assert run("exec", "cat", "a/b").stdout == data
        assert run("exec", "touch", "../outside").returncode == 1
    finally:
        subprocess.run([program, "sessions", "close", "work"], capture_output=True)
