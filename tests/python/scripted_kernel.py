"""A Jupyter kernel whose cells name what it is to do wrong. Its arguments are a habit and the connection file."""

import json
import signal
import sys
import time
from pathlib import Path

import zmq
from jupyter_client.session import Session

habit, file = sys.argv[1:]
info = json.loads(Path(file).read_text())
Path("connection.json").write_text(json.dumps({**info, "mode": Path(file).parent.stat().st_mode & 0o777}))
if habit == "absent":
    time.sleep(600)
if habit == "dying" or (habit == "tcp" and info["transport"] != "tcp"):
    sys.exit("no licence")
signal.signal(signal.SIGINT, signal.SIG_IGN)
session = Session(key=b"other" if habit == "forging" else info["key"].encode())
context = zmq.Context()


def bind(name, kind):
    socket = context.socket(kind)
    socket.sndhwm = 0
    socket.bind(f"{info['transport']}://{info['ip']}{':' if info['transport'] == 'tcp' else '-'}{info[name + '_port']}")
    return socket


shell, control, stdin = (bind(name, zmq.ROUTER) for name in ("shell", "control", "stdin"))
iopub = bind("iopub", zmq.PUB)
reader = Session(key=info["key"].encode())


def publish(kind, **content):
    session.send(iopub, kind, content, request)


def result(text):
    publish("execute_result", data={"text/plain": text}, metadata={}, execution_count=1)


def execute(code):
    if code == "forge":
        Session(key=b"other").send(iopub, "stream", {"name": "stdout", "text": "forged"}, request)
    elif code == "garble":
        publish("stream", name=7)
        iopub.send_multipart([b"no", b"message"])
    elif code == "huge":
        publish("stream", name="stdout", text="x" * 300_000_000)
    elif code == "flood":
        while not control.poll(0):
            publish("stream", name="stdout", text="x" * 10000)
            time.sleep(0.0001)
    elif code == "wait":
        control.poll()
    elif code == "hang":
        time.sleep(600)
    elif code == "ask":
        session.send(stdin, "input_request", {"prompt": "", "password": False}, request, ident=sender)
        reader.recv(stdin, 0)
    elif code in ("late", "later"):
        return
    result(code)


held = None
poller = zmq.Poller()
for socket in (shell, control):
    poller.register(socket, zmq.POLLIN)
while True:
    socket = poller.poll()[0][0]
    sender, request = reader.recv(socket)
    kind, code = request["msg_type"], request["content"].get("code")
    if kind == "shutdown_request":
        break
    if habit == "silent":
        continue
    publish("status", execution_state="busy")
    if code:
        execute(code)
    reply = {"status": "ok", "language_info": {"version": "1.2"}}
    session.send(socket, kind.replace("request", "reply"), reply, request, ident=sender)
    if code != "busy":
        publish("status", execution_state="idle")
    if code == "late":
        result(code)
    elif code == "later":
        held = request
    elif held:
        request, held = held, None
        result("later")
