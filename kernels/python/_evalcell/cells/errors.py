"""Describes an exception: where in the cell it arose, and a traceback with no driver frames."""

from __future__ import annotations

from .. import imports
from ..hint_types import Any, TracebackType
from ..wire import plain, tool_error, wire
from . import hints, sources

# The host cuts each text to 16 KiB. This only keeps a huge one off the wire.
MAX_CHARACTERS = 1 << 16


def describe(error: BaseException, name: str) -> str:
    """The JSON of a reply for the cell whose file name is `name`."""
    steps = []
    step = error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    line, column = locate(error, steps, name)
    # Before `traceback` calls `__str__`, since it would swallow an interrupt there.
    said = message(error)
    # An interrupt's answer can't wait for the import of `traceback`.
    text = brief(steps, error) if isinstance(error, KeyboardInterrupt) else full(steps, error)
    kind = type(error).__name__
    fields = {"name": kind, "message": said, "traceback": text}
    if hint := hints.for_error(error, said, sources.line(name, line)):
        fields["hint"] = hint
    texts = ",".join(f'"{key}":{wire.quote(clip(value))}' for key, value in fields.items())
    if isinstance(error, tool_error.ToolError):
        texts += tool_fields(error)
    has_run = any(step.tb_frame.f_code.co_filename == name for step in steps)
    unparsed = ',"unparsed":true' if isinstance(error, SyntaxError) and not has_run else ""
    return f'{{"error":{{{texts},"line":{line or "null"},"column":{column or "null"}}}{unparsed}}}'


def tool_fields(error: tool_error.ToolError) -> str:
    fields = f',"limit":{wire.quote(clip(error.limit))}' if isinstance(error.limit, str) else ""
    try:
        return f'{fields},"code":{plain.dumps(getattr(error, "code", None), MAX_CHARACTERS)}'
    except (plain.NotPlainError, plain.TooLargeError):
        return fields


def clip(text: str) -> str:
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else text[:half] + text[-half:]


def message(error: BaseException) -> str:
    try:
        return str(error.msg if isinstance(error, SyntaxError) and error.msg else error)
    except Exception:
        return "<its __str__ raised>"


def locate(error: BaseException, steps: list[TracebackType], name: str) -> tuple[int | None, int | None]:
    if isinstance(error, SyntaxError) and error.filename == name:
        line, column = (
            place if type(place) is int and 0 < place < 2**31 else None for place in (error.lineno, error.offset)
        )
        return line, column
    for step in reversed(steps):
        code = step.tb_frame.f_code
        if code.co_filename == name:
            positions: list[Any] = list(code.co_positions()) if hasattr(code, "co_positions") else []
            start = positions[step.tb_lasti // 2][2] if positions else None
            before = sources.line(name, step.tb_lineno).encode()[:start].decode(errors="ignore")
            return step.tb_lineno, None if start is None else len(before) + 1
    return None, None


def is_driver(filename: str) -> bool:
    return filename.startswith("<evalcell ")


def brief(steps: list[TracebackType], error: BaseException) -> str:
    lines = ["Traceback (most recent call last):"]
    for step in steps[-50:]:
        code = step.tb_frame.f_code
        if code.co_filename.startswith("<cell ") or (len(lines) > 1 and not is_driver(code.co_filename)):
            lines.append(f'  File "{code.co_filename}", line {step.tb_lineno}, in {code.co_name}')
            if source := sources.line(code.co_filename, step.tb_lineno).strip():
                lines.append("    " + source)
    return "\n".join([*lines, type(error).__name__, ""])


def full(steps: list[TracebackType], error: BaseException) -> str:
    try:
        with imports.Standard():
            import traceback

            report = traceback.TracebackException(type(error), error, error.__traceback__)
            pending: list[Any] = [report]
            while pending:
                part = pending.pop()
                part.stack[:] = [frame for frame in part.stack if not is_driver(frame.filename)]
                pending += filter(None, [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())])
            return "".join(report.format())
    except Exception:
        # The cell broke `traceback`, or left no memory or stack for it.
        return brief(steps, error)
