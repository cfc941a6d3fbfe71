"""Turns matplotlib's figures into displays, with no window. It loads when the user imports pyplot."""

from __future__ import annotations

import sys
from functools import wraps

from ..hint_types import Any
from . import display, figures

last_shown: Any = None


def install(pyplot: Any) -> None:
    @wraps(pyplot.show)
    def show(*_args: object, **_kwargs: object) -> None:
        show_all(None)

    @wraps(save := pyplot.savefig)
    def savefig(*args: object, **kwargs: object) -> Any:
        # A call such as `tight_layout` opens a blank figure when none is open.
        if last_shown and (not pyplot.get_fignums() or figures.is_blank(pyplot.gcf())):
            pyplot.close()
            return last_shown.savefig(*args, **kwargs)
        return save(*args, **kwargs)

    @wraps(pyplot.Figure.show)
    def show_one(figure: Any, *_args: object, **_kwargs: object) -> None:
        # An open one is shown at the cell's end.
        if not any(manager.canvas.figure is figure for manager in open_figures()):
            show_and_close(figure, None)

    pyplot.show = show
    pyplot.savefig = savefig
    pyplot.Figure.show = show_one


def open_figures() -> Any:
    return sys.modules["matplotlib._pylab_helpers"].Gcf.get_all_fig_managers()


def show_all(value: object) -> None:
    """`value` is the cell's, which has been displayed already."""
    failure = None
    for manager in open_figures():
        try:
            show_and_close(manager.canvas.figure, value)
        except Exception as error:
            failure = failure or error
    if failure:
        raise failure


def show_and_close(figure: Any, value: object) -> None:
    global last_shown
    try:
        if figure is not value:
            display.show(figure, False, {})
    finally:
        # One that can't be drawn would fail every later cell.
        sys.modules["matplotlib.pyplot"].close(figure)
    if not figures.is_blank(figure):
        last_shown = figure
