"""Tells whether a thread that waits with a time limit does any work when the limit passes."""

from __future__ import annotations

from .. import imports
from ..hint_types import CodeType

with imports.Standard():
    import ast
    import linecache
    from functools import lru_cache


@lru_cache(256)
def only_waits_again(code: CodeType, line: int) -> bool:
    """Whether the wait on this line is in a loop that, after a timeout, calls nothing before it waits again."""
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except (SyntaxError, ValueError):
        return False
    for loop in (node for node in ast.walk(tree) if isinstance(node, ast.While)):
        for place, attempt in enumerate(loop.body):
            if isinstance(attempt, ast.Try) and attempt.body[0].lineno <= line <= (attempt.body[0].end_lineno or 0):
                # A timeout is caught before more general errors are.
                handled = attempt.handlers[0].body if attempt.handlers else []
                goes_on = not (handled and isinstance(handled[-1], (ast.Continue, ast.Break, ast.Return)))
                path = [*loop.body[:place], *handled, *(loop.body[place + 1 :] if goes_on else ())]
                return not any(map(is_work, (node for statement in path for node in ast.walk(statement))))
    return False


def is_work(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    return getattr(node.func, "attr", getattr(node.func, "id", "")) not in ("is_set", "sleep", "time", "monotonic")
