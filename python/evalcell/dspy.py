"""evalcell as DSPy's interpreter: `dspy.RLM("question -> answer", interpreter_factory=Interpreter)`."""

from __future__ import annotations

import keyword
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput
from dspy.utils.callback import with_callbacks

from ._agents import AgentKernel, printed, settled
from ._errors import Error, ToolError

__all__ = ["Interpreter"]

SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
# With variables of these names, DSPy links its copy in the kernel to the host, and sends typed inputs. It does so once.
SETUP_VARIABLES = ("__dspy_spec", "_raw_")


class Interpreter:
    """A `CodeInterpreter`, with the options of a `Session`. A crash or timeout is a `CodeExecutionError`."""

    execution_instructions = (
        "Python runs in a CPython process, whose variables persist from step to step. Its installed packages can be "
        "imported. A step that runs too long is stopped, and the error says whether the variables were kept."
    )

    def __init__(
        self,
        tools: Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]] | None = None,
        output_fields: list[dict[str, Any]] | None = None,
        *,
        callbacks: Iterable[Any] | None = None,
        **options: Any,
    ) -> None:
        self.tools = dict(tools) if isinstance(tools, Mapping) else {each.__name__: each for each in tools or ()}
        self.output_fields = output_fields
        self.callbacks = list(callbacks or ())
        self._kernel = AgentKernel("SUBMIT", self._answer, options)
        self._setup: list[tuple[str, dict[str, Any]]] = []
        self._executing = threading.Lock()
        self._has_ended = False

    def __enter__(self) -> Interpreter:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def __call__(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        return self.execute(code, variables)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        if self._has_ended:
            raise CodeInterpreterError("the interpreter has been shut down; make another")
        try:
            yield
        except Error as error:
            raise CodeInterpreterError(str(error)) from error

    @with_callbacks
    def start(self) -> None:
        """Starts the kernel, which `execute` would do too."""
        with self._in_use():
            if not self._kernel.open_session:
                self._kernel.session.eval("pass")

    @with_callbacks
    def shutdown(self) -> None:
        """Ends the kernel for good."""
        self._has_ended = True
        self._kernel.close()

    @with_callbacks
    def invoke_tool(self, tool_name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Runs one of `tools` for the kernel."""
        return settled(self.tools[tool_name](*args, **kwargs))

    def _answer(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        try:
            return self.invoke_tool(name, args, kwargs)
        except ToolError:
            raise
        except Exception as error:
            raise ToolError(f"{type(error).__name__}: {error}", code="RuntimeError") from error

    @with_callbacks
    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        """Returns a `FinalOutput` after `SUBMIT`, else the last expression, else what was printed, else None."""
        variables = variables or {}
        fields = ["output"] if self.output_fields is None else [field["name"] for field in self.output_fields]
        check_names("tool", self.tools, ["SUBMIT"])
        check_names("variable", variables, ["SUBMIT", *self.tools])
        check_names("output field", fields, [])
        if not self._executing.acquire(blocking=False):
            raise CodeInterpreterError("the interpreter already has an active execution")
        try:
            with self._in_use():
                if self._kernel.bind(self.tools, fields):
                    for earlier in self._setup:
                        self._assign(earlier[1])
                        self._kernel.session.eval(earlier[0])
                self._assign(variables)
                outcome = self._kernel.run(code)
        finally:
            self._executing.release()
        if outcome.error:
            raise (SyntaxError if outcome.error.name in SYNTAX_ERRORS else CodeExecutionError)(outcome.rendered)
        if code == "import dspy" or variables and all(name.startswith(SETUP_VARIABLES) for name in variables):
            self._setup.append((code, variables))
        if outcome.finish:
            return FinalOutput(outcome.finish.kwargs)
        if outcome.value:
            return outcome.value.json if outcome.value.has_json else outcome.value.text
        return printed(outcome).rstrip("\n") or None

    def _assign(self, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            self._kernel.assign(name, value)


def check_names(role: str, names: Iterable[Any], taken: list[str]) -> None:
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name) or name in taken:
            raise CodeInterpreterError(f"Invalid {role} name {name!r}: give an identifier that is not reserved")
