"""`tools` and `ToolError`, as cells see them. They are built-ins, so a user's variable hides them unharmed."""

from __future__ import annotations

import builtins
import sys

from .. import imports
from ..hint_types import Any, Callable
from ..wire import tool_error, wire

HELPERS = ["budget", "describe", "list", "search"]

attributes: list[str] = []
# Those that are not also a server's name.
leaves: set[str] = set()
bare: dict[str, object] = {}


def caller(via: str, name: str, aio: bool = False) -> Callable[..., Any]:
    def call(*args: object, **kwargs: object) -> Any:
        from ..wire import calls
        from . import hints

        if not aio and hints.is_awaited(sys._getframe()):
            raise TypeError(f"the tool `{name}` {hints.NOT_CALLED}")
        return (calls.call_async if aio else calls.call)(via, name, args, kwargs)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = "A tool of the host's. `help` shows how to call it."
    vars(call)["__tool__"] = name
    return call


def finisher(name: str) -> Callable[..., None]:
    def finish(*args: object, **kwargs: object) -> None:
        from ..wire import calls

        calls.call("finisher", name, args, kwargs)
        # It passes `except Exception`, and ends a thread quietly.
        raise SystemExit

    finish.__name__ = finish.__qualname__ = name
    return finish


def namespace(path: str, via: str, aio: bool) -> object:
    """Has every attribute, so that the host can refuse an unknown name and suggest others."""
    prefix = path and path + "."

    def known() -> list[str]:
        names = [name[len(prefix) :].partition(".")[0] for name in attributes if name.startswith(prefix)]
        return HELPERS if via == "meta" else names

    # The state is in this closure, since any attribute of the object could be a tool's name.
    class Tools:
        __tool__ = path

        def __getattr__(self, name: str) -> object:
            if name.startswith("_") and name not in known():
                raise AttributeError(name)
            if path or name not in ("call", "aio", "meta"):
                return member(prefix + name, via, aio)
            if name == "call":
                return lambda name, /, *args, **kwargs: caller("name", str(name), aio)(*args, **kwargs)
            return namespace("", "meta" if name == "meta" else via, aio or name == "aio")

        def __call__(self, /, *args: object, **kwargs: object) -> Any:
            return caller(via, path, aio)(*args, **kwargs)

        def __dir__(self) -> list[str]:
            return sorted({*known(), *([] if path else [*HELPERS, "aio", "call", "meta"])})

        def __repr__(self) -> str:
            return f"<tool {path}>" if path and not known() else f"<tools: {', '.join(dict.fromkeys(known()))}>"

    return Tools()


def member(path: str, via: str, aio: bool) -> object:
    """A known tool is a plain function, with a name, as libraries expect of a callback."""
    return caller(via, path, aio) if path in leaves else namespace(path, via, aio)


def help_for(thing: object) -> str | None:
    """The host has it, since it knows the schemas and the results so far."""
    path = getattr(thing, "__tool__", None) if getattr(thing, "__module__", None) == __name__ else None
    if path is None or path in [*HELPERS, "call"] and path not in attributes:
        return None
    if path:
        return f"{caller('meta', 'describe')(path)['help']}\n"
    return "".join(f"tools.{each}\n" for each in attributes) + "tools.search(text) finds tools by what they do.\n"


def patch_pydoc(pydoc: Any) -> None:
    standard = pydoc.render_doc
    pydoc.render_doc = lambda thing, *args, **kwargs: help_for(thing) or standard(thing, *args, **kwargs)


def install() -> None:
    imports.after("pydoc", patch_pydoc)
    vars(builtins).update(tools=namespace("", "attribute", False), ToolError=tool_error.ToolError)


def define_names(tool_names: dict[str, Any]) -> None:
    global leaves
    attributes[:] = tool_names["attributes"]
    leaves = set(attributes) - {name.partition(".")[0] for name in attributes if "." in name}
    if wire.current.config["rich_mark"]:
        from ..wire import rich_link

        rich_link.takers = set(tool_names["own"])
    for name, function in bare.items():
        if vars(builtins).get(name) is function:
            del vars(builtins)[name]
    bare.clear()
    bare.update({identifier: caller("name", name) for identifier, name in tool_names["globals"]})
    bare.update({name: finisher(name) for name in tool_names["finishers"]})
    for name, function in bare.items():
        vars(builtins).setdefault(name, function)
