"""polars' frames and Arrow's tables, as parts that `rich` can write. Both go as Arrow's stream format."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from typing import Any

from .rich_arrays import Bulk, is_instance

ARROW_SHAPES = ("Table", "RecordBatch", "ChunkedArray", "Array")


def describe(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Its kind, and the arguments of that kind's maker. A TypeError says why it has none."""
    is_series = is_instance(value, "polars", "Series")
    if is_series or is_instance(value, "polars", "DataFrame"):
        frame = value.to_frame() if is_series else value
        if "Object" in map(str, frame.dtypes):
            raise TypeError("a polars frame with a column of objects")
        return "polars", {"data": Bulk(frame.write_ipc_stream(None).getbuffer()), "is_series": is_series}
    shape = next((each for each in ARROW_SHAPES if is_instance(value, "pyarrow", each)), None)
    if not shape:
        return None
    arrow = sys.modules["pyarrow"]
    table = arrow.table({"": value}) if shape.endswith("Array") else value
    stream = io.BytesIO()
    with arrow.ipc.new_stream(stream, table.schema) as writer:
        writer.write(table)
    return "arrow", {"data": Bulk(stream.getbuffer()), "shape": shape}


def make_polars(data: Bulk, is_series: bool) -> Any:
    import polars

    try:
        frame = polars.read_ipc_stream(io.BytesIO(data.data(bytearray)), use_pyarrow=False)
    except polars.exceptions.PanicException as fault:
        raise ValueError(str(fault)) from None
    return frame.to_series() if is_series else frame


def make_arrow(data: Bulk, shape: str) -> Any:
    import pyarrow

    table = pyarrow.ipc.open_stream(pyarrow.py_buffer(data.data(bytearray))).read_all()
    # Native code would trust any offset in it.
    table.validate(full=True)
    if shape == "RecordBatch":
        return pyarrow.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
    return table if shape == "Table" else table[0] if shape == "ChunkedArray" else table[0].combine_chunks()


MAKERS: dict[str, Callable[..., Any]] = {"polars": make_polars, "arrow": make_arrow}
