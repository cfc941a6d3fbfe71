"""A program for `python -c`, and no module. It runs pip, also in an environment that has none of its own."""

import glob
import os
import runpy
import site
import sys
import sysconfig
from importlib import import_module
from importlib.util import find_spec


def borrow_pip() -> None:
    """Takes the base interpreter's, or the wheel that it would install, and none of the packages beside that."""
    places = site.getsitepackages([sys.base_prefix])
    for folder in (
        os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled"),
        sysconfig.get_config_var("WHEEL_PKG_DIR"),
    ):
        places += glob.glob(os.path.join(glob.escape(folder), "pip-*.whl")) if folder else []
    sys.path[:0] = places
    try:
        import_module("pip")
    except ImportError:
        sys.exit(f"{sys.executable} has no pip. The user can install it, as with `apt install python3-pip`.")
    finally:
        del sys.path[: len(places)]


if not find_spec("pip"):
    borrow_pip()
runpy.run_module("pip", run_name="__main__", alter_sys=True)
