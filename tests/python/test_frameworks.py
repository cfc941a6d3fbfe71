"""A real DSPy RLM and a real smolagents CodeAgent on evalcell, with scripted models, in the sandbox."""

import asyncio
import functools

import offline  # noqa: F401

# isort: split
import dspy
import pandas as pd
import pytest
import smolagents
from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreter, CodeInterpreterError, FinalOutput
from dspy.utils.dummies import DummyLM
from PIL import Image
from smolagents.local_python_executor import InterpreterError, LocalPythonExecutor

from evalcell.dspy import Interpreter
from evalcell.smolagents import Executor

SALES = pd.DataFrame({"city": ["Oslo", "Lima", "Oslo"], "amount": [1.0, 2.0, 4.0]})
TOTALS = pd.DataFrame({"city": ["Lima", "Oslo"], "amount": [4.0, 10.0]})
CRASH = "import os; print('last words'); os.kill(os.getpid(), 9)"
WORK = """
from PIL import Image
totals = (sales.groupby('city').sum() * rate('EUR')).reset_index()
chart = Image.new('RGB', (4, 2), 'red')
"""


def rate(currency: str, day: str = "today") -> float:
    """Gives a rate of exchange.

    Args:
        currency: Its code.
        day: When.
    """
    return {"EUR": 2.0}[currency]


class Report(dspy.Signature):
    model_config = {"arbitrary_types_allowed": True}
    sales: object = dspy.InputField()
    totals: object = dspy.OutputField()
    chart: object = dspy.OutputField()


def steps(*codes):
    return DummyLM([{"plan": "next", "code": code} for code in codes])


def test_an_rlm_takes_a_frame_calls_a_tool_survives_a_crash_and_gives_a_frame_and_an_image():
    lm = steps("print(rate('EUR'), len(sales))", CRASH, "while True: pass", WORK + "SUBMIT(totals, chart=chart)")
    rlm = dspy.RLM(
        Report, tools=[rate], interpreter_factory=functools.partial(Interpreter, sandbox={}, timeout_ms=9000)
    )
    with dspy.context(lm=lm):
        result = rlm(sales=SALES)
    said = [step["output"] for step in result.trajectory]
    assert said[0] == "2.0 3"
    assert all(words in said[1] for words in ("last words", "KernelDied", "All variables are gone")), said
    assert "Timeout" in said[2]
    pd.testing.assert_frame_equal(result.totals, TOTALS)
    assert (result.chart.size, result.chart.getpixel((0, 0))) == ((4, 2), (255, 0, 0))


def test_an_rlms_sub_calls_reach_the_hosts_model_also_after_a_crash():
    ask = "SUBMIT(answer=dspy.Predict('question -> answer')(question=llm_query('hi')[:1]).answer + photo.url[:10])"
    lm = steps(CRASH, ask)
    rlm = dspy.RLM("photo: dspy.Image -> answer", sub_lm=DummyLM([{"answer": "a"}, {"answer": "b"}]))
    with dspy.context(lm=lm, interpreter_factory=functools.partial(Interpreter, timeout_ms=0)):
        result = asyncio.run(rlm.acall(photo=dspy.Image(Image.new("RGB", (1, 1)))))
    assert result.answer == "bdata:image", result.trajectory


async def double(n):
    return 2 * n


def fail():
    raise KeyError("nothing")


def result_of(run, code):
    try:
        return run(code)
    except (SyntaxError, CodeExecutionError, InterpreterError) as error:
        return type(error)


def test_the_interpreter_answers_as_dspys_local_one_does():
    tools = {"rate": rate, "double": double, "fail": fail, "same": lambda *args, **kwargs: [args, kwargs]}
    cells = [
        *("x = 1", "print(x); print(2)", "x + 1", "[x, {'a': None}]", "print(1); 'v'", "{1}", "", "1 / 0", "def f(:"),
        *("rate('EUR', day='x')", "double(4)", "same({'a': 1})", "same(1, args=2)", "rate()", "fail()"),
        "try: fail()\nexcept RuntimeError as error: print(error)",
        *("tools = inputs = exec = globals = rate = 1", "rate('EUR'), tools, inputs"),
        *("SUBMIT(1, 2)", "SUBMIT(b=1, a=2)", "SUBMIT(1)", "SUBMIT(a=1, b=2, c=3)"),
        "try: SUBMIT(1, 2)\nexcept Exception: print('caught')",
    ]
    fields = [{"name": "a"}, {"name": "b", "type": "int"}]
    with Interpreter(tools, fields) as ours, dspy.LocalInterpreter(tools, fields) as theirs:
        assert isinstance(ours, CodeInterpreter)
        for code in cells:
            assert result_of(ours, code) == result_of(theirs, code), code
        assert ours("import inspect; str(inspect.signature(rate))") == "(currency: str, day: str = 'today')"
        del ours.tools["rate"]
        ours.output_fields = None
        assert ours("SUBMIT(['rate' in dir(), n])", {"n": {1}}) == FinalOutput({"output": [False, {1}]})
        for variables in ({"a b": 1}, {"fail": 1}, {"n": open}):
            with pytest.raises(CodeInterpreterError):
                ours("1", variables)
    with pytest.raises(CodeInterpreterError, match="shut down"):
        ours("1")


