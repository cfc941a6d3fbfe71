"""`evalcell mcp`, driven by the official SDK's client."""

import asyncio
import base64
import http.client
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

# It waits for the test, so that no step depends on a clock.
LONG = "import os, time\nprint('begun')\nwhile not os.path.exists('go'): time.sleep(0.01)\nprint('ended')\n7"


def drive(program, job, *flags, mode="auto"):
    async def run():
        server = StdioServerParameters(command=program, args=["mcp", *flags], env=dict(os.environ))
        async with Client(server, mode=mode) as client:

            async def call(tool, failing=False, progress=None, **arguments):
                result = await client.call_tool(tool, {"lang": "python", **arguments}, progress_callback=progress)
                assert bool(result.is_error) == failing, result
                assert result.structured_content is None
                call.images = [base64.b64decode(block.data) for block in result.content[1:]]
                return result.content[0].text.removesuffix("\n[ok]")

            await asyncio.wait_for(job(client, call), 100)

    asyncio.run(run())


async def until_begun(call, text):
    while "begun" not in text:
        text += await call("wait", wait_ms=20)
    return text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_whole_job(program, mode):
    Path("sales.csv").write_text("month,sales\n1,10\n2,30\n3,20\n")

    async def job(client, call):
        assert await call("eval", code="import pandas as pd\ndf = pd.read_csv('sales.csv')\ndf.shape") == "(3, 2)"
        assert await call("eval", code="df.plot(x='month', y='sales', title='Sales');") == "[image/png]"
        assert [image[:4] for image in call.images] == [b"\x89PNG"]
        Path("plot.png").write_bytes(call.images[0])

        mistyped = await call("eval", failing=True, code="df['sale'].sum()")
        assert "KeyError: 'sale'" in mistyped
        assert "df['sale'].sum()" in mistyped
        assert len(mistyped) < 300

        crashed = await call("eval", failing=True, code="df = None; import ctypes; ctypes.string_at(0)")
        assert "SIGSEGV" in crashed
        assert "Rolled back" in crashed
        assert await call("eval", code="int(df.sales.sum())") == "60"

        assert "Still running" in await until_begun(call, await call("eval", code=LONG, wait_ms=0))
        assert "still running" in await call("inspect", failing=True)
        Path("go").touch()
        assert await call("wait") == "ended\n=> 7\n[Files added: go]"
        assert "No python cell" in await call("wait")
        assert "df: DataFrame" in await call("inspect")
        await call("reset")
        assert await call("inspect") == "No variables."

    drive(program, job, mode=mode)


def test_progress_comes_and_a_cancelled_request_stops_its_cell(program):
    async def job(client, call):
        begun = asyncio.Event()

        async def progress(done, total, message):
            if message == "begun":
                begun.set()

        request = asyncio.ensure_future(call("eval", code="n = 1\n" + LONG, progress=progress))
        await begun.wait()
        request.cancel()
        after = await call("eval", code="n + 1")
        assert re.search(r"earlier cell.*Cancelled.*latest cell:\]\n2$", after, re.DOTALL)

    drive(program, job)


def test_a_cell_queues_behind_a_running_one_and_interrupt_stops_both(program):
    async def job(client, call):
        await until_begun(call, await call("eval", code=LONG, wait_ms=0))
        assert "Queued" in await call("eval", lang="py", code="n = 1", wait_ms=0)
        assert await call("eval", code="'n' in dir()", session="other") == "False"
        assert "before it ran" in await call("interrupt", failing=True)
        assert await call("eval", code="'n' in dir(), inputs", inputs={"a": 1}) == "(False, {'a': 1})"

    drive(program, job)


def test_a_flood_is_cut_and_its_file_is_named(program):
    async def job(client, call):
        text = await call("eval", code="for n in range(100000): print(n)")
        assert len(text) <= 30000
        assert Path(re.search(r"Full stdout: (.*)\]", text)[1]).read_text().split() == list(map(str, range(100000)))

    drive(program, job)


def test_a_mistake_is_a_result_that_names_the_cure(program):
    async def job(client, call):
        assert "quickjs" in await call("eval", failing=True, lang="cobol", code="1")
        assert "`code`" in await call("eval", failing=True)
        assert "unknown field `sandbox`" in await call("eval", failing=True, code="1", sandbox=None)

    drive(program, job)


def test_descriptions_name_the_present_kernels_and_a_gateways_tools(program):
    server = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "suite/mcp_server.py")]}
    Path("servers.json").write_text(
        json.dumps({"mcpServers": {"shop": {**server, "required": True, "allow": ["add"]}}})
    )

    async def job(client, call):
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == [
            "eval",
            "wait",
            "interrupt",
            "inspect",
            "reset",
            "fork",
            "undo",
            "export",
        ]
        assert "bun" not in tools[0].model_dump_json()
        assert "python" in tools[0].input_schema["properties"]["lang"]["enum"]
        assert "tools.shop.add(" in tools[0].description
        text = await call("eval", lang="js", code="await tools.shop.add({a: 40, b: 2})")
        assert "42" in text
        assert text.endswith("[Tool calls done: shop.add]")

    drive(program, job, "--mcp-config", "servers.json", "--bun", "/nowhere/missing")


