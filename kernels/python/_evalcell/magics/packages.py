"""`%pip`. With `sandbox.install`, the host downloads the wheels, and this installs them with no network."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..hint_types import Any, Callable
from ..wire import tool_error, wire

# They only change how the downloaded wheels are installed.
OFFLINE_FLAGS = {"-q", "-qq", "-qqq", "--quiet", "-U", "--upgrade", "-qU", "-Uq", "--no-cache-dir"}

# The folders whose `.venv` is to be used once it is there: the session's first, and this kernel's.
awaited = list(dict.fromkeys(filter(None, map(wire.current.config.get, ("project", "cwd")))))


def packages_of(environment: str) -> str:
    """It is laid out as the standard library is."""
    return os.path.join(environment, "lib", os.path.basename(imports.LIBRARY), "site-packages")


def find_environments() -> None:
    """Before each cell, since a parent, a fork or another session may have installed something."""
    for folder in [folder for folder in awaited if os.path.isdir(packages_of(f"{folder}/.venv"))]:
        awaited.remove(folder)
        use_environment(f"{folder}/.venv")


def use_environment(environment: str) -> None:
    """Puts its packages ahead of the interpreter's own, here and for child processes."""
    folder = packages_of(environment)
    programs = os.path.join(environment, "bin")
    if folder in sys.path:
        return
    with imports.Standard():
        import site
    others = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
    before = set(sys.path)
    sys.path.insert(min(others, default=len(sys.path)), folder)
    site.addsitedir(folder)
    imports.own_path.update(set(sys.path) - before)
    os.environ["PATH"] = programs + os.pathsep + os.environ.get("PATH", os.defpath)
    sys.executable = os.path.join(programs, "python")


def is_own_environment_writable() -> bool:
    with imports.Standard():
        from tempfile import TemporaryFile
    try:
        TemporaryFile(dir=sys.prefix).close()
    except OSError:
        return False
    return sys.prefix != sys.base_prefix


def make_environment(environment: str, spawn: Callable[..., Any]) -> None:
    if not os.path.exists(os.path.join(environment, "pyvenv.cfg")):
        # It must have the packages that this kernel has, since child processes run in it.
        is_virtual = sys.prefix != sys.base_prefix
        flags = [] if is_virtual else ["--system-site-packages"]
        spawn([sys.executable, "-I", "-m", "venv", "--without-pip", *flags, environment], cwd="/")
        if is_virtual:
            with open(os.path.join(packages_of(environment), "evalcell.pth"), "w") as link:
                print(packages_of(sys.prefix), file=link)
            # The next sandboxed kernel then runs this interpreter again, and so can read those packages.
            open(os.path.join(environment, "evalcell-layer"), "w").close()
    if not os.path.isdir(packages_of(environment)):
        raise RuntimeError(f"{environment} is no environment of this kernel's Python; remove it, and install again")
    use_environment(environment)


def install_through_host(words: list[str], spawn: Callable[..., Any]) -> int:
    from ..wire import calls

    with imports.Standard():
        import fcntl
    requirements = [word for word in words if word not in OFFLINE_FLAGS]
    try:
        download = calls.call("download", "", (requirements,), {})
    except tool_error.ToolError as error:
        raise RuntimeError(error.message) from None
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    env.update(PIP_CONFIG_FILE=os.devnull, PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_ROOT_USER_ACTION="ignore")
    arguments = ["install", "--no-index", "--find-links", download["wheels"], "--no-warn-script-location", *words]
    project = os.open(download["cwd"], os.O_RDONLY)
    try:
        # pip takes no lock, and another session may be installing here.
        fcntl.flock(project, fcntl.LOCK_EX)
        if not is_own_environment_writable():
            make_environment(os.path.join(download["cwd"], ".venv"), spawn)
        # Away from the working folder, whose files could stand in for pip's modules.
        ran = spawn(
            [sys.executable, "-c", wire.current.config["run_pip"], *arguments], True, cwd=download["wheels"], env=env
        )
    finally:
        os.close(project)
    said = ran.stdout.decode(errors="replace").splitlines(keepends=True)
    # Its lines about each wheel are of no use unless it failed.
    print(*(said if ran.returncode else said[-1:]), sep="", end="")
    return int(ran.returncode)


def run_in_kernel(words: list[str], spawn: Callable[..., Any]) -> int:
    with imports.Standard():
        from importlib.util import find_spec
        from shutil import which
    command = [sys.executable, "-m", "pip", *words]
    if wire.current.config["project"]:
        command = [sys.executable, "-c", wire.current.config["run_pip"], *words]
    elif not find_spec("pip") and (uv := which("uv")):
        # An environment that uv made has no pip.
        command = [uv, "pip", *words, "--python", sys.executable]
    return int(spawn(command).returncode)


def pip(words: list[str], spawn: Callable[..., Any]) -> int:
    """Returns pip's exit status."""
    with imports.Standard():
        import site
    verb = next((word for word in words if word not in OFFLINE_FLAGS), None)
    if wire.current.config["project"] and verb == "install":
        words.remove(verb)
        status = install_through_host(words, spawn)
    else:
        status = run_in_kernel(words, spawn)
    imports.forget_folders()
    # An editable package, or the user's own folder, is found through what only a start reads.
    folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    before = set(sys.path)
    for folder in dict.fromkeys([*folders, packages_of(os.path.dirname(os.path.dirname(sys.executable)))]):
        if os.path.isdir(folder):
            site.addsitedir(folder)
    imports.own_path.update(set(sys.path) - before)
    return status
