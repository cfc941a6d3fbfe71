"""NumPy's arrays and PIL's images, as parts that `rich` can write."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

# Types whose items are only bytes. One with objects in it would take those for pointers.
BARE_TYPE = re.compile(r"[<>|][biufcSUMm]\d+(\[\w+\])?")
MANY_TEXTS = 100


class Bulk:
    """Bytes that should not be copied. Once read, `data` is a function that fills a buffer which its argument makes."""

    def __init__(self, data: Any) -> None:
        self.data = data


def is_instance(value: Any, module: str, kind: str) -> bool:
    """It imports nothing: a module that is not loaded has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def is_number(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8)


def describe(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Its kind, and the arguments of that kind's maker. A TypeError says why it has none."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and not isinstance(value, bytes):
        return "scalar", {"array": numpy.asarray(value)}
    if numpy and is_instance(value, "numpy.ma", "MaskedArray"):
        if value is numpy.ma.masked:
            raise TypeError("the constant `masked`")
        rules = {"fill_value": numpy.asarray(value.fill_value), "hard_mask": bool(value.hardmask)}
        return "masked_array", {"data": value.data, "mask": numpy.ma.getmaskarray(value), **rules}
    if numpy and type(value) in (numpy.matrix, numpy.recarray):
        return type(value).__name__, {"array": numpy.asarray(value)}
    if numpy and isinstance(value, numpy.ndarray):
        if type(value) not in (numpy.ndarray, numpy.memmap):
            raise TypeError(f"of type {type(value).__name__}, which acts unlike a plain array")
        return describe_array(numpy, numpy.asarray(value))
    if is_instance(value, "PIL.Image", "Image"):
        pixels = Bulk(value.tobytes())
        palette = value.palette and [value.palette.mode, bytes(value.getpalette(value.palette.mode))]
        info = {name: item for name, item in value.info.items() if name in ("transparency", "dpi")}
        return "image", {"mode": value.mode, "size": value.size, "pixels": pixels, "palette": palette, "info": info}
    return None


def describe_array(numpy: Any, array: Any) -> tuple[str, dict[str, Any]]:
    if array.dtype.names:
        return "records", {"shape": array.shape, "fields": {name: array[name] for name in array.dtype.names}}
    if array.dtype.kind in "OT":
        items = array.ravel().tolist()
        form = {"shape": array.shape, "is_text": array.dtype.kind == "T"}
        texts = joined(items)
        return ("texts", {**form, **texts}) if texts else ("objects", {**form, "items": items})
    if not BARE_TYPE.fullmatch(array.dtype.str):
        raise TypeError(f"an array of {array.dtype}")
    # A frame's columns lie in this order, and so need no copy.
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    data = Bulk(array.ravel(order).view(numpy.uint8))
    return "array", {"dtype": array.dtype.str, "shape": array.shape, "order": order, "data": data}


def joined(items: list[Any]) -> dict[str, Any] | None:
    """Many strings as one buffer, since each alone would be a part to write. `others` has the rest, by place."""
    others = [(place, item) for place, item in enumerate(items) if type(item) is not str]
    if len(items) - 2 * len(others) < MANY_TEXTS:
        return None
    text = "\0".join([item if type(item) is str else "" for item in items] if others else items)
    if text.count("\0") >= len(items):
        return None
    return {"text": Bulk(text.encode("utf-8", "surrogatepass")), "others": others}


def make_array(dtype: str, shape: tuple[int, ...], order: Any, data: Bulk) -> Any:
    import numpy

    if not BARE_TYPE.fullmatch(dtype):
        raise ValueError(f"{dtype:.80} is no type of array")
    array = data.data(lambda size: numpy.empty(size, numpy.uint8)).view(dtype)
    # Python would take a number that is no character into a string, unchecked.
    if array.dtype.kind == "U" and array.view(dtype[0] + "u4").max(initial=0) > sys.maxunicode:
        raise ValueError("an array's text is not Unicode")
    return array.reshape(shape, order=order)


def make_objects(shape: tuple[int, ...], items: list[Any], is_text: bool) -> Any:
    import numpy

    array = numpy.fromiter(items, object, len(items)).reshape(shape)
    return array.astype("T") if is_text else array


def make_texts(shape: tuple[int, ...], is_text: bool, text: Bulk, others: list[tuple[int, Any]]) -> Any:
    items = text.data(bytearray).decode("utf-8", "surrogatepass").split("\0")
    for place, item in others:
        items[place] = item
    return make_objects(shape, items, is_text)


def make_records(shape: tuple[int, ...], fields: dict[str, Any]) -> Any:
    import numpy

    if not fields or any(field.shape[: len(shape)] != shape for field in fields.values()):
        raise ValueError("an array's fields don't have its shape")
    array = numpy.empty(shape, [(name, field.dtype, field.shape[len(shape) :]) for name, field in fields.items()])
    for name, field in fields.items():
        array[name] = field
    return array


def make_masked_array(data: Any, mask: Any, fill_value: Any, hard_mask: bool) -> Any:
    import numpy.ma

    array = numpy.ma.MaskedArray(data, mask, hard_mask=hard_mask)
    # The usual one does not fit every type, and setting it would change it.
    if fill_value.tobytes() != numpy.asarray(array.fill_value).tobytes():
        array.fill_value = fill_value
    return array


def viewer(kind: str) -> Callable[[Any], Any]:
    return lambda array: array.view(getattr(sys.modules["numpy"], kind))


def make_image(mode: str, size: tuple[int, int], pixels: Bulk, palette: Any, info: dict[str, Any]) -> Any:
    from PIL import Image

    data = pixels.data(bytearray)
    # No decoder of an image file sees a cell's bytes, and no more is allocated than they could fill.
    if max(size[0], 1) * max(size[1], 1) > max(8 * len(data), 1 << 16):
        raise ValueError("an image lacks some of its pixels")
    image = Image.frombytes(mode, size, bytes(data))
    if palette:
        image.putpalette(palette[1], palette[0])
    image.info.update(info)
    return image


MAKERS: dict[str, Callable[..., Any]] = {
    "array": make_array,
    "objects": make_objects,
    "texts": make_texts,
    "records": make_records,
    "masked_array": make_masked_array,
    "matrix": viewer("matrix"),
    "recarray": viewer("recarray"),
    "scalar": lambda array: array[()],
    "image": make_image,
}
