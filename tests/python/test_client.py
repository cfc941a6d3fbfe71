"""The Python client, against a real server."""

from __future__ import annotations

import asyncio
import gc
import linecache
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Optional, TypedDict

import numpy
import pytest

import evalcell
from evalcell import AsyncSession, Server, Session, Tool, ToolError

SPIN = "print('begun')\nwhile True: pass"
STUBBORN = "import signal; signal.signal(2, signal.SIG_IGN)\n" + SPIN


def add(a: int, b: int) -> int:
    "Sum two numbers."
    return a + b


def test_the_readmes_example_runs():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    exec(readme.split("```python\n")[1].split("```")[0], {})


def test_every_method_of_the_server_is_there():
    with Session(tools=[add], finishers=["done"], globals={"n": 1}, cwd=Path.cwd()) as session:
        for kind in (Session, AsyncSession):
            # The session calls these two itself.
            assert [name for name in session.hello()["methods"] if not hasattr(kind, name)] == ["open", "exchange"]
        outcome = session.eval("import sys; m = tools.add(a=n, b=2); done(sys.prefix)", changes=True, render=True)
        assert (outcome.changes.added, outcome.calls[0].name) == (["m", "sys"], "add")
        assert (outcome.finish.args, "done" in outcome.rendered) == ([sys.prefix], True)
        assert [session.eval(code, "js").value.has_json for code in ("null", "Symbol()")] == [True, False]
        assert session.eval("inputs is None", inputs=None).value.json is True
        session.set("big", (2**64 - 1, numpy.int8(3)))
        session.copy("big", "python", "js")
        assert session.get("big", "js") == [2**64 - 1, 3]
        assert [variable.name for variable in session.inspect("js")] == ["big", "n"]
        assert session.snapshot(Path("saved"), "js").saved == ["big", "n"]
        fork = session.fork()
        session.reset()
        assert session.restore("saved").restored == ["big", "n"]
        assert (session.call("add", {"a": 1, "b": 1}), len(session.sessions())) == (2, 2)
        assert "Sum two numbers." in session.instructions()
        session.set_tools([])
        assert (session.tools(), session.kernels()[0].name) == ([], "quickjs")
    with fork:
        assert fork.eval("tools.add(a=m, b=1)").value.json == 4
    assert fork._inner._server._transport.process.poll() == 0
    with pytest.raises(evalcell.UnknownSessionError):
        fork.eval("1")


def test_each_kind_of_error_has_its_exception():
    Path("junk").write_text("junk")
    kernels = {"node": {"command": ["/nowhere"]}, "bun": {"command": ["false"]}}
    with Server() as server, Session(server=server, name="one", kernels=kernels) as session:
        session.eval("import os; os._exit(1)")
        attempts = {
            evalcell.InvalidParamsError: lambda: Session(server=server, timeout=1),
            evalcell.SessionExistsError: lambda: Session(server=server, name="one"),
            evalcell.UnknownKernelError: lambda: session.eval("1", "cobol"),
            evalcell.KernelUnavailableError: lambda: session.eval("1", "node"),
            evalcell.StartFailedError: lambda: session.eval("1", "bun"),
            evalcell.StateLostError: session.inspect,
            evalcell.UnknownVariableError: lambda: session.get("none", "js"),
            evalcell.NotTransferableError: lambda: session.set("v", {1: 2}, "js"),
            evalcell.BadSnapshotError: lambda: session.restore("junk"),
            evalcell.IoError: lambda: session.restore("none"),
            evalcell.UnsupportedError: lambda: session.eval("1", "js", atomic=True),
            ToolError: lambda: session.call("none"),
        }
        for kind, attempt in attempts.items():
            with pytest.raises(kind) as raised:
                attempt()
            assert pickle.loads(pickle.dumps(raised.value)).kind == ("unknown_tool" if kind is ToolError else kind.kind)


class Row(TypedDict):
    tags: list[str]
    parent: Optional[Row]  # noqa: UP045


def test_schemas_come_from_type_hints():
    def find(row: Row, order: Annotated[Literal["up", "down"], "Which way"] = "up", at: tuple[int, float] = (0, 0)): ...

    def when(event: threading.Event): ...

    with Session(tools=[find]) as session:
        assert "Which way" in session.instructions()
        row = {"tags": ["a"], "parent": None}
        assert session.call("find", {"row": row, "order": "down", "at": [1, 0.5]}) is None
        for bad in [
            {"row": {"tags": [1], "parent": None}},
            {"row": {"tags": []}},
            {"order": "x"},
            {"at": [1]},
            {"z": 1},
        ]:
            with pytest.raises(ToolError, match="bad arguments"):
                session.call("find", {"row": row, **bad})
    with pytest.raises(evalcell.InvalidParamsError, match="Event"):
        Tool(when)


def test_a_tool_that_misbehaves_fails_that_call_alone():
    cycle = []
    cycle.append(cycle)
    results = [object(), cycle, "x" * (129 << 20)]
    faults = [ValueError("no"), KeyboardInterrupt(), SystemExit(3), ToolError("no", code=object())]

    async def fail(n: int):
        raise faults[n]

    def refuse():
        raise ToolError("not today", code="busy", refused=True)

    with Session(tools=[add, fail, refuse, Tool(lambda n: results[n], name="give")]) as session:
        for name, cases in (("give", results), ("fail", faults)):
            for n in range(len(cases)):
                outcome = session.eval(f"tools.{name}(n={n})")
                assert (outcome.error.name, outcome.calls[0].status) == ("ToolError", "failed")
        outcome = session.eval("try: tools.refuse()\nexcept ToolError as error: print(error.code, tools.add(a=1, b=1))")
        assert (outcome.stdout, outcome.calls[0].status) == ("busy 2\n", "refused")


