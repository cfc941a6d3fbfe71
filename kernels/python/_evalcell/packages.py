"""`%pip`. With `sandbox.install`, the host downloads the wheels, and this installs them with no network."""

from __future__ import annotations

import os
import sys

from . import imports, tools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# They only change how the downloaded wheels are installed.
OFFLINE_FLAGS = {"-q", "-qq", "-qqq", "--quiet", "-U", "--upgrade", "-qU", "-Uq"}


def packages_of(environment: str) -> str:
    """It is laid out as the standard library is."""
    return os.path.join(environment, "lib", os.path.basename(imports.LIBRARY), "site-packages")


def use_environment(cwd: str) -> None:
    """Puts what was installed into `cwd`'s `.venv` ahead of the interpreter's own packages."""
    folder = packages_of(os.path.join(cwd, ".venv"))
    if os.path.isdir(folder) and folder not in sys.path:
        with imports.Standard():
            import site
        others = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(min(others, default=len(sys.path)), folder)
        site.addsitedir(folder)


def is_own_environment_writable() -> bool:
    with imports.Standard():
        from tempfile import TemporaryFile
    try:
        TemporaryFile(dir=sys.prefix).close()
    except OSError:
        return False
    return sys.prefix != sys.base_prefix


def make_environment(cwd: str, spawn: Callable[..., Any]) -> str:
    """Gives the Python of `cwd`'s `.venv`."""
    environment = os.path.join(cwd, ".venv")
    if not os.path.exists(os.path.join(environment, "pyvenv.cfg")):
        # The next kernel may start in it, and must still find the system's packages if this one has them.
        flags = ["--system-site-packages"] if sys.prefix == sys.base_prefix else []
        spawn([sys.executable, "-I", "-m", "venv", "--without-pip", *flags, environment])
    if not os.path.isdir(packages_of(environment)):
        raise RuntimeError(f"{environment} is no environment of this kernel's Python; remove it, and install again")
    return os.path.join(environment, "bin", "python")


def install_through_host(words: list[str], spawn: Callable[..., Any]) -> int:
    from . import calls

    requirements = [word for word in words if word not in OFFLINE_FLAGS]
    try:
        download = calls.call("download", "", (requirements,), {})
    except tools.ToolError as error:
        raise RuntimeError(error.message) from None
    python, env = sys.executable, {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    if not is_own_environment_writable():
        python = make_environment(download["cwd"], spawn)
        own = packages_of(os.path.join(download["cwd"], ".venv"))
        if sys.prefix != sys.base_prefix and tools.pipes.config["is_interpreter_fixed"]:
            # What this kernel's read-only environment has counts as installed, since the next will have it too.
            env["PYTHONPATH"] = os.pathsep.join([own, packages_of(sys.prefix)])
    env.update(PIP_CONFIG_FILE=os.devnull, PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_ROOT_USER_ACTION="ignore")
    offline = ["--no-index", "--find-links", download["wheels"], "--no-warn-script-location"]
    # Away from the working folder, whose files could stand in for pip's modules.
    ran = spawn([python, "-c", download["run_pip"], "install", *offline, *words], True, cwd=download["wheels"], env=env)
    said = ran.stdout.decode(errors="replace").splitlines(keepends=True)
    # Its lines about each wheel are of no use unless it failed.
    print(*(said if ran.returncode else said[-1:]), sep="", end="")
    use_environment(download["cwd"])
    return int(ran.returncode)


def run_in_kernel(words: list[str], spawn: Callable[..., Any]) -> int:
    with imports.Standard():
        from importlib.util import find_spec
        from shutil import which
    command = [sys.executable, "-m", "pip", *words]
    # An environment that uv made has no pip.
    if not find_spec("pip") and (uv := which("uv")):
        command = [uv, "pip", *words, "--python", sys.executable]
    env = dict(os.environ)
    if tools.pipes.config["installs"]:
        # `%pip list` must see what was installed through the host.
        env["PYTHONPATH"] = os.pathsep.join(entry for entry in sys.path if entry.endswith("-packages"))
    return int(spawn(command, env=env).returncode)


def pip(words: list[str], spawn: Callable[..., Any]) -> int:
    """Gives pip's exit status."""
    with imports.Standard():
        import site
    if tools.pipes.config["installs"] and words[:1] == ["install"]:
        status = install_through_host(words[1:], spawn)
    else:
        status = run_in_kernel(words, spawn)
    imports.forget_folders()
    # An editable package, or the user's own folder, is found through what only a start reads.
    for folder in site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE):
        if os.path.isdir(folder):
            site.addsitedir(folder)
    return status
