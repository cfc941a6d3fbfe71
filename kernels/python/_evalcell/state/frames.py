"""Saves which of pandas' frames share memory, so that a write to one still leaves the others alone.

pandas counts the users of each array, and copies it before a write if there is another. A pickle loses that count.
"""

from __future__ import annotations

import sys

from .. import rebuild
from ..hint_types import Any


def copying_classes() -> tuple[type, ...]:
    """The classes that copy on write: always from pandas 3, and in pandas 2 by an option."""
    pandas: Any = sys.modules.get("pandas")
    if not hasattr(pandas, "Index"):
        return ()
    major = int(pandas.__version__.partition(".")[0])
    is_on = major >= 3 or (major == 2 and pandas.options.mode.copy_on_write is True)
    return (pandas.DataFrame, pandas.Series, pandas.Index) if is_on else ()


class Frames:
    def __init__(self) -> None:
        self.classes = copying_classes()
        # By the id of each count: a list that stands for it in the pickles, and that the first user fills.
        self.stand_ins: dict[int, list[object]] = {}

    def reduce(self, frame: Any) -> Any:
        """Returns None for one that shares nothing."""
        # An index with no array of its own, such as a range, has no count among its fields.
        counts = (
            [block.refs for block in frame._mgr.blocks] if hasattr(frame, "_mgr") else [vars(frame).get("_references")]
        )
        if not any(count is not None and count.has_reference() for count in counts):
            return None
        make, arguments, state = (*frame.__reduce_ex__(5), None)[:3]
        stand_ins = [self.stand_ins.setdefault(id(count), []) for count in counts]
        return make, arguments, (state, stand_ins), None, None, rebuild.fill_frame
