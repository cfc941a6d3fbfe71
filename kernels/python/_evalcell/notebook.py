"""What a notebook has and a script lacks: `display`, and libraries set up to use it."""

from __future__ import annotations

import builtins
import os

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# `evalcell run` sets it. It is not for the processes that cells start.
is_jupyter = bool(os.environ.pop("EVALCELL_AS_JUPYTER", ""))


def display(*values: object, raw: bool = False, **_jupyter_options: object) -> None:
    """Adds each value to the cell's displays, in its rich forms. With `raw`, each is a MIME bundle."""
    from . import display

    for value in values:
        display.show(value, raw)


def clear_output(wait: bool = False) -> None:
    if is_jupyter:
        from . import jupyter

        jupyter.clear_output(wait)


def draw_inline(pyplot: Any) -> None:
    from . import plots

    plots.install(pyplot)


def install() -> None:
    vars(builtins)["display"] = display
    imports.after("matplotlib", lambda matplotlib: matplotlib.rcParams.update(backend="agg"))
    imports.after("matplotlib.pyplot", draw_inline)
    # With no shell of their own, IPython's would only print.
    stand_ins = {"display": display, "clear_output": clear_output}
    imports.after("IPython.core.display_functions", lambda module: vars(module).update(stand_ins))
    # Its default outside Jupyter drops the columns that don't fit in 80 characters.
    imports.after("pandas", lambda pandas: pandas.set_option("display.max_columns", 20))
    if is_jupyter:
        from . import jupyter

        jupyter.install()
