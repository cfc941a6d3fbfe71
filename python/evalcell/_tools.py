"""Python functions as tools, and how their calls are run."""

from __future__ import annotations

import asyncio
import datetime
import enum
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from functools import cache
from typing import Any

from . import _hints, _schemas, _values
from ._errors import InvalidParamsError, NotTransferableError, ToolError
from ._plain import plain
from ._protocol import ToolCall
from ._results import read


class Tool:
    """A plain or async function, with more to say than its name, docstring and type hints do.

    Calls of `parallel` tools may overlap, each call of one with `approval` waits for the session's
    approver, a `global_` one is also a bare function in cells, and JavaScript need not await a `sync` one.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: dict[str, Any] | None = None,
        output_schema: dict[str, Any] | None = None,
        parallel: bool = False,
        approval: bool = False,
        global_: bool = False,
        sync: bool = False,
    ) -> None:
        inner = getattr(function, "func", function)
        name = name or getattr(inner, "__name__", "<")
        if not callable(function) or name.startswith("<"):
            raise InvalidParamsError(f"{function!r} is not a function with a name; give Tool(function, name=...)")
        try:
            # With a schema of its own, a tool takes its arguments as they come.
            self._convert = _hints.converter(function) if input_schema is None else lambda args, _: args
            input_schema = _schemas.input_schema(function) if input_schema is None else input_schema
        except (TypeError, ValueError, NameError) as fault:
            raise InvalidParamsError(
                f"the tool `{name}` has no schema: {fault}. Change its hints, or give Tool(function, input_schema=...)"
            ) from None
        self._function = function
        self._spec = {
            "name": name,
            "description": description or inspect.getdoc(inner),
            "input_schema": input_schema,
            "output_schema": output_schema or _schemas.output_schema(function),
            "parallel": parallel,
            "approval": approval,
            "global": global_,
            "sync": sync,
        }

    def _call(self, args: Any, is_rich: bool) -> Any:
        return self._function(**self._convert(args, is_rich)) if isinstance(args, dict) else self._function(args)


def as_tools(given: Iterable[Tool | Callable[..., Any]]) -> list[Tool]:
    return [each if isinstance(each, Tool) else Tool(each) for each in given]


@cache
def spare_loop(_pid: int) -> asyncio.AbstractEventLoop:
    """For the async tools of blocking sessions. It lasts, so that their clients and locks do.

    A forked process has lost the thread, and so gets another.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="evalcell-loop", daemon=True).start()
    return loop


class Toolbox:
    """One session's functions. It does not refer to the session, which can then be collected."""

    def __init__(self, functions: dict[str, Tool], approver: Callable[[ToolCall], Any] | None) -> None:
        self.functions = functions
        self.approver = approver
        self.loop: asyncio.AbstractEventLoop | None = None

    def add(self, tools: list[Tool]) -> None:
        # An earlier cell may still call one that has been taken away.
        self.functions = {**self.functions, **{str(tool._spec["name"]): tool for tool in tools}}

    def answer(
        self, message: dict[str, Any], given_up: Future[None], takes_rich_values: Callable[[], bool]
    ) -> dict[str, Any]:
        """Runs a `tool` or `approve` request, and gives the reply's fields. It blocks, and never raises."""
        params = message["params"]
        try:
            if message["is_rich"]:
                params["args"] = arguments(params["args"])
            if message["method"] == "approve":
                verdict = self.settle(self.approver(read(ToolCall, params)), given_up) if self.approver else False
                reason = verdict if isinstance(verdict, str) else None if self.approver else "there is no approver"
                return {"result": {"approved": verdict is True, "reason": reason}}
            result = self.settle(self.functions[params["name"]]._call(params["args"], message["is_rich"]), given_up)
            if (data := _values.as_plain(result)) is _values.NOT_PLAIN:
                data = _values.pack(result, takes_models=True) if takes_rich_values() else plain(result, 0, converted)
            return {"result": data}
        except _hints.MismatchError as fault:
            return {"error": {"code": -32000, "message": str(fault), "data": {"kind": "invalid_args", "refused": True}}}
        except ToolError as error:
            data = {"code": error.code, "refused": error.refused, "fatal": error.fatal}
            return {"error": {"code": -32000, "message": str(error), "data": data}}
        except BaseException as error:
            return failure(error)

    def settle(self, result: Any, given_up: Future[None]) -> Any:
        if not inspect.isawaitable(result):
            return result
        loop = self.loop if self.loop and not self.loop.is_closed() else spare_loop(os.getpid())
        running = asyncio.run_coroutine_threadsafe(contained(result), loop)
        given_up.add_done_callback(lambda _: running.cancel())
        return running.result()


def arguments(data: Any) -> Any:
    try:
        return _values.unpack(data)
    except NotTransferableError as fault:
        raise _hints.MismatchError(str(fault)) from None


def converted(value: Any) -> Any:
    """The plain form of a part of a result, for a kernel that has no rich values."""
    from ._rich import rich

    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    return value.value if isinstance(value, enum.Enum) else rich.fields_of(value)


async def contained(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except (SystemExit, KeyboardInterrupt) as end:
        # It would stop the loop.
        raise RuntimeError(f"the tool raised {end!r}") from None


def failure(error: BaseException) -> dict[str, Any]:
    try:
        message = f"{type(error).__name__}: {error!s:.16000}"
    except Exception:
        message = type(error).__name__
    return {"error": {"code": -32000, "message": message}}
