"""Has plotly and altair give displays, with no browser and no IPython. Each loads when its library does."""

from __future__ import annotations

import os

from .. import imports
from ..hint_types import Any

with imports.Standard():
    from types import SimpleNamespace


def patch_plotly(module: Any, display: Any) -> None:
    module.ipython_display = SimpleNamespace(display=display)
    module.nbformat = SimpleNamespace(__version__="5.0.0")
    module.display_jupyter_version_warnings = lambda: None
    renderers = module.renderers
    for name, renderer in list(renderers.items()):
        if isinstance(renderer, module.BrowserRenderer):
            renderers[name] = renderers["plotly_mimetype"]
    renderers.default = os.environ.get("PLOTLY_RENDERER") or "plotly_mimetype"


def patch_plotly_files(module: Any) -> None:
    module.webbrowser = SimpleNamespace(open=lambda url: print(f"The chart is at {url}"))


def patch_altair(altair: Any, display: Any) -> None:
    altair.renderers.register("browser", altair.renderers.get())
    altair.TopLevelMixin.show = lambda chart: display(chart)
