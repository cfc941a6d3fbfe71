"""Runs pip, also in an environment that has none. It is a program of its own, and no part of the driver.

If Python's own environment takes no packages, they go to `.venv` in the folder that `EVALCELL_PROJECT` names. A
sandbox has this file on `PYTHONPATH`, so that `python -m pip` does the same.
"""

from __future__ import annotations

import fcntl
import glob
import os
import runpy
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from importlib import import_module

# With one of these, the user has said where the packages go.
PLACE_FLAGS = ("-t", "--target", "--prefix", "--root", "--python")
# Runs the source that is its first argument.
BOOT = "import sys; exec(SOURCE := sys.argv.pop(1))"

# The shell takes the first lines as commands, and Python as a string. So the folder's path may have spaces.
COMMAND = """#!/bin/sh
'''exec' "${{0%/*}}/python" "$0" "$@"
'''
import sys
from importlib.metadata import EntryPoint

if __name__ == "__main__":
    sys.exit(EntryPoint("", {!r}, "").load()())
"""


def import_pip() -> None:
    """Takes the environment's own, or else the base interpreter's, and none of the packages beside that."""
    places = site.getsitepackages([sys.base_prefix])
    bundled = os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled")
    for folder in filter(None, (bundled, sysconfig.get_config_var("WHEEL_PKG_DIR"))):
        places += glob.glob(os.path.join(glob.escape(folder), "pip-*.whl"))
    own_folder = os.path.dirname(globals().get("__file__", ""))
    usual = sys.path[:]
    sys.path[:] = [folder for folder in usual if folder not in ("", os.getcwd(), own_folder)] + places
    sys.modules.pop("pip", None)
    try:
        import_module("pip")
    finally:
        sys.path[:] = usual


def takes_packages() -> bool:
    is_virtual = sys.prefix != sys.base_prefix
    if not is_virtual and os.path.exists(os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")):
        return False
    try:
        tempfile.TemporaryFile(dir=sys.prefix).close()
    except OSError:
        return False
    return True


def packages_of(environment: str) -> str:
    return os.path.join(environment, "lib", os.path.basename(sysconfig.get_path("stdlib")), "site-packages")


def add_commands(environment: str) -> None:
    """A command such as `pytest` must run in the new environment, or it would not see the packages there."""
    from importlib.metadata import distributions

    commands = [entry for each in distributions() for entry in each.entry_points if entry.group == "console_scripts"]
    for entry in commands:
        path = os.path.join(environment, "bin", entry.name)
        if not (entry.name.startswith("pip") or "/" in entry.name or os.path.lexists(path)):
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o755), "w") as script:
                script.write(COMMAND.format(entry.value))


def make_environment(environment: str) -> None:
    """It has the packages that this Python has, since the session's programs run in it from now on."""
    if not os.path.exists(os.path.join(environment, "pyvenv.cfg")):
        is_virtual = sys.prefix != sys.base_prefix
        flags = [] if is_virtual else ["--system-site-packages"]
        subprocess.run([sys.executable, "-I", "-m", "venv", "--without-pip", *flags, environment], check=True)
        with open(os.path.join(environment, ".gitignore"), "w") as rules:
            print("*", file=rules)
        add_commands(environment)
        if is_virtual:
            with open(os.path.join(packages_of(environment), "evalcell.pth"), "w") as link:
                print(packages_of(sys.prefix), file=link)
            # The next sandboxed kernel then runs this interpreter again, and so can read those packages.
            open(os.path.join(environment, "evalcell-layer"), "w").close()
    if not os.path.isdir(packages_of(environment)):
        sys.exit(f"{environment} is no environment of {sys.executable}; remove it, and install again")


def prepare(project: str) -> str | None:
    """Returns the environment to install into, if that is not this Python's own."""
    # pip takes no lock, and another session may be installing here. This one lasts until the process ends.
    lock = os.open(project, os.O_RDONLY)
    os.set_inheritable(lock, True)
    fcntl.flock(lock, fcntl.LOCK_EX)
    if takes_packages():
        return None
    make_environment(environment := os.path.join(project, ".venv"))
    return environment


def own_source() -> str:
    if "SOURCE" in globals():
        return str(globals()["SOURCE"])
    with open(__file__, encoding="utf-8") as file:
        return file.read()


def is_open(folder: str) -> bool:
    try:
        os.scandir(folder or ".").close()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def main() -> None:
    words = sys.argv[1:]
    # In a fork, an editable install names the parent's folder, and pip fails at one that it can't list.
    sys.path[:] = filter(is_open, sys.path)
    # A package's build may run pip again, which must not wait for the lock.
    project = os.environ.pop("EVALCELL_PROJECT", None)
    if words == ["--evalcell-environment"]:
        print(project and prepare(project) or "")
        return
    has_place = any(word.partition("=")[0] in PLACE_FLAGS for word in words)
    if project and "install" in words and not has_place and (environment := prepare(project)):
        python = os.path.join(environment, "bin", "python")
        words = [word for word in words if word != "--user"]
        os.execv(python, [python, "-c", BOOT, own_source(), *words])
    if project and sys.prefix != sys.base_prefix:
        # An environment sees nothing in the user's own folder.
        sys.argv[1:] = [word for word in words if word != "--user"]
    try:
        import_pip()
    except ImportError:
        if not (uv := shutil.which("uv")):
            sys.exit(f"{sys.executable} has no pip. The user can install it, as with `apt install python3-pip`.")
        os.execv(uv, [uv, "pip", *words, "--python", sys.executable])
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
else:
    import_pip()
