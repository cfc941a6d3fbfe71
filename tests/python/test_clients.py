"""The cases of `tests/clients`, through the Python client and the TypeScript one."""

import asyncio
import dataclasses
import json
import subprocess
from pathlib import Path

import pytest
import tomllib

import evalcell

ROOT = Path(__file__).parents[2]
CASES = tomllib.loads((ROOT / "tests/clients/cases.toml").read_text())["case"]


class AbortedError(Exception):
    kind = "aborted"


def add(a: int, b: int):
    return a + b


def fail():
    raise evalcell.ToolError("no", code="mine")


def secret(allow: bool):
    return "told"


async def hang():
    await asyncio.Event().wait()


async def perform(sessions, step):
    streamed = []

    async def read(chunk):
        if step["reader"] == "throws":
            raise AbortedError
        if step["reader"] == "aborts":
            asyncio.current_task().cancel()
        await asyncio.sleep(0.005)
        streamed.append(len(chunk.text))

    options = {**step.get("with", {}), **({"on_output": read} if "reader" in step else {})}
    method = getattr(sessions[step.get("on", "first")], step["do"])
    args = [arg["text"] * arg["times"] if type(arg) is dict and "times" in arg else arg for arg in step.get("args", [])]
    try:
        result = await asyncio.ensure_future(method(*args, **options))
    except asyncio.CancelledError:
        raise AbortedError from None
    if isinstance(result, evalcell.AsyncSession):
        sessions[result.name], result = result, None
    result = json.loads(
        json.dumps(result, default=lambda it: it.decode() if isinstance(it, bytes) else dataclasses.asdict(it))
    )
    return {**result, "streamed": sum(streamed)} if streamed else result


async def in_python(case):
    async def report(work):
        try:
            return {"result": await work}
        except (evalcell.Error, AbortedError) as error:
            return {"fails": error.kind, "says": str(error)}

    async def start():
        tools = [add, fail, evalcell.Tool(secret, approval=True), hang]
        command = ["sh", "-c", case["server"]] if "server" in case else None
        given = {"tools": tools, "command": command, "approver": lambda call: call.args["allow"]}
        sessions["first"] = await evalcell.AsyncSession(**given, **case.get("options", {}))

    sessions = {}
    opened, tasks = await report(start()), []
    for step in case.get("steps", []):
        tasks.append(asyncio.ensure_future(report(perform(sessions, step))))
        if not step.get("unawaited"):
            await tasks[-1]
    reports = [opened, *await asyncio.gather(*tasks)]
    for session in sessions.values():
        await session.close()
    return reports


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typescript")
    subprocess.run(["tsc", "--project", ROOT / "typescript", "--outDir", folder], check=True)
    (folder / "package.json").write_text('{"type": "module"}')
    return folder


def is_part(part, whole):
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and is_part(each, whole[key]) for key, each in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_part, part, whole))
    return part == whole


@pytest.mark.parametrize("client", ["python", "node", "bun"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, client, compiled):
    if client == "python":
        reports = asyncio.run(in_python(case))
    else:
        given = json.dumps(case, separators=(",", ":")).replace("NaN", '"NaN"')
        command = [client, ROOT / "tests/clients/run.mjs", compiled]
        ran = subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, timeout=120, check=True)
        reports = [json.loads(line) for line in ran.stdout.splitlines()]
    expected = [case, *case.get("steps", [])]
    assert len(reports) == len(expected)
    for step, report in zip(expected, reports):
        assert report.get("fails") == step.get("fails"), report
        assert step.get("says", "") in report.get("says", "")
        assert "want" not in step or is_part(step["want"], report["result"]), f"{report!s:.2000}"
