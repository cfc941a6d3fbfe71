"""IPython's `ast_node_interactivity`, by which a notebook shows the value of every expression."""

from __future__ import annotations

import sys

# As `%config` has set it.
configured = ""


def shows_all() -> bool:
    shell = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
    return (configured or getattr(shell, "ast_node_interactivity", None)) == "all"