def test_the_oldest_revision_is_served_and_the_end_of_input_stops_a_cell(program):
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    cells = ["import os; os.write(1, b'raw\\n')", "while True: pass"]
    calls = [{"name": "eval", "arguments": {"lang": "python", "code": code, "wait_ms": 10**9}} for code in cells]
    with subprocess.Popen([program, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        send(id=0, method="initialize", params=hello)
        assert json.loads(server.stdout.readline())["result"]["protocolVersion"] == "2024-11-05"
        send(method="notifications/initialized")
        send(id=1, method="tools/call", params=calls[0])
        assert json.loads(server.stdout.readline())["result"]["content"][0]["text"] == "raw\n=> 4"
        send(id=2, method="tools/call", params=calls[1])
        rest = server.communicate(timeout=60)[0]
    assert server.returncode == 0
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in rest.splitlines())


LOAD = """import ctypes, duckdb, polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
df = pl.read_csv('flowers.csv')
db = duckdb.connect()
db.sql("create table flowers as from 'flowers.csv'")
X, y = df.drop('target').to_numpy(), df['target'].to_numpy()
model = HistGradientBoostingClassifier(max_iter=20).fit(X, y)"""
USE = """sizes = df.lazy().group_by('target').len().collect(engine='streaming')['len'].to_list()
kinds = db.sql('select count(distinct target) from flowers').fetchall()[0][0]
sizes, kinds, bool(model.score(X, y) > 0.9), bool(model.fit(X, y).score(X, y) > 0.9)"""


def test_data_work_goes_on_after_each_kind_of_failure(program):
    from sklearn.datasets import load_iris

    load_iris(as_frame=True).frame.to_csv("flowers.csv", index=False)
    failures = [
        ("ctypes.string_at(0)", {}, "SIGSEGV"),
        ("sum(range(10**14))", {"timeout_ms": 2000}, "Timeout"),
        ("held = [b'm' * 10**7 for _ in range(500)]", {}, "max_memory_bytes"),
    ]

    async def job(client, call):
        await call("eval", code=LOAD)
        for code, limits, cause in failures:
            # On a busy machine the work itself would use up a short time limit.
            before = "" if limits else USE
            failed = await call("eval", failing=True, code=f"{before}\ndf = model = None; db.close()\n{code}", **limits)
            assert cause in failed
            assert "Rolled back" in failed
            assert await call("eval", code=USE) == "([50, 50, 50], 3, True, True)"

    drive(program, job, "--sandbox", "--max-memory-bytes", "1000000000")


def test_a_coding_agents_loop_in_a_python_project(program):
    Path("shop.py").write_text("def total(a, b): return a - b\n")
    Path("test_shop.py").write_text("from shop import total\ndef test_total(): assert total(1, 1) == 3\n")
    start = (
        "import asyncio, subprocess, sys\n"
        "async def greet(reader, writer): writer.write(b'up'); writer.close()\n"
        "own = await asyncio.start_server(greet, '127.0.0.1', 0)\n"
        "command = [sys.executable, '-um', 'http.server', '-b', '127.0.0.1', '0']\n"
        "child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)\n"
        "[own.sockets[0].getsockname()[1], int(child.stdout.readline().split()[5])]"
    )
    test = "import pytest; pytest.main(['-q', '-p', 'no:cacheprovider'])"

    async def job(client, call):
        own, child = json.loads(await call("eval", code=start))
        assert "assert 0 == 3" in await call("eval", code=test)
        Path("shop.py").write_text("def total(a, b): return a + b\n")
        assert "assert 2 == 3" in await call("eval", code=test)
        fix = "text = open('test_shop.py').read(); open('test_shop.py', 'w').write(text.replace('3', '2'))\n"
        assert "1 passed" in await call("eval", code=fix + test)
        assert "Timeout" in await call("eval", failing=True, code="while True: pass", timeout_ms=300)
        with socket.create_connection(("127.0.0.1", own), 20) as connection:
            assert connection.recv(2) == b"up"
        assert "a + b" in fetch(child, "/shop.py")

    drive(program, job)


@pytest.mark.parametrize("lang", ["node", "bun"])
def test_a_coding_agents_loop_in_a_node_project(program, lang):
    Path("package.json").write_text('{"type": "module"}')
    Path("shop.js").write_text("export const total = (a, b) => a - b\n")
    Path("check.js").write_text(
        "import assert from 'node:assert'\nimport {total} from './shop.js'\n"
        "export function check() { assert.equal(total(1, 1), 2); return 'passed' }\n"
    )
    start = (
        "const server = require('http').createServer((_, reply) => reply.end('up'))\n"
        "await new Promise(done => server.listen(0, '127.0.0.1', done)); server.address().port"
    )
    test = "import {check} from './check.js'; check()"

    async def job(client, call):
        port = int(await call("eval", lang=lang, code=start))
        assert "0 == 2" in await call("eval", failing=True, lang=lang, code=test)
        Path("shop.js").write_text("export const total = (a, b) => a + b\n")
        assert await call("eval", lang=lang, code=test) == "'passed'"
        assert "Timeout" in await call("eval", failing=True, lang=lang, code="for (;;) {}", timeout_ms=300)
        assert fetch(port, "/") == "up"

    drive(program, job)


def fetch(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    connection.request("GET", path)
    return connection.getresponse().read().decode()


def test_after_a_restart_the_list_of_sessions_has_the_saved_ones(program, tmp_path_factory):
    flags = ["--state-dir", str(tmp_path_factory.mktemp("state"))]

    async def work(client, _):
        await client.call_tool("eval", {"lang": "python", "code": "x = 1", "session": "My work"})

    async def look(client, _):
        assert (await client.call_tool("inspect", {})).content[0].text.startswith("My work: saved")

    for job in (work, look):
        drive(program, job, *flags)
