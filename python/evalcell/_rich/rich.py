"""Writes and reads rich values. Reading takes a cell's word for nothing, and calls only the constructors named here."""

from __future__ import annotations

import base64
import dataclasses
import datetime as dates
import enum
import json
import math
import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from . import rich_arrays, rich_frames, rich_subclasses, rich_tables

MAX_DEPTH = 100
# The plain form of an infinity, for a schema's sake.
HUGE = 1e308
COLLECTIONS: dict[str, Any] = {"set": set, "frozenset": frozenset, "tuple": tuple, "list": list}
PLAIN_TYPES = (int, float, list, dict, tuple)
TIMES: dict[str, Any] = {"datetime": dates.datetime, "date": dates.date, "time": dates.time}

Store = Callable[[memoryview], Any]
# It fills a buffer that the second argument makes.
Fetch = Callable[[Any, Callable[[int], Any]], Any]


class TooLargeError(Exception):
    pass


class RefusalError(Exception):
    """`what` is such as `of type Lock`, and `path` has the keys that lead to it."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.path: list[Any] = []


def store_inline(data: memoryview) -> str:
    return base64.b64encode(data).decode()


def fetch_inline(text: str, allocate: Callable[[int], Any]) -> Any:
    data = base64.b64decode(text, validate=True)
    buffer = allocate(len(data))
    memoryview(buffer)[:] = data
    return buffer


class Writer:
    """`limit` is about the bytes that it may take. With `takes_models`, a dataclass, model or enum goes as its data."""

    def __init__(self, mark: str, limit: int, takes_models: bool, store: Store = store_inline) -> None:
        self.mark = mark
        self.room = limit
        self.takes_models = takes_models
        self.store = store

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise TooLargeError

    def buffer(self, data: Any) -> Any:
        view = memoryview(data)
        self.spend(view.nbytes)
        return self.store(view)

    def write(self, value: Any, depth: int = 0) -> Any:
        self.spend(len(value) + 2 if type(value) is str else 2)
        if value is None or type(value) in (str, bool):
            return value
        if depth > MAX_DEPTH:
            raise RefusalError(f"circular, or more than {MAX_DEPTH} deep")
        if isinstance(value, enum.Enum) and self.takes_models:
            return self.write(value.value, depth + 1)
        if type(value) not in PLAIN_TYPES and (written := self.subclass(value, depth)):
            return written
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, int):
            if -(2**63) <= value < 2**64:
                return int(value)
            # A schema is checked against the nearest float.
            return [self.mark, "int", float(max(-HUGE, min(HUGE, value))), hex(value)]
        if isinstance(value, float):
            if math.isfinite(value):
                return float(value)
            return [self.mark, "nan", 0] if math.isnan(value) else [self.mark, "infinity", math.copysign(HUGE, value)]
        if isinstance(value, (list, tuple, set, frozenset)):
            return self.collection(value, depth)
        if isinstance(value, Mapping):
            return self.mapping(value, depth)
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if rich_arrays.is_number(value):
            return self.write(float(value) if value.dtype.kind == "f" else value.item(), depth)
        if self.takes_models and (fields := fields_of(value)) is not None:
            return self.write(fields, depth + 1)
        return [self.mark, *self.other(value, lambda part: self.write(part, depth + 2))]

    def subclass(self, value: Any, depth: int) -> Any:
        """None for a value that can go as its base."""
        try:
            found = rich_subclasses.describe(value, self.takes_models)
        except TypeError as fault:
            raise RefusalError(str(fault)) from None
        return found and [self.mark, found[0], self.write(found[1], depth + 2), self.write(found[2], depth + 2)]

    def member(self, key: Any, value: Any, depth: int) -> Any:
        try:
            return self.write(value, depth)
        except RefusalError as refusal:
            refusal.path.insert(0, key)
            raise

    def collection(self, value: Any, depth: int) -> Any:
        kind = next(name for name, base in COLLECTIONS.items() if isinstance(value, base))
        items = [self.member(index, item, depth + (1 if kind == "list" else 2)) for index, item in enumerate(value)]
        return items if kind == "list" and items[:1] != [self.mark] else [self.mark, kind, items]

    def mapping(self, value: Mapping[Any, Any], depth: int) -> Any:
        if all(isinstance(key, str) for key in value):
            return {self.write(key): self.member(key, item, depth + 1) for key, item in value.items()}
        members = {self.key(key, depth): self.member(key, item, depth + 2) for key, item in value.items()}
        if len(members) < len(value):
            raise RefusalError("a dict whose keys can't be told apart")
        return [self.mark, "dict", members]

    def key(self, key: Any, depth: int) -> str:
        written = self.write(key, depth + 2)
        is_itself = isinstance(written, str) and not written.startswith(self.mark)
        return written if is_itself else self.mark + json.dumps(written)

    def other(self, value: Any, write: Callable[[Any], Any]) -> list[Any]:
        """Its kind, its plain form, and perhaps more."""
        try:
            # pandas' times come before Python's, whose subclasses they are.
            if found := rich_frames.describe(value) or rich_tables.describe(value) or rich_arrays.describe(value):
                return [found[0], write(found[1])]
        except TypeError as fault:
            raise RefusalError(str(fault)) from None
        if isinstance(value, rich_arrays.Bulk):
            return ["bulk", self.buffer(value.data)]
        if isinstance(value, (bytes, bytearray)):
            return ["bytes" if isinstance(value, bytes) else "bytearray", self.buffer(value)]
        for kind, base in TIMES.items():
            if isinstance(value, base):
                zone = rich_frames.zone_name(getattr(value, "tzinfo", None))
                more = [zone, 1] if getattr(value, "fold", 0) else [zone] if zone else []
                return [kind, value.isoformat(), *more]
        if isinstance(value, dates.timedelta):
            return ["timedelta", [value.days, value.seconds, value.microseconds]]
        if isinstance(value, Decimal):
            return ["decimal", str(value)]
        if isinstance(value, complex):
            return ["complex", write([value.real, value.imag])]
        raise RefusalError(f"of type {type(value).__name__}")


def fields_of(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if rich_arrays.is_instance(value, "pydantic", "BaseModel"):
        # Its own JSON form serves for such as a UUID.
        return value.model_dump(mode="json", by_alias=True)
    return None


class Reader:
    def __init__(self, mark: str, fetch: Fetch = fetch_inline) -> None:
        self.mark = mark
        self.fetch = fetch

    def read_all(self, data: Any) -> Any:
        """Any failure is a ValueError."""
        try:
            return self.read(data)
        except ImportError as fault:
            raise ValueError(f"the value needs {fault.name}, which is not installed where it arrives") from None
        except Exception as fault:
            raise ValueError(f"the value can't be read ({type(fault).__name__}: {fault!s:.300})") from None

    def read(self, data: Any) -> Any:
        if type(data) is dict:
            return {key: self.read(item) for key, item in data.items()}
        if type(data) is not list:
            return data
        if data and data[0] == self.mark:
            return self.rich(*data[1:])
        return [self.read(item) if type(item) in (list, dict) else item for item in data]

    def rich(self, kind: str, plain: Any, more: Any = None, fold: int = 0) -> Any:
        if kind in rich_subclasses.MAKERS:
            return rich_subclasses.MAKERS[kind](self.read(plain), self.read(more))
        if kind in COLLECTIONS and type(plain) is list:
            return COLLECTIONS[kind](map(self.read, plain))
        if kind == "dict":
            return {self.key(key): self.read(item) for key, item in plain.items()}
        if kind in TIMES:
            moment = TIMES[kind].fromisoformat(plain)
            moment = moment.replace(fold=1) if fold else moment
            return in_zone(moment, more) if more else moment
        if kind == "bulk":
            return rich_arrays.Bulk(lambda allocate: self.fetch(plain, allocate))
        if kind in ("bytes", "bytearray"):
            data = self.fetch(plain, bytearray)
            return bytes(data) if kind == "bytes" else data
        if kind == "nan" and plain == 0:
            return math.nan
        if kind == "infinity" and abs(plain) == HUGE:
            return math.copysign(math.inf, plain)
        if kind == "int":
            return int(more, 16)
        if kind == "decimal" and type(plain) is str:
            return Decimal(plain)
        if kind in ("timedelta", "complex") and type(plain) is list:
            return (complex if kind == "complex" else dates.timedelta)(*self.read(plain))
        return (rich_arrays.MAKERS.get(kind) or rich_tables.MAKERS.get(kind) or rich_frames.MAKERS[kind])(
            **self.read(plain)
        )

    def key(self, text: str) -> Any:
        if not text.startswith(self.mark):
            return text
        key = self.read(json.loads(text[len(self.mark) :]))
        # A schema has checked the keys as they came, so none may turn into another string.
        if isinstance(key, str) and not key.startswith(self.mark):
            raise ValueError("a key is in disguise")
        return key


def in_zone(moment: dates.datetime, name: str) -> dates.datetime:
    """If this machine lacks the zone, or has other rules for it, the offset stays as it came."""
    try:
        zone = rich_frames.zone_named(name)
    except LookupError:
        return moment
    placed = (moment.replace(tzinfo=zone, fold=fold) for fold in (moment.fold, 1 - moment.fold))
    return next((each for each in placed if each.utcoffset() == moment.utcoffset()), moment)
