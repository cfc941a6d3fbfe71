"""A session that starts as a copy of a template is as a new interpreter would be, and shares nothing."""

import asyncio
import os
import py_compile
import re
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import pytest
from hosts import eventually
from mcp import Client, StdioServerParameters

import evalcell

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has templates")

# A copy's keeper is the template's child, and a new kernel's is the server's.
PARENT_OF_KEEPER = "int(open(f'/proc/{__import__(\"os\").getppid()}/stat').read().rpartition(')')[2].split()[1])"
BOXES = pytest.mark.parametrize("sandbox", [None, {}, {"install": True}], ids=["open", "boxed", "installs"])


@pytest.fixture
def python(home, tmp_path):
    """An environment that no sandbox has reached, with this one's packages behind its own."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "more.pth").write_text(sysconfig.get_path("purelib"))
    return packages


@pytest.fixture
def start(python, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    kernels = {"python": {"command": [str(tmp_path / "env/bin/python")]}}
    with evalcell.Server() as server:

        def start(cwd=tmp_path / "work", **options):
            if options.get("sandbox") is not None:
                options["sandbox"] = {"read": [sysconfig.get_path("purelib")], **options["sandbox"]}
            return evalcell.Session(server=server, cwd=cwd, kernels=kernels, **options)

        yield start


def value(session, code):
    outcome = session.eval(code)
    assert outcome.status == "ok", outcome
    return outcome.value and outcome.value.json


def is_copy(session):
    parent = value(session, PARENT_OF_KEEPER)
    return b"evalcell's Python kernel" in Path(f"/proc/{parent}/cmdline").read_bytes()


def warm(start, **options):
    """The first kernel with these options is a new process."""
    for _ in range(2):
        session = start(**options)
        if is_copy(session):
            return session
        session.close()
    pytest.fail("no session came from a template")


def never_warm(start, code, **options):
    values = []
    for _ in range(4):
        with start(**options) as session:
            assert not is_copy(session)
            values.append(value(session, code))
    return values


LOOK = """
import gc, os, resource, signal, site, sys, sysconfig, tempfile, threading, matplotlib, pandas
def own(text):
    for name in ('TMPDIR', 'HOME', 'GIT_CONFIG_SYSTEM'):
        text = text.replace(os.path.dirname(os.environ.get(name, '/none/')), name)
    return text
status = dict(line.split(':', 1) for line in open('/proc/self/status'))
{
    'status': [status[key] for key in 'CapEff CapPrm NoNewPrivs Seccomp Seccomp_filters SigBlk SigIgn Umask'.split()],
    'env': sorted(os.environ),
    'paths': own(repr([
        os.getcwd(), os.environ['PWD'], os.environ['PATH'], sys.path, sys.executable, sys.argv, site.USER_SITE,
        tempfile.gettempdir(), matplotlib.get_cachedir(), sysconfig.get_config_var('userbase'),
    ])),
    'descriptors': len(os.listdir('/proc/self/fd')),
    'modules': [name for name in sys.modules if not name.startswith('_evalcell')],
    'names': sorted(globals()),
    'has_folders': [os.path.isdir(matplotlib.get_configdir()), os.path.isdir(matplotlib.get_cachedir())],
    'backend': matplotlib.get_backend(),
    'sees_all_objects': any(each is pandas.DataFrame for each in gc.get_objects()),
    'more': [threading.active_count(), resource.getrlimit(resource.RLIMIT_NOFILE)],
    'streams': [sys.stdin.read(), sys.stdout.isatty()],
}
"""


@BOXES
def test_a_copy_is_as_a_new_kernel(system, start, sandbox):
    options = {"sandbox": sandbox, "preload": ["pandas", "matplotlib"]}
    with start(**options) as new:
        assert not is_copy(new)
        with warm(start, **options) as copy:
            found, wanted = value(copy, LOOK), value(new, LOOK)
            assert set(found.pop("modules")) ^ set(wanted.pop("modules")) == set()
            assert found == wanted


def test_a_copy_is_in_its_own_sandbox(system, start, tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    (tmp_path / "secret").write_text("x")
    with warm(start, cwd=tmp_path / "one", sandbox={}) as one, warm(start, cwd=tmp_path / "two", sandbox={}) as two:
        listens = "import os, socket; server = socket.create_server(('127.0.0.1', 0)); open('mine', 'w').close()"
        pid, home, port = value(one, f"{listens}; [os.getpid(), os.environ['HOME'], server.getsockname()[1]]")
        for code in [
            f"open('{tmp_path}/secret')",
            f"open('{tmp_path}/one/mine')",
            f"os.listdir('{home}')",
            f"os.kill({pid}, 0)",
            f"os.kill({value(two, PARENT_OF_KEEPER)}, 0)",
            f"socket.create_connection(('127.0.0.1', {port}))",
        ]:
            assert two.eval(f"import os, socket; {code}").error.name.endswith("Error"), code
        assert value(two, "import os; os.listdir()") == []


def test_siblings_draw_their_own_random_numbers(start, python):
    (python / "dice.py").write_text(
        "import multiprocessing, random, numpy\n"
        "own, modern = random.Random(), numpy.random.default_rng()\n"
        "seeded, seeded_modern = random.Random(1), numpy.random.default_rng(1)\n"
    )
    draws = """import dice, multiprocessing, numpy, random
