"""Pins the Python client, `serve`, the command line, the MCP tools and the files of evalcell 0.1.0.

Run it with $EVALCELL naming the program, the client on PYTHONPATH, and node on PATH. It is its own MCP server.
"""

import asyncio, dataclasses, json, os, re, shutil, subprocess, sys, tempfile, threading, time
from pathlib import Path

if sys.argv[1:] == ["mcp"]:
    for request in map(json.loads, sys.stdin):
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "m", "version": "1"},
            },
            "tools/list": {
                "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("env", "ask", "hidden")]
            },
            "tools/call": {"content": [{"type": "text", "text": os.environ["A"]}]},
        }.get(request.get("method"))
        if "id" in request:
            answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
    sys.exit()

import evalcell as e

ME, PROGRAM = Path(__file__).resolve(), os.path.abspath(shutil.which(os.environ["EVALCELL"]))
STORED, HOME = ME.parent / "stored", tempfile.TemporaryDirectory()
DIR = os.path.realpath(HOME.name)
os.chdir(DIR)
os.environ.update(
    EVALCELL_PROGRAM=PROGRAM, EVALCELL_SESSIONS_DIR=f"{DIR}/s", EVALCELL_SESSIONS_IDLE_MS="5000", XDG_STATE_HOME=DIR
)
MCP = {
    "db": {
        "command": sys.executable,
        "args": [str(ME), "mcp"],
        "env": {"A": "b"},
        "cwd": DIR,
        "allow": ["env", "ask"],
        "parallel": ["env"],
        "approval": ["ask"],
        "disabled": False,
        "type": "stdio",
    }
}
NUMBERS = dict(  # Each is an option of `open` and `--config`, and a flag.
    timeout_ms=20_000,
    deadline_ms=60_000,
    grace_ms=2000,
    start_timeout_ms=20_000,
    idle_timeout_ms=0,
    max_source_bytes=2000,
    max_stdout_bytes=100,
    max_stderr_bytes=100,
    max_value_bytes=500,
    max_memory_bytes=1 << 30,
    max_spill_bytes=9999,
    max_display_bytes=9999,
    max_snapshot_bytes=1 << 20,
    call_timeout_ms=9000,
    max_calls=3,
    max_session_calls=99,
    max_concurrent_calls=2,
    max_result_bytes=999,
    max_total_result_bytes=9999,
)
OPTIONS = dict(
    NUMBERS,
    spill_dir=DIR,
    cwd=DIR,
    env={"A": "b", "C": None},
    globals={"g": [1]},
    redact=["hunter2"],
    checkpoint=True,
    kernels={"ml": {"driver": "python", "command": [sys.executable], "env": {"A": "ml"}}},
    out_of_process=True,
    worker_command=[PROGRAM],
    mcp_servers=MCP,
    finishers=["done"],
    call_log=f"{DIR}/log",
)
METHODS = "hello kernels open eval cancel reset close sessions tools set_tools call instructions inspect get set copy snapshot restore fork"
SESSION_FLAGS = """--config --timeout --timeout-ms --deadline-ms --grace-ms --start-timeout-ms --idle-timeout-ms --max-source-bytes
    --max-stdout-bytes --max-stderr-bytes --max-value-bytes --max-memory-bytes --spill-dir --max-spill-bytes --max-kernels --cwd
    --env --sandbox --allow-read --allow-write --allow-net --redact --checkpoint --out-of-process --mcp-config --finishers
    --call-log --call-timeout-ms --max-calls --max-concurrent-calls --max-session-calls --max-result-bytes
    --max-total-result-bytes --max-display-bytes --max-snapshot-bytes --python --node --bun """
