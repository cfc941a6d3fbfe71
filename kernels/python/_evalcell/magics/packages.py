"""`%pip`, and the project's `.venv`, which takes the packages that Python's own environment does not."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..hint_types import Any, Callable
from ..wire import wire

# The environments that this kernel has taken up.
used: set[str] = set()


def packages_of(environment: str) -> str:
    """It is laid out as the standard library is."""
    return os.path.join(environment, "lib", os.path.basename(imports.LIBRARY), "site-packages")


def find_environments() -> None:
    """In a sandbox, any kernel, fork or session may have made one. A private fork has a project of its own too."""
    for project in (wire.current.config["project"], os.environ.get("EVALCELL_PROJECT")):
        if project:
            use_environment(os.path.join(project, ".venv"))


def use_environment(environment: str) -> None:
    """Puts its packages ahead of the interpreter's own, here and for child processes."""
    folder = packages_of(environment)
    if environment in used or not os.path.isdir(folder):
        return
    used.add(environment)
    if folder in sys.path:
        return
    with imports.Standard():
        import site
    others = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
    before = set(sys.path)
    sys.path.insert(min(others, default=len(sys.path)), folder)
    site.addsitedir(folder)
    imports.own_path.update(set(sys.path) - before)
    programs = os.path.join(environment, "bin")
    if programs not in os.get_exec_path():
        os.environ["PATH"] = programs + os.pathsep + os.environ.get("PATH", os.defpath)
    sys.executable = os.path.join(programs, "python")


def refuses_packages() -> bool:
    return sys.prefix == sys.base_prefix and os.path.exists(os.path.join(imports.LIBRARY, "EXTERNALLY-MANAGED"))


def pip(words: list[str], spawn: Callable[..., Any]) -> int:
    """Returns pip's exit status."""
    with imports.Standard():
        import site
    config = wire.current.config
    env = dict(os.environ)
    is_forced = "--break-system-packages" in words or "PIP_BREAK_SYSTEM_PACKAGES" in env
    project = config["own_project"] if refuses_packages() and not is_forced else None
    if project:
        env["EVALCELL_PROJECT"] = project
    boot = "import sys; exec(SOURCE := sys.argv.pop(1))"
    status = int(spawn([sys.executable, "-c", boot, config["pip"], *words], env=env).returncode)
    if project:
        use_environment(os.path.join(project, ".venv"))
    find_environments()
    imports.forget_folders()
    # An editable package, or the user's own folder, is found through what only a start reads.
    folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    before = set(sys.path)
    for folder in dict.fromkeys([*folders, *map(packages_of, used)]):
        if os.path.isdir(folder):
            site.addsitedir(folder)
    imports.own_path.update(set(sys.path) - before)
    return status
