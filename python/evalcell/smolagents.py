"""evalcell as smolagents' executor: `CodeAgent(tools, model, executor=Executor())`."""

from __future__ import annotations

import ast
import builtins
import inspect
import math
import sys
from collections.abc import Iterable
from typing import Any

from smolagents.agent_types import AgentType
from smolagents.local_python_executor import (
    BASE_BUILTIN_MODULES,
    BASE_PYTHON_TOOLS,
    CodeOutput,
    InterpreterError,
    PythonExecutor,
    check_import_authorized,
)
from smolagents.utils import truncate_content

from ._agents import AgentKernel, printed
from ._errors import Error, ToolError
from ._protocol import Outcome

__all__ = ["Executor"]

FINISHER = "final_answer"
# The local executor has these with no import.
MATH = {"math": [name for name, function in BASE_PYTHON_TOOLS.items() if function is getattr(math, name, None)]}
# It hands a value over as a finisher does, and so within the same limit.
HAND_OVER = f"""try: __import__("builtins").{FINISHER}({{0}})
except __import__("builtins").ToolError: pass
{{0}}"""


class Executor(PythonExecutor):
    """A `PythonExecutor`, with the options of a `Session`. A crash or timeout is an `InterpreterError`."""

    def __init__(
        self,
        additional_authorized_imports: Iterable[str] = (),
        *,
        max_print_outputs_length: int = 50_000,
        **options: Any,
    ) -> None:
        self._own_imports = list(additional_authorized_imports)
        self._agents_imports: list[str] = []
        self.max_print_outputs_length = max_print_outputs_length
        # An agent looks here for the prints of a step that failed.
        self.state: dict[str, Any] = {"_print_outputs": ""}
        self._kernel = AgentKernel(FINISHER, self._answer, options)
        self._tools: dict[str, Any] = {}
        self._variables: dict[str, Any] = {}

    def __enter__(self) -> Executor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the kernel. A later step starts another."""
        self._kernel.close()

    # The name by which an agent closes it.
    cleanup = close

    def send_tools(self, tools: dict[str, Any]) -> None:
        """Makes tools and managed agents global functions, which run in this process."""
        self._tools = dict(tools)
        # An agent calls this at the start of each run, and tells an executor that it was given nothing else.
        agent = sys._getframe(1).f_locals.get("self")
        self._agents_imports = list(getattr(agent, "additional_authorized_imports", None) or ())

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Assigns them, and does so again if the kernel is lost."""
        for name, value in variables.items():
            self._kernel.assign(name, raw(value))
            self._variables[name] = value

    def _answer(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        try:
            return raw(self._tools[name](*args, **kwargs))
        except ToolError:
            raise
        except Exception as error:
            base = next(kind for kind in type(error).__mro__ if getattr(builtins, kind.__name__, None) is kind)
            is_named = base is type(error) and base is not Exception
            raise ToolError(
                str(error) if is_named else f"{type(error).__name__}: {error}", code=base.__name__
            ) from error

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        check_imports(code_action, [*self._own_imports, *self._agents_imports])
        try:
            tools = {name: signed(tool) for name, tool in self._tools.items() if name != FINISHER}
            if self._kernel.bind(tools, None, MATH):
                self.send_variables(self._variables)
            outcome = self._kernel.run(code_action)
            logs = self.state["_print_outputs"] = self._cut(outcome.stdout if outcome.error else printed(outcome))
            if outcome.error:
                raise InterpreterError(self._cut((outcome.rendered or "").removeprefix(outcome.stdout)))
            output = self._final(outcome) if outcome.finish else self._last_value(code_action, outcome)
        except Error as error:
            raise InterpreterError(str(error)) from error
        return CodeOutput(output=output, logs=logs, is_final_answer=bool(outcome.finish))

    def _cut(self, text: str) -> str:
        return str(truncate_content(text, self.max_print_outputs_length))

    def _final(self, outcome: Outcome) -> Any:
        """The agent's own tool has the last word, and may refuse the answer."""
        assert outcome.finish
        try:
            return self._tools.get(FINISHER, lambda answer: answer)(*outcome.finish.args, **outcome.finish.kwargs)
        except Exception as error:
            raise InterpreterError(f"{FINISHER} failed: {type(error).__name__}: {error}") from error

    def _last_value(self, code: str, outcome: Outcome) -> Any:
        """That of the last expression or assignment, or its text if it can't cross."""
        if outcome.value and outcome.value.has_json:
            return outcome.value.json
        source = '__import__("builtins")._' if outcome.value else assigned_last(code)
        if not source:
            return None
        handed = self._kernel.run(HAND_OVER.format(source))
        value = outcome.value or handed.value
        return handed.finish.args[0] if handed.finish else value and value.text


def check_imports(code: str, additional: list[str]) -> None:
    """With no list, any module may be imported. It guides the model, and the sandbox is what confines it."""
    if not additional or "*" in additional:
        return
    authorized = sorted({*BASE_BUILTIN_MODULES, *additional})
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except SyntaxError as fault:
        # A magic would run, and could import anything.
        raise InterpreterError(f"Code parsing failed on line {fault.lineno}: SyntaxError: {fault.msg}") from None
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [node.id for node in nodes if isinstance(node, ast.Name) and node.id == "__import__"]
    for name in names:
        if not check_import_authorized(name, authorized):
            raise InterpreterError(f"Import of {name} is not allowed. Authorized imports are: {authorized}")


def assigned_last(code: str) -> str | None:
    try:
        last = ast.parse(code).body[-1]
    except (SyntaxError, IndexError):
        return None  # It has a magic, or no statement.
    has_value = isinstance(last, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and last.value
    target = getattr(last, "targets", [getattr(last, "target", None)])[0]
    return target.id if has_value and isinstance(target, ast.Name) else None


def raw(value: Any) -> Any:
    if isinstance(value, AgentType):
        return value.to_string() if issubclass(type(value), str) else value.to_raw()
    return value


def signed(tool: Any) -> Any:
    """A function with the signature and description that the model has been shown."""
    if not hasattr(tool, "inputs"):
        return tool

    def stand_in() -> None: ...

    if hasattr(tool, "forward"):
        # `@tool` gives `forward` a `self` that it does not take.
        parameters = [each for each in inspect.signature(tool.forward).parameters.values() if each.name != "self"]
    else:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter("task", kind), inspect.Parameter("additional_args", kind, default=None)]
    stand_in.__doc__ = tool.description
    vars(stand_in)["__signature__"] = inspect.Signature(parameters)
    return stand_in
