"""Plays the agent that starts `evalcell mcp`."""

import json
import subprocess
import time


def eventually(holds, seconds=30):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Mcp:
    """A host that can end the server at any moment. Leaving its block kills the server."""

    def __init__(self, program, *flags, **popen):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([program, "mcp", *flags], bufsize=0, **pipes, **popen)
        self.last_id = 0
        client = {"name": "test", "version": "1"}
        self.request("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        self.process.stdout.readline()

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def request(self, method, params):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)

    def start(self, lang, code, **more):
        self.request("tools/call", {"name": "eval", "arguments": {"lang": lang, "code": code, **more}})

    def eval(self, lang, code, fails=False, **more):
        return self.call("eval", fails, lang=lang, code=code, **more)

    def call(self, tool, fails=False, **arguments):
        self.request("tools/call", {"name": tool, "arguments": arguments})
        result = json.loads(self.process.stdout.readline())["result"]
        assert bool(result.get("isError")) == fails, result
        return result["content"][0]["text"]

    def leave(self):
        self.process.stdin.close()
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
