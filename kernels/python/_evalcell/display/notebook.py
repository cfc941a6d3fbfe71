"""What a notebook has and a script lacks: `display`, and libraries set up to use it."""

from __future__ import annotations

import builtins
import sys

from .. import imports
from ..hint_types import Any
from ..wire import wire


class Handle:
    """What `display` gives for a `display_id`. Without `notebook_output`, an update is one more display."""

    def __init__(self, display_id: object) -> None:
        self.display_id = f"{id(self)}" if display_id is True else str(display_id)

    def display(self, value: object, **options: Any) -> None:
        display(value, display_id=self.display_id, **options)

    def update(self, value: object, **options: Any) -> None:
        self.display(value, update=True, **options)


def display(
    *values: object,
    raw: bool = False,
    display_id: object = None,
    update: bool = False,
    metadata: Any = None,
    **_: object,
) -> Handle | None:
    """Adds each value to the cell's displays, in its rich forms. With `raw`, each is a MIME bundle."""
    from . import display

    handle = Handle(display_id) if display_id else None
    for value in values:
        info = {"kind": "update" if update else "new", "id": handle and handle.display_id}
        display.show(value, raw, {**info, "metadata": dict(metadata or {})})
    return handle


def publish(data: object, metadata: object = None, **_: object) -> None:
    display(data, raw=True, metadata=metadata)


def clear_output(wait: bool = False) -> None:
    if wire.current.is_notebook:
        from . import display

        display.send({}, {"kind": "clear_at_next" if wait else "clear"}, is_marker=True)


def get_ipython() -> Any:
    from ..magics import ipython

    return ipython.current


def patch_get_ipython(module: Any) -> None:
    """Libraries go on finding no shell, since they would ask more of it than ours has."""
    original = module.get_ipython
    module.get_ipython = lambda: get_ipython() if imports.is_users_frame(sys._getframe(1)) else original()


def show_expression(value: object) -> None:
    if value is not None:
        display(value)


def draw_inline(pyplot: Any) -> None:
    from . import plots

    plots.install(pyplot)


def show_whole_rows(pandas: Any) -> None:
    """Outside Jupyter, pandas drops the columns that don't fit in 80 characters. In it, it wraps them."""
    pandas.set_option("display.max_columns", 20)
    if not wire.current.is_notebook:
        pandas.set_option("display.expand_frame_repr", False)


def charts() -> Any:
    from . import charts

    return charts


def install() -> None:
    vars(builtins)["display"] = display
    imports.after("matplotlib", lambda matplotlib: matplotlib.rcParams.update(backend="agg"))
    imports.after("matplotlib.pyplot", draw_inline)
    imports.after("plotly.io._renderers", lambda module: charts().patch_plotly(module, display))
    imports.after("plotly.io._html", lambda module: charts().patch_plotly_files(module))
    imports.after("altair", lambda altair: charts().patch_altair(altair, display))
    # With no shell of their own, IPython's would only print.
    stand_ins = {"display": display, "clear_output": clear_output, "publish_display_data": publish}
    imports.after("IPython.core.display_functions", lambda module: vars(module).update(stand_ins))
    # Some of its functions make a shell, which would replace `__main__`.
    imports.after(
        "IPython.core.interactiveshell",
        lambda module: setattr(module.InteractiveShell, "init_sys_modules", lambda _: None),
    )
    imports.after("pandas", show_whole_rows)
    if wire.current.is_notebook:
        from . import jupyter

        jupyter.install()
        vars(builtins)["get_ipython"] = get_ipython
        imports.after("IPython.core.getipython", patch_get_ipython)
        sys.displayhook = show_expression
