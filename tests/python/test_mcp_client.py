"""`mcp_servers` and `--mcp-config`, with the files that people have and servers that bend the protocol."""

import json
import os
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trustme
from scripted_server import serve_http, tool

import evalcell

SERVER = str(Path(__file__).with_name("scripted_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER]}
TEXT = {"type": "text", "text": "words"}


def scripted(**replies):
    return {**STDIO, "env": {"SCRIPT": json.dumps({key.replace("_", "/"): each for key, each in replies.items()})}}


def session(entry, **options):
    return evalcell.Session(mcp_servers={"s": entry}, call_timeout_ms=20_000, **options)


def say(opened, **args):
    return opened.eval("await tools.s.say(inputs)", lang="js", inputs=args)


def value(opened, code, lang="js"):
    outcome = opened.eval(code, lang=lang)
    assert outcome.status == "ok", outcome
    return outcome.value.json


def names(opened):
    return value(opened, "(await tools.list()).map(tool => tool.name)")


@pytest.fixture
def http():
    server = serve_http()
    yield server
    server.shutdown()
    server.server_close()


def run(program, path, text, code, **env):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    command = [program, "eval", "--json", "--mcp-config", path, code]
    ran = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env}, timeout=100)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return json.loads(ran.stdout)


ENTRY = f'"command": {json.dumps(sys.executable)}, "args": [{json.dumps(SERVER)}, ARG]'
FILES = {
    "claude_desktop_config.json": '{"globalShortcut": "", "mcpServers": {"s": {ENTRY, "env": {"T": "good", "N": 8}}}}',
    ".mcp.json": '{"mcpServers": {"s": {"type": "stdio", ENTRY, "env": {"T": "${TOKEN}", "N": "${NONE:-8}"}}}}',
    ".claude.json": '{"mcpServers": {"off": {ENTRY}}, "projects": {"CWD": {"disabledMcpServers": ["off"],'
    ' "mcpServers": {"s": {ENTRY, "env": {"T": "good", "N": "8"}}}}}}',
    ".cursor/mcp.json": '{"mcpServers": {"s": {ENTRY, "env": {"T": "${env:TOKEN}"}, "envFile": ".env"}}}',
    ".vscode/mcp.json": '// Servers\n{"inputs": [{"id": "n", "default": "8"}], "servers": {"s": {ENTRY, /* a key */\n'
    '"env": {"T": "${env:TOKEN}", "N": "${input:n}",}, "cwd": "${workspaceFolder}", "dev": {}, "gallery": true},},}',
    "settings.json": '{"mcp": {"servers": {"s": {ENTRY, "envFile": "${workspaceFolder}/.env", "env": {"T": "good"}}}}}',
    "cline_mcp_settings.json": '{"mcpServers": {"off": {"disabled": true}, "s": {"transport": {"type": "stdio", ENTRY,'
    ' "env": {"T": "good", "N": 8}}, "autoApprove": ["wipe"], "timeout": 60, "disabled": false}}}',
    ".gemini/settings.json": '{"mcp": {"excluded": ["off"]}, "mcpServers": {"off": {ENTRY}, "s": {ENTRY,'
    ' "env": {"T": "$TOKEN", "N": 8}, "trust": true, "includeTools": ["about", "gone"]}}}',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("path", FILES)
def test_each_agents_file_loads_unchanged(program, path, encoding):
    Path(".env").write_bytes("\ufeff# Mine\r\nN=8\r\nT=old\r\n".encode())
    text = FILES[path].replace("ENTRY", ENTRY.replace("ARG", '"${workspaceFolder}"')).replace("CWD", os.getcwd())
    code = "const {env, args} = await tools.s.about(); [env.T, env.N, args, Object.keys(tools)]"
    outcome = run(program, path, text.replace("\n", "\r\n").encode(encoding), code, TOKEN="good")
    assert (outcome["value"]["json"], outcome["notes"]) == (["good", "8", [os.getcwd()], ["s"]], [])


@pytest.mark.parametrize("through_shell", [False, True])
def test_a_gateway_in_its_own_file_does_not_start_itself(program, through_shell):
    own = [program, "mcp", "--gateway", "all.json"]
    command, *args = ["sh", "-c", 'exec "$@"', "sh", *own] if through_shell else own
    servers = {"s": STDIO, "own": {"command": command, "args": args}}
    outcome = run(program, "all.json", json.dumps({"mcpServers": servers}), "Object.keys(tools)")
    assert outcome["value"]["json"] == ["s"]
    assert ["is this gateway" in note for note in outcome["notes"]] == [True] * through_shell


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"command": "no-such-server"}, "no-such-server"),
        ({"command": "npx -y server"}, "`args`"),
        ({"command": "sh", "args": ["-c", "echo bad key >&2; exit 3"]}, "exit code 3)\nIts last output:\nbad key"),
        ({**STDIO, "env": {"A": "${NO_SUCH_TOKEN}"}}, "NO_SUCH_TOKEN"),
        ({**STDIO, "env": {"A": "${input:key}"}}, "input:key"),
        ({**STDIO, "envFile": "absent.env"}, "absent.env"),
        ({**STDIO, "args": "one"}, "`args`"),
        ({**STDIO, "alow": ["say"]}, "`alow`"),
        ({**STDIO, "blockedTools": ["wipe"]}, "`blockedTools`"),
        ({**STDIO, "blacklist": ["wipe"]}, "`blacklist`"),
        ({**STDIO, "denied": ["wipe"]}, "`denied`"),
        ({**STDIO, "requireApproval": "always"}, "`requireApproval`"),
        ({**STDIO, "excludeTools": "wipe"}, "`excludeTools`"),
        ({**STDIO, "sandboxEnabled": True}, "sandbox"),
        ({"url": "ws://127.0.0.1"}, "http://"),
        ({}, "no `command`"),
        (7, "no `command`"),
        (scripted(initialize={"error": {"code": 1, "message": "no licence"}}), "no licence"),
        (scripted(tools_list={"error": {"code": 1, "message": "token expired"}}), "token expired"),
    ],
)
def test_a_broken_entry_costs_only_itself(entry, reason):
    with evalcell.Session(mcp_servers={"s": STDIO, "my-bad": entry}) as opened:
        first = opened.eval("tools.s.about()['tool']", lang="python")
        assert first.value.json == "about"
        assert [reason in note and "`my-bad`" in note for note in first.notes] == [True], first.notes
        assert "exit code 0" not in first.notes[0]
        second = opened.eval("await tools.my_bad.anything()", lang="js")
        assert (reason in second.error.message, second.notes) == (True, [])
    if isinstance(entry, dict):
        with pytest.raises((evalcell.StartFailedError, evalcell.InvalidParamsError)) as failure:
            session({**entry, "required": True})
        assert reason in str(failure.value)


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ({"includeTools": ["say", "wipe", "gone"], "excludeTools": ["Wipe "]}, ["say"]),
        ({"disabledTools": ["wipe", "gr*"], "allow": ["about", "wipe"]}, ["about"]),
        ({"includeTools": ["say(line)", "s__wipe", "*o*"], "excludeTools": ["s.wipe", "*ow"]}, ["say", "about"]),
        ({"includeTools": []}, []),
        ({"enabled": False}, []),
    ],
)
def test_a_key_that_narrows_access_is_honoured(keys, left):
    with session({**STDIO, **keys}) as opened:
        assert names(opened) == [f"s.{name}" for name in left]
        assert opened.eval("await tools.call('s.wipe')", lang="js").calls[0].kind == "unknown_tool"


