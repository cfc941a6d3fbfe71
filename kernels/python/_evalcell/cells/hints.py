"""Hints for the usual slips."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..hint_types import FrameType

CO_COROUTINE = 0x80
NOT_CALLED = "gives its result at once and can't be awaited, so it was not called"
AWAITED = "Write `tools.name(...)` with no `await`, or `await tools.aio.name(...)`."
INSTALL = "Install the package into the kernel's environment, as with `%pip install NAME`."
SOURCE_FOLDERS = ("src", "lib", "python")
BY_ERROR = {
    "UsageError": "The magics are !command, name?, %pip, %cd, %pwd, %env, %time, %timeit, %run, %autoreload, "
    "%%time, %%timeit, %%bash, %%capture and %%writefile.",
}
INSTALLERS = ("pip ", "pip3 ", "uv pip ", "uv add ", "conda ", "python -m pip ", "python3 -m pip ")

opmap: dict[str, int] = {}


def for_error(error: BaseException, message: str, line: str) -> str | None:
    """`line` is the cell's, where the error arose."""
    if isinstance(error, EOFError) and "reading a line" in message:
        return "Standard input is empty or used up: put the value in the code."
    if type(error) is SyntaxError and " ".join(line.split()).startswith(INSTALLERS):
        return "That is a shell command. In a cell, write `%pip install NAME`."
    if isinstance(error, RuntimeError) and message == "no running event loop":
        return "The loop runs only in a cell that awaits. Add `await asyncio.sleep(0)` to this one."
    if isinstance(error, TypeError):
        is_about_await = "await" in message or "gather(" in line
        words = "".join(each if each.isalnum() or each in "._" else " " for each in line).split()
        calls_tool = any(word.startswith("tools.") and not word.startswith("tools.aio.") for word in words)
        if NOT_CALLED in message or (is_about_await and calls_tool):
            return AWAITED
    if is_debuggers_end(error):
        return "Standard input is empty in a cell, so the debugger quits at once. Print the values instead."
    if isinstance(error, ModuleNotFoundError):
        return for_missing_module(error.name or "")
    return BY_ERROR.get(type(error).__name__)


def is_debuggers_end(error: BaseException) -> bool:
    """Newer Pythons exit where older ones raise `BdbQuit`."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    is_from_pdb = last is not None and last.tb_frame.f_globals.get("__name__") == "pdb"
    return type(error).__name__ == "BdbQuit" or (isinstance(error, SystemExit) and is_from_pdb)


def for_missing_module(name: str) -> str | None:
    """A package of that name in the index may well be a stranger's."""
    top, _, inner = name.partition(".")
    if inner and top in sys.modules:
        return None
    for folder in SOURCE_FOLDERS if top.isidentifier() else ():
        if os.path.isdir(f"{folder}/{top}") or os.path.isfile(f"{folder}/{top}.py"):
            return f"The project has `{top}` in {folder}/. Put that folder on `sys.path`, or run `%pip install -e .`."
    return INSTALL


def is_awaited(caller: FrameType | None) -> bool:
    """Whether the next thing that the caller does with a call's result is to await it."""
    while caller and caller.f_code.co_filename.startswith("<evalcell "):
        caller = caller.f_back
    if not (caller and caller.f_code.co_flags & CO_COROUTINE):
        return False
    if not opmap:
        with imports.Standard():
            import opcode
        opmap.update(opcode.opmap)
    opcodes = caller.f_code.co_code[::2]
    # Zeros are caches, which follow their instruction.
    done = opcodes[: caller.f_lasti // 2 + 1].rstrip(b"\0")[-1]
    coming = opcodes[caller.f_lasti // 2 + 1 :].lstrip(b"\0")[:1]
    # In `await f(*map(tool, rows))`, the result is not the tool's.
    return coming == bytes([opmap["GET_AWAITABLE"]]) and done != opmap["CALL_FUNCTION_EX"]
