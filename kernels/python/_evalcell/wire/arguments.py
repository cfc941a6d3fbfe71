"""Writes the arguments of a tool call or a finisher, as fields of the message to the host."""

from __future__ import annotations

from ..hint_types import Any
from . import plain, rich_link, wire

MAX_PATH_STEPS = 12


def write(via: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    positional: object = None
    whole: object = kwargs
    if via == "finisher":
        positional = list(args)
    elif len(args) == 1 and not kwargs:
        whole = args[0]
    elif len(args) == 1 and isinstance(args[0], dict):
        whole = {**args[0], **kwargs}
    elif args:
        positional = {str(place): arg for place, arg in enumerate(args)}
    is_rich = rich_link.is_taken_by(via, name)
    fields = []
    for field, value in (("args", whole), ("positional", positional))[: 1 + (positional is not None)]:
        try:
            fields.append(f'"{field}":{dumps(value, is_rich)}')
        except plain.TooLargeError:
            return '"fault":"too_large"'
        except plain.NotPlainError as fault:
            reason = (
                f"{place(fault.path, field == 'positional'):.300} is {fault.what or plain.name_of(fault.item):.300}"
            )
            return f'"fault":"invalid_args","reason":{wire.quote(reason)}'
    return ",".join(fields)


def dumps(value: object, is_rich: bool) -> str:
    limit = wire.current.config["max_result_bytes"]
    return rich_link.dumps(value, limit) if is_rich else plain.dumps(value, limit, True)


def place(path: list[Any], is_positional: bool) -> str:
    """Such as `rows[1].score`."""
    if is_positional and path:
        path = [int(path[0]), *path[1:]]
    steps = "".join(
        f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]" for key in path[:MAX_PATH_STEPS]
    )
    return steps[1:] if steps.startswith(".") else ("args" if is_positional else "the argument") + steps
