"""The magics that run commands, or change their folder and environment."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..hint_types import Any
from ..wire import streams, wire
from . import usage

with imports.Standard():
    import re
    from shutil import which


class Lines(list):  # type: ignore[type-arg]
    """A command's output. `n` joins it by line ends, and `s` by spaces."""

    n = property("\n".join)
    s = property(" ".join)


def spawn(command: str | list[str], capture: bool = False, **options: Any) -> Any:
    with imports.Standard():
        import subprocess
    streams.flush()
    # Jupyter shows a command's two streams as one.
    stdout = subprocess.PIPE if capture else None
    stderr = subprocess.STDOUT if capture or wire.current.is_notebook else None
    words = [which("bash") or "/bin/sh", "-c", command] if isinstance(command, str) else command
    # The locale may be ASCII, and the output is read as UTF-8 anyway.
    return subprocess.run(
        [word.encode(errors="surrogateescape") for word in words], stdout=stdout, stderr=stderr, **options
    )


def command(use: usage.Use) -> None:
    status = spawn(use.filled()).returncode
    if status and not wire.current.is_notebook:
        print(f"The command ended with status {status}.", file=sys.stderr)


def lines(use: usage.Use) -> Lines:
    return Lines(spawn(use.filled(), True).stdout.decode(errors="replace").splitlines())


def pip(use: usage.Use) -> None:
    from . import packages

    status = packages.pip(use.words(), spawn)
    if status and not wire.current.is_notebook:
        raise RuntimeError(f"pip failed with status {status}; its output says why")


def cd(use: usage.Use) -> None:
    words = use.words()
    folder = " ".join(word for word in words if word != "-q") or os.path.expanduser("~")
    earlier = os.environ.get("PWD", "")
    os.chdir(os.environ.get("OLDPWD", ".") if folder == "-" else folder)
    os.environ.update(OLDPWD=earlier, PWD=os.getcwd())
    if "-q" not in words:
        print(os.getcwd())


def env(use: usage.Use) -> object:
    name, *value = re.split(r"\s*=\s*|\s+", use.filled(), maxsplit=1)
    if value:
        os.environ[name] = value[0]
        print(f"env: {name}={value[0]}")
        return None
    if name:
        return os.environ[name]
    is_secret = re.compile("key|token|secret|password", re.IGNORECASE).search
    return {name: "<hidden>" if is_secret(name) else value for name, value in os.environ.items()}


def script(use: usage.Use, program: str) -> None:
    """Runs the rest of the cell as it is, with no values filled in."""
    with imports.Standard():
        import subprocess
        from tempfile import NamedTemporaryFile
    words = use.words()
    raises = not usage.take_flag(words, "--no-raise-error")
    names = [usage.take_value(words, flag) for flag in ("--out", "--err")]
    usage.take_flag(words, "-s")
    if unknown := [word for word in words if word.startswith("--") and word != "--"]:
        raise usage.UsageError(f"%%{program} has no {unknown[0]} here; use subprocess.Popen for a background job")
    flags = []
    while words and words[0].startswith("-"):
        flags.append(words.pop(0))
    stdout, stderr = (subprocess.PIPE if name else None for name in names)
    streams.flush()
    # From standard input, a command that reads would take the rest of the script.
    with NamedTemporaryFile("w", encoding="utf-8", prefix="cell-") as file:
        print(use.body, file=file, flush=True)
        ran = subprocess.run([program, *flags, file.name, *words], stdout=stdout, stderr=stderr)
    for name, output in zip(names, (ran.stdout, ran.stderr)):
        if name:
            usage.namespace[name] = output.decode(errors="replace")
    if ran.returncode and raises:
        raise subprocess.CalledProcessError(ran.returncode, program) from None
