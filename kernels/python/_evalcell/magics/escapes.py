"""Finds the magics in a cell that is not valid Python, and puts calls in their place, line for line."""

from __future__ import annotations

import builtins

from .. import imports
from . import magics, usage

with imports.Standard():
    import re

TARGETS = r"(?P<targets>[\w.,()\[\]'\" *]+?=\s*)?"
MAGIC = re.compile(rf"(?P<indent>[ \t]*){TARGETS}(?P<mark>!!?(?!=)|%%?(?=[A-Za-z_]))(?P<rest>.*)", re.DOTALL)
QUESTION = re.compile(r"(?P<indent>[ \t]*)(?P<before>\?{0,2})(?P<name>[^\W\d][\w.]*)(?P<after>\?{0,2})\s*")
# What can carry a statement on to the next line.
TOKEN = re.compile(
    r"""#[^\n]*|'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*"|\\\n|[][(){}\n]""",
    re.DOTALL,
)
LINE = re.compile(r"(?:[^\n]*\\\n)*[^\n]*\n?")
CALL = "__evalcell_magic__"

vars(builtins)[CALL] = magics.run


def translate(code: str, name: str) -> str:
    parts: list[str] = []
    start = 0
    is_first = True
    while start < len(code):
        line = LINE.match(code, start)[0]  # type: ignore[index]
        text = line.replace("\\\n", " ").rstrip("\n")
        end = start + len(line)
        if found := MAGIC.fullmatch(text):
            magic, argument = identify(found["mark"], found["rest"])
            magic = "!!" if magic == "!" and found["targets"] else magic
            is_cell = magic.startswith("%%")
            if magic not in magics.BY_NAME or (is_cell and not is_first):
                fault = "must be the cell's first line" if magic in magics.BY_NAME else "is not a magic here"
                raise usage.UsageError(f"{magic} {fault}", (name, code.count("\n", 0, start) + 1, 1, text))
            if is_cell:
                arguments = (magic, argument, code[end:], name, code.count("\n", 0, end))
                return "".join(parts) + f"{CALL}{arguments!r}"
            call = f"{found['indent']}{found['targets'] or ''}{CALL}{(magic, argument)!r}"
            parts.append(call + "\n" * line.count("\n"))
        elif (found := QUESTION.fullmatch(text)) and (marks := found["before"] or found["after"]):
            parts.append(f"{found['indent']}{CALL}{(marks, found['name'])!r}" + "\n" * line.count("\n"))
        else:
            end = end_of_statement(code, start)
            parts.append(code[start:end])
        start = end
        is_first = is_first and text.strip()[:1] in ("", "#")
    return "".join(parts)


def identify(mark: str, rest: str) -> tuple[str, str]:
    if mark.startswith("!"):
        return mark, rest.strip()
    name, *argument = rest.split(None, 1)
    return mark + name, "".join(argument).strip()


def end_of_statement(code: str, start: int) -> int:
    depth = 0
    for token in TOKEN.finditer(code, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "\n" and depth <= 0:
            return token.end()
    return len(code)
