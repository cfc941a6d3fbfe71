"""What a sandbox can reach. Every server is the test's own, on loopback, and every other name is a reserved one."""

import base64
import contextlib
import socket
import socketserver
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from indexes import Site

from evalcell import InvalidParamsError, Session

pytestmark = pytest.mark.usefixtures("home")
SERVE = "import socket; server = socket.create_server(('', 0)); server.getsockname()[1]"
CONNECT = "import socket; socket.create_connection(('127.0.0.1', inputs)).close()"


@pytest.fixture
def site():
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        site.pages["/"] = ("text/plain", b"hello")
        yield site


@pytest.fixture
def users_proxy(site, monkeypatch):
    """It leads every name to `site`, and records the first line and the password of each request."""
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = [line.decode().strip() for line in iter(self.rfile.readline, b"\r\n")]
            login = next(line.split()[-1] for line in head if line.lower().startswith("proxy-authorization"))
            asked.append((head[0].rpartition(" ")[0], base64.b64decode(login).decode()))
            if head[0].startswith("CONNECT"):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                list(iter(self.rfile.readline, b"\r\n"))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: close\r\n\r\nhello")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://user:made-up@127.0.0.1:{server.server_address[1]}")
        yield asked
        server.shutdown()


def sandboxed(**sandbox):
    return Session(cwd="work", sandbox=sandbox, checkpoint=True)


def test_only_a_sessions_own_servers_are_reached(system, site):
    Path("work/own").mkdir()
    with sandboxed() as session, sandboxed() as other:
        port = session.eval(SERVE).value.json
        assert session.eval("server.getsockname()[0]").value.json == "127.0.0.1"
        assert session.eval(f": </dev/tcp/localhost/{port}", lang="bash").status == "ok"
        socket.create_connection(("127.0.0.1", port)).close()
        assert session.eval("import os; os.abort()").state == "rolled_back"
        assert session.eval(CONNECT, inputs=port).status == "ok"
        with session.fork() as fork, session.fork(private=True, cwd="work/own") as private:
            assert fork.eval(CONNECT, inputs=port).status == "ok"
            private_port = private.eval(SERVE).value.json
            assert private.eval(CONNECT, inputs=private_port).status == "ok"
            closed = [(each, site.port) for each in (session, fork, private)]
            for each, target in [*closed, (other, port), (private, port), (session, private_port)]:
                error = each.eval(CONNECT, inputs=target).error
                assert error.name == "PermissionError"
                assert f"--allow-host localhost:{target}" in error.hint
    assert site.asked == []


def test_a_port_is_the_sessions_only_while_it_listens(system):
    with sandboxed() as session:
        port = session.eval(SERVE).value.json
        session.eval("server.shutdown(socket.SHUT_RDWR)")
        assert session.eval(CONNECT, inputs=port).error.name == "ConnectionRefusedError"
        with socket.create_server(("127.0.0.1", port), reuse_port=True):
            assert session.eval(CONNECT, inputs=port).error.name == "PermissionError"
            shared = session.eval("socket.create_server(('127.0.0.1', inputs), reuse_port=True)", inputs=port)
            assert "in use" in shared.error.message


def test_there_is_no_other_way_to_a_server_outside(system):
    race = """import ctypes, struct, threading
libc, mine = ctypes.CDLL(None), socket.create_server(('127.0.0.1', 0), backlog=1000)
forms = [struct.pack('=H', 2) + struct.pack('!H4B8x', port, 127, 0, 0, 1) for port in (mine.getsockname()[1], inputs)]
address, done = ctypes.create_string_buffer(forms[0], 16), False
def flip():
    while not done:
        for form in forms: ctypes.memmove(address, form, 16)
threading.Thread(target=flip, daemon=True).start(); __import__('sys').setswitchinterval(1e-5)
results = set()
for _ in range(200):
    with socket.socket() as client: results.add(libc.connect(client.fileno(), address, 16))
done = True
assert results == {0}"""
    with socket.create_server(("127.0.0.1", 0)) as outside, sandboxed() as session:
        for code in [
            "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', inputs))",
            "socket.socket().connect(('0.0.0.0', inputs))",
            "socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', inputs))",
            "socket.socket(type=socket.SOCK_DGRAM)",
            "socket.socket(proto=262).connect(('127.0.0.1', inputs))",
            race,
        ]:
            assert session.eval(f"import socket\n{code}", inputs=outside.getsockname()[1]).status == "error", code
        outside.setblocking(False)
        with pytest.raises(BlockingIOError):
            outside.accept()
        unbound = session.eval("lone = socket.socket(); lone.listen(); lone.getsockname()[0]")
        assert unbound.error or unbound.value.json == "127.0.0.1"


def test_a_connection_that_waits_holds_up_nothing_and_can_be_stopped():
    full = """import socket
server = socket.create_server(('127.0.0.1', 0), backlog=0)
clients = [socket.create_connection(server.getsockname()) for _ in range(9)]"""
    with sandboxed() as session:
        stopped = session.eval(full, timeout_ms=500)
        assert (stopped.status, stopped.state) == ("timeout", "kept")
        assert session.eval(f"{SERVE}; socket.create_connection(server.getsockname())").status == "ok"


def test_a_named_port_of_loopback_is_reached(system, site):
    with sandboxed(hosts=[f"localhost:{site.port}"]) as session:
        assert session.eval(f"curl -sS {site.url}", lang="bash").stdout == "hello"
        assert session.eval(f"curl -sS --noproxy '' {site.url}", lang="bash").stdout == "hello"
        assert session.eval(f"curl -sSp --noproxy '' {site.url}", lang="bash").stdout == "hello"


def test_allowed_hosts_go_through_the_users_proxy_and_others_are_named(system, users_proxy):
    with sandboxed(hosts=["api.example.test", "*.cdn.test:8080"]) as session:
        assert session.eval("curl -sS http://api.example.test/a", lang="bash").stdout == "hello"
        # Before version 24, Node's `fetch` knows of no proxy.
        assert session.eval("await (await fetch('http://a.cdn.test:8080')).text()", lang="node").value.json == "hello"
        assert users_proxy == [
            ("GET http://api.example.test/a", "user:made-up"),
            ("CONNECT a.cdn.test:8080", "user:made-up"),
        ]
        for lang, code, rule in [
            ("bash", "curl -sS https://other.test", "other.test"),
            ("bash", "curl -sSf http://cdn.test:8080", "cdn.test:8080"),
            ("node", "await fetch('https://third.test')", "third.test"),
            ("python", "import socket; socket.create_connection(('api.example.test', 22))", "api.example.test:22"),
        ]:
            assert f"--allow-host {rule} " in session.eval(code, lang=lang).error.hint
        caught = session.eval("curl -s https://fourth.test; env", lang="bash")
        assert "--allow-host fourth.test" in caught.notes[0]
        assert "made-up" not in caught.stdout
    assert len(users_proxy) == 2


def test_the_proxy_serves_nobody_else(site):
    with sandboxed(hosts=[f"localhost:{site.port}"]) as session:
        address = session.eval("echo -n ${http_proxy#*@}", lang="bash").stdout
        request = urllib.request.Request(site.url)
        request.set_proxy(address, "http")
        with pytest.raises(urllib.error.HTTPError, match="407"):
            urllib.request.urlopen(request)
    assert site.asked == []


def test_a_host_that_is_mistyped_is_refused_with_the_form():
    with pytest.raises(InvalidParamsError, match="localhost:5432"):
        sandboxed(hosts=["https://example.test/"])
