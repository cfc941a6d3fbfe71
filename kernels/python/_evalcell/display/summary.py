"""A variable's size and preview for `inspect`, in a time that does not grow with its data."""

from __future__ import annotations

from itertools import islice

from ..hint_types import Any
from . import preview

# Their `shape` reads no data. Another library's may start a computation.
ARRAY_LIBRARIES = ("numpy", "pandas", "polars", "pyarrow", "scipy", "torch", "xarray", "geopandas")
MAX_COLUMNS = 60
# A shorter container shows its whole self.
MIN_LENGTH = 6
MIN_CHARACTERS = 100


def library_of(value: object) -> str:
    return str(type(value).__module__).partition(".")[0].lstrip("_")


def size_of(value: Any) -> str | None:
    if library_of(value) in ARRAY_LIBRARIES and hasattr(type(value), "shape") and len(value.shape) > 0:
        kind = f", {value.dtype}" if hasattr(type(value), "dtype") else ""
        return " x ".join(map(str, value.shape)) + kind
    for kinds, unit, least in (
        (str, "characters", MIN_CHARACTERS),
        ((bytes, bytearray), "bytes", MIN_CHARACTERS),
        ((list, tuple, dict, set, frozenset), "items", MIN_LENGTH),
    ):
        if issubclass(type(value), kinds) and len(value) >= least:
            return f"{len(value)} {unit}"
    return None


def preview_of(value: Any, limit: int) -> str:
    """A table gives its columns, since its `repr` is long, and a DuckDB relation's runs the query."""
    library, name = library_of(value), type(value).__name__
    if library in ("pandas", "geopandas", "polars", "duckdb") and name.endswith(("DataFrame", "Relation")):
        columns = zip(value.columns, value.dtypes)
    elif library == "pyarrow" and name in ("Table", "RecordBatch"):
        columns = zip(value.schema.names, value.schema.types)
    else:
        return preview.head_of_repr(value, limit)
    return "columns " + ", ".join(f"{column}: {kind}" for column, kind in islice(columns, MAX_COLUMNS))