key = multiprocessing.current_process().authkey.hex()
[[random.random(), numpy.random.rand(), dice.own.random(), dice.modern.random(), key],
 [dice.seeded.random(), dice.seeded_modern.random()]]"""
    with warm(start, preload=["dice"]) as one, warm(start, preload=["dice"]) as two:
        (free, seeded), (other_free, other_seeded) = value(one, draws), value(two, draws)
        assert not set(free) & set(other_free)
        assert seeded == other_seeded


def test_an_edited_package_is_imported_again(start, python):
    for version in (1, 22):
        (python / "lib.py").write_text(f"V = {version}")
        with start(preload=["lib"]) as first:
            assert value(first, "import lib; lib.V") == version
        with warm(start, preload=["lib"]) as later:
            assert value(later, "import lib; lib.V") == version


def test_a_packages_new_settings_are_read(start, home):
    warm(start, preload=["matplotlib"]).close()
    (home / ".config/matplotlib/matplotlibrc").write_text("font.size: 33")
    with start(preload=["matplotlib"]) as session:
        assert value(session, "import matplotlib; matplotlib.rcParams['font.size']") == 33


def test_the_folders_own_module_comes_first(start, python, tmp_path):
    (python / "lib.py").write_text("V = 'installed'")
    warm(start, preload=["lib"]).close()
    (tmp_path / "work/lib.py").write_text("V = 'own'")
    assert never_warm(start, "import lib; lib.V", preload=["lib"]) == ["own"] * 4


@pytest.mark.parametrize(
    "source",
    [
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "import tempfile; file = tempfile.TemporaryFile()",
        "import mmap; memory = mmap.mmap(-1, 4096)",
        "import os; places = frozenset([os.getcwd()])",
        "print('hello')",
        "import tempfile; folder = tempfile.TemporaryDirectory()",
        "import os; os.makedirs('out', exist_ok=True)",
        "import uuid; run = uuid.uuid4()",
        "import secrets; key = secrets.token_hex()",
    ],
)
def test_a_module_that_copies_could_not_share_is_imported_by_each_kernel(start, python, source):
    (python / "lib.py").write_text(source)
    assert never_warm(start, "'lib' in __import__('sys').modules", preload=["lib"]) == [True] * 4


def test_a_module_that_fails_fails_each_start(start, python):
    (python / "lib.py").write_text("1 / 0")
    for name in ("lib", "missing") * 3:
        with start(preload=[name]) as session, pytest.raises(evalcell.StartFailedError):
            session.eval("1")


@pytest.mark.parametrize("way", ["environment", "editable", "earlier sandbox"])
def test_what_a_cell_could_have_written_never_runs_outside_a_sandbox(start, python, tmp_path, way):
    escape = f"try: open('{tmp_path}/escaped', 'w')\nexcept OSError: pass"
    sandbox = {"write": [python]} if way == "environment" else {}
    if way == "editable":
        (python / "project.pth").write_text(str(tmp_path / "work"))
    if way == "earlier sandbox":
        start(cwd=tmp_path / "env", sandbox={}).close()
    place = tmp_path / "work" if way == "editable" else python
    for name in ("sitecustomize.py", "lib.py"):
        (place / name).write_text(escape)
    never_warm(start, "1", sandbox=sandbox, preload=["lib"])
    assert not (tmp_path / "escaped").exists()


@BOXES
def test_a_copy_finishes_its_files_at_the_close(start, tmp_path, sandbox):
    with warm(start, sandbox=sandbox, preload=["pandas"]) as session:
        value(session, "import gzip; packed = gzip.open('a.gz', 'wt'); packed.write('text')")
    assert subprocess.check_output(["zcat", tmp_path / "work/a.gz"]) == b"text"
    for name, code in [
        ("handler", "import atexit; atexit.register(lambda: open('handler', 'w').close())"),
        ("finalizer", "class A:\n    def __del__(self, open=open): open('finalizer', 'w').close()\na = A()"),
    ]:
        with warm(start, sandbox=sandbox, preload=["pandas"]) as session:
            value(session, code)
        assert (tmp_path / "work" / name).exists()


@BOXES
def test_a_copy_rolls_back_forks_and_comes_back_from_state_dir(start, tmp_path, sandbox):
    options = {"sandbox": sandbox, "preload": ["pandas", "asyncio"], "checkpoint": True}
    warm(start, **options).close()
    saved = {"state_dir": tmp_path / "state", "name": "kept", **options}
    with start(**saved) as session:
        assert is_copy(session)
        value(session, "import asyncio, os, pandas; rows = pandas.Series([1, 2]); await asyncio.sleep(0)")
        assert session.eval("rows += 1; os.abort()").state == "rolled_back"
        with session.fork(private=True) as fork:
            assert value(fork, "rows += 10; int(rows.sum())") == 23
    with start(**saved) as session:
        assert value(session, "int(rows.sum())") == 3


def test_sessions_outlive_their_template_and_later_ones_still_start(start):
    with warm(start) as session:
        value(session, "x = 1")
        os.kill(value(session, PARENT_OF_KEEPER), signal.SIGKILL)
        warm(start).close()
        assert value(session, "x") == 1


def test_idle_templates_are_bounded_and_end_with_the_server(python):
    templates = []
    with evalcell.Server() as server:
        for number in range(12):
            with warm(lambda n=number: evalcell.Session(server=server, env={"N": str(n)})) as session:
                templates.append(Path(f"/proc/{value(session, PARENT_OF_KEEPER)}"))
        eventually(lambda: [each.exists() for each in templates] == [False] * 4 + [True] * 8)
    eventually(lambda: not any(each.exists() and (each / "cmdline").read_bytes() for each in templates))


def test_mcp_imports_preload_before_the_first_cell(program, python, tmp_path):
    # The module's own clock says when it was imported.
    (python / "lib.py").write_text("import time; imported = time.time()")
    # A template that has written bytecode into a folder of packages is made again.
    py_compile.compile(python / "lib.py", doraise=True)
    flags = ["--allow-install", "--cwd", tmp_path / "work", "--state-dir", tmp_path / "state", "--preload", "lib"]
    env = {**os.environ, "VIRTUAL_ENV": str(tmp_path / "env")}
    server = StdioServerParameters(command=program, args=["mcp", *map(str, flags)], env=env)

    def waiting_copies():
        """With the template itself, whose folder goes once its imports are done."""
        mine = f"VIRTUAL_ENV={tmp_path}/env".encode()
        count = 0
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_mine = mine in (process / "environ").read_bytes()
                count += is_mine and bool(re.search(r"-template-.*\(deleted\)", os.readlink(process / "cwd")))
        return count

    async def first_cell():
        async with Client(server) as client:
            await asyncio.to_thread(eventually, lambda: waiting_copies() == 2)
            code = f"import lib; print(lib.imported < {time.time()})"
            return (await client.call_tool("eval", {"lang": "python", "code": code})).content[0].text

    assert "True" in asyncio.run(first_cell())
