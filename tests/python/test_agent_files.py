"""Agents' own files as a gateway's: where their servers start, what they turn off, and what they keep secret."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import evalcell

SERVER = str(Path(__file__).with_name("scripted_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER]}
CODEX = f'[mcp_servers.s]\ncommand = "{sys.executable}"\nargs = ["{SERVER}"]\n'
OPENCODE = {"mcp": {"s": {"type": "local", "command": [sys.executable, SERVER]}}}
USUAL = {"mcpServers": {"s": STDIO}}
ZED = {"context_servers": {"s": STDIO}}
NAMES = "(await tools.list()).map(tool => tool.name)"


def run(program, files, code):
    """The first file is the gateway's. Its paths are under the test's folder, which has `home` and `work`."""
    for path, content in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
    command = [program, "eval", "--json", "--mcp-config", next(iter(files)), code]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert ran.stdout, ran.stderr
    return json.loads(ran.stdout)


@pytest.mark.parametrize(
    "files",
    [
        {"work/.codex/config.toml": 'model = "x"\n' + CODEX + 'env = { A = "~/a", B = "${keep}" }\nenv_vars = ["C"]'},
        {
            "work/opencode.jsonc": {
                "mcp": {"s": {**OPENCODE["mcp"]["s"], "environment": {"A": "{env:HOME}/a", "B": "{file:b}"}}}
            },
            "work/b": "${keep}\n",
        },
        {
            "work/.zed/settings.json": {
                "context_servers": {"s": {**STDIO, "source": "custom", "env": {"A": "~/a", "B": "${keep}"}}}
            }
        },
        {
            "work/.zed/settings.json": {
                "context_servers": {
                    "s": {"command": {"path": sys.executable, "args": [SERVER], "env": {"A": "~/a", "B": "${keep}"}}}
                }
            }
        },
    ],
    ids=["codex", "opencode", "zed", "older zed"],
)
def test_a_projects_file_loads_and_its_server_starts_there(program, home, files):
    outcome = run(program, files, "const {env, cwd} = await tools.s.about(); [env.A, env.B, cwd]")
    assert (outcome["value"]["json"], outcome["notes"]) == ([f"{home}/a", "${keep}", str(home.with_name("work"))], [])


def test_a_tilde_in_an_argument_is_the_home_folder(program, home):
    files = {"servers.json": {"mcpServers": {"s": {**STDIO, "args": [SERVER, "~", "--root=~/a", "~b"]}}}}
    assert run(program, files, "(await tools.s.about()).args")["value"]["json"] == [str(home), f"--root={home}/a", "~b"]


GEMINI, CLAUDE = {"work/.gemini/settings.json": USUAL}, {"work/.mcp.json": USUAL}
PROFILE = {"profiles": {"write": {"context_servers": {"s": {"tools": {"wipe": False}}}}}}
WITHOUT_WIPE = [
    {**GEMINI, "home/.gemini/settings.json": {"tools": {"exclude": ["mcp_s_wipe"]}}},
    {**GEMINI, "home/.gemini/policies/a.toml": '[[rule]]\nmcpName = "s"\ntoolName = "wipe"\ndecision = "deny"'},
    {**CLAUDE, "work/.claude/settings.local.json": {"permissions": {"deny": ["Bash(rm *)", "mcp__s__wipe"]}}},
    {
        "home/.codex/config.toml": CODEX
        + 'disabled_tools = ["wipe"]\n[mcp_servers.s.tools.say]\napproval_mode = "approve"'
    },
    {"work/opencode.json": {**OPENCODE, "tools": {"write": False, "s_wi*": False}}},
    {"work/opencode.json": {**OPENCODE, "permission": {"*": "deny", "s_*": "allow", "s_wipe": "deny"}}},
    {"work/.zed/settings.json": ZED, "home/.config/zed/settings.json": {"agent": PROFILE}},
    {"zed.json": {**ZED, "agent": {"tool_permissions": {"tools": {"mcp:s:wipe": {"default": "deny"}}}}}},
    {"home/.codex/config.toml": CODEX, ".codex/config.toml": '[mcp_servers.s]\ndisabled_tools = ["wipe"]'},
    {"work/.codex/config.toml": CODEX, "home/.codex/config.toml": CODEX + 'enabled_tools = ["say", "about", "grow"]'},
    {**GEMINI, "home/.gemini/settings.json": {"mcpServers": {"s": {**STDIO, "excludeTools": ["wipe"]}}}},
    {"work/opencode.json": {**OPENCODE, "agent": {"build": {"tools": {"s_w?pe": False}}}}},
    {"work/.cursor/mcp.json": USUAL, "work/.cursor/cli.json": {"permissions": {"deny": ["Mcp(s:wipe)"]}}},
]
WITHOUT_ANY = [
    {**CLAUDE, "work/.claude/settings.json": {"permissions": {"deny": ["*"]}}},
    {"work/.codex/config.toml": CODEX, "home/.codex/config.toml": CODEX + "enabled = false"},
    {"work/opencode.json": OPENCODE, "work/.opencode/opencode.json": {"tools": {"s_*": False}}},
    {"zed.json": {**ZED, "agent": {"default_profile": "ask"}}},
    {**GEMINI, "home/.gemini/mcp-server-enablement.json": {"s": {"enabled": False}}},
    {"home/.gemini/settings.json": {**USUAL, "tools": {"exclude": ["mcp_s_*"]}}},
    {**CLAUDE, "home/.claude/settings.json": {"permissions": {"deny": ["mcp__s"]}}},
    {**CLAUDE, "work/.claude/settings.json": {"disabledMcpjsonServers": ["s"]}},
    {"home/.codex/config.toml": CODEX + "enabled = false"},
    {"work/opencode.json": OPENCODE, "home/.config/opencode/opencode.json": {"mcp": {"s": {"enabled": False}}}},
]


@pytest.mark.parametrize("files", WITHOUT_WIPE + WITHOUT_ANY)
def test_what_an_agent_turns_off_stays_off(program, home, files):
    outcome = run(program, files, NAMES)
    left = ["s.say", "s.about", "s.grow"] if files in WITHOUT_WIPE else []
    assert (outcome["value"]["json"], outcome["notes"]) == (left, [])


def test_a_tool_that_an_agent_asks_about_needs_approval(program, home):
    files = {"config.toml": CODEX + '[mcp_servers.s.tools.wipe]\napproval_mode = "prompt"'}
    assert "not approved" in run(program, files, "await tools.s.about(); await tools.s.wipe()")["error"]["message"]


def test_a_servers_secrets_are_redacted_and_its_settings_are_not(program, home):
    env = {"API_KEY": "made-up-key", "DB": "postgres://ann:made-up-word@localhost/a", "REGION": "eu-central-1"}
    entry = {**STDIO, "args": [SERVER, "--header", "Authorization: Bearer made-up-token"], "env": env, "envFile": "e"}
    files = {"servers.json": {"mcpServers": {"s": entry}}, "e": "GITHUB_PAT=made-up-pat"}
    printed = run(program, files, "console.log(JSON.stringify(await tools.s.about()))")["stdout"]
    assert ("made-up" in printed, "eu-central-1" in printed) == (False, True)
    entry = {
        "command": "sh",
        "args": ["-c", "echo refused $PASSWORD $ODD >&2"],
        "env": {"PASSWORD": "abc12", "ODD": "plain words"},
    }
    [note] = run(program, {"servers.json": {"mcpServers": {"s": entry}}}, "1")["notes"]
    assert note.endswith("refused [redacted] [redacted]")


FLOOD = """
import json, sys, time
from scripted_server import Script
for line in sys.stdin:
    if "flood" in line:
        for n in range(10**6): print(json.dumps({"jsonrpc": "2.0", "id": n, "method": "ping"}))
        time.sleep(600)
    for reply in Script().lines(json.loads(line)): print(reply, flush=True)
"""


def test_a_server_that_floods_requests_costs_only_its_own_call():
    server = {"command": sys.executable, "args": ["-c", FLOOD], "cwd": str(Path(SERVER).parent)}
    with evalcell.Session(mcp_servers={"s": server}) as session:
        assert "reads no answers" in session.eval("tools.s.say(flood=1)").error.message
        assert session.eval("tools.s.about()['tool']").value.json == "about"
