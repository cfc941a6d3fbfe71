"""`evalcell mcp --gateway`, between the official SDK's client and the official servers."""

import ast
import asyncio
import base64
import io
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types
from PIL import Image
from scripted_server import tool

SCRIPTED = {"command": sys.executable, "args": [str(Path(__file__).with_name("scripted_server.py"))]}


def drive(program, servers, job, **client_options):
    # The handshake then waits for them, so that no description depends on a clock.
    servers = {name: {"required": True, **entry} for name, entry in servers.items()}
    Path("servers.json").write_text(json.dumps({"mcpServers": servers}))

    async def run():
        args = ["mcp", "--gateway", "servers.json"]
        server = StdioServerParameters(command=program, args=args, env=dict(os.environ))
        async with Client(server, **client_options) as client:

            async def call(code=None, tool="eval", **arguments):
                arguments = {"lang": "python", **({"code": code} if code else {}), **arguments}
                call.result = await client.call_tool(tool, arguments)
                return call.result.content[0].text.removesuffix("\n[ok]")

            await asyncio.wait_for(job(client, call), 200)

    asyncio.run(run())


def official():
    return {
        "files": {"command": "mcp-server-filesystem", "args": [os.getcwd()]},
        "memory": {"command": "mcp-server-memory", "env": {"MEMORY_FILE_PATH": os.path.abspath("memory.jsonl")}},
        "everything": {"command": "mcp-server-everything"},
    }


@pytest.fixture
def everything_over_http():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The server would listen on every interface.
    Path("local.cjs").write_text(
        "const {Server} = require('net'), {listen} = Server.prototype\n"
        "Server.prototype.listen = function (port, done) { return listen.call(this, port, '127.0.0.1', done) }"
    )
    env = {**os.environ, "PORT": str(port), "NODE_OPTIONS": "--require ./local.cjs"}
    command = ["mcp-server-everything", "streamableHttp"]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("listening" in line for line in server.stderr)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


def test_a_job_spans_the_official_servers(program, everything_over_http):
    Path("orders").mkdir()
    for name, amount in {"ada": 40, "bob": 2}.items():
        Path(f"orders/{name}.txt").write_text(str(amount))
    servers = {
        **official(),
        "everything": {"type": "http", "url": everything_over_http},
        "db": {"command": "no-db", "required": False},
    }
    python = """
paths = sorted(tools.files.search_files(path='orders', pattern='*.txt')['content'].split())
a, b = [int(tools.files.read_text_file(path=path)['content']) for path in paths]
total = tools.everything.get_sum(a=a, b=b)
tools.memory.create_entities(entities=[{'name': 'orders', 'entityType': 'report', 'observations': [total]}]);"""
    js = """
const {entities: [report]} = await tools.memory.search_nodes({query: 'orders'})
const content = await tools.everything.echo({message: report.observations[0]})
await tools.files.write_file({path: 'report.txt', content})
await tools.everything.get_tiny_image()"""

    async def job(client, call):
        first = await call(python)
        assert not call.result.is_error, first
        assert "`db` is left out" in first
        assert "`no-db`" in first
        assert "left out" not in await call(js, lang="js")
        assert "42" in Path("report.txt").read_text()
        assert [block.mime_type for block in call.result.content[1:]] == ["image/png"]
        assert "`no-db`" in await call("tools.db.query(sql='select 1')")
        assert "Resource 1" in await call("tools.everything.get_resource_reference(resourceType='Blob')")
        assert "`everything` says" in client.instructions
        assert "tools.everything.echo(" in await call("help(tools.everything)")

    drive(program, servers, job)


def size(tools):
    return sum(len(each.model_dump_json(exclude_none=True, by_alias=True)) for each in tools)


def test_fifty_tools_cost_a_quarter_and_can_be_found(program):
    servers = {**official(), "notes": official()["files"]}
    wanted = {
        "make a folder": "create_directory",
        "rename files": "move_file",
        "add two numbers": "get-sum",
        "removing relations": "delete_relations",
        "fileInfo": "get_file_info",
        "serch nodes": "search_nodes",
        "environment variables": "get-env",
    }

    async def job(client, call):
        theirs = []
        for server in servers.values():
            async with Client(StdioServerParameters(**server)) as direct:
                theirs += (await direct.list_tools()).tools
        ours = (await client.list_tools()).tools
        assert len(theirs) >= 50
        assert size(ours) * 4 <= size(theirs)
        for text in (os.getcwd(), "!command", "%pip", "arg=value", "await tools.", "tools.search(", *servers):
            assert text in ours[0].description
        for query, name in wanted.items():
            found = await call(f"[each['name'] for each in tools.search({query!r})]")
            assert ast.literal_eval(found)[0].endswith(name), (query, found)
        assert await call("tools.search('zebra')") == "[]"

    drive(program, servers, job)


@pytest.mark.parametrize(("count", "each"), [(1, 1), (1, 1000), (60, 3)])
def test_the_description_fits_with_any_number_of_tools(program, count, each):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
    script = {
        "initialize": {"result": {**hello, "instructions": "Prénez garde. " * 500}},
        "tools/list": {"result": {"tools": [tool(f"outil_é{n}") for n in range(each)]}},
    }
    servers = {f"sérver_number_{n}": {**SCRIPTED, "env": {"SCRIPT": json.dumps(script)}} for n in range(count)}

    async def job(client, call):
        description = (await client.list_tools()).tools[0].description
        assert description.endswith("only what you need.")
        for text in (description, client.instructions):
            assert len(text.encode()) <= 2048
            assert "sérver_number_0" in text
            assert "tools.search(" in text

    drive(program, servers, job)


