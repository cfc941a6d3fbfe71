"""A private index for pip and npm on loopback, with TLS, a password, and its files on a second server."""

import base64
import contextlib
import hashlib
import http.server
import io
import json
import ssl
import tarfile
import threading
import zipfile
from pathlib import Path

import trustme

PASSWORD = "made-up-password"
TOKEN = "made-up-token"
LOGINS = ("Basic " + base64.b64encode(f"user:{PASSWORD}".encode()).decode(), f"Bearer {TOKEN}")
# A build backend that needs no other package, for projects that are installed from their source.
BACKEND = """import os, zipfile
def build_wheel(folder, *_, **__):
    name = 'app-1-py3-none-any.whl'
    with zipfile.ZipFile(os.path.join(folder, name), 'w') as wheel:
        wheel.writestr('app.pth', os.path.abspath('src'))
        about = 'Metadata-Version: 2.1\\nName: app\\nVersion: 1\\nRequires-Dist: tree\\n'
        wheel.writestr('app-1.dist-info/METADATA', about)
        wheel.writestr('app-1.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n')
        wheel.writestr('app-1.dist-info/RECORD', '')
    return name
build_editable = build_wheel
"""


def wheel(name, version, needs="", source=None):
    info = f"{name}-{version}.dist-info"
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}.py", source or f"version = {version}")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", f"{name}.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    return f"{name}-{version}-py3-none-any.whl", data.getvalue()


def tarball(name):
    data = io.BytesIO()
    files = {"package.json": json.dumps({"name": name, "version": "1.0.0"}), "index.js": "module.exports = 7"}
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


class Site:
    """Serves `pages`, and records each request as its method, path and `Authorization`."""

    def __init__(self, stack, tls=None, logins=None):
        self.pages, self.asked = {}, []
        self.is_stuck, may_go = threading.Event(), threading.Event()
        site = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                login = self.headers["Authorization"]
                site.asked.append((self.command, self.path, login))
                if "stuck" in self.path:
                    site.is_stuck.set()
                    may_go.wait(60)
                kind, body = site.pages.get(self.path, (None, b""))
                status = 401 if logins and login not in logins else 200 if kind else 404
                body = body if status == 200 else b""
                self.send_response(status)
                self.send_header("Content-Type", kind or "text/plain")
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Set-Cookie", f"session={TOKEN}")
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_HEAD = do_POST = do_PUT = do_GET

            def log_message(self, *_):
                pass

        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        stack.callback(may_go.set)
        self.port = server.server_port
        self.url = f"{'https' if tls else 'http'}://localhost:{self.port}"


@contextlib.contextmanager
def private_index(home):
    """Writes the user's settings for it into `home`."""
    authority = trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(home / "company.pem")
    with contextlib.ExitStack() as stack:
        index = Site(stack, tls, LOGINS)
        index.files, index.homepage = Site(stack, tls), Site(stack)
        wheels = {
            "leaf": [wheel("leaf", 1), wheel("leaf", 2)],
            "tree": [wheel("tree", 1, "Requires-Dist: leaf\n")],
            "backend": [wheel("backend", 1, source=BACKEND)],
        }
        for name, files in wheels.items():
            links = [f'<a href="{index.files.url}/{file}">{file}</a>' for file, _ in files]
            page = f'<!DOCTYPE html><a href="{index.homepage.url}/">home</a>' + "".join(links)
            index.pages[f"/simple/{name}/"] = ("text/html", page.encode())
            index.files.pages.update({f"/{file}": ("application/zip", data) for file, data in files})
        data = tarball("seven")
        index.files.pages["/seven-1.0.0.tgz"] = ("application/gzip", data)
        dist = {"tarball": f"{index.files.url}/seven-1.0.0.tgz", "shasum": hashlib.sha1(data).hexdigest()}
        version = {"name": "seven", "version": "1.0.0", "dist": dist, "homepage": f"{index.homepage.url}/a.tgz"}
        page = {"name": "seven", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        index.pages["/npm/seven"] = ("application/json", json.dumps(page).encode())

        simple = f"https://user:{PASSWORD}@localhost:{index.port}/simple/"
        settings = {
            ".config/pip/pip.conf": f"[global]\nindex-url = {simple}\ncert = {home}/company.pem\n"
            "disable-pip-version-check = yes\n",
            ".config/uv/uv.toml": f'[[index]]\nurl = "{simple}"\ndefault = true\n',
            ".npmrc": f"registry={index.url}/npm/\n//localhost:{index.port}/npm/:_authToken={TOKEN}\n"
            "update-notifier=false\n",
        }
        for name, text in settings.items():
            Path(home, name).parent.mkdir(parents=True, exist_ok=True)
            Path(home, name).write_text(text)
        yield index
