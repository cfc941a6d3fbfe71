"""`repr`, but of a built-in container only as much as will be shown."""

from __future__ import annotations

from ..hint_types import Any

MAX_INTEGER_BITS = 400_000
BRACKETS: dict[type, tuple[str, str]] = {
    list: ("[", "]"),
    tuple: ("(", ")"),
    dict: ("{", "}"),
    set: ("{", "}"),
    frozenset: ("frozenset({", "})"),
}


class FullError(Exception):
    pass


def long_repr(whole: int) -> str:
    """`repr` refuses past 4,300 digits, since its time is quadratic. A cell that got there has not failed."""
    if whole.bit_length() > MAX_INTEGER_BITS:
        return f"<an integer of {whole.bit_length()} bits>"
    rest = abs(whole)
    parts = []
    while rest:
        rest, part = divmod(rest, 10**600)
        parts.append(f"{part:0600}")
    return "-" * (whole < 0) + "".join(reversed(parts)).lstrip("0")


def head_of_repr(value: object, limit: int) -> str:
    """All of `repr(value)`, or a start of it that is longer than `limit` characters."""
    parts: list[str] = []
    room = limit
    inside: set[int] = set()

    def put(text: str) -> None:
        nonlocal room
        parts.append(text[: room + 1])
        room -= len(text)
        if room < 0:
            raise FullError

    def write(item: Any) -> None:
        kind = type(item)
        if kind in (str, bytes, bytearray):
            put(repr(item[: room + 1]))
        elif kind is int and item.bit_length() > 2000:
            put(long_repr(item))
        elif kind not in BRACKETS or not item:
            put(repr(item))
        elif id(item) in inside:
            put("...".join(BRACKETS[kind]))
        else:
            inside.add(id(item))
            put(BRACKETS[kind][0])
            for index, inner in enumerate(item.items() if kind is dict else item):
                if index:
                    put(", ")
                if kind is dict:
                    write(inner[0])
                    put(": ")
                write(inner[1] if kind is dict else inner)
            put(",)" if kind is tuple and len(item) == 1 else BRACKETS[kind][1])
            inside.remove(id(item))

    try:
        write(value)
    except FullError:
        pass
    return "".join(parts)
