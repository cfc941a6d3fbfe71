"""Checks data before it is sent, since `json` would quietly change some that is not plain."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from ._errors import NotTransferableError

MAX_DEPTH = 100


def plain(value: Any, depth: int = 0, convert: Callable[[Any], Any] | None = None) -> Any:
    """`convert` may give another form of what is not plain, or else None."""
    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, int) and -(2**63) <= value < 2**64 or isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, (list, tuple)) and depth < MAX_DEPTH:
        return [plain(item, depth + 1, convert) for item in value]
    if isinstance(value, Mapping) and depth < MAX_DEPTH and all(isinstance(key, str) for key in value):
        return {key: plain(item, depth + 1, convert) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == () and value.dtype.kind in "biuf":
        return plain(float(value) if value.dtype.kind == "f" else value.item())
    if convert and depth < MAX_DEPTH and (other := convert(value)) is not None:
        return plain(other, depth + 1, convert)
    raise NotTransferableError(
        f"this {type(value).__name__} is not plain data: use None, booleans, finite numbers of up to 64 bits, strings, "
        f"lists and dicts with string keys, at most {MAX_DEPTH} deep"
    )