GUARDED = {"s": {**SCRIPTED, "approval": ["wipe"]}}
WIPE = """
runs = globals().get('runs', 0) + 1
def wipe(path):
    try: return tools.s.wipe(path=path)['tool']
    except ToolError as error: return error.kind
"""


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_approval_reaches_the_person(program, mode):
    asked = []

    async def person(context, params):
        asked.append(params.message)
        action = next(action for action in ("accept", "decline", "cancel") if action in params.message)
        return types.ElicitResult(action=action, content={} if action == "accept" else None)

    async def job(client, call):
        assert (client.protocol_version >= "2026") == (mode == "auto")
        text = await call(WIPE + "[*map(wipe, ['accept', 'decline', 'cancel']), tools.s.about()['tool'], runs]")
        assert text.startswith("['wipe', 'denied', 'denied', 'about', 1]")
        assert asked[0] == 'Allow this call of s.wipe?\n{"path":"accept"}'
        # More questions than one request may carry, and the first of them while none is waiting.
        text = await call("[wipe('accept') for _ in range(20)].count('wipe')", wait_ms=0)
        while "Still running" in text:
            text = await call(tool="wait")
        assert (text.split()[0], len(asked)) == ("20", 23)
        await call("tools.s.wipe(before='a' * 9000, path='decline', after='b' * 9000)")
        assert ('"path": "decline"' in asked[-1], len(asked[-1]) < 4200) == (True, True)

    drive(program, GUARDED, job, mode=mode, elicitation_callback=person)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_that_cannot_ask_gets_a_denial(program, mode):
    async def job(client, call):
        assert "can't ask its user" in await call("tools.s.wipe()")

    drive(program, GUARDED, job, mode=mode)


def test_numbers_and_inputs_are_taken_as_text(program):
    async def job(client, call):
        assert await call("inputs['a']", inputs='{"a": [1]}', wait_ms="60000", timeout_ms="", session=1) == "[1]"
        assert "Timeout" in await call("while True: pass", timeout_ms=" 200.0")
        assert "milliseconds" in await call("1", wait_ms="soon")

    drive(program, {}, job)


def picture(size, form):
    file = io.BytesIO()
    Image.new("RGB", size, "red").save(file, form)
    return file.getvalue()


def test_an_image_goes_under_its_true_type_and_small_enough_or_not_at_all(program):
    images = [
        (picture((9, 9), "JPEG"), ("JPEG", (9, 9))),
        (picture((9, 9), "WEBP"), ("WEBP", (9, 9))),
        (picture((2000, 9), "GIF"), ("GIF", (2000, 9))),
        (picture((4000, 100), "PNG"), ("PNG", (2000, 50))),
        (picture((1, 9000), "JPEG"), ("JPEG", (1, 2000))),
        (picture((999, 999), "JPEG")[:-400], ("JPEG", (999, 999))),
        (picture((99, 99), "PNG")[:-40], "damaged"),
        (picture((10_000, 10_000), "PNG"), "too many pixels"),
        (picture((9, 9), "BMP"), "not a PNG"),
    ]

    async def job(client, call):
        for data, expected in images:
            text = await call("display(inputs, raw=True)", inputs={"image/png": base64.b64encode(data).decode()})
            if isinstance(expected, str):
                assert (expected in text, call.result.content[1:]) == (True, [])
            else:
                [block] = call.result.content[1:]
                sent = Image.open(io.BytesIO(base64.b64decode(block.data)))
                assert (sent.format, sent.size) == expected
                sent.load()
                assert block.mime_type == sent.get_format_mimetype()

    drive(program, {}, job)


@pytest.mark.parametrize("end", ["terminate", "close"])
def test_the_gateway_can_be_ended_while_a_server_starts(program, end):
    slow = {"command": "sh", "args": ["-c", "echo > started; sleep 100"]}
    Path("servers.json").write_text(json.dumps({"mcpServers": {"s": slow}}))
    os.mkfifo("started")
    command = [program, "mcp", "--gateway", "servers.json", "--start-timeout-ms", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as server:
        Path("started").read_text()
        server.terminate() if end == "terminate" else server.stdin.close()
        assert server.wait(50) == (143 if end == "terminate" else 0)


def test_each_request_of_a_client_is_answered(program):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    call = '{"jsonrpc":"2.0","method":"tools/call","params":{"name":"eval","arguments":%s},"id":7}'
    cell = '{"lang":"js","code":"inputs.x","inputs":{"x":%s}}'
    with subprocess.Popen([program, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def ask(line):
            server.stdin.write(line.encode("latin-1") + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())

        ask(json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}))
        server.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        for text in ('"a\\ud83d"', '"a\xff"'):
            assert ask(call % (cell % text))["result"]["content"][0]["text"] == "'a\ufffd'"
        for arguments in (cell % "NaN", cell % ("[" * 9999 + "]" * 9999), cell % '"\t"', '"text"'):
            answer = ask(call % arguments)
            assert (answer["id"], answer["error"]["code"]) == (7, -32602), answer
        assert "error" in ask("nonsense")
        assert ask(call % (cell % 1))["result"]["content"][0]["text"] == "1\n[ok]"
