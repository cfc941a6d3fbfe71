"""What every magic is given."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..hint_types import Any

with imports.Standard():
    import re
    import shlex


# `{{` and `$$` stand for themselves.
FIELD = re.compile(r"\{\{|\}\}|\$\$|\{([^{}]+)\}|\$([^\W\d][\w.]*)")

namespace = vars(sys.modules["__main__"])
# Runs code as a part of the cell, with any magics of its own. `cells.py` sets it.
execute: Any = None


class UsageError(SyntaxError):
    __module__ = "builtins"


class Use:
    """One use of a magic. `body` is a cell magic's, and begins after `above` lines of the cell `file`."""

    def __init__(self, scope: dict[str, Any], text: str, body: str = "", file: str = "<magic>", above: int = 0) -> None:
        self.scope = scope
        self.text = text
        self.body = body
        self.file = file
        self.above = above

    def code(self) -> str:
        """A cell magic's body, with each line where it was, or else the text."""
        return "\n" * self.above + self.body if self.above else self.text

    def filled(self) -> str:
        """The text with Python's values for `{expression}` and `$name`. What has none is the shell's."""

        def fill(field: re.Match[str]) -> str:
            if not field.lastindex:
                return field[0][0]
            # As in a shell, `$name` is not filled in between single quotes.
            if field[2] and field.string.count("'", 0, field.start()) % 2:
                return field[0]
            try:
                return str(eval(field[field.lastindex], namespace, self.scope))
            except Exception:
                return field[0]

        return FIELD.sub(fill, self.text)

    def words(self) -> list[str]:
        try:
            return [os.path.expanduser(word) for word in shlex.split(re.sub(r"(^|\s)#.*", "", self.filled()))]
        except ValueError as fault:
            raise UsageError(f"the arguments can't be read: {fault}") from None


def take_flag(words: list[str], flag: str) -> bool:
    is_given = flag in words
    if is_given:
        words.remove(flag)
    return is_given


def take_value(words: list[str], flag: str) -> str | None:
    if flag not in words[:-1]:
        return None
    index = words.index(flag)
    del words[index]
    return words.pop(index)
