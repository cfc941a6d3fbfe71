"""Rollouts on a two-node Ray cluster, of which one node is removed in mid-run.

Ray reports usage and probes cloud addresses, so it runs only in a network namespace that has just
loopback. A namespace for process ids makes sure that none of its processes outlives the test.
"""

import asyncio
import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROLLOUTS, REMOVE_AT = 200, 80
SIOCSIFFLAGS, UP = 0x8914, 1
SETUP = "import os, time\nbase = 1000\nnode = os.environ['NODE']"
STEP = "with open('ran', 'a') as log: print(inputs, file=log)\nn = tools.double(n=inputs)"


def test_every_rollout_is_accounted_for_when_a_node_dies():
    apart = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    env = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": str(Path(__file__).parents[2] / "python")}
    # Ray's sockets need a short path. The shell stays as process 1, which reaps orphans.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        command = [*apart, "sh", "-c", '"$@"; exit $?', "sh", sys.executable, __file__]
        subprocess.run(command, env={**env, "RAY_TMPDIR": folder}, check=True, timeout=400)


def double(n: int) -> int:
    return 2 * n


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", UP))
    import ray
    from ray.cluster_utils import Cluster

    cluster, nodes = Cluster(), {}
    for name in ("stays", "goes"):
        size = {"num_cpus": 1, "object_store_memory": 80 << 20, "include_dashboard": False}
        nodes[name] = cluster.add_node(node_ip_address="127.0.0.1", env_vars={"NODE": name}, **size)
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
    try:
        rollouts(lambda: cluster.remove_node(nodes["goes"], allow_graceful=False))
        guides_example()
    finally:
        ray.shutdown()
        cluster.shutdown()


def guides_example():
    page = (Path(__file__).parents[2] / "docs/guides/training.md").read_text()
    [example] = [block for block in page.split("```python\n") if "evalcell.ray" in block.partition("```")[0]]
    printed = []
    # This process has joined the cluster already.
    exec(example.partition("```")[0].replace("ray.init()", ""), {"print": printed.append})
    assert printed == [[n / 2 for n in range(20)]]


def rollouts(remove_node):
    import pytest

    from evalcell import StartFailedError, StateLostError
    from evalcell.ray import Pool

    stuck, removed = threading.Event(), threading.Event()

    def rollout(number):
        if number == REMOVE_AT:
            # One cell is sure to be running on the node when it goes.
            while (session := pool.session()).get("node") != "goes":
                session.close()
        else:
            session = pool.session()
        with session:
            first = session.eval(STEP, inputs=number)
            last = "print(); time.sleep(600)" if number == REMOVE_AT else "[base + n, node]"
            second = session.eval(last, timeout_ms=0, on_output=lambda _: stuck.set())
            if second.state == "lost":
                assert (second.status, session.eval("open('again', 'w')").state) == ("crashed", "lost")
                with pytest.raises(StateLostError):
                    session.inspect()
                return first.status, "lost"
            assert (first.status, second.value.json[0]) == ("ok", 1000 + 2 * number)
            return first.status, second.value.json[1] + (" later" if removed.is_set() else "")

    def pool_on_both_nodes():
        # An actor's node is only a preference, which Ray may pass over just after another actor has ended there.
        for _ in range(5):
            pool = Pool(SETUP, tools=[double], cwd=os.getcwd())
            if {template.result().get("node") for template in pool._templates} == {"stays", "goes"}:
                return pool
            pool.close()
            time.sleep(3)
        pytest.fail("Ray never put an actor on each node")

    async def one_more():
        async with await pool.async_session() as session:
            return (await session.eval("[base, node]")).value.json

    with pool_on_both_nodes() as pool, ThreadPoolExecutor(6) as threads:
        results = threads.map(rollout, range(ROLLOUTS // 2))
        assert stuck.wait(200)
        more = threads.map(rollout, range(ROLLOUTS // 2, ROLLOUTS - 20))
        remove_node()
        results = [*results, *more]
        removed.set()
        results += threads.map(rollout, range(ROLLOUTS - 20, ROLLOUTS))
        # Ray has moved the lost actor, and its template is made again.
        assert pool._templates[0].result(200) and pool._templates[1].result(200)
        assert [asyncio.run(one_more()) for _ in range(2)] == [[1000, "stays"]] * 2

    fates, ran = Counter(fate for _, fate in results), Counter(map(int, Path("ran").read_text().split()))
    print(fates)
    assert (len(results), results[REMOVE_AT][1], fates["stays later"]) == (ROLLOUTS, "lost", 20)
    assert fates["goes"] and fates["stays"] and fates["lost"] <= 6
    assert all(ran[number] == 1 or (ran[number] == 0 and status != "ok") for number, (status, _) in enumerate(results))
    assert not Path("again").exists()

    # These come last, so that their actors' ends can't affect where the rollouts' actors go.
    with pytest.raises(StartFailedError, match="ZeroDivisionError"):
        Pool("1 / 0", actors=1)
    look = "[random.random(), tempfile.gettempdir(), os.environ['OMP_NUM_THREADS']]"
    with Pool("import os, random, tempfile", actors=1, private=True, env={"OMP_NUM_THREADS": "3"}) as pool:
        seen = []
        for private in (None, None, False, False):
            with pool.session(private=private) as session:
                seen.append(session.eval(look).value.json)
        assert [len(set(column)) for column in zip(*seen)] == [3, 3, 1]
        assert seen[0][2] == "3"


if __name__ == "__main__":
    main()
