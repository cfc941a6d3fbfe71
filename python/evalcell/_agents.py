"""What the adapters for agent frameworks share: a Python kernel whose tools are global functions."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from . import _values
from ._protocol import Outcome
from ._sync import Session, finish
from ._tools import Tool

GUEST = Path(__file__).with_name("_guest.py").read_text(encoding="utf-8")
# It leaves no name behind, and uses none that a variable could hide. Tracebacks leave out a file of this name.
BIND = """(lambda built_in, scope: (
    built_in.exec(built_in.compile(__evalcell_setup["source"], "<evalcell guest>", "exec"), scope),
    scope["bind"](built_in.globals(), built_in.globals().pop("__evalcell_setup")),
))(__import__("builtins"), {});"""
# A framework passes whole documents, runs whole agents as tools, and has budgets of its own.
DEFAULTS: dict[str, Any] = {
    # The executors that these replace confine their code too.
    "sandbox": {},
    "call_timeout_ms": 0,
    "deadline_ms": 0,
    "max_calls": 100_000,
    "max_concurrent_calls": 64,
    "max_result_bytes": _values.MAX_INLINE_BYTES,
    "max_total_result_bytes": 1 << 30,
    "max_value_bytes": 16 << 20,
}
REUSE_ADVICE = re.compile(r"\n\[.*`reuse_calls`.*\]")
CALL = {"type": "object", "properties": {"args": {"type": "array"}, "kwargs": {"type": "object"}}}


class AgentKernel:
    """`invoke` runs a tool, given its name, its arguments and its keywords."""

    def __init__(self, finisher: str, invoke: Callable[[str, list[Any], dict[str, Any]], Any], options: dict[str, Any]):
        self.finisher = finisher
        self.invoke = invoke
        self.options = {**DEFAULTS, **options, "finishers": [finisher, *options.get("finishers", ())]}
        self.open_session: Session | None = None
        self.offered: list[str] = []
        self.context = contextvars.copy_context()
        # The kernel has none of what was sent to it.
        self.is_new = True
        self.untold = ""

    @property
    def session(self) -> Session:
        self.open_session = self.open_session or Session(**self.options)
        return self.open_session

    def close(self) -> None:
        session, self.open_session = self.open_session, None
        self.offered = []
        self.is_new = True
        if session:
            session.close()

    def assign(self, name: str, value: Any) -> None:
        """Unlike `set`, it takes a dataclass, model or enum, as its data."""
        finish(self.session._inner._set(name, value, "python", takes_models=True))

    def tool(self, name: str) -> Tool:
        def call(args: list[Any], kwargs: dict[str, Any]) -> Any:
            # A framework keeps its settings in the context of the thread that runs the agent.
            return self.context.copy().run(lambda: settled(self.invoke(name, args, kwargs)))

        return Tool(call, name=name, input_schema=CALL, parallel=True)

    def bind(
        self, tools: Mapping[str, Any], fields: list[str] | None, built_in: dict[str, list[str]] | None = None
    ) -> bool:
        """Defines the tools, by what has their signatures. Returns whether the kernel is new since the last time."""
        if list(tools) != self.offered:
            self.session.set_tools([*self.options.get("tools", ()), *map(self.tool, tools)])
        setup = {
            "source": GUEST,
            "tools": [describe(name, function) for name, function in tools.items()],
            "removed": [name for name in self.offered if name not in tools],
            "finisher": self.finisher,
            "fields": fields,
            "built_in": built_in or {},
        }
        self.offered = list(tools)
        self.session.set("__evalcell_setup", setup)
        outcome = self.session.eval(BIND, render=True)
        if outcome.restarted or outcome.notes or outcome.background or outcome.error:
            self.untold += f"{(outcome.rendered or '').removesuffix('(no output)').strip()}\n"
        was_new, self.is_new = self.is_new or bool(outcome.restarted), False
        return was_new

    def run(self, code: str) -> Outcome:
        """Its `notes` and `rendered` begin with what became of the kernel since the last cell."""
        self.context = contextvars.copy_context()
        outcome = self.session.eval(code, render=True)
        # A framework's model has no way to ask for that.
        outcome.rendered = REUSE_ADVICE.sub("", outcome.rendered or "")
        self.is_new = outcome.state == "lost" or bool(outcome.restarted)
        if outcome.restarted:
            outcome.notes.insert(0, f"[All earlier variables were lost: {outcome.restarted.reason}]")
        if self.untold:
            outcome.notes.insert(0, self.untold.strip())
            outcome.rendered = self.untold + (outcome.rendered or "")
            self.untold = ""
        return outcome


def printed(outcome: Outcome) -> str:
    """All that the model should read of a cell, its value and error aside."""
    text = outcome.background + outcome.stdout + outcome.stderr
    return text + "\n" * bool(outcome.notes and text[-1:].strip()) + "".join(f"{note}\n" for note in outcome.notes)


def settled(result: Any) -> Any:
    async def wait(pending: Awaitable[Any]) -> Any:
        return await pending

    return asyncio.run(wait(result)) if inspect.isawaitable(result) else result


def describe(name: str, function: Any) -> dict[str, Any]:
    def parameter(each: inspect.Parameter) -> dict[str, str]:
        texts = {"name": each.name, "kind": each.kind.name}
        if each.default is not each.empty:
            texts["default"] = repr(each.default)[:200]
        if each.annotation is not each.empty:
            texts["annotation"] = inspect.formatannotation(each.annotation).strip("'")
        return texts

    try:
        parameters = [parameter(each) for each in inspect.signature(function).parameters.values()]
    except (TypeError, ValueError):
        parameters = None
    return {"name": name, "doc": inspect.getdoc(function), "parameters": parameters}
