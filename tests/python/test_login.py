"""`evalcell login`, and the gateway's use of its tokens."""

import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import oauth_server
import pytest

import evalcell

BROWSER = [sys.executable, "-c", "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"]
FIXTURE = Path(__file__).parents[1] / "released/stored/login-1.json"
FILE = ["--mcp-config", "my servers.json"]


@pytest.fixture
def server(home, monkeypatch):
    server = oauth_server.serve()
    monkeypatch.setenv("BROWSER", shlex.join(BROWSER))
    Path(FILE[1]).write_text(json.dumps({"mcpServers": {"s": {"url": f"{server.url}/mcp"}}}))
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def run(program):
    def run(*args):
        ran = subprocess.run([program, *args], capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=100)
        return ran.stdout + ran.stderr

    return run


def saved(home):
    [file] = home.glob(".local/state/evalcell/logins/*.json")
    return file


def command_in(text):
    return shlex.split(re.search(r"must run `evalcell (.*?)`", text)[1])


def test_each_refusal_names_the_command_that_cures_it(run, server, home):
    call = "(await tools.s.wipe()).tool"
    assert "Signed in" in run(*command_in(run("eval", *FILE, call)))
    assert [path.stat().st_mode & 0o777 for path in (saved(home), saved(home).parent)] == [0o600, 0o700]
    assert "Signed in" in run(*command_in(run("eval", *FILE, call)))
    assert (run("eval", *FILE, call), server.asked["scope"]) == ("'wipe'\n", "it's write")
    assert "Removed" in run("logout", *FILE, "s")
    assert command_in(run("eval", *FILE, call))[0] == "login"


def test_a_sign_in_that_the_user_refuses_saves_nothing(run, server, home):
    server.answer = {"error": "access_denied"}
    assert "refused: access_denied" in run("login", *FILE, "s")
    assert not list(home.rglob("*.json"))


@pytest.mark.parametrize("why", ["expired", "revoked"])
def test_many_processes_share_one_refresh(run, server, home, why):
    run("login", *FILE, "s")
    server.access = "none"
    if why == "expired":
        login = json.loads(saved(home).read_text())
        login["credentials"]["token_received_at"] -= 3600
        saved(home).write_text(json.dumps(login))
    with ThreadPoolExecutor(6) as threads:
        said = list(threads.map(lambda _: run("eval", *FILE, "(await tools.s.about()).tool"), range(6)))
    assert (said, server.issued) == (["'about'\n"] * 6, 2)
    server.access = server.refresh = "none"
    assert command_in(run("eval", *FILE, "1"))[0] == "login"


def test_no_token_reaches_a_cell(run, server, home, system):
    run("login", *FILE, "s")
    servers = json.loads(Path(FILE[1]).read_text())["mcpServers"]
    with evalcell.Session(mcp_servers=servers) as session:
        assert "made-up" not in session.eval(f"print(open({str(saved(home))!r}).read())").stdout
        server.access = "none"
        echo = json.dumps({"content": [{"type": "text", "text": "TOKEN"}]})
        assert session.eval("tools.s.say(result=inputs)[::-1]", inputs=echo).value.json == "[redacted]"[::-1]
    try:
        with evalcell.Session(sandbox={"write": [str(home)]}, cwd="work") as session:
            assert session.eval(f"open({str(saved(home))!r})").error.name == "FileNotFoundError"
    except evalcell.InvalidParamsError as refusal:
        assert "can't hide them" in str(refusal)


def test_a_stored_login_of_each_version_is_used_or_explained(run, server, home):
    run("login", *FILE, "s")
    saved(home).write_text(FIXTURE.read_text().replace("http://localhost:1", server.url))
    server.access = "none"
    assert run("eval", *FILE, "(await tools.s.about()).tool") == "'about'\n"
    for text, said in [('{"version": 2}', "upgrade evalcell"), ('{"version": 1, "made-up', "sign in again")]:
        saved(home).write_text(text)
        assert said in run("eval", *FILE, "1")
    assert "Signed in" in run("login", *FILE, "s")
