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
    if is_text or isinstance(kind, getattr(pandas, "ArrowDtype", ())) and LISTED_TYPE.fullmatch(str(kind)):
        items = column.to_numpy(object, na_value=None).tolist()
        # Here, this name would mean pandas' own strings.
        name = "utf8[pyarrow]" if str(kind) == "string[pyarrow]" and not is_text else str(kind)
        return "listed", {"dtype": name, "items": items}
    raise TypeError(f"a column of {kind}")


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


def in_zone(utc: Any, zone: Any) -> Any:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(make_zone(zone))


MAKERS: dict[str, Callable[..., Any]] = {
    "frame": make_frame,
    "table": make_table,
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
    "missing": lambda is_time: pd().NaT if is_time else pd().NA,
    "timestamp": lambda utc, zone: in_zone(pd().Timestamp(utc), zone),
    "duration": lambda length: pd().Timedelta(length),
    "period": lambda ordinal, freq: pd().Period(ordinal=ordinal, freq=freq),
    "interval": lambda left, right, closed: pd().Interval(left, right, closed),
}
