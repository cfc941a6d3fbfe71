"""The source of recent cells, for tracebacks and `inspect`."""

from __future__ import annotations

from .. import imports
from ..hint_types import Any

MAX_CHARACTERS = 16 << 20
# What an entry costs beside its text, so that many small cells count too.
OVERHEAD = 512

# Entries as `linecache` has them. With no modification time, it never drops one as stale.
entries: dict[str, tuple[int, None, list[str], str]] = {}
caches: list[dict[str, Any]] = [entries]
held = 0


def remember(name: str, code: str) -> None:
    global held
    entry = (len(code), None, [line + "\n" for line in code.replace("\r", "\n").split("\n")], name)
    for cache in caches:
        cache[name] = entry
    held += len(code) + OVERHEAD
    if held > MAX_CHARACTERS:
        for old in list(entries)[: len(entries) // 2]:
            held -= entries[old][0] + OVERHEAD
            for cache in caches:
                cache.pop(old, None)


def line(name: str, number: int | None) -> str:
    lines = entries[name][2] if name in entries else []
    return lines[number - 1] if number and 0 < number <= len(lines) else ""


def share(linecache: Any) -> None:
    linecache.cache.update(entries)
    caches[1:] = [linecache.cache]


imports.after("linecache", share)
