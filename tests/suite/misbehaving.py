"""A driver that breaks the wire, in the way that its first argument names."""

import json
import os
import sys
import time

fault = sys.argv[1]
marker = json.loads(sys.stdin.readline())["marker"].encode()


def frame(payload, descriptor=1):
    os.write(descriptor, marker + payload + b"\n")


os.write(2, b"my last words\n")
if fault == "garbage at the start":
    os.write(1, bytes(range(256)) * 1000)
    sys.exit(7)
if fault == "half a handshake":
    os.write(1, marker + b'={"ready":')
    sys.exit(7)
if fault != "nothing":
    version = 99 if fault == "another version" else 2
    pid = 1 if fault == "a stranger's id" else os.getpid()
    frame(b"=" + json.dumps({"ready": {"wire": version, "pid": pid}}).encode())
    request = json.loads(sys.stdin.readline())["id"]
    done = b'={"done":[%d,{}]}' % request
    if fault == "half a frame":
        os.write(1, marker + done[:5])
        sys.exit(7)
    elif fault == "not JSON":
        frame(b"=}{")
    elif fault == "an endless frame":
        os.write(1, marker + b"=" + b"x" * 10000)
    elif fault == "an endless message":
        frame(b"<x")
        for _ in range(20000):
            frame(b"+" + b"x" * 4000)
    elif fault == "closed output":
        os.close(1)
    elif fault == "no fence":
        frame(done)
    elif fault == "a stale reply":
        frame(b"=%d" % (request + 7), 2)
        frame(b'={"done":[%d,{}]}' % (request + 7))
time.sleep(60)
