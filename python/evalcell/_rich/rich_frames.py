"""pandas' frames, series, indexes, columns and scalars, as parts that `rich` can write."""

from __future__ import annotations

import datetime as dates
import re
import sys
from collections.abc import Callable
from typing import Any

MASKED_TYPE = re.compile(r"boolean|U?Int\d+|Float\d+")
# pandas would also look a name up among the types that libraries have registered.
LISTED_TYPE = re.compile(r"str|string|\w+(\[\w+\])?\[pyarrow\]|period\[[\w-]+\]")

Described = tuple[str, dict[str, Any]]


def zone_name(zone: Any) -> str | None:
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name if isinstance(name, str) else None


def zone_named(name: str) -> dates.tzinfo:
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def describe_zone(zone: Any) -> Any:
    if zone is None or zone_name(zone):
        return zone_name(zone)
    if (offset := zone.utcoffset(None)) is None:
        raise TypeError(f"a time in the zone {zone!r:.80}, which has no name")
    return offset


def make_zone(zone: str | dates.timedelta) -> dates.tzinfo:
    return zone_named(zone) if isinstance(zone, str) else dates.timezone(zone)


def describe(value: Any) -> Described | None:
    """Its kind, and the arguments of that kind's maker. A TypeError says why it has none."""
    pandas = sys.modules.get("pandas")
    if not hasattr(pandas, "DataFrame") or pandas is None:
        return None
    if isinstance(value, (pandas.DataFrame, pandas.Series)):
        if type(value) not in (pandas.DataFrame, pandas.Series):
            raise TypeError(f"of type {type(value).__name__}, which acts unlike pandas' own")
        if value.attrs:
            bare = value.copy(deep=False)
            bare.attrs = {}
            return "with_attrs", {"frame": bare, "attrs": value.attrs}
        if not value.flags.allows_duplicate_labels:
            return "with_unique_labels", {"frame": value.set_flags(allows_duplicate_labels=True)}
    if isinstance(value, pandas.DataFrame):
        axes = {"index": value.index, "columns": value.columns}
        types = set(value.dtypes)
        if len(types) == 1 and isinstance(kind := types.pop(), sys.modules["numpy"].dtype) and kind.kind in "biufc":
            return "table", {**axes, "data": value.to_numpy()}
        return "frame", {**axes, "data": [column_of(column) for _, column in value.items()]}
    if isinstance(value, pandas.Series):
        return "series", {"index": value.index, "name": value.name, "data": column_of(value)}
    if isinstance(value, pandas.Index):
        return describe_index(pandas, value)
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        return describe_column(pandas, value)
    return describe_scalar(pandas, value)


def column_of(holder: Any) -> Any:
    return holder.to_numpy() if isinstance(holder.dtype, sys.modules["numpy"].dtype) else holder.array


def describe_index(pandas: Any, index: Any) -> Described:
    if isinstance(index, pandas.RangeIndex):
        return "range_index", {"start": index.start, "stop": index.stop, "step": index.step, "name": index.name}
    if isinstance(index, pandas.MultiIndex):
        return "multi_index", {"levels": list(index.levels), "codes": list(index.codes), "names": list(index.names)}
    has_steps = isinstance(index, (pandas.DatetimeIndex, pandas.TimedeltaIndex))
    return "index", {"data": column_of(index), "name": index.name, "freq": index.freqstr if has_steps else None}


def describe_column(pandas: Any, column: Any) -> Described:
    kind = column.dtype
    if isinstance(kind, pandas.CategoricalDtype):
        return "categories", {"codes": column.codes, "categories": column.categories, "ordered": bool(kind.ordered)}
    if isinstance(kind, pandas.DatetimeTZDtype):
        return "zoned", {"utc": column.tz_convert(None).to_numpy(), "zone": describe_zone(kind.tz)}
    if isinstance(kind, pandas.IntervalDtype):
        return "intervals", {"left": column.left, "right": column.right, "closed": column.closed}
    if MASKED_TYPE.fullmatch(str(kind)):
        return "masked", {"data": column.to_numpy(kind.numpy_dtype, na_value=0), "mask": column.isna()}
    if isinstance(kind, pandas.PeriodDtype):
        return "periods", {"dtype": str(kind), "ordinals": column.asi8}
    is_text = isinstance(kind, pandas.StringDtype)
    if is_text and kind.storage == "pyarrow":
        return "arrow_texts", {"dtype": str(kind), "mask": column.isna(), **arrow_parts(column)}
    if is_text or isinstance(kind, getattr(pandas, "ArrowDtype", ())) and LISTED_TYPE.fullmatch(str(kind)):
        items = column.to_numpy(object, na_value=None)
        # Here, this name would mean pandas' own strings.
        name = "utf8[pyarrow]" if str(kind) == "string[pyarrow]" and not is_text else str(kind)
        return "listed", {"dtype": name, "items": items}
    raise TypeError(f"a column of {kind}")


def arrow_parts(column: Any) -> dict[str, Any]:
    """The UTF-8 of a column's strings, and where each begins. They are not copied if they are in one piece."""
    numpy, arrow = sys.modules["numpy"], sys.modules["pyarrow"]
    pieces = arrow.chunked_array(column.__arrow_array__()).cast(arrow.large_string())
    texts = pieces.chunk(0) if pieces.num_chunks == 1 else pieces.combine_chunks()
    if not len(texts):
        return {"offsets": numpy.zeros(1, "i8"), "text": numpy.zeros(0, "u1")}
    _, offsets, text = texts.buffers()
    offsets = numpy.frombuffer(offsets, "i8", len(texts) + 1, 8 * texts.offset)
    text = numpy.frombuffer(text or b"", "u1")[offsets[0] : offsets[-1]]
    return {"offsets": offsets - offsets[0] if offsets[0] else offsets, "text": text}


