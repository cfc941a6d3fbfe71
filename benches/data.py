"""What 20 MB of small objects in one session of `serve` cost another's cells, and the host's memory.

It needs Linux, and exits with 1 if a target is missed. Its argument is the program.
"""

from __future__ import annotations

import json
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

MAX_WAIT_MS = 100
MAX_GROWTH = 5
MAKE_ROWS = "rows = [{'id': n, 'x': n % 7} for n in range(1_000_000)]"
ROWS = ("[" + ",".join(f'{{"id":{n},"x":{n % 7}}}' for n in range(1_000_000)) + "]").encode()
ROW = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOLS = [{"name": "take", "input_schema": {"properties": {"rows": {"items": ROW}}}}, {"name": "give"}]
# A method, with its parameters or its cell.
WAYS: dict[str, tuple[str, Any]] = {
    "`set`": ("set", {"name": "more", "value": "ROWS"}),
    "`get`": ("get", {"name": "rows"}),
    "`inputs`": ("eval", {"code": "assert len(inputs) == len(rows)", "inputs": "ROWS"}),
    "A tool's arguments, with a schema": ("eval", {"code": "tools.take(rows=rows)"}),
    "A tool's result": ("eval", {"code": "assert len(tools.give()) == len(rows)"}),
    "A finisher": ("eval", {"code": "done(rows)", "render": True}),
    "A display": ("eval", {"code": "display({'application/json': rows}, raw=True)", "render": True, "stream": True}),
}


class Server:
    """It reads only the start of a long line, so that its own parsing is not timed."""

    def __init__(self, program: str) -> None:
        self.process = subprocess.Popen(
            [program, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 20
        )
        self.writing = threading.Lock()
        self.replies: dict[str, queue.Queue[bytes]] = {"mover": queue.Queue(), "other": queue.Queue()}
        threading.Thread(target=self.read, daemon=True).start()

    def read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            head = line[:400]
            sender = json.loads(head.split(b'"id":')[1].split(b",")[0])
            if sender in self.replies:
                self.replies[sender].put(head)
            else:
                self.write(b'{"id":%d,"result":' % sender, ROWS if b'"give"' in head else b"1", b"}")

    def write(self, *parts: bytes) -> None:
        assert self.process.stdin
        with self.writing:
            self.process.stdin.writelines([*parts, b"\n"])
            self.process.stdin.flush()

    def ask(self, session: str, method: str, **params: object) -> None:
        request = json.dumps({"id": session, "method": method, "params": {"session": session, **params}}).encode()
        before, has_rows, after = request.partition(b'"ROWS"')
        self.write(before, ROWS if has_rows else b"", after)
        reply = self.replies[session].get()
        assert b'"result"' in reply and (method != "eval" or b'"status":"ok"' in reply), reply

    def peak_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def measure(program: str, method: str, params: dict[str, object]) -> tuple[float, float]:
    server = Server(program)
    server.ask("mover", "open", tools=TOOLS, finishers=["done"], max_result_bytes=32 << 20, timeout_ms=0)
    server.ask("mover", "eval", lang="python", code=MAKE_ROWS)
    server.ask("other", "open")
    server.ask("other", "eval", lang="js", code="1")
    before = server.peak_bytes()
    moved: list[None] = []
    mover = threading.Thread(target=lambda: moved.append(server.ask("mover", method, lang="python", **params)))  # type: ignore[func-returns-value]
    mover.start()
    longest = 0.0
    while mover.is_alive():
        started = time.perf_counter()
        server.ask("other", "eval", lang="js", code="1")
        longest = max(longest, time.perf_counter() - started)
        time.sleep(0.002)
    assert moved
    growth = (server.peak_bytes() - before) / len(ROWS)
    server.process.terminate()
    server.process.wait()
    return longest * 1000, growth


def main(program: str) -> bool:
    print(f"| {len(ROWS) / 1e6:.0f} MB by | Longest cell of the other session, ms | Host's growth, times the data |")
    print("|---|---|---|")
    is_met = True
    for way, (method, params) in WAYS.items():
        wait_ms, growth = measure(program, method, params)
        print(f"| {way} | {wait_ms:.0f} | {growth:.1f} |", flush=True)
        is_met &= wait_ms < MAX_WAIT_MS and growth < MAX_GROWTH
    return is_met


sys.exit(not main(sys.argv[1]))