COMMANDS = {
    "": "-V --version",
    "sessions": "--json",
    "sessions close": "",
    "completions": "",
    "serve": SESSION_FLAGS,
    "mcp": SESSION_FLAGS,
    "eval": SESSION_FLAGS + "-f --file -l --lang --json --render -s --session --keep-going --restore --snapshot",
    "run": SESSION_FLAGS + "-o --output -l --lang --keep-going",
    "repl": SESSION_FLAGS + "-l --lang",
    "kernels": SESSION_FLAGS + "--json",
    "conformance": SESSION_FLAGS + "-l --lang -k --filter",
}
MCP_TOOLS = {  # Their arguments, and those that are required.
    "eval": ("lang code inputs timeout_ms wait_ms session", "lang code"),
    "wait": ("lang wait_ms session", "lang"),
    "interrupt": ("lang session", "lang"),
    "inspect": ("lang session", "lang"),
    "reset": ("lang session", ""),
}
ERRORS = dict(
    BadSnapshot="bad_snapshot",
    InvalidParams="invalid_params",
    Io="io",
    KernelUnavailable="kernel_unavailable",
    Server="server",
    NotTransferable="not_transferable",
    SandboxUnavailable="sandbox_unavailable",
    SessionExists="session_exists",
    Tool="failed",
    StartFailed="start_failed",
    StateLost="state_lost",
    TooMany="too_many",
    UnknownKernel="unknown_kernel",
    UnknownSession="unknown_session",
    UnknownVariable="unknown_variable",
    Unsupported="unsupported",
)
OUTCOME = "kernel cell status state restarted value stdout stderr background omitted error notes displays calls finish duration_ms"
RECORDS = dict(
    Outcome=OUTCOME + " display_offsets changes spill rendered",
    CallRecord="name status kind message duration_ms",
    CellError="name message traceback line column limit hint",
    Changes="added rebound removed",
    Chunk="stream text",
    Finish="name args",
    KernelInfo="name language available version path reason capabilities",
    Omitted="stdout stderr value",
    Restarted="reason",
    Restored="restored skipped",
    Saved="saved skipped",
    Skipped="name reason kernel",
    Spill="stdout stderr",
    ToolCall="name args session kernel cell call_id",
    Value="text json has_json",
    Variable="name type preview",
)


def same(got, want):
    assert got == want, f"{got!r} is not {want!r}"


def has(got, names):
    assert not (lacks := set(names.split()) - set(got)), f"missing: {lacks}"


def data(outcome):
    assert outcome.value and outcome.value.has_json, outcome
    return outcome.value.json


def add(a: int, b: int) -> int:
    "Adds."
    return a + b


def fail(refused: bool = False, fatal: bool = False):
    raise e.ToolError("no", code=7, refused=refused, fatal=fatal)


