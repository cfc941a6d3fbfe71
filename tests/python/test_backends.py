"""Real agents of Pydantic AI, deepagents, Inspect and the OpenAI Agents SDK, with scripted models."""

import asyncio
import base64
import gc
import os
import re
import time
from pathlib import Path

import offline  # noqa: F401

# isort: split
import agents
import inspect_ai
import pydantic_ai
import pytest
from deepagents import create_deep_agent
from inspect_ai.approval import ApprovalPolicy, auto_approver
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, get_model
from inspect_ai.solver import generate, use_tools
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

import evalcell.deepagents
import evalcell.inspect_ai
import evalcell.pydantic_ai

WRITE = "echo 1,2,4 > sales.csv; sleep 600 >/dev/null 2>&1 & echo $! > pid"
CELLS = [
    "import os; sales = [int(n) * rate(currency='EUR') for n in open('sales.csv').read().split(',')]; sum(sales)",
    "os.kill(os.getpid(), 9)",
    "import matplotlib.pyplot as plt; plt.plot(sales); plt.show(); print(max(sales), 'pid', open('pid').read())",
]


def rate(currency: str) -> int:
    """Gives a rate of exchange.

    Args:
        currency: Its code.
    """
    return {"EUR": 2}[currency]


def assert_gone(pid):
    deadline = time.monotonic() + 30
    while Path(f"/proc/{pid}/cmdline").exists() and Path(f"/proc/{pid}/cmdline").read_bytes():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def check(total, crash, last, image):
    assert total.startswith("14\n")
    assert "SIGKILL" in crash
    assert last.startswith("8 pid") or "\n8 pid" in last
    assert image.startswith(b"\x89PNG")
    assert_gone(re.search(r"pid (\d+)", last)[1])


def pydantic_agent(*calls, **more):
    script = iter(calls)

    def answer(messages, info):
        call = next(script, None)
        return ModelResponse([ToolCallPart(*call) if call else TextPart("done")])

    return pydantic_ai.Agent(FunctionModel(answer), toolsets=[evalcell.pydantic_ai.toolset()], **more)


def returns(result):
    return [part for message in result.all_messages() for part in message.parts if isinstance(part, ToolReturnPart)]


def test_a_pydantic_ai_agent_uses_a_command_a_cell_a_tool_and_a_plot():
    async def shell(context: pydantic_ai.RunContext, command: str) -> int:
        return (await context.workspace.run(command, shell=True)).exit_code

    calls = [("shell", {"command": WRITE}), *(("eval", {"code": code}) for code in CELLS)]
    with evalcell.pydantic_ai.Workspace() as workspace:
        result = pydantic_agent(*calls, tools=[shell, rate]).run_sync("go", workspace=workspace)
    _, total, crash, plot = returns(result)
    check(total.content, crash.content, plot.content[0], plot.files[0].data)


def test_a_cell_does_not_get_past_pydantic_ais_approvals_or_the_sandbox(tmp_path_factory):
    secret = tmp_path_factory.mktemp("outside") / "secret"
    secret.write_text("madeup")
    made = []
    tools = [
        pydantic_ai.Tool(lambda: made.append(1), name="pay", requires_approval=True),
        pydantic_ai.Tool(lambda: 7, name="print"),
    ]
    cells = ["pay()", f"open({str(secret)!r}).read()", "tools.print()"]
    with evalcell.pydantic_ai.Workspace() as workspace:
        agent = pydantic_agent(
            *(("eval", {"code": code}) for code in cells),
            tools=tools,
            output_type=[str, pydantic_ai.DeferredToolRequests],
        )
        paid, read, reserved = (part.content for part in returns(agent.run_sync("go", workspace=workspace)))
    assert ("needs an approval" in paid, made, "PermissionError" in read, reserved[0]) == (True, [], True, "7")


def test_a_workspace_that_is_dropped_leaves_no_process():
    async def start():
        workspace = evalcell.pydantic_ai.Workspace()
        await pydantic_agent(("eval", {"code": "rate('EUR')"}), tools=[rate]).run("go", workspace=workspace)
        await workspace.run(WRITE, shell=True)

    asyncio.run(start())
    gc.collect()
    assert_gone(Path("pid").read_text().strip())