def test_parallel_tools_overlap_and_approval_is_asked():
    meeting = threading.Barrier(2, timeout=60)
    tools = [Tool(lambda: meeting.wait(), name="meet", parallel=True), Tool(add, approval=True, global_=True)]
    with Session(tools=tools, approver=lambda call: call.args["a"] == 1 or "only ones") as session:
        assert session.eval("(await Promise.all([tools.meet(), tools.meet()])).sort()", "js").value.json == [0, 1]
        assert session.eval("add(a=1, b=1)").value.json == 2
        assert "only ones" in session.eval("add(a=2, b=1)").error.message


def test_ctrl_c_cancels_the_cell_and_a_loss_is_not_hidden():
    with Session(grace_ms=200) as session:
        for code, is_lost in ((SPIN, False), (STUBBORN, True)):
            with pytest.raises(KeyboardInterrupt):
                session.eval("n = 1\n" + code, timeout_ms=0, on_output=lambda _: signal.raise_signal(signal.SIGINT))
            outcome = session.eval("'n' in dir()")
            assert (outcome.value.json, bool(outcome.restarted)) == (not is_lost, is_lost)
        assert session.eval(SPIN, on_output=lambda _: session.cancel()).status == "cancelled"


def test_ctrl_c_at_any_line_of_the_client_leaves_the_session_usable():
    def interrupt_at(line):
        def trace(frame, event, _):
            nonlocal line
            # Python itself does not raise between the last line of a `with` and its exit.
            if event == "line" and "with " not in linecache.getline(frame.f_code.co_filename, frame.f_lineno):
                line -= 1
                if line == 0:
                    raise KeyboardInterrupt
            return trace if "/evalcell/" in frame.f_code.co_filename else None

        return trace

    with Session() as session:
        for line in range(1, 400):
            sys.settrace(interrupt_at(line))
            with suppress(KeyboardInterrupt):
                session.eval("1", "js")
            sys.settrace(None)
            assert session.eval(f"{line}", "js").value.json == line


def test_a_cell_cannot_reach_a_bound_keyword_or_a_tool_that_came_later():
    def rows(user, **more):
        return user

    def swap():
        session.set_tools([Tool(add, name="rows", approval=True)])

    with Session(tools=[partial(rows, user="mine"), swap]) as session:
        assert "bad arguments" in session.eval("tools.rows(user='other')").error.message
        assert "while a cell runs" in session.eval("tools.swap()").error.message
        assert session.eval("tools.rows(page=1)").value.json == "mine"


def test_asyncio_streams_runs_tools_on_its_loop_and_cancels():
    async def main():
        begun, stopped, chunks = asyncio.Event(), asyncio.Event(), []

        async def hang():
            begun.set()
            try:
                await asyncio.Future()
            finally:
                stopped.set()

        async def collect(chunk):
            chunks.append(chunk.text)

        async with AsyncSession(tools=[hang, add]) as session:
            task = asyncio.ensure_future(session.eval("n = 1; tools.hang()"))
            await begun.wait()
            task.cancel()
            await stopped.wait()
            async with await session.fork() as fork:
                await fork.eval("for i in range(300000): print('x' * 9, n)", on_output=collect)
            assert "".join(chunks) == "xxxxxxxxx 1\n" * 300000
        with pytest.raises(evalcell.InvalidParamsError):
            await AsyncSession(nonesuch=1)

    asyncio.run(asyncio.wait_for(main(), 100))


def test_threads_share_one_server_and_a_dropped_session_closes():
    def count(n):
        with Session(server=server, tools=[Tool(lambda: n, name="mine")]) as session:
            return session.eval("await tools.mine()", "js").value.json

    with Server() as server, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(count, range(40))) == list(range(40))
        Session(server=server).eval("1")
        gc.collect()
        assert len(Session(server=server).sessions()) == 1


def test_a_wrapper_can_start_the_server(program):
    with Session(command=["sh", "-c", 'echo Welcome; echo 1; exec "$0" serve', program]) as session:
        assert session.eval("6 * 7", "js").value.json == 42


def test_a_server_that_is_missing_silent_or_dead_raises(program):
    for command, said in [(["/nowhere"], "can't be run"), ([program, "serve", "--cwd", "/nowhere"], "not a folder")]:
        with pytest.raises(evalcell.ServerError, match=said):
            Session(command=command)
    with Server(["cat"], ready_timeout_ms=100) as silent, pytest.raises(evalcell.ServerError, match="did not answer"):
        Session(server=silent)
    with Session(command=["sh", "-c", 'echo last words >&2; exec "$0" serve', program]) as session:
        process = session._inner._server._transport.process
        for _ in range(2):
            with pytest.raises(evalcell.ServerError, match=r"status -9\n.*\nlast words"):
                session.eval(SPIN, timeout_ms=0, on_output=lambda _: process.kill())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_client_gets_an_error_and_does_not_hang():
    with Session() as session:
        if (child := os.fork()) == 0:
            try:
                session.eval("1")
            finally:
                os._exit(sys.exc_info()[0] is not evalcell.ServerError)
        assert os.waitpid(child, 0)[1] == 0
