"""An MCP client that sends exactly what a test gives it, as each real host has habits of its own."""

import json
import queue
import subprocess
import threading


class RawClient:
    def __init__(self, program, *flags, capabilities=None):
        self.process = subprocess.Popen([program, "mcp", *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.lines, self.others, self.last_id = queue.Queue(), [], 0
        threading.Thread(target=lambda: [*map(self.lines.put, self.process.stdout)], daemon=True).start()
        info = {"name": "host", "version": "1"}
        self.hello = self.ask(
            "initialize", protocolVersion="2025-06-18", capabilities=capabilities or {}, clientInfo=info
        )
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        self.line = self.lines.get(timeout=100)
        return json.loads(self.line)

    def ask(self, method, **params):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        while "method" in (message := self.receive()):
            self.others.append(message)
        return message["result"]

    def call(self, tool, **arguments):
        self.result = self.ask("tools/call", name=tool, arguments={"lang": "python", **arguments})
        return self.result["content"][0]["text"]

    def eval(self, code, **arguments):
        return self.call("eval", code=code, **arguments)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.wait(100)
