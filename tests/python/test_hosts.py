"""`evalcell mcp` with the habits of real hosts. `scripts/matrix` runs the hosts themselves."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from raw_client import RawClient

import evalcell

SERVER = str(Path(__file__).with_name("scripted_server.py"))
UNTIL = "import os, time\nwhile not os.path.exists({0!r}): time.sleep(0.01)\nprint('result of', {0!r})"


def gateway(**servers):
    Path("servers.json").write_text(json.dumps({"mcpServers": servers}))
    return "--gateway", "servers.json"


@pytest.fixture
def host(program):
    with RawClient(program, "--history", "0") as client:
        yield client


def test_no_text_is_bare_json(host):
    for code in ("6 * 7", "[1, 2]", "print('{}')", "print('null')", "float('nan'), print('NaN')"):
        with pytest.raises(ValueError):
            json.loads(host.eval(code))


def test_an_argument_of_the_hosts_is_ignored_and_a_slip_is_refused(host):
    assert host.eval("'a'", wait_for_previous=True, toolCallId="x") == "'a'"
    assert "`purpose` is unknown" in host.eval("'a'", purpose="why")
    for slip in ("sesion", "timeout", "language", "cwd"):
        assert f"unknown field `{slip}`" in host.eval("'a'", **{slip: "x"})


def test_a_mistyped_session_opens_nothing(host):
    host.eval("x = 1", session="analysis")
    for tool in ("inspect", "wait", "interrupt", "reset"):
        assert "The open sessions are analysis." in host.call(tool, session="analysys")
    assert "cobol" in host.eval("1", lang="cobol", session="analysys")
    assert "is new, and has no variables. The open sessions are analysis." in host.eval("1", session="analysys")


def test_each_caller_that_waits_gets_its_own_result(host):
    first, second = (re.search(r"`cell` (\d+)", host.eval(UNTIL.format(name), wait_ms=0))[1] for name in "ab")
    Path("a").touch()
    assert host.call("wait", cell=first) == "result of a"
    Path("b").touch()
    assert "result of b" in host.eval("'a third caller'")
    assert host.call("wait") == host.call("wait", cell=second) == "result of b"
    assert host.call("wait") == "No python cell is running."


def test_the_handshake_waits_for_no_server_and_its_tools_are_announced(program):
    late = {
        "command": "sh",
        "args": ["-c", 'until [ -e go ]; do sleep 0.01; done; exec "$@"', "sh", sys.executable, SERVER],
    }
    with RawClient(program, *gateway(late=late)) as host:
        assert "Servers that are starting: late" in host.ask("tools/list")["tools"][0]["description"]
        assert host.eval("'no note'") == "'no note'"
        Path("go").touch()
        assert "about" in host.eval("tools.late.about()['tool']")
        while not host.others:
            host.others.append(host.receive())
        assert host.others[0]["method"] == "notifications/tools/list_changed"
        assert "about" in host.ask("tools/list")["tools"][0]["description"]


def test_the_first_session_takes_over_the_server_and_no_other_sees_its_state(program):
    counted = {"command": "sh", "args": ["-c", 'echo >> starts; exec "$@"', "sh", sys.executable, SERVER]}
    names = "tools.s.about(); 's.grown' in [each['name'] for each in tools.list()]"
    with RawClient(program, *gateway(s=counted)) as host:
        assert host.eval(f"tools.s.grow(); {names}").startswith("True")
        assert Path("starts").read_text() == "\n"
        assert host.eval(names, session="other").startswith("False")


@pytest.mark.parametrize(("flags", "is_open"), [((), False), (("--allow-install",), True), (("--no-sandbox",), True)])
def test_the_annotations_are_true(program, flags, is_open):
    with RawClient(program, *flags) as host:
        hints = {tool["name"]: tool["annotations"] for tool in host.ask("tools/list")["tools"]}
    assert {name for name, hint in hints.items() if hint["readOnlyHint"]} == {"wait", "inspect"}
    assert (hints["eval"]["openWorldHint"], hints["reset"]["destructiveHint"]) == (is_open, True)


def test_denied_approvals_use_up_the_budget():
    asked = []
    wipe = evalcell.Tool(lambda: None, name="wipe", approval=True)
    with evalcell.Session(tools=[wipe], approver=lambda call: asked.append(call) or False, max_calls=3) as session:
        session.eval("for _ in range(9):\n    try: tools.wipe()\n    except ToolError: pass")
    assert len(asked) == 3


def test_inspect_is_short_and_a_wide_frame_is_not_wrapped(host):
    host.eval("import os, numpy as np, pandas as pd\ndf = pd.DataFrame(np.ones((10**6, 12))).add_prefix('long name ')")
    host.eval("grid = np.zeros((3, 4), 'u1'); rows = list(range(500))")
    lines = host.call("inspect").splitlines()
    assert lines[0].startswith("df: DataFrame (1000000 x 12) = columns long name 0: float64, ")
    assert [line.partition(" =")[0] for line in lines[1:]] == [
        "grid: ndarray (3 x 4, uint8)",
        "rows: list (500 items)",
        "Modules: np, os, pd",
    ]
    assert len(host.eval("df.head(2)").splitlines()) == 3
    host.eval("import * as fs from 'node:fs'; const rows = Array(9).fill(0)", lang="node")
    assert re.fullmatch(r"rows: Array \(9 items\) = .*\nModules: fs", host.call("inspect", lang="node"))


@pytest.mark.parametrize("lang", ["python", "node"])
def test_display_shows_the_image_that_a_path_names(host, lang):
    Image.new("RGB", (4, 4)).save("a.JPG")
    assert "absent.png" in host.eval("display('a.JPG'); display('absent.png')", lang=lang)
    assert [block["mimeType"] for block in host.result["content"][1:]] == ["image/jpeg"]


def test_the_typescript_sdks_client_gets_numbers_photographs_progress_and_approvals(program):
    for number in range(6):
        Image.frombytes("RGB", (690, 690), os.urandom(3 * 690 * 690)).save(f"{number}.png")
    gateway(s={"command": sys.executable, "args": [SERVER], "approval": ["wipe"]})
    modules = next(path for path in Path(shutil.which("mcp-server-everything")).parents if path.name == "node_modules")
    client = Path(__file__).with_name("sdk_client.cjs")
    env = {**os.environ, "NODE_PATH": str(modules)}
    ran = subprocess.run(["node", client, program], capture_output=True, text=True, env=env, timeout=200)
    assert ran.returncode == 0, ran.stderr
    got = json.loads(ran.stdout)
    assert got.pop("bytes") < 8 << 20
    assert got == {"number": "42", "images": 6, "progress": "working", "allowed": "'wipe'", "refused": True}