class ScriptedChat(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


@pytest.mark.parametrize("is_async", [False, True])
def test_a_deep_agent_uses_a_command_a_cell_a_tool_and_a_plot(is_async):
    calls = [("execute", {"command": WRITE}), *(("eval", {"code": code}) for code in CELLS)]
    script = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": str(i)}]) for i, (n, a) in enumerate(calls)]
    model = ScriptedChat(messages=iter([*script, AIMessage("done")]), disable_streaming=True)
    with evalcell.deepagents.Sandbox() as sandbox:
        cells = evalcell.deepagents.tool(sandbox, [rate])
        assert "- rate(currency: string) Gives a rate" in cells.description
        agent = create_deep_agent(model, backend=sandbox, tools=[cells])
        task = {"messages": "go"}
        result = asyncio.run(agent.ainvoke(task)) if is_async else agent.invoke(task)
    _, total, crash, plot = (message.content for message in result["messages"] if message.type == "tool")
    check(total, crash, plot[0]["text"], base64.b64decode(plot[1]["base64"]))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_deep_agent_keeps_the_order_of_cells_sets_large_output_aside_and_finds_files(is_async):
    Path("hay").touch()
    turns = [
        [("eval", {"code": code}) for code in ("l = []", *(f"l.append({n})" for n in range(8)), "l")],
        [("execute", {"command": "seq 100000"})],
        [("read_file", {"file_path": "/large_tool_results/1-0", "offset": 49999, "limit": 1})],
        [("glob", {"pattern": "ha*"})],
    ]
    script = [
        AIMessage("", tool_calls=[{"name": n, "args": a, "id": f"{turn}-{i}"} for i, (n, a) in enumerate(calls)])
        for turn, calls in enumerate(turns)
    ]
    model = ScriptedChat(messages=iter([*script, AIMessage("done")]), disable_streaming=True)
    with evalcell.deepagents.Sandbox() as sandbox:
        cells = evalcell.deepagents.tool(sandbox)
        assert (list(cells.args), cells.invoke({"code": "1"})) == (["code", "lang"], "1")
        agent = create_deep_agent(model, backend=sandbox, tools=[cells])
        result = asyncio.run(agent.ainvoke({"messages": "go"})) if is_async else agent.invoke({"messages": "go"})
    *_, numbers, large, part, found = (message.text for message in result["messages"] if message.type == "tool")
    assert (numbers, len(large) < 10_000, "50000" in part, "hay" in found) == (str([*range(8)]), True, True, True)


def test_cancelling_a_deep_agents_command_ends_it():
    async def cancel(sandbox):
        running = asyncio.ensure_future(sandbox.aexecute("echo $$ > draft; mv draft pid; exec sleep 600"))
        while not Path("pid").exists():
            await asyncio.sleep(0.01)
        running.cancel()

    with evalcell.deepagents.Sandbox() as sandbox:
        asyncio.run(cancel(sandbox))
        assert_gone(Path("pid").read_text().strip())
        assert sandbox.execute("sleep 600", timeout=1).exit_code == 124


@inspect_ai.tool.tool(name="rate")
def inspect_rate():
    async def execute(currency: str) -> int:
        """Gives a rate of exchange.

        Args:
            currency: Its code.
        """
        return rate(currency)

    return execute


def run_samples(calls, samples, sandbox="evalcell", **more):
    def answer(messages, *_):
        step = sum(message.role == "tool" for message in messages)
        return ModelOutput.for_tool_call("m", *calls[step]) if step < len(calls) else ModelOutput.from_content("m", ".")

    def with_usage(*args):
        # The mock would otherwise download a tokenizer.
        return answer(*args).model_copy(update={"usage": inspect_ai.model.ModelUsage()})

    solver = [use_tools(inspect_ai.tool.bash(), evalcell.inspect_ai.tool([inspect_rate()])), generate()]
    task = inspect_ai.Task(samples, solver=solver, sandbox=sandbox, **more)
    [log] = inspect_ai.eval(task, get_model("mockllm/model", custom_outputs=with_usage), display="none")
    assert log.status == "success", log.error
    log = inspect_ai.log.read_eval_log(log.location, resolve_attachments=True)
    return [[message for message in sample.messages if message.role == "tool"] for sample in log.samples]


def test_an_inspect_sample_uses_a_command_a_cell_a_tool_and_a_plot():
    calls = [("bash", {"command": WRITE}), *(("eval", {"code": code}) for code in CELLS)]
    [(written, total, crash, plot)] = run_samples(calls, [Sample("go")])
    assert written.text == ""
    check(total.text, crash.text, plot.text, base64.b64decode(plot.content[1].image.partition(",")[2]))


def test_each_inspect_sample_has_a_workspace_of_its_own_and_approvals_apply():
    samples = [Sample("go", files={f"{name}.txt": name}) for name in "ab"]
    cells = ["import os; print(os.getcwd(), os.listdir(), os.environ['KIND'])", "rate('EUR')"]
    approval = [ApprovalPolicy(auto_approver("reject"), "rate"), ApprovalPolicy(auto_approver(), "*")]
    sandbox = evalcell.inspect_ai.spec(env={"KIND": "given"})
    results = run_samples([("eval", {"code": code}) for code in cells], samples, sandbox, approval=approval)
    for name, (listing, rejected) in zip("ab", results):
        folder, rest = listing.text.strip().split(" ", 1)
        assert (rest, os.path.exists(folder)) == (f"['{name}.txt'] given", False)
        assert "ToolError" in rejected.text


class ScriptedResponses(agents.Model):
    async def get_response(self, system_instructions, input, *_, **__):
        if (result := input[-1].get("output")) is None:
            arguments = '{"lang": "python", "code": "6 * 7"}'
            item = ResponseFunctionToolCall(type="function_call", call_id="1", name="eval", arguments=arguments)
        else:
            text = ResponseOutputText(type="output_text", text=str(result), annotations=[])
            item = ResponseOutputMessage(type="message", id="1", role="assistant", status="completed", content=[text])
        return agents.ModelResponse([item], agents.Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


def test_the_example_for_the_openai_agents_sdk_runs(program, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/guides/frameworks.md").read_text()
    example = re.search(r"```python\n([^`]*MCPServerStdio[^`]*)```", page)[1]
    monkeypatch.setenv("PATH", f"{Path(program).parent}:{os.environ['PATH']}")
    monkeypatch.setattr(agents.MultiProvider, "get_model", lambda *_: ScriptedResponses())
    with capsys.disabled():
        printed = []
        exec(example, {"print": printed.append})
    assert "42" in printed[0]
