"""`display`, and the rich forms of values, as MIME bundles."""

from __future__ import annotations

import sys
from os import PathLike, fspath, getpid
from os.path import isfile

from .. import imports
from ..hint_types import Any
from ..wire import interrupt, plain, streams, wire
from . import preview

with imports.Standard():
    from binascii import b2a_base64


FORMS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
    "_repr_pdf_": "application/pdf",
}
SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}
IMAGE_ENDINGS = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "gif": "gif", "webp": "webp"}

pipes = wire.current
# While `%%capture` runs: where bundles go in place of the host.
captured: list[dict[str, object]] | None = None


def show(value: object, raw: bool, info: dict[str, Any]) -> None:
    """`info` has what only a notebook file keeps: a `kind`, an `id` and `metadata`."""
    if raw:
        if not isinstance(value, dict):
            raise TypeError("a raw display is a dict from MIME types to data")
        send(value, info)
    elif picture := image_file(value):
        send(picture, info)
    elif not shows_itself(value):
        bundle = rich_forms(value, info.setdefault("metadata", {}))
        # An image's bytes say nothing as text.
        if not bundle or not isinstance(value, (bytes, bytearray)):
            bundle.setdefault("text/plain", text_of(value))
        send(bundle, info)


def image_file(value: object) -> dict[str, object] | None:
    """The image that a path names. Jupyter shows only the path, and so does a notebook."""
    path = fspath(value) if isinstance(value, (str, PathLike)) and not pipes.is_notebook else None
    ending = path.rpartition(".")[2].lower() if isinstance(path, str) else ""
    if not path or ending not in IMAGE_ENDINGS or not isfile(path):
        return None
    with open(path, "rb") as file:
        # One that is too large is then named as any such display is.
        return {f"image/{IMAGE_ENDINGS[ending]}": file.read(pipes.config["max_display_bytes"] + 1)}


def shows_itself(value: object) -> bool:
    own = getattr(type(value), "_ipython_display_", None)
    try:
        if own:
            own(value)
    except NotImplementedError:
        return False
    except Exception as error:
        report(value, "_ipython_display_", repr(error))
        return False
    return bool(own)


def report(value: object, method: str, cause: str) -> None:
    """The other forms still serve, and the cell has not failed."""
    print(f"{type(value).__name__}.{method} failed: {cause:.500}", file=streams.files[2])


def text_of(value: object) -> str:
    if pipes.is_notebook:
        from . import jupyter

        return jupyter.text_of(value, pipes.config["max_value_bytes"])
    return preview.head_of_repr(value, pipes.config["max_value_bytes"])


def value_forms(value: object, text: str, metadata: dict[str, object]) -> dict[str, Any]:
    """The forms of a cell's value. They have `text`, unless the value gives a text of its own."""
    forms = rich_forms(value, metadata)
    own = forms.get("text/plain")
    return {**forms, "text/plain": own[: pipes.config["max_value_bytes"] + 1] if isinstance(own, str) else text}


def show_value(value: object, text: str) -> str:
    """Returns the value's text. Its bundle has the same, by which a front can tell it."""
    if shows_itself(value):
        return text
    forms = value_forms(value, text, {})
    if len(forms) > 1:
        send(forms)
    return str(forms["text/plain"])


def show_result(value: object, text: str | None) -> str:
    """For a notebook: marks the place of the cell's value or error, which comes before its figures."""
    metadata: dict[str, object] = {}
    forms = {} if text is None or shows_itself(value) else value_forms(value, text, metadata)
    send(forms, {"kind": "result", "metadata": metadata}, is_marker=len(forms) < 2)
    return str(forms.get("text/plain", text or ""))


def rich_forms(value: Any, metadata: dict[str, Any]) -> dict[str, object]:
    if isinstance(value, (bytes, bytearray)):
        return {kind: value for start, kind in SIGNATURES.items() if value.startswith(start)}
    if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        from . import figures

        return figures.picture(value)
    given, more = form(value, "_repr_mimebundle_", include=None, exclude=None)
    bundle = dict(given or {})
    metadata.update(more or {})
    for method, kind in FORMS.items():
        data, more = (None, None) if kind in bundle else form(value, method)
        if data is not None:
            bundle[kind] = data
            metadata.update({kind: more} if more else {})
    return bundle


def form(value: object, method: str, **options: object) -> tuple[Any, Any]:
    """Its data and its metadata."""
    # Asking the class skips classes themselves, and objects that claim to have every attribute.
    if not hasattr(type(value), method):
        return None, None
    try:
        data = getattr(value, method)(**options)
        data, more = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
        more = dict(more or {})
        plain.dumps([{k: encode(v) for k, v in data.items()} if options and data else encode(data), more], 1 << 62)
    except NotImplementedError:
        return None, None
    except Exception as error:
        report(value, method, "its result is not plain data" if isinstance(error, plain.NotPlainError) else repr(error))
        return None, None
    return data, more


def encode(data: object) -> object:
    return b2a_base64(data, newline=False).decode() if isinstance(data, (bytes, bytearray)) else data


def send(bundle: dict[Any, Any], info: dict[str, Any] | None = None, is_marker: bool = False) -> None:
    """A marker goes to the stream of output alone, and not to the outcome."""
    if getpid() != pipes.owner[0]:
        # The frames of two processes would be mixed up.
        print(bundle.get("text/plain", "<a display from a forked process>"))
        return
    if captured is not None and pipes.is_owner():
        captured.extend([] if is_marker else [bundle])
        return
    streams.flush()
    if pipes.is_notebook:
        from . import jupyter

        jupyter.turn_to(1)
    limit = pipes.config["max_display_bytes"]
    try:
        json = plain.dumps({kind: encode(data) for kind, data in bundle.items()}, limit)
        if pipes.is_notebook and info:
            json += f',"info":{plain.dumps(info, limit)},"is_marker":{plain.dumps(is_marker, limit)}'
    except plain.TooLargeError:
        json = "null"
    except plain.NotPlainError:
        raise TypeError("a display's keys are MIME types, and its values text, bytes or plain data") from None
    with interrupt.Deferred(pipes):
        pipes.send(f'{{"display":{{"bundle":{json}}}}}')