def test_a_list_for_the_whole_file_narrows_each_server(program):
    servers = {"s": {**STDIO, "excludeTools": ["say"]}, "off": STDIO}
    text = json.dumps(
        {"mcpServers": {}, "servers": servers, "tools": {"exclude": ["wipe"]}, "mcp": {"excluded": "off"}}
    )
    outcome = run(program, "settings.json", text, "(await tools.list()).map(tool => tool.name)")
    assert outcome["value"]["json"] == ["s.about", "s.grow"]


def test_a_call_to_a_server_that_was_down_tries_it_again():
    flaky = {"command": "sh", "args": ["-c", '[ -e go ] && exec "$@"', "sh", sys.executable, SERVER]}
    with session(flaky) as opened:
        Path("go").touch()
        assert "tried again" in opened.eval("await tools.s.about()", lang="js").error.message
        deadline = time.monotonic() + 60
        while not names(opened):
            assert time.monotonic() < deadline


def test_an_odd_tool_costs_only_itself():
    odd = [
        tool("far", inputSchema={"$ref": "other.json"}, outputSchema={"type": 7}),
        tool("regex", inputSchema={"properties": {"a": {"pattern": "("}}}),
        {"name": "bare", "description": None, "annotations": {"readOnlyHint": "yes"}},
        tool("strict", inputSchema={"type": "object", "required": ["a"]}),
        tool("strict"),
        tool(""),
    ]
    pages = {"tools_list": {"result": {"tools": odd, "nextCursor": "2", "_meta": {}}}}
    pages["tools_list 2"] = {"result": {"tools": [tool("last")], "nextCursor": "2"}}
    with session(scripted(**pages)) as opened:
        code = "for (const name of ['far', 'regex', 'bare', 'last', 'strict']) await tools.s[name]()"
        outcome = opened.eval(code, lang="js")
        assert [call.status for call in outcome.calls] == ["ok"] * 4 + ["refused"]
        assert "a tool's name" in outcome.notes[0]


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("lang", ["js", "python"])
def test_a_changed_list_is_followed_at_once(http, transport, lang):
    with session(STDIO if transport == "stdio" else {"url": http.url + "/mcp"}) as opened:
        code = "await tools.s.grow(); (await tools.s.grown())['tool']"
        assert value(opened, code if lang == "js" else code.replace("await ", ""), lang) == "grown"
        assert names(opened) == ["s.grown", "s.say", "s.about", "s.grow"]


