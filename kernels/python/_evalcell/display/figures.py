"""Draws a matplotlib figure as an image."""

from __future__ import annotations

from _io import BytesIO  # type: ignore[import-not-found,unused-ignore]

from ..hint_types import Any

# Models' APIs refuse much larger images.
MAX_PIXELS = 4096


def is_blank(figure: Any) -> bool:
    # The first child is its background.
    return len(figure.get_children()) < 2


def picture(figure: Any) -> dict[str, object]:
    if is_blank(figure):
        return {}
    file = BytesIO()
    dpi = min(figure.dpi, MAX_PIXELS / max(figure.get_size_inches()))
    figure.savefig(file, format="png", dpi=dpi, bbox_inches="tight")
    return {"image/png": file.getvalue()}
