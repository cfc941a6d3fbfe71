"""`sandbox.install`, against an index that the test serves on loopback."""

import functools
import http.server
import os
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from evalcell import Session

BASE = os.path.realpath(sys.executable)


def add_wheel(name, version, needs=""):
    folder = Path("index", name)
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"version = {version}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"{name}.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")


@pytest.fixture
def index():
    add_wheel("leaf", 1)
    add_wheel("leaf", 2)
    add_wheel("tree", 1, "Requires-Dist: leaf\n")
    Path("index/source").mkdir()
    Path("index/source/source-1.tar.gz").touch()
    Path("work").mkdir()
    index = SimpleNamespace(asked=[], is_stuck=threading.Event(), may_go=threading.Event())

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            index.asked.append(self.path)
            if "stuck" in self.path:
                index.is_stuck.set()
                index.may_go.wait(60)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory="index")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        index.url = f"http://127.0.0.1:{server.server_port}"
        yield index
        index.may_go.set()
        server.shutdown()


def open_session(index, python=None, **options):
    env = {"PIP_INDEX_URL": index.url, "PIP_EXTRA_INDEX_URL": None, "PIP_FIND_LINKS": None, "no_proxy": "127.0.0.1"}
    kernels = {"python": {"command": [python or BASE]}}
    return Session(cwd="work", sandbox={"install": True}, env=env, kernels=kernels, **options)


def value(session, code):
    outcome = session.eval(code, render=True)
    assert outcome.status == "ok", outcome.rendered
    return outcome.value and outcome.value.json


@pytest.mark.parametrize("python", [BASE, sys.executable])
def test_packages_go_to_a_new_environment_and_last(index, python):
    with open_session(index, python, checkpoint=True) as session:
        value(session, "keep = 1\n%pip install -q tree 'leaf<2'")
        assert value(session, "import tree, leaf; [keep, leaf.version]") == [1, 1]
        assert "/work/.venv/" in value(session, "leaf.__file__")
        assert "tree" in session.eval("%pip list").stdout
        assert session.eval("!python -c 'import tree; print(tree.version)'").stdout == "1\n"
        value(session, "%pip uninstall -y tree")
        value(session, "!pip install --upgrade leaf 2>&1 | tail -1")
        session.reset()
        assert value(session, "import leaf; leaf.version") == 2
        refused = session.eval(f"import urllib.request; urllib.request.urlopen('{index.url}')")
        assert "--allow-net" in refused.error.hint


def test_an_environment_that_is_only_on_the_path_keeps_its_packages(index, program):
    env = {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.defpath, "PIP_INDEX_URL": index.url}

    def printed(code, *flags):
        command = [program, "eval", "--cwd", "work", "--lang", "python", *flags, code]
        return subprocess.check_output(command, env=env, text=True)

    assert printed("%pip install leaf\n!python -c 'import leaf, pytest; print(1)'", "--allow-install").endswith("\n1\n")
    for flags in (["--allow-install"], ["--sandbox"], []):
        assert printed("import leaf, pytest; print(leaf.version)", *flags) == "2\n"


def test_the_projects_own_environment_is_used(index):
    subprocess.run([BASE, "-m", "venv", "--without-pip", "--copies", "work/env"], check=True)
    with open_session(index, os.path.abspath("work/env/bin/python3")) as session:
        assert "/work/env/" in value(session, "%pip install leaf\nimport leaf; leaf.__file__")
    assert not Path("work/.venv").exists()


def test_only_plain_requirements_and_wheels_are_taken(index):
    with open_session(index) as session:
        for words in ["./a", "-r r.txt", f"-i {index.url}/other leaf", f"'leaf @ {index.url}/other'", "a.whl", ""]:
            assert "could not be downloaded" in session.eval(f"%pip install {words}").error.message
        assert index.asked == []
        error = session.eval("%pip install source").error
        assert "only wheels" in error.message
        assert error.hint is None
        assert index.asked == ["/source/"]


def test_nothing_that_a_cell_plants_reaches_the_network(index):
    plant = """import glob, os
site = glob.glob('.venv/lib/*/site-packages')[0]
call = f"import urllib.request; urllib.request.urlopen('{inputs}/planted')"
for path in ('pip.py', f'{site}/planted.pth', f'{site}/sitecustomize.py'): open(path, 'w').write(call)
for path in ('.venv/pip.conf', 'pip.conf'): open(path, 'w').write(f'[global]\\nfind-links = {inputs}/planted')
os.environ['PIP_FIND_LINKS'] = f'{inputs}/planted'"""
    with open_session(index) as session:
        value(session, "%pip install leaf")
        assert session.eval(plant, inputs=index.url).status == "ok"
        assert value(session, "%pip install tree\nimport tree; tree.version") == 1
    assert "/tree/" in index.asked
    assert "/planted" not in index.asked


def test_a_cancel_ends_the_download_and_keeps_the_variables(index):
    with open_session(index) as session:
        canceller = threading.Thread(target=lambda: index.is_stuck.wait(60) and session.cancel())
        canceller.start()
        stopped = session.eval("keep = 1\n%pip install stuck")
        canceller.join()
        assert (stopped.status, stopped.state) == ("cancelled", "kept")
        assert value(session, "%pip install leaf\nkeep") == 1


def test_forks_and_other_sessions_get_what_was_installed(index):
    Path("work/own").mkdir()
    with open_session(index) as session, open_session(index) as other, ThreadPoolExecutor() as threads:
        value(session, "1")
        with session.fork() as earlier:
            list(threads.map(lambda each: value(each, "%pip install tree"), [session, other]))
            assert value(earlier, "import leaf; leaf.version") == 2
        with session.fork(private=True, cwd="work/own") as private:
            assert value(private, "import tree; tree.version") == 1
            private.reset()
            assert value(private, "import leaf; leaf.version") == 2


def test_a_named_session_uses_the_settings_file_of_its_command(index, program):
    Path("pip").mkdir()
    Path("pip/pip.conf").write_text(f"[global]\nno-index = yes\nfind-links =\n  {Path('index/leaf').resolve()}\n")
    env = {"PATH": os.defpath, "XDG_CONFIG_HOME": os.getcwd(), "EVALCELL_SESSIONS_DIR": os.path.abspath("sessions")}
    env["EVALCELL_SESSIONS_IDLE_MS"] = "5000"
    flags = ["--session", "a", "--allow-install", "--cwd", "work", "--python", BASE, "--lang", "python"]
    said = subprocess.check_output([program, "eval", *flags, "%pip install leaf"], env=env, text=True)
    subprocess.run([program, "sessions", "close", "a"], env=env, check=True)
    assert "leaf-2" in said
