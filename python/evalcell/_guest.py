"""Defines a framework's tools and finisher as global functions. This file runs in the kernel, not in the host."""

from __future__ import annotations

import builtins
import inspect
from collections.abc import Callable
from typing import Any

tools = vars(builtins)["tools"]
ToolError = vars(builtins)["ToolError"]


class Shown(str):
    """A hint or a default, of which only the text came."""

    def __repr__(self) -> str:
        return str(self)


def signature_of(parameters: list[dict[str, Any]]) -> inspect.Signature:
    def parameter(name: str, kind: str, **texts: str) -> inspect.Parameter:
        shown = {part: Shown(text) for part, text in texts.items()}
        return inspect.Parameter(name, getattr(inspect.Parameter, kind), **shown)

    return inspect.Signature([parameter(**each) for each in parameters], __validate_parameters__=False)


def named(function: Any, name: str, doc: str | None, parameters: list[dict[str, Any]] | None) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    if parameters is not None:
        function.__signature__ = signature_of(parameters)
    return function


def as_raised(error: Any) -> Any:
    """The error's code names a built-in class, by which the cell can catch it too."""
    base = getattr(builtins, str(error.code), None)
    if not (isinstance(base, type) and issubclass(base, Exception)) or base is Exception:
        return error
    try:
        both = type(base.__name__, (ToolError, base), {"__module__": "builtins", "__str__": Exception.__str__})
        return both(error.message, error.kind, error.code)
    except TypeError:
        return error  # The class wants other arguments.


def tool(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return tools.call(name, args=list(args), kwargs=kwargs)
        except ToolError as error:
            failure = as_raised(error)
        raise failure.with_traceback(None)

    return call


def finisher(name: str, fields: list[str]) -> Callable[..., Any]:
    parameters = [{"name": field, "kind": "POSITIONAL_OR_KEYWORD"} for field in fields]

    def finish(*args: Any, **kwargs: Any) -> None:
        try:
            values = signature_of(parameters).bind(*args, **kwargs).arguments
        except TypeError as fault:
            raise TypeError(f"{name}({', '.join(fields)}): {fault}") from None
        vars(builtins)[name](**values)

    return named(finish, name, "Ends the task with these outputs.", parameters)  # type: ignore[no-any-return]


def bind(namespace: dict[str, Any], setup: dict[str, Any]) -> None:
    for name in setup["removed"]:
        namespace.pop(name, None)
    for each in setup["tools"]:
        namespace[each["name"]] = named(tool(each["name"]), **each)
    if setup["fields"] is not None:
        namespace[setup["finisher"]] = finisher(setup["finisher"], setup["fields"])
    else:
        # A step may have used the name for a variable, which would hide the built-in one.
        namespace.pop(setup["finisher"], None)
    for module, names in setup["built_in"].items():
        for name in names:
            vars(builtins).setdefault(name, getattr(__import__(module), name))
