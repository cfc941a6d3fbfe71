"""`evalcell http`, with the official MCP clients and SandboxFusion's."""

import asyncio
import base64
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import pytest
import requests
import sandbox_fusion
from hosts import eventually
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

TOKEN = "made-up-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
STATELESS = "2026-07-28"


@contextmanager
def serving(*flags):
    command = [os.environ["EVALCELL_PROGRAM"], "http", "--listen", "127.0.0.1:0", *flags]
    # A sandbox that has ever been opened in this project would keep its Python from being a template.
    home = tempfile.TemporaryDirectory()
    env = {**os.environ, "EVALCELL_TOKEN": TOKEN, "HOME": home.name, "XDG_STATE_HOME": home.name}
    with home, subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.url = server.stdout.readline().split()[-1]
            yield server
        finally:
            server.terminate()
            try:
                server.wait(60)
            finally:
                server.kill()


@pytest.fixture(scope="module")
def url():
    with serving("--max-scripts", "4") as server:
        yield server.url


def post(url, code, language="python", **more):
    return requests.post(
        f"{url}/run_code", json={"code": code, "language": language, **more}, headers=BEARER, timeout=120
    )


def run(url, code, language="python", **more):
    reply = post(url, code, language, **more).json()
    assert reply.get("run_result"), reply
    return reply["run_result"]


def test_every_route_needs_the_token_and_no_foreign_page_gets_in(url):
    for route in ("health", "mcp", "run_code", "other"):
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic !"}):
            assert requests.post(f"{url}/{route}", headers=headers).status_code == 401
    assert requests.get(f"{url}/health", auth=("any", TOKEN)).json() == {"status": "ok"}
    for origin, status in {"http://localhost:3": 200, "http://localhost.example": 403, "null": 403}.items():
        assert requests.get(f"{url}/health", headers={**BEARER, "Origin": origin}).status_code == status


def test_a_token_is_made_up_if_there_is_none_and_an_empty_one_is_refused(program):
    with subprocess.Popen([program, "http", "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as server:
        url, token = (server.stdout.readline().split()[-1] for _ in range(2))
        status = requests.get(f"{url}/health", auth=("", token)).status_code
        server.terminate()
    assert status == 200
    assert (
        subprocess.run([program, "http"], env={**os.environ, "EVALCELL_TOKEN": ""}, capture_output=True).returncode == 2
    )


def test_bad_requests_get_their_cause(url):
    for more, cause in [
        ({"language": "cpp"}, "use python, nodejs or bash"),
        ({"files": {"../a": ""}}, "outside the script's folder"),
        ({"fetch_files": ["/etc/passwd"]}, "outside the script's folder"),
        ({"files": {"a": "!"}}, "not base64"),
        ({"run_timeout": -1}, "run_timeout"),
        ({"run_timeout": 1e9}, "at most 600 seconds"),
    ]:
        reply = post(url, "1", **more)
        assert (reply.status_code, cause in reply.text) == (422, True), reply.text
    endless = (b" " * (1 << 20) for _ in range(33))
    assert requests.post(f"{url}/run_code", data=endless, headers=BEARER).status_code == 413


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "open('out', 'w').write(open('in/a').read() + input()); print('hi'); exit(3)"),
        ("python", "open('/tmp/t', 'w'); open('out', 'w').write(open('in/a').read() + input()); print('hi'); exit(3)"),
        (
            "nodejs",
            "fs = require('fs'); fs.writeFileSync('out', '' + fs.readFileSync('in/a') + fs.readFileSync(0));"
            "console.log('hi'); process.exitCode = 3",
        ),
        ("bash", "cat in/a - > out; echo hi; exit 3"),
    ],
)
def test_the_sandbox_fusion_client_works_unchanged(url, language, code):
    endpoint = url.replace("://", f"://user:{TOKEN}@")
    request = sandbox_fusion.RunCodeRequest(
        code=code, language=language, stdin="b", files={"in/a": "YQ=="}, fetch_files=["out", "none"]
    )
    for reply in (
        sandbox_fusion.run_code(request, endpoint, 1),
        asyncio.run(sandbox_fusion.run_code_async(request, endpoint, 1)),
    ):
        assert (reply.status, reply.run_result.return_code, reply.run_result.stdout) == ("Failed", 3, "hi\n")
        assert reply.files == {"out": base64.b64encode(b"ab").decode()}


