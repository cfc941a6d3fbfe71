"""`/run_code` on loopback: its rate for NumPy scripts, and whether 10,000 requests leave anything behind."""

from __future__ import annotations

import http.client
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLIENTS = 64
REQUESTS = int(sys.argv[1]) if sys.argv[1:] else 10_000
TARGET = 8
# It would show a file or a change of a module that an earlier script had left.
SCRIPT = """import os, numpy
print(numpy.arange(int(input())).sum(), os.path.exists("mark"), hasattr(numpy, "mark"))
numpy.mark = 1
open("mark", "w").close()
"""


def post_all(address: str, numbers: range) -> int:
    """Returns how many answers were wrong."""
    connection = http.client.HTTPConnection(address, timeout=600)
    wrong = 0
    for number in numbers:
        body = json.dumps({"language": "python", "code": SCRIPT, "stdin": str(number), "run_timeout": 1})
        connection.request("POST", "/run_code", body, {"Authorization": "Bearer bench"})
        result = json.load(connection.getresponse()).get("run_result") or {}
        wrong += (result.get("return_code"), result.get("stdout")) != (0, f"{sum(range(number))} False False\n")
    connection.close()
    return wrong


def load(address: str, count: int) -> int:
    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(lambda first: post_all(address, range(first, count, CLIENTS)), range(CLIENTS)))


def held(pid: int) -> tuple[int, int]:
    """The server's memory in MiB, and its descriptors, once it has closed the connections."""
    time.sleep(1)
    kibibytes = Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]
    return int(kibibytes) >> 10, len(os.listdir(f"/proc/{pid}/fd"))


def plain_rate() -> float:
    def run(_: int) -> None:
        subprocess.run([sys.executable, "-c", "import numpy; numpy.arange(9).sum()"], check=True)

    started = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        count = len(list(pool.map(run, range(100))))
    return count / (time.perf_counter() - started)


command = [os.environ["EVALCELL_PROGRAM"], "http", "--listen", "127.0.0.1:0", "--python", sys.executable]
with subprocess.Popen(
    command, env={**os.environ, "EVALCELL_TOKEN": "bench"}, stdout=subprocess.PIPE, text=True
) as server:
    assert server.stdout
    address = server.stdout.readline().strip().rpartition("/")[2]
    load(address, 500)
    before, started = held(server.pid), time.perf_counter()
    wrong = load(address, REQUESTS)
    rate = REQUESTS / (time.perf_counter() - started)
    after = held(server.pid)
    server.terminate()
ratio = rate / plain_rate()
print(f"{REQUESTS} requests from {CLIENTS} clients: {wrong} wrong or timed out, {rate:.0f} a second.")
print(f"That is {ratio:.1f} times the rate of a new Python for each, and the target is {TARGET}.")
print(f"Memory went from {before[0]} to {after[0]} MiB, and descriptors from {before[1]} to {after[1]}.")
sys.exit(bool(wrong) or ratio < TARGET or after[0] > before[0] + 4 or after[1] > before[1])
