"""An MCP server behind OAuth, whose refresh tokens work only once."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from scripted_server import Script


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=None, **headers):
        text = json.dumps(body).encode() if body else b""
        self.send_response(status)
        for name, value in {"Content-Length": len(text), "Content-Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self):
        server, (_, _, path, query, _) = self.server, urlsplit(self.path)
        if path == "/.well-known/oauth-protected-resource/mcp":
            return self.reply(200, {"resource": f"{server.url}/mcp", "authorization_servers": [server.url]})
        if path == "/.well-known/oauth-authorization-server":
            names = {
                "authorization_endpoint": "authorize",
                "token_endpoint": "token",
                "registration_endpoint": "register",
            }
            addresses = {key: f"{server.url}/{name}" for key, name in names.items()}
            return self.reply(200, {"issuer": server.url, **addresses, "code_challenge_methods_supported": ["S256"]})
        if path == "/authorize":
            server.asked = dict(parse_qsl(query))
            answer = urlencode({**server.answer, "state": server.asked["state"]})
            return self.reply(302, Location=f"{server.asked['redirect_uri']}?{answer}")
        return self.reply(405 if path == "/mcp" else 404)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/register":
            return self.reply(201, {**json.loads(body), "client_id": "one", "client_secret": "made-up-secret"})
        if self.path == "/token":
            with server.lock:
                return self.give_token(dict(parse_qsl(body)))
        if self.headers["Authorization"] != f"Bearer {server.access}":
            return self.reply(401, WWW_Authenticate="Bearer")
        if '"wipe"' in body and "write" not in server.asked.get("scope", ""):
            return self.reply(403, WWW_Authenticate='Bearer error="insufficient_scope", scope="write it\'s"')
        lines = Script().lines(json.loads(body.replace("TOKEN", server.access)))
        return self.reply(200, json.loads(lines[0])) if lines else self.reply(202)

    def give_token(self, form):
        server = self.server
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest()).decode()
        has_proof = proof.rstrip("=") == server.asked.get("code_challenge")
        is_client = self.headers["Authorization"] == "Basic " + base64.b64encode(b"one:made-up-secret").decode()
        if not (
            is_client
            and form["resource"] == f"{server.url}/mcp"
            and (has_proof or form.get("refresh_token") == server.refresh)
        ):
            return self.reply(400, {"error": "invalid_grant"})
        server.issued += 1
        server.access, server.refresh = f"made-up-access-{server.issued}", f"made-up-refresh-{server.issued}"
        tokens = {"access_token": server.access, "refresh_token": server.refresh}
        return self.reply(200, {**tokens, "token_type": "Bearer", "expires_in": 3600})

    def log_message(self, *_):
        pass


def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url, server.lock, server.answer = f"http://127.0.0.1:{server.server_port}", threading.Lock(), {"code": "c"}
    server.issued, server.access, server.refresh, server.asked = 0, "none", "none", {}
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return server
