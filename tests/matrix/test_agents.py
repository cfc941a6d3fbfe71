"""Real Codex and Gemini CLI with `evalcell mcp`, and a scripted model on loopback. `scripts/matrix agents` runs it."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.fail("agents report usage, so run this file in a network namespace of its own", pytrace=False)

SCRIPTED = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "python/scripted_server.py")]}
STEPS = [
    ("eval", {"code": "6 * 7"}),
    ("eval", {"code": "import matplotlib.pyplot as plt; plt.plot([1, 2]);"}),
    ("eval", {"code": "import time; time.sleep(63); 'fin' + 'ished'", "wait_ms": 120_000}),
    ("wait", {}),
    ("eval", {"code": "tools.bank.wipe()['tool']"}),
]


class Model(BaseHTTPRequestHandler):
    """Takes the next of `STEPS` at each request, in the API that the request is for."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        events = self.for_codex(request) if "input" in request else self.for_gemini(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

    def next_step(self, results):
        self.server.results = [json.dumps(result) for result in results]
        tool, arguments = STEPS[len(results)] if len(results) < len(STEPS) else (None, {})
        return tool, {"lang": "python", **arguments}

    def for_codex(self, request):
        results = [item["output"] for item in request["input"] if item.get("type") == "function_call_output"]
        tool, arguments = self.next_step(results)
        call = {"namespace": "mcp__evalcell", "name": tool, "arguments": json.dumps(arguments)}
        item = {"type": "function_call", "call_id": f"c{len(results)}", **call}
        if not tool:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        return [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "r"}},
        ]

    def for_gemini(self, request):
        turns = [turn["parts"] for turn in request["contents"]]
        tool, arguments = self.next_step(
            [parts for parts in turns if any("functionResponse" in part for part in parts)]
        )
        call = {"name": f"mcp_evalcell_{tool}", "args": {**arguments, "wait_for_previous": True}}
        part = {"functionCall": call} if tool else {"text": "Done."}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    server.url, server.results = f"http://127.0.0.1:{server.server_port}", []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


@pytest.fixture
def entry(tmp_path, monkeypatch):
    """The README's, with a gateway that has a server which never starts."""
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    servers = {"bank": {**SCRIPTED, "approval": ["wipe"]}, "slow": {"command": "sleep", "args": ["600"]}}
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    flags = ["--allow-install", "--state-dir", str(tmp_path / "state"), "--gateway", str(tmp_path / "servers.json")]
    return {"command": os.environ["EVALCELL_PROGRAM"], "args": ["mcp", *flags]}


def check(model):
    number, plot, begun, ended, approval = model.results
    assert "42" in number and "rror" not in number
    assert "iVBORw0KGgo" in plot
    assert "Still running" in begun and "finished" in ended
    return approval


def test_codex(model, entry):
    settings = Path.home() / ".codex/config.toml"
    settings.parent.mkdir()
    settings.write_text(f"""
        model = "scripted"
        model_provider = "scripted"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        model_providers.scripted = {{ name = "scripted", base_url = "{model.url}", wire_api = "responses" }}
        [mcp_servers.evalcell]
        command = {json.dumps(entry["command"])}
        args = {json.dumps(entry["args"])}
        default_tools_approval_mode = "approve"
    """)
    asked = []
    with subprocess.Popen(["codex", "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as codex:

        def send(**message):
            print(json.dumps(message), file=codex.stdin, flush=True)

        send(id=1, method="initialize", params={"clientInfo": {"name": "test", "version": "1"}})
        send(method="initialized")
        send(id=2, method="thread/start", params={"approvalPolicy": "on-request", "sandbox": "danger-full-access"})
        for message in map(json.loads, codex.stdout):
            assert "error" not in message
            if message.get("method") == "mcpServer/elicitation/request":
                asked.append(message["params"]["message"])
                send(id=message["id"], result={"action": "accept", "content": {"allow": True}})
            elif message.get("method") == "turn/completed":
                break
            elif message.get("id") == 2:
                thread = message["result"]["thread"]["id"]
                send(id=3, method="turn/start", params={"threadId": thread, "input": [{"type": "text", "text": "Go."}]})
    assert "'wipe'" in check(model)
    assert asked == ["Allow this call of bank.wipe?\n{}"]


def test_gemini_cli(model, entry):
    settings = Path.home() / ".gemini/settings.json"
    settings.parent.mkdir()
    quiet = {"privacy": {"usageStatisticsEnabled": False}, "telemetry": {"enabled": False}}
    security = {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}}
    settings.write_text(json.dumps({"mcpServers": {"evalcell": entry}, "security": security, **quiet}))
    env = {**os.environ, "GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": model.url}
    command = ["gemini", "--yolo", "--model", "gemini-2.5-flash", "--prompt", "Go."]
    ran = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200)
    assert ran.returncode == 0, ran.stderr
    # It has no elicitation.
    assert "can't ask its user" in check(model)
