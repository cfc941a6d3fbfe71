"""Notes for the outcome of the running cell."""

from __future__ import annotations

from ..wire import wire

MAX_NAMES = 8

pending: list[str] = []


def listed(names: set[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(f"`{name:.100}`" for name in sorted(names)[:MAX_NAMES]) + more


def add_to(reply: str) -> str:
    if not pending:
        return reply
    texts = ",".join(map(wire.quote, pending))
    pending.clear()
    return f'{reply[:-1]}{"" if reply == "{}" else ","}"notes":[{texts}]}}'
