"""The user's tools in a sandbox, what a cell can leave behind, and the commands' defaults."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from hosts import Mcp, eventually

from evalcell import Session

pytestmark = pytest.mark.usefixtures("home")
USERS_HOME = str(Path.home())
AUTHOR = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]


def git(*words):
    subprocess.run(["git", *AUTHOR, *words], check=True)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        Path(name).chmod(0o755 if text.startswith("#!") else 0o644)


def contents(*folders):
    files = [file for folder in folders for file in [Path(folder), *Path(folder).rglob("*")] if file.is_file()]
    return {file: (file.read_bytes(), file.stat().st_mode) for file in files if file.suffix != ".sample"}


def sandboxed(cwd="work", **sandbox):
    return Session(cwd=cwd, sandbox=sandbox, checkpoint=True)


def bash(session, code):
    return session.eval(code, lang="bash", render=True)


def test_a_cell_leaves_nothing_that_runs_outside(system):
    git("init", "-q", "work")
    write({"work/.git/hooks/pre-push": "#!/bin/sh", "work/.vscode/tasks.json": "{}", "work/.mcp.json": "{}"})
    places = [f"work/{name}" for name in (".git/hooks", ".git/config", ".git/commondir", ".vscode", ".mcp.json")]
    git("init", "-q", "work/vendor/part")
    places += ["work/.claude/settings.json", "work/.cursor/mcp.json", "work/vendor/part/.git/hooks", "work/HEAD"]
    before = contents(*places)
    with sandboxed() as session:
        for code in [
            "echo x >.git/hooks/pre-commit",
            "echo x >>.git/hooks/pre-push",
            "chmod -x .git/hooks/pre-push",
            "git config core.fsmonitor x",
            "echo ../other >.git/commondir",
            "echo x >vendor/part/.git/hooks/pre-commit",
            "cp .git/HEAD .",
            "{ sleep 0.1; echo x; } >>.mcp.json",
            "ln -s .mcp.json alias; echo x >>alias",
            "rm .mcp.json",
            "echo x >new && mv new .mcp.json",
            "echo x >.vscode/settings.json",
            "mkdir .claude; echo x >.claude/settings.json",
            "mkdir other; echo x >other/mcp.json; ln -s other .cursor",
            "mv .git/hooks old && mkdir .git/hooks && echo x >.git/hooks/pre-commit",
        ]:
            assert "--allow-write" in bash(session, code).rendered, code
            assert contents(*places) == before, code
        plant = "import os\ntry: open('.git/hooks/post-merge', 'w').write('x')\nfinally: os.abort()"
        assert session.eval(plant).state == "rolled_back"
        with session.fork() as fork:
            fork.eval(plant)
        assert contents(*places) == before
        late = "until [ -e go ]; do sleep 0.01; done; echo x >.git/hooks/late; echo x >.claude/settings.json; : >done"
        bash(session, f"{{ {late}; sleep 600; }} &")
        Path("work/go").touch()
        eventually(Path("work/done").exists)
    assert contents(*places) == before
    assert b"x\n" in [content for content, _ in contents("work/.evalcell-rejected").values()]


def test_the_users_own_edits_stay(system):
    git("init", "-q", "work")
    write({"work/.mcp.json": "{}"})
    with Session(cwd="work", sandbox={}, state_dir="state") as session:
        bash(session, "while sleep 0.01; do echo request; : >cache-$((++count)); done >log &")
        for turn in range(3):
            for lang in ("python", "node", "bash"):
                assert session.eval("1" if lang != "bash" else ":", lang=lang).notes == []
            write({"work/new": f"{turn}", "work/.claude/settings.local.json": f"{turn}"})
            write({"work/.git/hooks/pre-commit": f"#!/bin/sh\n# {turn}"})
            os.replace("work/new", "work/.mcp.json")
            git("-C", "work", "config", "alias.turn", f"{turn}")
    assert Path("work/.mcp.json").read_text() == Path("work/.claude/settings.local.json").read_text() == "2"
    assert "turn = 2" in Path("work/.git/config").read_text()
    assert Path("work/.git/hooks/pre-commit").exists()
    assert not Path("work/.evalcell-rejected").exists()


def test_a_file_that_was_prepared_earlier_or_is_written_later_is_put_back(system):
    write({"work/prepared": "x"})
    time.sleep(0.05)
    with sandboxed() as session:
        assert ".mcp.json" in bash(session, "mv prepared .mcp.json").notes[0]
        assert not Path("work/.mcp.json").exists()
        write({"work/.mcp.json": "{}"})
        bash(session, "exec 7>>.mcp.json")
        assert ".mcp.json" in bash(session, "echo x >&7").notes[0]
    assert Path("work/.mcp.json").read_text() == "{}"


def test_a_cell_can_begin_a_repository_and_change_what_the_user_names(system):
    with sandboxed() as session:
        begun = bash(session, "git init -qb main && git config user.name A && git remote add o https://example.test/a")
        assert (begun.status, begun.notes) == ("ok", [])
    with sandboxed(write=["work/.git/hooks"]) as session:
        assert bash(session, "echo x >.git/hooks/pre-commit; git remote").stdout == "o\n"
        assert "--allow-write" in bash(session, "git config core.pager x").rendered
    assert Path("work/.git/hooks/pre-commit").exists()
    assert "pager" not in Path("work/.git/config").read_text()


def test_a_file_outside_keeps_its_mode_times_and_attributes(system):
    write({"outside": "x", "readable": "x", "work/own/inside": "x", "work/parents": "x"})
    os.symlink("../outside", "work/link")
    before = [os.stat(name) for name in ("outside", "readable", "work/parents")]
    changes = ["chmod(p, 0o777)", "utime(p, (1, 1))", "chown(p, -1, os.getgid())", "setxattr(p, 'user.a', b'')"]
    with sandboxed(read=["readable"]) as session:
        session.eval("import os; held = os.open('../readable', os.O_RDONLY)")
        assert session.eval("os.abort()").state == "rolled_back"
        with session.fork(private=True, cwd="work/own") as private:
            places = ["'../outside'", "'link'", "held", "f'/proc/self/fd/{held}'", "'/proc/self/cwd/../outside'"]
            for each, place in [*((session, place) for place in places), (private, "'../parents'")]:
                for change in changes:
                    assert each.eval(f"p = {place}; os.{change}").status == "error", (place, change)
            inside = private.eval("p = 'inside'; os.chmod(p, 0o700); os.utime(p, ns=(1, 2))")
            assert inside.status == "ok"
        assert session.eval("os.utime('link', (3, 4), follow_symlinks=False)").status == "ok"
        assert session.eval("os.chmod('missing', 0)").error.name == "FileNotFoundError"
    assert [os.stat(name)[:7] + os.stat(name)[8:] for name in ("outside", "readable", "work/parents")] == [
        old[:7] + old[8:] for old in before
    ]
    assert (os.stat("work/own/inside").st_mode & 0o777, os.stat("work/own/inside").st_mtime_ns) == (0o700, 2)
    assert os.lstat("work/link").st_mtime == 4


def test_git_has_the_users_rules_and_none_of_their_keys(home):
    git("init", "-q", "work")
    settings = '[include]\npath = more\n[core]\nexcludesFile = ~/ignored\n[http]\nextraHeader = "key: made-up"\n'
    write(
        {home / ".gitconfig": settings, home / "more": '[user]\nname = "A \\"B\\" #C"\n', home / "ignored": "notes\n"}
    )
    write({"work/notes": "mine", "work/junk": ""})
    with sandboxed() as session:
        assert bash(session, "git clean -fq; git config user.name; ls").stdout == 'A "B" #C\nnotes\n'
        assert "made-up" not in bash(session, f"git config --list; cat {home}/.gitconfig").stdout


def test_a_worktree_opens_only_a_repository_that_confirms_it(system):
    git("init", "-q", "repo")
    git("-C", "repo", "commit", "-qm", "one", "--allow-empty")
    git("-C", "repo", "worktree", "add", "-q", "../tree")
    with sandboxed("tree") as session:
        made = bash(session, f"touch a; git add a; git {' '.join(AUTHOR)} commit -qm two; git log --format=%s")
        assert (made.stdout, made.stderr) == ("two\none\n", "")
        bash(session, "echo x >../repo/.git/hooks/pre-commit; echo 'gitdir: other' >.git")
    assert not Path("repo/.git/hooks/pre-commit").exists()
    assert "worktrees" in Path("tree/.git").read_text()
    shutil.copy("tree/.git", "work")
    with sandboxed() as session:
        assert bash(session, "cat ../repo/.git/HEAD").status == "error"
    Path("repo/inner").mkdir()
    with sandboxed("repo/inner") as session:
        assert f"--allow-write {os.path.abspath('repo')} " in bash(session, "git status").rendered


def test_programs_on_the_path_run_without_what_lies_beside_them(home, monkeypatch):
    tool = home / ".local/share/tools/one"
    write({
        home / ".kit/bin/kit": '#!/bin/sh\ncat "${0%/*}/../lib/data"',
        home / ".kit/lib/data": "kit ",
        home / ".kit/credentials.toml": "made-up",
        tool / "bin/one": f"#!/bin/sh\ncat {tool}/lib/data",
        tool / "lib/data": "one",
        home / ".local/share/keys": "made-up",
        home / ".netrc": "made-up",
    })  # fmt: skip
    Path(home, ".local/bin").mkdir()
    Path(home, ".local/bin/one").symlink_to(tool / "bin/one")
    monkeypatch.setenv("PATH", f"{home}/.kit/bin:{home}/.local/bin:{home}:{os.defpath}")
    with sandboxed() as session:
        said = bash(session, f"kit; one; cat {home}/.kit/credentials.toml {home}/.local/share/keys {home}/.netrc")
        assert said.stdout == "kit one"


def test_tmp_is_the_sessions_own_and_outlives_a_restart():
    name = f"/tmp/evalcell-test-{os.getpid()}"
    with Session(cwd="work", sandbox={}, state_dir="state") as session, sandboxed() as other:
        assert bash(session, f"echo -n mine >{name}").status == "ok"
        assert session.eval(f"open('{name}').read()").value.json == "mine"
        assert other.eval(f"open('{name}')").error.name == "FileNotFoundError"
        assert not os.path.exists(name)
        with tempfile.NamedTemporaryFile(dir="/tmp") as machines:
            assert "--allow-read" in session.eval(f"open('{machines.name}')").error.hint
    with Session(cwd="work", sandbox={}, state_dir="state") as session:
        assert session.eval(f"open('{name}').read()").value.json == "mine"


def test_a_child_has_process_pools_and_terminals():
    pool = "import multiprocessing as mp\nif __name__ == '__main__': print(mp.Pool(2).map(abs, [-1, -2]))"
    write({"work/pool.py": pool})
    with sandboxed() as session:
        assert bash(session, "python3 pool.py").stdout == "[1, 2]\n"
        assert session.eval("import os; os.ttyname(os.openpty()[1])").value.json == "/dev/pts/0"


def test_the_users_cargo_builds_a_program(monkeypatch):
    monkeypatch.setenv("HOME", USERS_HOME)
    with sandboxed() as session:
        assert bash(session, "cargo init -q --name a && cargo run -q").stdout == "Hello, world!\n"


def test_with_no_namespace_the_hints_say_what_to_use(monkeypatch):
    monkeypatch.setenv("EVALCELL_NO_NAMESPACE", "1")
    with sandboxed() as session:
        for code, hint in [
            ("open('/tmp/evalcell-test', 'w')", "$TMPDIR"),
            ("from multiprocessing import shared_memory as m; m.SharedMemory(create=True, size=1)", "/dev/shm"),
            ("import pty; pty.openpty()", "Use pipes"),
            ("!python3 -c 'import multiprocessing; multiprocessing.Pool(2)'", "--allow-write /dev/shm"),
        ]:
            assert hint in session.eval(code, render=True).rendered
        pool = (
            "import multiprocessing as mp\nwith mp.get_context('spawn').Pool(2) as p: found = p.map(abs, [-1])\nfound"
        )
        assert session.eval(pool).value.json == [1]


def test_our_own_files_are_out_of_reach(program, monkeypatch):
    servers = json.dumps({"mcpServers": {"a": {"command": "true", "disabled": True, "env": {"KEY": "made-up"}}}})
    write({"work/in/servers.json": servers, "work/evalcell.toml": "sandbox = true"})
    before = contents("work")
    command = [program, "eval", "--cwd", "work", "--config", "work/evalcell.toml", "--lang", "bash"]
    code = "cat in/servers.json evalcell.toml; mv in out; rm -f in/servers.json; echo 'sandbox = false' >evalcell.toml"
    assert subprocess.run([*command, "--mcp-config", "work/in/servers.json", code], capture_output=True).stdout == b""
    assert contents("work") == before
    monkeypatch.setenv("EVALCELL_NO_NAMESPACE", "1")
    refused = subprocess.run([*command, "--mcp-config", "work/in/servers.json", code], capture_output=True, text=True)
    assert "move it" in refused.stderr
    subprocess.run([*command, "echo 'sandbox = false' >evalcell.toml"], check=True)
    assert Path("work/evalcell.toml").read_text() == "sandbox = true"


def test_mcp_is_confined_unless_told_otherwise_and_keeps_its_earlier_state(program, monkeypatch):
    write({"secret": "made-up"})
    monkeypatch.setenv("MY_KEY", "made-up")
    flags = ["--cwd", "work", "--state-dir", "state"]
    with Mcp(program, *flags, "--no-sandbox", "--no-checkpoint") as agent:
        assert "made-up" in agent.eval("python", "import os; kept = 7; open('../secret').read()")
        agent.leave()
    with Mcp(program, *flags) as agent:
        assert "7" in agent.eval("python", "kept")
        assert "--allow-read" in agent.eval("python", "open('../secret').read()", fails=True)
        assert "made-up" not in agent.eval("python", "dict(os.environ)")


def test_mcp_in_the_home_folder_works_in_one_of_its_own(program, home):
    with Mcp(program, cwd=home) as agent:
        agent.eval("bash", "touch made")
        agent.request("tools/list", {})
        assert f"{home}/.local/share/evalcell/workspace" in agent.process.stdout.readline().decode()
    assert Path(home, ".local/share/evalcell/workspace/made").exists()


def test_mcp_with_no_sandbox_to_be_had_offers_only_quickjs(program, monkeypatch):
    monkeypatch.setenv("EVALCELL_MAX_LANDLOCK", "0")
    with Mcp(program) as agent:
        agent.request("tools/list", {})
        tool = json.loads(agent.process.stdout.readline())["result"]["tools"][0]
        assert tool["inputSchema"]["properties"]["lang"]["enum"] == ["quickjs"]
        assert "Landlock" in tool["description"]
        assert "--no-sandbox" in tool["description"]
        agent.eval("python", "1", fails=True)


def test_the_guards_hold_for_an_ordinary_user(program):
    """Inside a user namespace the tests' user has another id and no rights, even if it is root."""
    git("init", "-q", "work")
    write({"outside": "made-up"})
    code = """id -u; echo x >/tmp/a; cat /tmp/a ../outside; chmod 777 ../outside; echo x >.git/hooks/pre-commit
    python3 -c 'import socket as s; a = s.create_server(("", 0)); s.create_connection(a.getsockname())'"""
    command = ["unshare", "--map-user=1234", "--map-group=1234", program, "eval", "--sandbox", "--cwd", "work"]
    ran = subprocess.run([*command, "--python", sys.executable, "--lang", "bash", code], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "1234\nx\n"), ran.stderr
    assert os.stat("outside").st_mode & 0o777 == 0o644
    assert not Path("work/.git/hooks/pre-commit").exists()
