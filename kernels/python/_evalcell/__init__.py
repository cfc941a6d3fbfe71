"""The Python driver. Each module is loaded at its first use: import a whole one, as `from ..wire import plain`.

The folders are only for readers and type checkers. At run time each module goes by its own name, so no two share one.
The modules have a copy of the built-ins, which a cell's patches don't reach.
"""

from __future__ import annotations

import sys
from marshal import loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# `boot.py` sets these.
sources_by_name: dict[str, str] = globals()["sources_by_name"]
compiled: dict[str, bytes] = globals()["compiled"]
private: dict[str, Any] = globals()["__builtins__"]
package = sys.modules[__name__]
standard_import = __import__
# The private modules load much sooner. If one lacks a name that the driver imports, the public one serves.
PUBLIC_TWINS = {"_ast": "ast", "_codecs": "codecs", "_signal": "signal", "_socket": "socket"}


def __getattr__(name: str) -> Any:
    if name not in sources_by_name:
        raise AttributeError(name)
    module = type(sys)(f"{__name__}.{name}")
    vars(module)["__builtins__"] = private
    if name == "rebuild":
        # Pickles name its functions.
        sys.modules[module.__name__] = module
    code = loads(compiled[name]) if compiled else compile(sources_by_name[name], f"<evalcell {name}>", "exec")
    exec(code, vars(module))
    globals()[name] = module
    return module


def import_hook(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    if level:
        return package
    if name in PUBLIC_TWINS:
        try:
            module = standard_import(name)
            if all(hasattr(module, each) for each in fromlist):
                return module
        except ImportError:
            pass
        with package.imports.Standard():
            return standard_import(PUBLIC_TWINS[name])
    return standard_import(name, globals, locals, fromlist)


private["__import__"] = import_hook