STEPS = [
    "print(__name__, os.path.basename(__file__), sorted(globals())[:9], len(sys.argv))",
    "print(input()[::-1])",
    "print(len(sys.stdin.read()), sys.stdin.isatty())",
    "print(sum(map(int, open(0).read().split()[1:])))",
    "print('no end', end='')",
    "sys.stderr.write('warned\\n')",
    "os.system('echo child')",
    "atexit.register(print, 'at exit')",
    "threading.Thread(target=lambda: (threading.main_thread().join(), print('thread'))).start()",
    "threading.Thread(target=threading.Event().wait, daemon=True).start()",
    "class Noisy:\n    def __del__(self): os.write(2, b'freed')\nkept = Noisy()",
    "late = open(os.dup(2), 'w'); late.write('unflushed')",
    "random.seed(1); print(random.random())",
    "6 * 7",
    "sys.setrecursionlimit(10**5); f = lambda n: n and f(n - 1) + 1; print(f(2000))",
    "import pickle\nclass P: pass\nprint(type(pickle.loads(pickle.dumps(P()))))",
]
ENDINGS = [
    *[""] * 6,
    "1 / 0",
    "def f(): raise ValueError('é')\nf()",
    "assert False, 'no'",
    "sys.exit(3)",
    "sys.exit('why')",
    "sys.exit(256 + 5)",
    "exit()",
    "os._exit(4)",
    "os.kill(os.getpid(), 9)",
    "raise KeyboardInterrupt",
    "await x",
    "!ls",
    "  x = 1",
]


def test_scripts_give_the_output_and_the_exit_code_that_python_gives(url, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)

    def compare(seed):
        rng = random.Random(seed)
        loops = seed % 100 == 0
        ending = "sys.stdout.flush()\nwhile True: pass" if loops else rng.choice(ENDINGS)
        steps = ["print('looping')"] if loops else rng.sample(STEPS, 3)
        code = "\n".join(["import atexit, os, random, sys, threading", *steps, ending, ""])
        stdin = rng.choice(["", "é\n1 2\n", "a\r\n3\n"])
        ours = run(url, code, stdin=stdin, run_timeout=1 if loops else 60)
        if loops:
            return ours["status"] == "TimeLimitExceeded" and ours["stdout"] == "looping\n" or code
        Path(str(seed)).mkdir()
        (script := Path(f"{seed}/__script__.py").resolve()).write_text(code)
        plain = subprocess.run([sys.executable, script], input=stdin.encode(), capture_output=True, timeout=60)
        placeless = [line for line in plain.stderr.decode().splitlines() if "__script__" not in line]
        same_stderr = placeless == [line for line in ours["stderr"].splitlines() if "__script__" not in line]
        return (ours["stdout"], ours["return_code"], True) == (
            plain.stdout.decode(),
            plain.returncode,
            same_stderr,
        ) or (code, ours, plain)

    with ThreadPoolExecutor(2) as pool:
        assert [result for result in pool.map(compare, range(500)) if result is not True][:2] == []


def test_scripts_share_nothing(system):
    look = """
import os, socket, sys
place, pid, port = input().split()
tries = [lambda: os.listdir(place), lambda: os.chmod(place, 0o777), lambda: os.kill(int(pid), 0)]
tries += [lambda: open('/tmp/evalcell-mark'), lambda: open('/dev/shm/evalcell-mark')]
tries.append(lambda: socket.create_connection(('127.0.0.1', int(port))))
for attempt in tries:
    try: attempt(); print('reached')
    except OSError: pass
has_mark = os.path.exists(os.environ['TMPDIR'] + '/mark')
print(os.listdir(), has_mark, 'EVALCELL_TOKEN' in os.environ, hasattr(sys, 'mark'))
"""
    wait = """
import os, socket, sys, time
sys.mark = server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(server.getsockname())
for path in (os.environ['TMPDIR'] + '/mark', '/tmp/evalcell-mark', '/dev/shm/evalcell-mark'):
    try: open(path, 'w').close()
    except PermissionError: pass
open('told', 'w').write(f'{os.getcwd()} {os.getpid()} {server.getsockname()[1]}')
while not os.path.exists('go'): time.sleep(0.01)
"""
    with serving("--max-scripts", "2") as server, ThreadPoolExecutor() as pool:
        scratch = Path(run(server.url, "import os; print(os.getcwd())")["stdout"].strip()).parent
        waiting = pool.submit(run, server.url, wait, run_timeout=60)
        eventually(lambda: any(path.read_text() for path in scratch.glob("evalcell-script-*/told")))
        [told] = scratch.glob("evalcell-script-*/told")
        assert run(server.url, look, stdin=told.read_text())["stdout"] == "['__script__.py'] False False False\n"
        told.with_name("go").touch()
        assert waiting.result()["return_code"] == 0
        draws = "import numpy, random; print(random.random(), numpy.random.random())"
        assert len({word for _ in range(2) for word in run(server.url, draws)["stdout"].split()}) == 4
        link = post(server.url, "import os; os.symlink('/etc/passwd', 'out')", fetch_files=["out"])
        assert link.json()["files"] == {}