def raises(kind, function, *args, **keywords):
    try:
        function(*args, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")


def cli(*words, code=0, stdin=""):
    done = subprocess.run([PROGRAM, *map(str, words)], input=stdin, text=True, capture_output=True, timeout=30)
    assert done.returncode == code, (words, done.returncode, done.stdout, done.stderr)
    return done.stdout


class Rpc:
    """Raw JSON-RPC. It says yes to `approve`, echoes a `tool`'s arguments, and keeps what it heard."""

    def __init__(self, *words):
        self.child, self.id, self.heard, self.replies = (
            subprocess.Popen([PROGRAM, *words], stdin=-1, stdout=-1, text=True),
            0,
            {},
            {},
        )

    def write(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.child.stdin, flush=True)

    def send(self, method, /, **params):
        self.id += 1
        self.write(id=self.id, method=method, params=params)
        return self.id

    def __call__(self, method, /, **params):
        return self.reply(self.send(method, **params))

    def end(self):
        self.child.stdin.close()
        same(self.child.wait(20), 0)

    def reply(self, number):
        while number not in self.replies:
            m = json.loads(self.child.stdout.readline())
            if "method" not in m:
                self.replies[m["id"]] = m["result"] if "result" in m else m["error"]["data"]["kind"]
                continue
            args = self.heard.setdefault(m["method"], m["params"]) and m["params"].get("args")
            if m["method"] == "approve":
                self.write(id=m["id"], result={"approved": args != "deny", "reason": "why"})
            elif args == "fail":
                self.write(
                    id=m["id"], error={"code": 1, "message": "no", "data": {"code": 7, "refused": True, "fatal": False}}
                )
            elif m["method"] == "tool" and args != "hang":
                self.write(id=m["id"], result=args)
        return self.replies.pop(number)


def client():
    has(e.__all__, " ".join(["Session AsyncSession Server Tool Error", *RECORDS, *(name + "Error" for name in ERRORS)]))
    for name, kind in ERRORS.items():
        assert issubclass(error := getattr(e, name + "Error"), e.Error) and error.kind == kind
    for name, fields in RECORDS.items():
        has([field.name for field in dataclasses.fields(getattr(e, name))], fields)
    for kind in (e.Session, e.AsyncSession):
        has([*dir(kind), "open"], METHODS)
    asked, chunks = [], []
    full = e.Tool(
        function=lambda **args: args,
        name="echo",
        description="d",
        input_schema={"type": "object"},
        output_schema={"type": "object"},
        parallel=True,
        approval=True,
        global_=True,
    )
    approver = lambda call: asked.append(call) or not call.args.get("deny") or "why"
    with e.Server(command=[PROGRAM, "serve"], ready_timeout_ms=20_000) as server:
        with e.Session(tools=[add, fail, full], approver=approver, server=server, name="me", **OPTIONS) as s:
            o = s.eval(
                code="const x: number = inputs + g[0]; print('hunter2'); display(1); x",
                lang="js",
                timeout_ms=9000,
                inputs=41,
                on_output=chunks.append,
                typescript=True,
                fresh=False,
                atomic=False,
                changes=True,
                render=True,
            )
            same(
                (o.kernel, o.cell, o.status, o.state, o.value.text, data(o), o.stdout),
                ("quickjs", 1, "ok", "kept", "42", 42, "[redacted]\n"),
            )
            assert (
                "x" in o.changes.added
                and "42" in o.rendered
                and (o.displays, o.display_offsets) == ([{"text/plain": "1"}], [11])
            )
            same(
                ("".join(c.text for c in chunks), chunks[0].stream, data(s.eval("typeof x", "js", fresh=True))),
                (o.stdout, "stdout", "undefined"),
            )
            o = s.eval("y = 1\nraise KeyError(1)", atomic=True)
            same((o.status, o.state, o.error.name, o.error.line), ("error", "rolled_back", "KeyError", 2))
            o = s.eval("print('x' * 299); object()")
            same((o.omitted.stdout, os.path.getsize(o.spill.stdout), o.value.has_json), (200, 300, False))
            same([data(s.eval("import os; os.environ['A']", lang)) for lang in ("py", "ml")], ["b", "ml"])
            same((s.eval("1;" * 1001).error.limit, s.eval("os._exit(1)").status), ("max_source_bytes", "crashed"))
            o = s.eval("done(tools.add(a=1, b=2), echo(k=1), tools.db.env())")
            same((o.finish.name, o.finish.args, [c.status for c in o.calls]), ("done", [3, {"k": 1}, "b"], ["ok"] * 3))
            same((asked[0].name, asked[0].session, asked[0].kernel, asked[0].cell), ("echo", "me", "python", o.cell))
            same(
                [s.eval(code).calls[0].kind for code in ("echo(deny=1)", "tools.add(a='')", "tools.call('no')")],
                ["denied", "invalid_args", "unknown_tool"],
            )
            same(
                (
                    s.eval("tools.fail(refused=True)").calls[0].status,
                    s.eval("try: tools.fail(fatal=True)\nexcept: pass").status,
                ),
                ("refused", "error"),
            )
            has(
                data(
                    s.eval(
                        "tools.list(); tools.search('a'); tools.meta.describe('add'); await tools.aio.add(a=1, b=1); tools.budget()"
                    )
                ),
                "calls result_bytes time_ms memory_bytes",
            )
            same((s.call(name="add", args={"a": 1, "b": 1}), raises(e.ToolError, s.call, "fail").code), (2, 7))
            same(
                [s.eval(f"tools.call('db.{name}', {{'deny': 1}})").calls[0].kind for name in ("ask", "hidden")],
                ["denied", "unknown_tool"],
            )
            s.set_tools(tools=[add])
            assert [t["description"] for t in s.tools() if t["name"] in ("add", "echo")] == [
                "Adds."
            ] and "add" in s.instructions(lang="js", max_chars=9999)
            s.set(name="v", value={"a": [1]}, lang="python")
            s.copy(name="v", from_lang="python", to_lang="js")
            assert s.get(name="v", lang="js") == {"a": [1]} and ("v", "dict") in [
                (v.name, v.type) for v in s.inspect(lang="python")
            ]
            s.eval("const weak = new WeakMap", "js")
            saved = s.snapshot(path=Path("snap").resolve(), lang="js")
            with s.fork(name="twin", cwd=DIR) as twin:
                same(
                    (twin.name, twin.get("v"), twin.skipped[0].kernel, twin.skipped[0].name),
                    ("twin", {"a": [1]}, "quickjs", saved.skipped[0].name),
                )
            s.reset(lang="js")
            same(s.restore(path="snap", lang="js", replace=True).restored, saved.saved)
            assert (
                s.name == "me"
                and s.skipped == []
                and s.hello()["version"]
                and [x["name"] for x in s.sessions()] == ["me"]
            )
            assert {"quickjs", "python", "node", "ml"} <= {k.name for k in s.kernels() if k.available}
            same(
                s.eval(
                    "print(1); await new Promise(() => {})",
                    "js",
                    on_output=lambda _: threading.Thread(target=s.cancel).start(),
                ).status,
                "cancelled",
            )
            raises(e.UnknownKernelError, s.eval, "1", "no")
            raises(e.UnknownVariableError, s.get, "no")
            raises(e.NotTransferableError, s.get, "os")
            raises(e.IoError, s.restore, "no")
            raises(e.BadSnapshotError, s.restore, ME)
            raises(e.UnsupportedError, s.eval, "1", "js", atomic=True)
            raises(e.SessionExistsError, e.Session, server=server, name="me")
            raises(e.InvalidParamsError, e.Session, server=server, no=1)
        raises(e.UnknownSessionError, s.eval, "1")
        with e.Session(
            server=server, idle_timeout_ms=300, kernels={"node": {"command": ["./no"]}, "bun": {"command": ["false"]}}
        ) as s:
            raises(e.KernelUnavailableError, s.eval, "1", "node")
            raises(e.StartFailedError, s.eval, "1", "bun")
            s.eval("import os; os._exit(1)")
            raises(e.StateLostError, s.inspect)
            s.eval("1", "js")
            time.sleep(1)
            assert s.eval("1", "js").restarted.reason
        try:
            with e.Session(server=server, cwd=DIR, sandbox={"read": [DIR], "write": [DIR], "network": False}) as s:
                same(data(s.eval("1")), 1)
        except e.SandboxUnavailableError:
            pass
    server.close()
    raises(e.ServerError, e.Session, command=["./no"])

    async def double(n: int) -> int:
        return 2 * n

    async def in_a_loop():
        async with e.AsyncSession(
            tools=[double], approver=None, server=None, command=[PROGRAM, "serve", "--max-kernels", "2"], name="a"
        ) as s:
            same(data(await s.eval("n = tools.double(n=2); n")), 4)
            async with await s.fork() as twin:
                same(await twin.get("n"), 4)
                assert isinstance((await asyncio.gather(s.eval("1", "js"), return_exceptions=True))[0], e.TooManyError)
        await (await e.AsyncSession()).close()

    asyncio.run(in_a_loop())


def serve():
    r, js = Rpc("serve"), {"session": "a", "lang": "js"}
    has(r("hello")["methods"], METHODS)
    spec = {
        "name": "t",
        "description": "d",
        "input_schema": {},
        "output_schema": {},
        "parallel": True,
        "approval": True,
        "global": True,
    }
    same(
        [r("open", session="a", tools=[spec], **{**OPTIONS, "call_timeout_ms": 1000}), r("open", session="a")],
        [{}, "session_exists"],
    )
    o = r(
        "eval",
        **js,
        code="print(1); let v = await t(inputs); v",
        timeout_ms=9000,
        typescript=True,
        atomic=False,
        inputs=[5],
        changes=True,
        fresh=False,
        render=True,
        stream=True,
    )
    has(o, OUTCOME + " changes rendered")
    has(o["calls"][0], RECORDS["CallRecord"])
    has(o["omitted"], RECORDS["Omitted"])
    has(o["changes"], RECORDS["Changes"])
    has(r.heard["approve"], RECORDS["ToolCall"])
    has(r.heard["tool"], RECORDS["ToolCall"])
    same(
        (o["value"]["json"], [r.heard["output"][key] for key in ("id", "stream", "text")]),
        ([5], [r.id, "stdout", "1\n"]),
    )
    o = r(
        "eval",
        **js,
        code="for (const how of ['deny', 'fail', 'hang']) await t(how).catch(e => print(e.name, e.kind, e.code === 7)); null.x",
    )
    same(
        (o["stdout"], [c["status"] for c in o["calls"]]),
        (
            "ToolError denied false\nToolError failed true\nToolError failed false\n",
            ["refused", "refused", "unsettled"],
        ),
    )
    has(o["error"], RECORDS["CellError"])
    same(r("call", session="a", name="t", args=1), {"value": 1})
    has(r.heard["tool_cancelled"], "call_id")
    assert (
        any(spec.items() <= tool.items() for tool in r("tools", session="a")["tools"])
        and r("instructions", **js, max_chars=999)["text"]
    )
    spin = r.send("eval", **js, code="for (;;) {}")
    same((r("cancel", id=spin), r.reply(spin)["status"], r("set_tools", session="a", tools=[])), ({}, "cancelled", {}))
    same([r("set", **js, name="w", value=2), r("copy", session="a", name="w", to="py", **{"from": "js"})], [{}, {}])
    has(r("inspect", **js)["variables"][0], RECORDS["Variable"])
    has(r("kernels", session="a")["kernels"][0], RECORDS["KernelInfo"])
    has(r("snapshot", **js, path="raw"), RECORDS["Saved"])
    has(r("restore", **js, path="raw", replace=True), RECORDS["Restored"])
    same(
        (r("fork", session="a", into="b", cwd=DIR)["skipped"], r("get", session="b", lang="py", name="w")),
        ([], {"value": 2}),
    )
    has({s["name"]: s for s in r("sessions")["sessions"]}["b"]["kernels"][0], "name pid busy")
    same(
        [r("reset", **js), r("reset", session="a"), r("close", session="a"), r("tools", session="a")],
        [{}, {}, {}, "unknown_session"],
    )
    for kernel, aliases in {
        "quickjs": "js javascript ts typescript QuickJS",
        "python": "py python3",
        "node": "nodejs system-js",
    }.items():
        same({r("eval", lang=alias, code="1")["kernel"] for alias in aliases.split()}, {kernel})
    r.end()


def command_line():
    for command, flags in COMMANDS.items():
        has(re.findall(r"(?<![\w-])--?[\w-]+", cli(*command.split(), "--help")), flags + " -h --help")
    assert (
        cli("-V") == cli("--version") != ""
        and cli("help")
        and all(cli("completions", s) for s in "bash zsh fish elvish powershell".split())
    )
    for name, text in {
        "c.toml": "max_kernels = 9\nglobals = {g = 1}\n",
        "m.json": json.dumps({"mcpServers": MCP}),
        "a.py": "x = 41",
        "n.md": "```js\n1 + 1\n```\n",
        "k.toml": '[[case]]\nname = "mine"\nsteps = [{code = "1", want.value.json = 1}]',
    }.items():
        Path(name).write_text(text)
    flags = (
        [f"--{name.replace('_', '-')}={value}" for name, value in NUMBERS.items()]
        + """--config c.toml --spill-dir . --cwd . --env A=z
        --max-kernels 9 --redact hunter2 --checkpoint --out-of-process --mcp-config m.json --finishers done,end --call-log log2""".split()
    )
    flags += ["--python", sys.executable, "--node", shutil.which("node"), "--bun", shutil.which("bun") or "bun"]
    out = cli(
        "eval",
        *flags,
        "--json",
        "--file",
        "a.py",
        "--snapshot",
        "cli",
        "import os; end(x + g, os.environ['A'], tools.db.env(), 'hunter2')",
    )
    same(json.loads(out.splitlines()[-1])["finish"]["args"], [42, "z", "b", "[redacted]"])
    same(
        [
            cli("eval", "--lang", "py", "--restore", "cli", "--render", "x"),
            cli("eval", "-l", "js", "-f", "-", stdin="2"),
            cli("eval", "--keep-going", "null.x", "3", code=1),
        ],
        ["41\n", "2\n", "3\n"],
    )
    cli("eval", "-l", "no", "1", code=2)
    cli("eval", "--max-source-bytes=1", "11", code=3)
    cli("eval", "--timeout", "50ms", "for (;;) {}", code=124)
    try:
        e.Session(sandbox={}, cwd=DIR).close()
        code = 0
    except e.SandboxUnavailableError:
        code = 2
    cli("eval", "--sandbox", "--allow-read", ".", "--allow-write", ".", "--allow-net", "1", code=code)
    child = subprocess.Popen([PROGRAM, "eval", "print(1); for (;;) {}"], stdout=-1, stderr=subprocess.DEVNULL)
    child.stdout.readline()
    child.send_signal(2)
    same(child.wait(20), 130)
    try:
        cli("eval", "--session", "w", "let x = 5")
        same(cli("eval", "-s", "w", "x"), "5\n")
        assert '"w"' in cli("sessions", "--json") and cli("sessions")
    finally:
        cli("sessions", "close", "w")
    cli("run", "n.md", "-o", "o.ipynb", "-l", "js")
    cli("run", "o.ipynb", "--output", "o.ipynb", "--lang", "js", "--keep-going")
    same("".join(json.loads(Path("o.ipynb").read_text())["cells"][0]["outputs"][0]["data"]["text/plain"]), "2")
    assert "42" in cli(
        "repl", "--lang", "js", stdin="let n = 21\n:copy n py\n:lang py\nn * 2\n:vars\n:reset\n:help\n:quit\n"
    )
    assert "42" in cli("repl", "-l", "js", stdin="6 * 7\n") and '"quickjs"' in cli("kernels", "--json")
    cli("conformance", "--lang", "quickjs", "--filter", "mine", "k.toml")
    cli("conformance", "-l", "quickjs", "-k", "mine", "k.toml")


def mcp():
    r = Rpc("mcp")
    r("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "compat", "version": "1"})
    r.write(method="notifications/initialized")
    schemas = {tool["name"]: tool["inputSchema"] for tool in r("tools/list")["tools"]}
    for name, (arguments, required) in MCP_TOOLS.items():
        has(schemas[name]["properties"], arguments)
        has(required.split(), " ".join(schemas[name].get("required", [])))

    def tool(name, **arguments):
        result = r("tools/call", name=name, arguments={"lang": "quickjs", "session": "s", **arguments})
        return bool(result.get("isError")), result["content"][0]["text"]

    same(
        tool("eval", code="let answer = inputs.n; answer", inputs={"n": 42}, timeout_ms=9000, wait_ms=9000),
        (False, "42\n[ok]"),
    )
    tool("eval", code="await new Promise(done => setTimeout(done, 300)); 777", wait_ms=1)
    assert "777" in tool("wait", wait_ms=9000)[1]
    tool("eval", code="for (;;) {}", wait_ms=50)
    tool("interrupt")
    assert "answer" in tool("inspect")[1] and not tool("reset")[0] and tool("eval", code="answer")[0]
    r.end()


def stored():
    """The files that 0.1.0 wrote, from stored/cell.py and stored/cell.js."""
    plain = {"n": 2**40, "s": "é😀", "l": [1.5, None, True]}
    with e.Session(tools=[add, fail], call_log="new.jsonl") as s:
        for file, lang in [
            ("python", "python"),
            *((file, lang) for file in ("quickjs", "node") for lang in ("quickjs", "node")),
        ]:
            back = s.restore(STORED / f"{file}.snap", lang, replace=True)
            assert "lazy" not in back.restored
            same(s.get("data", lang), plain)
            s.set("rate", 10, lang)
            if lang != "python":
                same(back.skipped, [])
                same(
                    data(
                        s.eval(
                            """[cost(2), triple(2), kid.hi(), new Kid().hi(), kid instanceof Base, ring[1] === ring, ring[0] === data,
                    map.get('k') === data, when.toISOString(), [...bag], [...blob], big === 2n ** 70n, String(pattern)]""",
                            lang,
                        )
                    ),
                    [
                        21,
                        6,
                        "base!",
                        "base!",
                        True,
                        True,
                        True,
                        True,
                        "1970-01-02T00:00:00.000Z",
                        [1, 2],
                        [0, 255],
                        True,
                        "/a+/gi",
                    ],
                )
                continue
            same(
                data(
                    s.eval("""[cost(2), triple(2), kid.hi(), isinstance(kid, Base), ring[1] is ring, ring[0] is data, str(when),
                sorted(bag), list(blob), Colour(1) is Colour.RED]""")
                ),
                [21, 6, "base!", True, True, True, "2020-01-02", [1, 2], [0, 255], True],
            )
            if sys.version_info[:2] == (3, 11):  # A dataclass comes back only in the minor version that saved it.
                same(
                    (back.skipped, data(s.eval("point == Point(1, Colour.RED) and dataclasses.replace(point, x=2).x"))),
                    ([], 2),
                )
        for file, lang in [("python", "quickjs"), ("node", "python")]:
            s.restore(STORED / f"{file}.snap", lang, replace=True)
            same(s.get("data", lang), plain)
    with e.Session(tools=[add, fail], call_log="new.jsonl") as s:
        for code in ("tools.add(a=1, b=2)", "tools.fail()", "tools.add(a='')"):
            s.eval(code)
    logs = [
        [json.loads(line) for line in Path(path).read_text().splitlines()]
        for path in (STORED / "calls.jsonl", "new.jsonl")
    ]
    same([len(log) for log in logs], [3, 3])
    for old, new in zip(*logs):
        has(new, "version time_ms kernel cell call_id name status kind message duration_ms args result")
        for key in old:
            same(
                *(
                    type(line[key]) if key in ("time_ms", "call_id", "message", "duration_ms") else line[key]
                    for line in (new, old)
                )
            )


for part in (client, serve, command_line, mcp, stored):
    part()
print("The program: the interface of 0.1.0 holds")