def test_a_server_that_was_too_slow_holds_up_no_later_session_and_can_join_it():
    script = 'until [ -e go ]; do sleep 0.01; done; exec "$@"'
    slow = {"command": "sh", "args": ["-c", script, "sh", sys.executable, SERVER]}
    with evalcell.Server() as server, session(slow, server=server, start_timeout_ms=100) as first:
        assert "start_timeout_ms" in first.eval("1", lang="js").notes[0]
        with session(slow, server=server, start_timeout_ms=0) as second:
            Path("go").touch()
            deadline = time.monotonic() + 60
            while not names(second):
                assert time.monotonic() < deadline
            assert value(second, "(await tools.s.about()).tool") == "about"


def test_a_server_gets_the_end_of_its_input_then_sigterm_then_sigkill():
    stubborn = (
        "import os, runpy, signal, sys, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: print('term', file=log))\n"
        "log = open('log', 'w', buffering=1); runpy.run_path(sys.argv[1], run_name='__main__')\n"
        "print(os.getpid(), file=log); time.sleep(100)"
    )
    session({"command": sys.executable, "args": ["-c", stubborn, SERVER]}).close()
    pid, then = Path("log").read_text().split()
    assert then == "term"
    assert not Path(f"/proc/{pid}").exists()


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///a", **fields}}


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_no_result_is_dropped(http, transport):
    results = [
        ({"content": [TEXT], "structuredContent": None}, "words"),
        ({"content": [TEXT], "structuredContent": {}}, "words"),
        ({"structuredContent": {"a": 1}}, {"a": 1}),
        ({"content": [TEXT, resource(text="file"), resource(blob="aGk=", mimeType="text/plain")]}, "words\nfile\nhi"),
        ({"content": [{"type": "resource_link", "uri": "a://b", "name": "b"}]}, "a://b"),
        ({"content": [{"type": "new", "n": 1}, TEXT]}, '{"type":"new","n":1}\nwords'),
        ({"content": [{"type": "text", "text": "cut \ud83d"}]}, "cut \ufffd"),
        ({"content": [], "structuredContent": {"x": [float("nan"), -1e999, "NaN"]}}, {"x": [None, None, "NaN"]}),
        ({"content": "words"}, "words"),
        ({"rows": [1]}, {"rows": [1]}),
        ({}, ""),
    ]
    with session(STDIO if transport == "stdio" else {"url": http.url + "/mcp"}) as opened:
        for result, expected in results:
            outcome = say(opened, result=json.dumps(result))
            assert outcome.value and outcome.value.json == expected, outcome
        both = say(opened, result=json.dumps({"content": [resource(text="file")], "structuredContent": {"a": 1}}))
        assert (both.value.json, both.displays) == ({"a": 1}, [{"text/plain": "file"}])
        assert say(opened, line='{"jsonrpc":"2.0","id":ID,"result":{"content":"x"},"error":null}').value.json == "x"
        assert say(opened, line='debug{"jsonrpc":"2.0","id":ID,"result":{"content":"x"}}').value.json == "x"