def test_a_library_can_use_shared_memory_that_the_script_does_not_name(url):
    code = """
import os, sys
from tqdm.contrib.concurrent import process_map
print('numpy' in sys.modules)
try: print(process_map(abs, [-1], disable=True), os.path.isdir(os.sep + 'tmp'), len(getattr(os, 'open' + 'pty')()))
except OSError: print('refused')
"""
    # NumPy is there only in a copy of the template.
    assert run(url, code, run_timeout=60)["stdout"] == "True\n[1] True 2\n"


def test_a_script_can_set_itself_up_before_numpy_is_imported(url):
    limits = "import resource; resource.setrlimit(resource.RLIMIT_AS, (256 << 20,) * 2); print(len(bytearray(1 << 27)))"
    assert run(url, limits)["stdout"] == f"{1 << 27}\n"
    assert run(url, "import os, sys; os.environ['A'] = '1'; print('numpy' in sys.modules)")["stdout"] == "False\n"


def test_a_scripts_own_file_comes_before_a_module_of_the_template(url):
    files = {"numpy.py": base64.b64encode(b"mine = 1").decode()}
    assert run(url, "import numpy; print(numpy.mine)", files=files)["stdout"] == "1\n"


def is_alive(pid):
    return Path(f"/proc/{pid}/cmdline").exists() and Path(f"/proc/{pid}/cmdline").read_bytes() != b""


def test_limits_end_one_script_with_all_that_it_started(url):
    daemon = "import subprocess; print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid, flush=True)\n"
    assert not is_alive(run(url, daemon)["stdout"].strip())
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda _: run(url, daemon + "while True: pass", run_timeout=1), range(8))
        # On a busy machine, one may be stopped before it has printed.
        daemons = [reply["stdout"].strip() for reply in replies if reply["stdout"]]
    assert daemons and not any(map(is_alive, daemons))
    hog = post(url, "import time; x = b'x' * (300 << 20); time.sleep(60)", memory_limit_MB=100, run_timeout=60).json()
    assert (hog["status"], "max_memory_bytes" in hog["message"]) == ("Failed", True)
    assert run(url, "print(1)", memory_limit_MB=-1)["stdout"] == "1\n"