class Scripted(smolagents.Model):
    def __init__(self, *codes):
        super().__init__()
        self.codes = list(codes)

    def generate(self, messages, **_):
        self.heard = str(messages)
        return smolagents.ChatMessage(role="assistant", content=f"<code>\n{self.codes.pop(0)}\n</code>")


def agent(model, executor, **more):
    return smolagents.CodeAgent(model=model, executor=executor, verbosity_level=-1, **{"tools": [], **more})


def test_a_code_agent_takes_a_frame_calls_a_tool_survives_a_crash_and_gives_a_frame_and_an_image():
    model = Scripted("print(rate('EUR'))\nsales.head(1)", CRASH, WORK + "final_answer(answer=[totals, chart])")
    with agent(model, Executor(sandbox={}), tools=[smolagents.tool(rate)]) as sandboxed:
        totals, chart = sandboxed.run("Sum the sales", additional_args={"sales": SALES})
        first, crash, _ = sandboxed.memory.steps[1:]
    assert "2.0" in first.observations
    pd.testing.assert_frame_equal(first.action_output, SALES.head(1))
    assert "last words" in crash.observations
    assert "All variables are gone" in model.heard
    pd.testing.assert_frame_equal(totals, TOTALS)
    assert chart.getpixel((0, 0)) == (255, 0, 0)


def test_a_managed_agent_takes_a_task_and_data():
    with Executor() as inner, Executor() as outer:
        helper = agent(Scripted("final_answer(int(rows.amount.sum()))"), inner, name="helper", description="Sums")
        model = Scripted("final_answer(helper('sum', additional_args={'rows': sales}))")
        assert "7" in agent(model, outer, managed_agents=[helper]).run("Ask", additional_args={"sales": SALES})
        picture = agent(Scripted("final_answer(photo.rotate(90, expand=True))"), outer)
        photo = smolagents.AgentImage(Image.new("L", (3, 1)))
        assert picture.run("Turn", additional_args={"photo": photo}).to_raw().size == (1, 3)


class Checked(smolagents.FinalAnswerTool):
    def forward(self, answer):
        assert answer != "bad"
        return [answer]


def test_the_executor_answers_as_the_local_one_does():
    cells = [
        *("x = 2", "x += 1", "print(x); x * n", "y = {1: {2}}", "y", "", "sqrt(4)", "1 / 0", "def f(:", "b'a'"),
        *("rate('EUR')", "rate({'currency': 'EUR'})", "rate(currency='EUR', day='x')", "rate('USD')"),
        "try: rate('USD')\nexcept KeyError: print('caught')",
        *("print(1); final_answer(x); print(2)", "final_answer(answer=2**80)", "final_answer('bad')", "final_answer()"),
        "try: final_answer(1)\nexcept Exception: final_answer(2)",
    ]
    with Executor() as ours:
        theirs = LocalPythonExecutor([])
        for executor in (ours, theirs):
            executor.send_variables({"n": 5})
            executor.send_tools({"rate": smolagents.tool(rate), "final_answer": Checked()})
        for code in cells:
            assert result_of(ours, code) == result_of(theirs, code), code
        assert "(currency: str, day: str = 'today')" in ours("help(rate)").logs
        assert ours("import os; os.path").output.startswith("<module")


def test_a_step_that_assigns_to_final_answer_does_not_erase_it():
    with Executor() as executor:
        executor.send_tools({})
        executor("final_answer = 6 * 7")
        done = executor("final_answer(42)")
    assert (done.output, done.is_final_answer) == (42, True)


def test_a_list_of_authorized_imports_is_honoured():
    with Executor(["json"]) as executor:
        assert executor("import json, math; json.dumps(math.floor(1.5))").output == "1"
        with pytest.raises(InterpreterError, match="Import of socket is not allowed"):
            executor("import socket")