def describe_scalar(pandas: Any, value: Any) -> Described | None:
    if value is pandas.NA or value is pandas.NaT:
        return "missing", {"is_time": value is pandas.NaT}
    if isinstance(value, pandas.Timestamp):
        return "timestamp", {"utc": value.to_datetime64(), "zone": describe_zone(value.tz)}
    if isinstance(value, pandas.Timedelta):
        return "duration", {"length": value.to_timedelta64()}
    if isinstance(value, pandas.Period):
        return "period", {"ordinal": value.ordinal, "freq": value.freqstr}
    if isinstance(value, pandas.Interval):
        return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
    return None


def pd() -> Any:
    import pandas

    return pandas


def checked(column: Any) -> Any:
    """Given one value for a column, pandas would repeat it for an index of any length."""
    if getattr(column, "ndim", None) != 1:
        raise ValueError("a column is no array")
    return column


def make_series(data: Any, index: Any = None, name: Any = None) -> Any:
    if index is not None and len(checked(data)) != len(index):
        raise ValueError("a column is not as long as its index")
    # With no type given, pandas would guess one for objects.
    return pd().Series(checked(data), index, data.dtype, name, copy=False)


def make_frame(data: list[Any], index: Any, columns: Any) -> Any:
    rows = pd().RangeIndex(len(index))
    frame = pd().DataFrame({place: make_series(each, rows) for place, each in enumerate(data)}, rows, copy=False)
    frame.index = index
    frame.columns = columns
    return frame


def make_table(data: Any, index: Any, columns: Any) -> Any:
    if data.shape != (len(index), len(columns)):
        raise ValueError("a frame is not as large as its axes")
    return pd().DataFrame(data, index, columns, copy=False)


def checked_frame(frame: Any) -> Any:
    if not isinstance(frame, (pd().DataFrame, pd().Series)):
        raise ValueError("only a frame or a series has flags and attrs")
    return frame


def require_unique_labels(frame: Any) -> Any:
    checked_frame(frame).flags.allows_duplicate_labels = False
    return frame


def add_attrs(frame: Any, attrs: dict[Any, Any]) -> Any:
    checked_frame(frame).attrs = attrs
    return frame


def make_index(data: Any, name: Any, freq: str | None) -> Any:
    index = pd().Index(checked(data), data.dtype, False, name, False)
    try:
        return type(index)(index, freq=freq) if freq else index
    except ValueError:
        return index  # It had a calendar of its own.


def make_masked(data: Any, mask: Any) -> Any:
    arrays = pd().arrays
    return {"b": arrays.BooleanArray, "f": arrays.FloatingArray}.get(data.dtype.kind, arrays.IntegerArray)(data, mask)


def listed_type(name: str) -> Any:
    if not LISTED_TYPE.fullmatch(name):
        raise ValueError(f"{name:.80} is no type of column")
    kind = pd().api.types.pandas_dtype(name)
    # Before pandas 3, `str` is NumPy's, in which a missing value would be "None".
    return object if isinstance(kind, sys.modules["numpy"].dtype) else kind


def make_arrow_texts(dtype: str, mask: Any, offsets: Any, text: Any) -> Any:
    import numpy

    kind = listed_type(dtype)
    if (mask.dtype, offsets.dtype, text.dtype) != ("?", "i8", "u1") or offsets.shape != (len(checked(mask)) + 1,):
        raise ValueError("a column's strings don't fit their places")
    if offsets[0] != 0 or offsets[-1] != len(checked(text)) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("a column's strings overlap")
    if getattr(kind, "storage", None) != "pyarrow":
        whole, ends = text.tobytes(), offsets.tolist()
        items = [None if lacks else whole[a:b].decode() for a, b, lacks in zip(ends, ends[1:], mask.tolist())]
        return pd().array(items, kind)
    import pyarrow

    buffers = [pyarrow.py_buffer(part) for part in (numpy.packbits(~mask, bitorder="little"), offsets, text)]
    texts = pyarrow.Array.from_buffers(pyarrow.large_string(), len(mask), buffers)
    # Native code would trust any bytes to be UTF-8.
    texts.validate(full=True)
    return kind.__from_arrow__(texts)


def in_zone(utc: Any, zone: Any) -> Any:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(make_zone(zone))


MAKERS: dict[str, Callable[..., Any]] = {
    "frame": make_frame,
    "table": make_table,
    "with_attrs": add_attrs,
    "with_unique_labels": require_unique_labels,
    "series": make_series,
    "index": make_index,
    "range_index": lambda start, stop, step, name: pd().RangeIndex(start, stop, step, name=name),
    "multi_index": lambda levels, codes, names: pd().MultiIndex(levels, [*map(checked, codes)], names=names),
    "categories": lambda codes, categories, ordered: pd().Categorical.from_codes(checked(codes), categories, ordered),
    "zoned": lambda utc, zone: in_zone(pd().DatetimeIndex(checked(utc)), zone).array,
    "intervals": lambda left, right, closed: pd().arrays.IntervalArray.from_arrays(left, right, closed),
    "masked": make_masked,
    "periods": lambda dtype, ordinals: pd().arrays.PeriodArray(checked(ordinals), listed_type(dtype)),
    "listed": lambda dtype, items: pd().array(list(items), listed_type(dtype)),
    "arrow_texts": make_arrow_texts,
    "missing": lambda is_time: pd().NaT if is_time else pd().NA,
    "timestamp": lambda utc, zone: in_zone(pd().Timestamp(utc), zone),
    "duration": lambda length: pd().Timedelta(length),
    "period": lambda ordinal, freq: pd().Period(ordinal=ordinal, freq=freq),
    "interval": lambda left, right, closed: pd().Interval(left, right, closed),
}