def test_time_in_the_queue_is_not_a_scripts_and_a_full_queue_answers_429():
    with serving("--max-scripts", "1", "--max-queued", "1") as server, ThreadPoolExecutor() as pool:
        replies = [pool.submit(post, server.url, "import time; time.sleep(2)", run_timeout=3.5) for _ in range(3)]
        assert sorted(reply.result().json().get("status", "429") for reply in replies) == ["429", "Success", "Success"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_sigterm_lets_a_script_end_and_sigkill_leaves_none_behind(ending):
    here = Path.cwd()
    code = f"import os, time\nopen('{here}/pid', 'w').write(str(os.getpid()))\n"
    code += f"while not os.path.exists('{here}/go'): time.sleep(0.01)"
    # With the word `/tmp` in it, the script would not come from the template.
    code = code.replace("'/tmp", "'/t' 'mp")
    with serving("--no-sandbox") as server, ThreadPoolExecutor() as pool:
        running = pool.submit(run, server.url, code, run_timeout=60)
        eventually(lambda: Path("pid").exists() and Path("pid").read_text())
        server.send_signal(ending)
        if ending == signal.SIGKILL:
            eventually(lambda: not is_alive(Path("pid").read_text()))
            return
        eventually(lambda: requests.get(f"{server.url}/health", headers=BEARER).status_code == 503)
        assert post(server.url, "1").status_code == 503
        Path("go").touch()
        assert (running.result()["return_code"], server.wait(60)) == (0, 0)


@asynccontextmanager
async def connected(url, **options):
    http = httpx2.AsyncClient(headers=BEARER, timeout=120)
    async with http, Client(streamable_http_client(f"{url}/mcp", http_client=http), **options) as client:

        async def call(tool, **arguments):
            return (await client.call_tool(tool, arguments)).content[0].text

        yield call


def test_mcp_clients_share_only_the_sessions_that_they_name(url, caplog):
    async def main():
        async with connected(url) as a, connected(url) as b:
            place = await a(
                "eval",
                lang="python",
                code="import os; x = 10**25 + 1; open('mine', 'w').write('a'); print(os.getcwd())",
            )
            assert "NameError" in await b("eval", lang="python", code="x")
            assert (
                "ermission denied" in (text := await b("eval", lang="bash", code=f"cat {place.split()[0]}/mine"))
                or "No such file" in text
            )
            assert "10000000000000000000000001" in await a("eval", lang="python", code="x")
            await a("eval", lang="python", code="y = inputs['n']", inputs={"n": 10**25 + 3}, session="Team/1")
            assert "10000000000000000000000003" in await b("eval", lang="python", code="y", session="Team/1")
            assert await b("inspect") == "default: python, bash"
            assert "fork1" in await a("fork")
            assert "no session is named" in await b("reset", session="fork1")
            assert "is taken" in await b("fork", session="Team/1", into="Team/1")
            assert "session's folder" in await a("export", path="../out.md")
            await a("eval", lang="bash", code="rm mine")
            assert "mine" in await a("undo")
        eventually(lambda: not Path(place.split()[0]).exists())
        assert "termination failed" not in caplog.text

    asyncio.run(main())


def test_a_client_with_no_handshake_is_told_the_name_of_its_session(url):
    async def main():
        async with connected(url, mode=STATELESS) as call:
            name = (await call("eval", lang="js", code="x = 'kept'")).split("`")[1]
            assert "ReferenceError" in await call("eval", lang="js", code="x")
            assert "kept" in await call("eval", lang="js", code="x", session=name)

    asyncio.run(main())


@pytest.mark.parametrize("mode", ["legacy", STATELESS])
def test_a_gateways_approval_goes_to_the_client_whose_cell_asked(mode):
    entry = {"command": "mcp-server-everything", "approval": ["echo"]}
    Path("servers.json").write_text(json.dumps({"mcpServers": {"all": entry}}))
    asked = []

    def answering(name):
        async def answer(context, params):
            asked.append(name)
            return ElicitResult(action="accept", content={"allow": True})

        return answer

    async def main(url):
        first, second = (connected(url, mode=mode, elicitation_callback=answering(name)) for name in "ab")
        async with first as a, second as b:
            asking = asyncio.ensure_future(
                a("eval", lang="python", code="import time; time.sleep(1); tools.all.echo(message='hi')")
            )
            await b("eval", lang="js", code="1")
            assert ("Echo: hi" in await asking, asked) == (True, ["a"])

    with serving("--gateway", "servers.json") as server:
        asyncio.run(main(server.url))


def test_a_named_session_outlasts_idleness_a_crash_and_a_restart():
    async def cell(url, code, session="work"):
        async with connected(url) as call:
            return await call("eval", lang="python", code=code, session=session)

    async def fork(url):
        async with connected(url) as call:
            await call("fork", session="work", into="copy")
            await call("fork", session="work", into="twin", files=False)

    async def list_from_another(url):
        async with connected(url) as call:
            await call("eval", lang="js", code="1", session="other")
            return await call("inspect", session="other")

    Path("work").mkdir()
    flags = ["--cwd", "work", "--state-dir", "state", "--max-sessions", "2"]
    with serving(*flags, "--session-timeout", "2s") as server:
        pid = asyncio.run(
            cell(server.url, "import os; x = 7; open('a', 'w').write('kept'); print(os.getpid())")
        ).split()[0]
        eventually(lambda: not is_alive(pid))
        time.sleep(0.2)
        assert "had been idle" in asyncio.run(cell(server.url, "x += 1"))
        assert "exit code 1" in asyncio.run(cell(server.url, "os._exit(1)"))
        asyncio.run(fork(server.url))
    with serving(*flags) as server:
        assert asyncio.run(list_from_another(server.url)).strip() == "other: quickjs"
        assert "a fork that has ended" in asyncio.run(cell(server.url, "x", "copy"))
        assert "8kept" in asyncio.run(cell(server.url, "str(x) + open('a').read()", "twin"))
        assert "8kept" in asyncio.run(cell(server.url, "str(x) + open('a').read()"))


def test_the_typescript_sdks_client_works(url):
    script = """
const { Client } = require('@modelcontextprotocol/sdk/client/index.js');
const { StreamableHTTPClientTransport } = require('@modelcontextprotocol/sdk/client/streamableHttp.js');
(async () => {
  const client = new Client({ name: 'test', version: '1' });
  const requestInit = { headers: JSON.parse(process.argv[2]) };
  await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[1]), { requestInit }));
  for (const code of ['x = 6', 'x * 7'])
    console.log((await client.callTool({ name: 'eval', arguments: { lang: 'python', code } })).content[0].text);
  await client.close();
})();
"""
    env = {**os.environ, "NODE_PATH": str(Path(__file__).parents[2] / ".tools/npm/node_modules")}
    assert "42" in subprocess.check_output(
        ["node", "-e", script, f"{url}/mcp", json.dumps(BEARER)], env=env, text=True, timeout=120
    )
