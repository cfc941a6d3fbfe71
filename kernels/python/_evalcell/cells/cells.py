"""Compiles a cell, runs it in `__main__`, and writes its value."""

from __future__ import annotations
import __future__

import builtins
import sys
from gc import disable, enable, isenabled

from .. import imports
from ..hint_types import Any, CodeType
from ..standard import ast
from ..wire import plain, wire
from . import interactivity, sources

CO_COROUTINE = 0x80
FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag

STATEMENTS = {"import", "from", "for", "while", "if", "with", "def", "class", "del", "assert", "raise"}
PLAIN_TYPES = (int, str, float, bool, list, tuple, dict, set)
USUAL_CELL = "def f(a, b):\n    return [{'k': x, 'v': f'{x} a'} for x in a if x >= b]\nrows = f(range(9), 5)\nlen(rows)"

namespace = vars(sys.modules["__main__"])
flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
last_value: object = None


def run(code: str, name: str, max_value_bytes: int) -> str:
    """Returns the JSON of the reply."""
    global last_value
    sources.remember(name, code)
    # It goes by line numbers alone, and so would hide a later cell's warning.
    namespace.pop("__warningregistry__", None)
    try:
        value = execute(code, name, namespace)
        reply = "{}"
        if value is not None:
            # As a built-in it gives way to a user's own `_`. gettext puts its function there too.
            old = vars(builtins).get("_")
            if old is last_value or not callable(old):
                vars(builtins)["_"] = last_value = value
            reply = (present_as_jupyter if wire.current.is_notebook else present)(value, max_value_bytes)
    except (Exception, SystemExit):
        try:
            if wire.current.is_notebook:
                present_as_jupyter(None, 0)
            show_figures(None)
        except Exception:
            pass  # The cell's own error matters more.
        raise
    show_figures(None if wire.current.is_notebook else value)
    return reply


def warm_up() -> None:
    """Does what every cell needs, and runs nothing."""
    try:
        build(USUAL_CELL, "<evalcell warm-up>", 0)
        present({"n": 1, "rows": ["text"]}, 100)
    except Exception:
        return  # A cell's audit hook can refuse a compile.


def show_figures(value: object) -> None:
    if "matplotlib.pyplot" in sys.modules:
        from ..display import plots

        plots.show_all(value)


def execute(code: str, name: str, scope: dict[str, Any]) -> object:
    """Returns the value to show, or None."""
    global flags
    # The collector would walk a long cell's tree again and again as it grows.
    pauses = len(code) > 4096 and isenabled()
    try:
        if pauses:
            disable()
        parts, shown = build(code, name, flags)
    finally:
        if pauses:
            enable()
    flags |= parts[0].co_flags & FUTURE_FLAGS if parts else 0
    value = None
    if parts and (parts[0].co_flags | parts[-1].co_flags) & CO_COROUTINE:
        with imports.Standard():
            import asyncio  # noqa: F401 - This sets up the loop.
        from . import aio

        value = aio.run(run_async(parts))
    else:
        for part in parts:
            value = eval(part, namespace, scope)
    return value if shown else None


async def run_async(parts: list[CodeType]) -> object:
    value = None
    for part in parts:
        value = eval(part, namespace)
        if part.co_flags & CO_COROUTINE:
            value = await value
    return value


def build(code: str, name: str, flags: int) -> tuple[list[CodeType], bool]:
    """The statements and then any last expression, and whether to show its value."""
    shows_all = wire.current.is_notebook and interactivity.shows_all()
    if not shows_all and (parts := build_by_lines(code, name, flags)):
        return parts, True
    try:
        tree = parse(code, name, flags)
    except SyntaxError:
        if not any(mark in code for mark in "!%?"):
            raise
        tree = None
    if tree is None:
        from ..magics import escapes, usage

        usage.execute = execute
        code = escapes.translate(code, name)
        tree = parse(code, name, flags)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    whole, mode = (ast.Interactive(tree.body), "single") if shows_all else (tree, "exec")
    parts = [compile(whole, name, mode, flags, True)] if tree.body else []
    if last:
        flags |= parts[0].co_flags & FUTURE_FLAGS if parts else 0
        parts.append(compile(ast.Expression(last.value), name, "eval", flags, True))
    after = b""
    if last and ";" in code:
        after = code.replace("\r", "\n").split("\n")[last.end_lineno - 1].encode()[last.end_col_offset :]
    return parts, not after.lstrip().startswith(b";")


def build_by_lines(code: str, name: str, flags: int) -> list[CodeType] | None:
    """For a cell whose last line is an expression, as most are. A tree of objects would double the time."""
    head, newline, last = code.rstrip().rpartition("\n")
    if last[:1] in "\t\f )]}#" or last.partition(" ")[0] in STATEMENTS or "\r" in code:
        return None
    if "__future__" in head:
        return None  # The last line must be compiled with its flags.
    try:
        # If both parts are whole, the line is a statement of its own.
        expression = compile(newline * (head.count("\n") + 1) + last, name, "eval", flags, True)
        return [compile(head, name, "exec", flags, True), expression] if head else [expression]
    except SyntaxError:
        return None


def parse(code: str, name: str, flags: int) -> Any:
    try:
        return compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, True)
    except IndentationError:
        first = next((line for line in code.split("\n") if line.strip()[:1] not in ("", "#")), "")
        if not first.startswith((" ", "\t")):
            raise
    # As the body of a block, an indented cell keeps its columns and the inside of its strings.
    try:
        tree: Any = compile("if 1:\n" + code, name, "exec", flags | ast.PyCF_ONLY_AST, True)
    except SyntaxError as error:
        move_up(error)
        raise
    if len(tree.body) > 1 or tree.body[0].orelse:
        return compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, True)
    tree.body = tree.body[0].body
    nodes = list(tree.body)
    while nodes:
        node = nodes.pop()
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, ast.AST):
            move_up(node)
            nodes += vars(node).values()
    return tree


def move_up(located: object) -> None:
    for field in ("lineno", "end_lineno"):
        if line := getattr(located, field, None):
            setattr(located, field, line - 1)


def as_json(value: object, limit: int) -> tuple[str | None, bool]:
    """None for a value that is not plain data or is too large, and whether it is too large."""
    try:
        return plain.dumps(value, limit), False
    except (plain.NotPlainError, plain.TooLargeError) as fault:
        return None, isinstance(fault, plain.TooLargeError)


def present(value: object, limit: int) -> str:
    json, is_cut = as_json(value, limit)
    if json is None:
        from ..display import preview

        text = preview.head_of_repr(value, limit)
    else:
        text = repr(value)[: limit + 1]
    if type(value) not in PLAIN_TYPES:
        from ..display import display

        text = display.show_value(value, text)
    if json is None:
        return f'{{"value":{{"text":{wire.quote(text)}}},"cut":{"true" if is_cut else "false"}}}'
    return f'{{"value":{{"text":{wire.quote(text)},"json":{json}}}}}'


def present_as_jupyter(value: object, limit: int) -> str:
    from ..display import display, jupyter

    text = None if value is None else jupyter.text_of(value, limit)
    json, _ = as_json(value, limit)
    data = "" if value is None or json is None else f',"json":{json}'
    return f'{{"value":{{"text":{wire.quote(display.show_result(value, text))}{data}}}}}'
