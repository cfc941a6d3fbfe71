"""`sandbox.install`, with real installers, against an index that the test serves on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hosts import Mcp
from indexes import PASSWORD, TOKEN, private_index, wheel

from evalcell import Session

BASE = os.path.realpath(sys.executable)
PROJECT = """[project]
name = "app"
version = "1"
dependencies = ["tree"]
[build-system]
requires = ["backend"]
build-backend = "backend"
"""


@pytest.fixture
def index(home):
    with private_index(home) as index:
        yield index


def open_session(python=BASE, sandbox=None, **options):
    kernels = {"python": {"command": [python]}}
    return Session(cwd="work", sandbox=sandbox or {"install": True}, kernels=kernels, timeout_ms=0, **options)


def run(session, code, lang="python"):
    outcome = session.eval(code, lang=lang, render=True)
    assert outcome.status == "ok", outcome.rendered
    return outcome.value.json if outcome.value else outcome.stdout


def write(files):
    for name, text in files.items():
        Path("work", name).parent.mkdir(parents=True, exist_ok=True)
        Path("work", name).write_text(text)


def test_a_coding_agents_day(index, home, program, system):
    Path(home, ".gitconfig").write_text("[user]\nname = Test Author\nemail = author@example.com\n")
    subprocess.run(["git", "init", "-q", "work"], check=True)
    server = "require('http').createServer((_, reply) => reply.end(`${require('seven')}`))"
    write({
        "pyproject.toml": PROJECT,
        "src/app.py": "from leaf import version",
        "test_app.py": "import app, unittest\nclass T(unittest.TestCase):\n  def test(self): assert app.version == 2",
        "package.json": json.dumps({"dependencies": {"seven": "1"}, "scripts": {"test": "node check.js"}}),
        "check.js": "require('assert').equal(require('seven'), 7)",
        "server.js": server + ".listen(0, function () { console.log(`${this.address().port}`) })",
        ".gitignore": "node_modules\n__pycache__\nport\n",
    })  # fmt: skip
    with Mcp(program, "--allow-install", "--cwd", "work", "--state-dir", "state") as agent:

        def bash(code):
            return agent.eval("bash", code, wait_ms=600_000)

        assert "Ran 1 test" in bash("pip install -q -e . && python -m unittest")
        assert agent.eval("python", "import app; app.version") == "2\n[ok]"
        assert "sandbox" not in bash("npm install && npm test")
        served = bash("node server.js >port & until [ -s port ]; do sleep 0.05; done; curl -sS localhost:$(<port)")
        assert served == "7\n[Files added: port]"
        url = f"http://localhost:{int(Path('work/port').read_text())}"
        assert agent.eval("node", f"Number(await (await fetch('{url}')).text())") == "7\n[ok]"
        assert urllib.request.urlopen(url).read() == b"7"
        committed = bash("git add -A && git commit -qm one && git show --format=%an --name-only")
    assert "Test Author" in committed
    assert ".venv" not in committed
    assert set(re.findall(r"https?://[^/]+", Path("work/package-lock.json").read_text())) == {index.files.url}
    assert {method for method, _, _ in index.asked} == {"GET"}
    assert {login for _, _, login in index.files.asked} == {None}


@pytest.mark.parametrize(
    "command",
    [
        "pip install -r requirements.txt",
        "python3 -m pip install --no-cache-dir tree",
        "uv pip install -r requirements.txt",
        "uv pip install --system tree",
        "pip install --user tree",
        "uv sync",
    ],
)
def test_what_any_installer_adds_is_in_every_kernel(index, command):
    write({"requirements.txt": "tree\n", "pyproject.toml": PROJECT})
    with open_session() as session:
        run(session, "1")
        assert run(session, f"python3 -c pass; {command} >&2 && python3 -c 'import tree; print(1)'", "bash") == "1\n"
        assert run(session, "import leaf; leaf.version") == 2
        child = "require('child_process').execSync(`python -c 'import leaf; print(leaf.version)'`) * 1"
        assert run(session, child, "node") == 2
    assert not any(PASSWORD in file.read_text() for file in Path("work").glob("*.lock"))


def test_the_users_pytest_sees_what_was_installed(index):
    write({"test_one.py": "import leaf\ndef test(): assert leaf.version == 2"})
    with open_session(sys.executable) as session:
        assert "1 passed" in run(session, "pip install -q leaf && pytest -q", "bash")


def test_npm_installs_globally_into_the_sandboxs_home(index):
    with open_session() as session:
        assert "seven" in run(session, "npm install -g seven && ls ~/.local/lib/node_modules", "bash")


def test_bun_installs(index):
    write({"package.json": "{}"})
    with open_session() as session:
        run(session, "!bun add seven")
        assert run(session, "require('seven')", "bun") == 7


@pytest.mark.parametrize("sandbox", [{"install": True}, {"network": True}])
def test_no_credential_enters_and_nothing_is_uploaded(index, home, monkeypatch, sandbox):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"https://user:{PASSWORD}@localhost:{index.port}/more/")
    monkeypatch.setenv("HTTPS_PROXY", f"http://user:{PASSWORD}@localhost:{index.homepage.port}")
    with open_session(sandbox=sandbox) as session:
        run(session, "pip install -q leaf", "bash")
        look = f"env; pip config list; npm config ls -l; cat $NPM_CONFIG_USERCONFIG {home}/.npmrc {home}/.config/*/*"
        seen = run(session, f"{look}; curl -sSi {index.url}/simple/leaf/; curl -sSd x {index.url}/upload", "bash")
        assert "leaf-2" in seen
        assert PASSWORD not in seen
        assert TOKEN not in seen
        run(session, f"curl -sS {index.url}/npm/-/npm/v1/tokens", "bash")
        assert index.asked[-1] == ("GET", "/npm/-/npm/v1/tokens", None)
    posts = [login for method, _, login in index.asked if method == "POST"]
    assert posts == ([None] if "network" in sandbox else [])


def test_a_link_that_is_no_file_and_a_cells_own_settings_open_nothing(index):
    with open_session() as session:
        run(session, "pip install -q leaf && echo {} >package.json && npm install seven", "bash")
        for command in ("curl -sS", "pip install --retries 0 tree --index-url"):
            refused = session.eval(f"{command} {index.homepage.url}/", lang="bash")
            assert f"--allow-host localhost:{index.homepage.port}" in refused.error.hint
    assert index.homepage.asked == []


@pytest.mark.parametrize("python", [BASE, sys.executable])
def test_packages_go_to_a_new_environment_and_last(index, python):
    with open_session(python, checkpoint=True) as session:
        run(session, "keep = 1\n%pip install -q tree 'leaf<2'")
        assert run(session, "import tree, leaf; [keep, leaf.version]") == [1, 1]
        assert "/work/.venv/" in run(session, "leaf.__file__")
        assert "tree" in run(session, "%pip list")
        assert run(session, "!python -c 'import tree; print(tree.version)'") == "1\n"
        run(session, "%pip uninstall -y tree")
        run(session, "!pip install --upgrade leaf 2>&1 | tail -1")
        session.reset()
        assert run(session, "import leaf; leaf.version") == 2


def test_a_package_can_be_imported_in_the_cell_that_installs_it(index):
    code = "import subprocess, sys; subprocess.run([sys.executable, '-m', 'pip', 'install', 'leaf'], check=True)"
    with open_session() as session:
        assert run(session, f"{code}\nimport leaf; leaf.version") == 2


def test_a_sandboxs_environment_runs_outside_only_when_told_to(index, program, monkeypatch, capfd):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.defpath)

    def printed(code, *flags, lang="python"):
        return subprocess.check_output([program, "eval", "--cwd", "work", "--lang", lang, *flags, code], text=True)

    assert printed("%pip install leaf\n!python -c 'import leaf, pytest; print(1)'", "--allow-install").endswith("\n1\n")
    for flags in (["--allow-install"], ["--sandbox"], ["--python", "work/.venv/bin/python"]):
        assert printed("import leaf, pytest; print(leaf.version)", *flags) == "2\n"
    with pytest.raises(subprocess.CalledProcessError):
        printed("1")
    assert "--python" in capfd.readouterr().err
    assert ".venv" not in printed("echo $PATH", lang="bash")
    shutil.rmtree("work/.venv")
    subprocess.run([BASE, "-m", "venv", "--without-pip", "work/.venv"], check=True)
    assert ".venv" in printed("import sys; sys.prefix")


def test_a_python_that_refuses_packages_gets_an_environment_with_no_sandbox(index):
    library = Path(os.__file__).parent
    own = Path("managed/lib", library.name)
    own.mkdir(parents=True)
    for entry in library.iterdir():
        if entry.name != "EXTERNALLY-MANAGED":
            (own / entry.name).symlink_to(entry)
    (own / "EXTERNALLY-MANAGED").write_text("[externally-managed]\n")
    Path("managed/bin").mkdir()
    python = os.path.abspath(shutil.copy(BASE, "managed/bin/python3"))
    with Session(cwd="work", kernels={"python": {"command": [python]}}, timeout_ms=0) as session:
        assert "/work/.venv/" in run(session, "%pip install -q leaf\nimport leaf; leaf.__file__")
    assert Path("work/.venv/.gitignore").read_text() == "*\n"
    with Session(cwd="work", kernels={"python": {"command": ["python3"]}}) as session:
        assert run(session, "python -c 'import leaf; print(leaf.version)'", "bash") == "2\n"


def test_the_projects_own_environment_is_used(index):
    subprocess.run([BASE, "-m", "venv", "--without-pip", "--copies", "work/env"], check=True)
    with open_session(os.path.abspath("work/env/bin/python3")) as session:
        assert "/work/env/" in run(session, "%pip install leaf\nimport leaf; leaf.__file__")
    assert not Path("work/.venv").exists()


def test_a_cancel_ends_the_download_and_keeps_the_variables(index):
    with open_session() as session:
        canceller = threading.Thread(target=lambda: index.is_stuck.wait(60) and session.cancel())
        canceller.start()
        stopped = session.eval("keep = 1\n%pip install stuck")
        canceller.join()
        assert (stopped.status, stopped.state) == ("cancelled", "kept")
        assert run(session, "%pip install leaf\nkeep") == 1


def test_forks_and_other_sessions_get_what_was_installed(index):
    Path("work/own").mkdir()
    with open_session() as session, open_session() as other, ThreadPoolExecutor() as threads:
        run(session, "1")
        with session.fork() as earlier:
            list(threads.map(lambda each: run(each, "%pip install tree"), [session, other]))
            assert run(earlier, "import leaf; leaf.version") == 2
        with session.fork(private=True, cwd="work/own") as private:
            assert run(private, "import tree; tree.version") == 1
            assert "/own/.venv/" in run(private, "%pip install backend\nimport backend; backend.__file__")
            private.reset()
            assert run(private, "import leaf; leaf.version") == 2


def test_a_named_session_uses_the_settings_file_of_its_command(home, program):
    name, data = wheel("leaf", 2)
    Path("wheels").mkdir()
    Path("wheels", name).write_bytes(data)
    Path("pip").mkdir()
    Path("pip/pip.conf").write_text(f"[global]\nno-index = yes\nfind-links =\n  {Path('wheels').resolve()}\n")
    env = {"PATH": os.defpath, "XDG_CONFIG_HOME": os.getcwd(), "EVALCELL_SESSIONS_DIR": os.path.abspath("sessions")}
    env["EVALCELL_SESSIONS_IDLE_MS"] = "5000"
    flags = ["--session", "a", "--allow-install", "--cwd", "work", "--python", BASE, "--lang", "python"]
    said = subprocess.check_output([program, "eval", *flags, "%pip install leaf"], env=env, text=True)
    subprocess.run([program, "sessions", "close", "a"], env=env, check=True)
    assert "leaf-2" in said
