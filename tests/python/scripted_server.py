"""An MCP server that says what a test tells it to, valid or not. Run it for stdio, or call `serve_http`.

`say` answers with the raw `result` or `line` that it is given. `SCRIPT` in the environment replaces other answers.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


class Script:
    def __init__(self, replies=None):
        self.replies = replies or {}
        self.tools = [tool(name) for name in ("say", "about", "grow", "wipe")]

    def lines(self, ask):
        """What to send for a message."""
        method, params = ask.get("method"), ask.get("params", {})
        if "id" not in ask or not method:
            return []
        args = params.get("arguments", {})
        start = f'{{"jsonrpc": "2.0", "id": {json.dumps(ask["id"])}, '
        before = []
        if reply := self.replies.get(f"{method} {params.get('cursor', '')}".strip()):
            return [start + json.dumps(reply)[1:]]
        if method == "initialize":
            info = {"name": "s", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        elif method == "tools/list":
            result = {"tools": self.tools}
        elif method != "tools/call":
            return [start + '"error": {"code": -32601, "message": "no such method"}}']
        elif "line" in args:
            return [args["line"].replace("ID", json.dumps(ask["id"]))]
        elif "result" in args:
            return [f'{start}"result": {args["result"]}}}']
        elif params["name"] == "grow":
            self.tools = [tool("grown"), *self.tools[:-1]]
            before = ['{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}']
            result = {"content": []}
        else:
            about = {"tool": params["name"], "args": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}
            result = {"content": [], "structuredContent": about}
        return [*before, f'{start}"result": {json.dumps(result)}}}']


def serve_http(tls=None):
    """Its paths are /mcp with events, /json without, /moved, /away and /private."""
    script = Script()

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, body="", **headers):
            self.send_response(status)
            for name, value in {"Content-Length": len(body.encode()), **headers}.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body.encode())

        def do_POST(self):
            ask = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.seen.append(self.headers)
            path = self.path.partition("?")[0]
            if path == "/private":
                return self.reply(401, WWW_Authenticate='Bearer resource_metadata="/x"')
            if path in ("/moved", "/away"):
                return self.reply(307, Location="/mcp" if path == "/moved" else server.elsewhere)
            if path not in ("/mcp", "/json"):
                return self.reply(405)
            if self.headers.get("Mcp-Session-Id", server.session) != server.session:
                error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No valid session ID"}}
                return self.reply(400, json.dumps(error), Content_Type="application/json")
            if status := ask.get("params", {}).get("arguments", {}).get("status"):
                return self.reply(status, f"{'.' * 440} no {self.path} {self.headers['X-Key']}", Retry_After=7)
            if ask.get("params", {}).get("arguments", {}).get("dies"):
                self.reply(200, "id: 1\ndata: \n\n", Content_Type="text/event-stream")
                return threading.Thread(target=lambda: (server.shutdown(), server.server_close())).start()
            server.joined += ask.get("method") == "initialize"
            if not (lines := script.lines(ask)):
                return self.reply(202)
            if path == "/json":
                return self.reply(200, lines[-1], Content_Type="application/json", Mcp_Session_Id=server.session)
            events = "".join(f"data: {line}\n\n" for line in lines)
            return self.reply(200, events, Content_Type="text/event-stream", Mcp_Session_Id=server.session)

        def do_GET(self):
            self.reply(405)

        do_DELETE = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.session, server.joined, server.script = [], "1", 0, script
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return server


if __name__ == "__main__":
    own = Script(json.loads(os.environ.get("SCRIPT", "{}")))
    for message in sys.stdin:
        for line in own.lines(json.loads(message)):
            print(line, flush=True)