@pytest.mark.parametrize("path", ["stdio", "/mcp", "/json"])
def test_no_reason_is_dropped_and_no_answer_hangs(http, path):
    start = '{"jsonrpc": "2.0", "id": ID, '
    answers = [
        ({"result": '{"isError": true, "content": [], "structuredContent": {"why": "quota"}}'}, "quota"),
        ({"result": json.dumps({"isError": True, "content": [resource(text="log")]})}, "log"),
        ({"line": start + '"error": {"code": 5, "message": "bad", "data": {"field": "x"}}}'}, 'bad\n{"field":"x"}'),
        ({"line": start + '"error": "no disk"}'}, "no disk"),
        ({"line": start + '"result": {"content": [{"text": "cut'}, "EOF"),
        ({"result": '{"structuredContent": {"x": ' + "[" * 9999 + "]" * 9999 + "}}"}, "recursion"),
    ]
    if path != "stdio":
        answers.append(({"line": "nothing"}, "no answer"))
    if path != "/mcp":
        answers.append(({"line": '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "eh"}}'}, "eh"))
    with session(STDIO if path == "stdio" else {"url": http.url + path}) as opened:
        for args, reason in answers:
            [call] = say(opened, **args).calls
            assert (call.status, reason in call.message) == ("failed", True), call
        assert value(opened, "(await tools.s.about()).tool") == "about"


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [([" [1, NaN]\n"], [1, None]), (["7"], "7"), (["{oops"], "{oops"), (["[1]", "[2]"], "[1]\n[2]")],
)
def test_parse_json_text_takes_only_one_block_with_an_object_or_a_list(blocks, expected):
    result = json.dumps({"content": [{"type": "text", "text": text} for text in blocks]})
    with session(STDIO, parse_json_text=True) as parsing, session(STDIO) as usual:
        assert say(parsing, result=result).value.json == expected
        assert say(usual, result=result).value.json == "\n".join(blocks)


