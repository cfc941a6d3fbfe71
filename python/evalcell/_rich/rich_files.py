"""A whole rich value, in a message or in a file. A file spares large data base64 and the server's parser.

The file has the buffers, then the JSON, then the JSON's offset in 8 bytes.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import IO, Any

from . import rich

MAX_FILE_BYTES = 4 << 30
# As a tree, it takes many times as much.
MAX_JSON_BYTES = 512 << 20
FOOTER_BYTES = 8


def write(value: Any, mark: str, file: IO[bytes], takes_models: bool = False) -> None:
    def store(data: memoryview) -> list[int]:
        place = [file.tell(), data.nbytes]
        file.write(data)
        return place

    text = json.dumps(rich.Writer(mark, MAX_FILE_BYTES, takes_models, store).write(value)).encode()
    if len(text) > MAX_JSON_BYTES:
        raise rich.TooLargeError
    offset = file.tell()
    file.writelines([text, offset.to_bytes(FOOTER_BYTES, "little")])
    file.flush()


def read(mark: str, file: IO[bytes]) -> Any:
    """Any failure is a ValueError. A cell may have written anything, so no more is read than the file has."""
    room = size = os.fstat(file.fileno()).st_size
    if not FOOTER_BYTES <= size <= MAX_FILE_BYTES + MAX_JSON_BYTES:
        raise ValueError(f"the value's file has {size} bytes")

    def fetch(place: list[int], allocate: Callable[[int], Any]) -> Any:
        nonlocal room
        offset, length = place
        room -= length
        if min(offset, length, room, size - offset - length) < 0:
            raise ValueError("the value's file is damaged")
        buffer = allocate(length)
        file.seek(offset)
        if file.readinto(buffer) != length:  # type: ignore[attr-defined]
            raise ValueError("the value's file is cut short")
        return buffer

    start = int.from_bytes(fetch([size - FOOTER_BYTES, FOOTER_BYTES], bytearray), "little")
    try:
        tree = json.loads(fetch([start, min(size - FOOTER_BYTES - start, MAX_JSON_BYTES)], bytearray))
    except RecursionError:
        raise ValueError("the value is too deep") from None
    return rich.Reader(mark, fetch).read_all(tree)


def dumps(value: Any, mark: str, limit: int, path: str | None, takes_models: bool) -> str:
    """A kernel's way out."""
    if path:
        with open(path, "r+b") as file:
            write(value, mark, file, takes_models)
        return json.dumps([mark, "file", None])
    text = json.dumps(rich.Writer(mark, limit, takes_models).write(value), ensure_ascii=False, separators=(",", ":"))
    if len(text) > limit:
        raise rich.TooLargeError
    return text


def load(whole: list[Any], mark: str) -> Any:
    """A kernel's way in."""
    _, way, content = whole
    if way != "file":
        return rich.Reader(mark).read_all(content)
    with open(content, "rb") as file:
        return read(mark, file)