def test_headers_are_sent_and_kept_secret(http, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-token")
    headers = {"Authorization": "Bearer ${TOKEN}", "Accept": "application/json"}
    with session({"type": "streamableHttp", "url": http.url + "/moved", "headers": headers}, call_log="log") as opened:
        assert say(opened, result='{"content": "key s3cret-token"}').value.json == "key [redacted]"
    assert {each["Authorization"] for each in http.seen} == {"Bearer s3cret-token"}
    assert "s3cret" not in Path("log").read_text()


def test_an_error_status_costs_only_its_call_and_shows_no_secret(http):
    with session({"url": http.url + "/mcp?api_key=s3cret-in-url", "headers": {"X-Key": "s3cret" * 9}}) as opened:
        assert "HTTP 429 (Retry-After: 7)" in say(opened, status=429).error.message
        refusal = say(opened, status=400).error.message
        assert ("HTTP 400" in refusal, refusal.count("[redacted]"), "s3cret" in refusal) == (True, 2, False), refusal
        assert (value(opened, "(await tools.s.about()).tool"), http.joined) == ("about", 1)


def test_what_a_server_says_of_itself_shows_no_secret():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
    with session(scripted(initialize={"result": {**hello, "instructions": "Use s3cret"}}), redact=["s3cret"]) as opened:
        assert "says: Use [redacted]" in opened.instructions(lang="js")


def test_a_failed_connection_gives_its_cause_and_no_secret(http):
    other = serve_http()
    http.elsewhere = other.url + "/mcp"
    closed = serve_http()
    closed.shutdown()
    closed.server_close()
    causes = {"/private": "evalcell login", "/sse": "SSE", "/away": "another host"}
    for url, cause in {**{http.url + path: cause for path, cause in causes.items()}, closed.url: "refused"}.items():
        with session({"httpUrl": url + "?key=s3cret"}) as opened:
            [note] = opened.eval("1", lang="js").notes
            assert cause in note
            assert "s3cret" not in note
    assert other.seen == []


def test_a_server_that_forgot_its_session_is_joined_again(http):
    with session({"url": http.url + "/mcp"}) as opened:
        http.session, http.script.tools = "2", [tool("about"), tool("new")]
        assert value(opened, "(await tools.s.about()).tool") == "about"
        assert names(opened) == ["s.about", "s.new"]


def test_https_needs_a_trusted_certificate(monkeypatch):
    authority = trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    entry = {"url": serve_http(tls).url + "/mcp"}
    for trusted, count in [(trustme.CA(), 0), (authority, 4)]:
        trusted.cert_pem.write_to_path("ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
        with session(entry) as opened:
            assert ["certificate" in note for note in opened.eval("1", lang="js").notes] == [True] * (not count)
            assert len(names(opened)) == count


def test_help_has_defaults_descriptions_and_the_results_so_far():
    edit = {"properties": {"old": {"type": "string", "description": "What to find"}}}
    properties = {"result": {"type": "string"}, "top": {"type": "integer", "default": 5, "description": "How many"}}
    schema = {"type": "object", "properties": {**properties, "edits": {"type": "array", "items": edit}}}
    listed = {"result": {"tools": [tool("say", description="Says.", inputSchema=schema)]}}
    with session(scripted(tools_list=listed), parse_json_text=True) as opened:
        for rows in ('[{"id": 1, "tag": "a"}]', '[{"id": 2.5}]'):
            say(opened, result=json.dumps({"content": [{"type": "text", "text": rows}]}))
        for code in ("help(tools.s.say)", "help(tools.aio.s.say)", "tools.s.say?"):
            text = opened.eval(code, lang="python").stdout
            assert 'top: int = 5, edits: list[{"old": NotRequired[str]}] = ...)' in text
            assert '-> list[{"id": float, "tag": NotRequired[str]}]\n    Says.\n    top: How many (default 5)' in text
            assert "edits[].old: What to find" in text
        assert "tools.s.say(" in opened.eval("help(tools.s)", lang="python").stdout
        assert "Return the number" in opened.eval("help(tools); help(len)", lang="python").stdout
        signature = value(opened, "(await tools.describe('s.say')).signature")
        assert "top?: number /* = 5 */" in signature
        assert signature.endswith("Promise<{ id: number; tag?: string }[]>")


def test_a_password_with_a_dollar_stays_as_it_is(program):
    text = json.dumps({"mcpServers": {"s": {**STDIO, "env": {"T": "a$USER"}}}})
    assert run(program, ".mcp.json", text, "(await tools.s.about()).env.T", USER="ann")["value"]["json"] == "a$USER"


def test_a_server_that_dies_in_mid_reply_fails_the_call_by_itself(http):
    with evalcell.Session(mcp_servers={"s": {"url": f"{http.url}/mcp"}}, call_timeout_ms=0) as opened:
        assert "gave no answer" in say(opened, dies=True).error.message
