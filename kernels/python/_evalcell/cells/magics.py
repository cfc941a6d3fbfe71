"""The magics of IPython that people and models type most."""

from __future__ import annotations

import os
import sys
import time

from .. import imports
from ..wire import streams, wire
from . import sources

with imports.Standard():
    import re
    import shlex
    from shutil import which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# `{{` and `$$` stand for themselves.
FIELD = re.compile(r"\{\{|\}\}|\$\$|\{([^{}]+)\}|\$([^\W\d][\w.]*)")
# With the usual ways to quieten it.
PIP_INSTALL = re.compile(
    r"(?:(?:python3?|\{sys\.executable\}) -m )?pip3? ((?:-q+ )?install [^|&;`]+?)"
    r"(?:\s+[12&]?>\s*(?:/dev/null|&1))*(?:\s*\|\s*tail[-\w ]*)?"
)
UNITS = (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6), ("ns", 1e-9))

namespace = vars(sys.modules["__main__"])
# Runs code as a part of the cell, with any magics of its own. `cells.py` sets it.
execute: Any = None


class UsageError(SyntaxError):
    __module__ = "builtins"


class Lines(list):  # type: ignore[type-arg]
    """A command's output. `n` joins it by line ends, and `s` by spaces."""

    n = property("\n".join)
    s = property(" ".join)


class Use:
    """One use of a magic. `body` is a cell magic's, and begins after `above` lines of the cell `file`."""

    def __init__(self, scope: dict[str, Any], text: str, body: str = "", file: str = "<magic>", above: int = 0) -> None:
        self.scope = scope
        self.text = text
        self.body = body
        self.file = file
        self.above = above

    def filled(self) -> str:
        """The text with Python's values for `{expression}` and `$name`. What has none is the shell's."""

        def fill(field: re.Match[str]) -> str:
            if not field.lastindex:
                return field[0][0]
            # As in a shell, `$name` is not filled in between single quotes.
            if field[2] and field.string.count("'", 0, field.start()) % 2:
                return field[0]
            try:
                return str(eval(field[field.lastindex], namespace, self.scope))
            except Exception:
                return field[0]

        return FIELD.sub(fill, self.text)

    def words(self) -> list[str]:
        try:
            return [os.path.expanduser(word) for word in shlex.split(re.sub(r"(^|\s)#.*", "", self.filled()))]
        except ValueError as fault:
            raise UsageError(f"the arguments can't be read: {fault}") from None


def run(magic: str, *parts: Any) -> object:
    return BY_NAME[magic](Use(sys._getframe(1).f_locals, *parts))


def spawn(command: str | list[str], capture: bool = False, **options: Any) -> Any:
    with imports.Standard():
        import subprocess
    streams.flush()
    # Jupyter shows a command's two streams as one.
    stdout = subprocess.PIPE if capture else None
    stderr = subprocess.STDOUT if capture or wire.current.is_notebook else None
    words = [which("bash") or "/bin/sh", "-c", command] if isinstance(command, str) else command
    return subprocess.run(words, stdout=stdout, stderr=stderr, **options)


def shell(use: Use) -> None:
    if wire.current.config["project"] and (command := PIP_INSTALL.fullmatch(use.text.strip())):
        # Only the host has the network, and this is how most people write it.
        pip(Use(use.scope, command[1]))
        return
    status = spawn(use.filled()).returncode
    if status and not wire.current.is_notebook:
        print(f"The command ended with status {status}.", file=sys.stderr)


def shell_lines(use: Use) -> Lines:
    return Lines(spawn(use.filled(), True).stdout.decode(errors="replace").splitlines())


def pip(use: Use) -> None:
    from . import packages

    status = packages.pip(use.words(), spawn)
    if status and not wire.current.is_notebook:
        raise RuntimeError(f"pip failed with status {status}; its output says why")


def cd(use: Use) -> None:
    words = use.words()
    folder = " ".join(word for word in words if word != "-q") or os.path.expanduser("~")
    earlier = os.environ.get("PWD", "")
    os.chdir(os.environ.get("OLDPWD", ".") if folder == "-" else folder)
    os.environ.update(OLDPWD=earlier, PWD=os.getcwd())
    if "-q" not in words:
        print(os.getcwd())


def env(use: Use) -> object:
    name, *value = re.split(r"\s*=\s*|\s+", use.filled(), maxsplit=1)
    if value:
        os.environ[name] = value[0]
        print(f"env: {name}={value[0]}")
        return None
    if name:
        return os.environ[name]
    is_secret = re.compile("key|token|secret|password", re.IGNORECASE).search
    return {name: "<hidden>" if is_secret(name) else value for name, value in os.environ.items()}


def duration(seconds: float) -> str:
    if seconds >= 60:
        return f"{int(seconds // 60)}min {int(seconds % 60)}s"
    unit, size = next((pair for pair in UNITS if seconds >= pair[1]), UNITS[-1])
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def timed(use: Use) -> object:
    code = "\n" * use.above + use.body if use.above else use.text
    before = os.times()
    started = time.perf_counter()
    try:
        return execute(code, use.file, use.scope)
    finally:
        wall = time.perf_counter() - started
        after = os.times()
        user = after.user - before.user
        system = after.system - before.system
        print(f"CPU times: user {duration(user)}, sys: {duration(system)}, total: {duration(user + system)}")
        print(f"Wall time: {duration(wall)}")


def repeated(use: Use) -> None:
    with imports.Standard():
        import timeit
        from textwrap import dedent
    counts = {"n": 0, "r": 7}
    text = use.text
    while option := re.match(r"-([nr]) ?(\d+)(?:\s+|$)", text):
        counts[option[1]] = int(option[2])
        text = text[option.end() :]
    if re.match(r"-[tcpqo]+\d*(\s|$)", text):
        raise UsageError("%timeit has only the options -n and -r here")
    statement, setup = (dedent(use.body), text) if use.above else (text, "")
    timer = timeit.Timer(statement or "pass", setup or "pass", globals={**namespace, **use.scope})
    loops = counts["n"] or 1
    runs = counts["r"] or 1
    while not counts["n"] and timer.timeit(loops) < 0.2:
        loops *= 10
    times = [total / loops for total in timer.repeat(runs, loops)]
    mean = sum(times) / runs
    spread = (sum((each - mean) ** 2 for each in times) / runs) ** 0.5
    plan = f"{runs} run{'s' * (runs > 1)}, {loops:,} loop{'s' * (loops > 1)} each"
    print(f"{duration(mean)} ± {duration(spread)} per loop (mean ± std. dev. of {plan})")


def run_file(use: Use) -> None:
    words = use.words()
    words = words[1:] if words[:1] == ["-i"] else words
    if not words or words[0].startswith("-"):
        raise UsageError("write %run FILE, and then any arguments for it")
    path = words[0] if os.path.isfile(words[0]) or words[0].endswith(".py") else words[0] + ".py"
    with open(path, "rb") as file:
        source = file.read()
    if path.endswith(".ipynb"):
        with imports.Standard():
            import json
        for number, cell in enumerate(json.loads(source)["cells"], 1):
            if cell["cell_type"] == "code":
                sources.remember(name := f"<{path}, cell {number}>", code := "".join(cell["source"]))
                execute(code, name, namespace)
        return
    argv = sys.argv
    folder = os.path.dirname(os.path.abspath(path))
    names = namespace
    own: dict[str, Any] = {name: names[name] for name in ("__file__", "__doc__") if name in names}
    sys.argv = [path, *words[1:]]
    names["__file__"] = os.path.abspath(path)
    sys.path.insert(0, folder)
    try:
        exec(compile(source, path, "exec", 0, True), names)
    except SystemExit as end:
        if end.code:
            raise
    finally:
        sys.argv = argv
        names.pop("__file__", None)
        names.update(own)
        if folder in sys.path:
            sys.path.remove(folder)


def write_file(use: Use) -> None:
    words = use.words()
    paths = [word for word in words if word not in ("-a", "--append")]
    if len(paths) != 1:
        raise UsageError("write %%writefile FILE, or %%writefile -a FILE")
    appends = len(words) > 1
    exists = os.path.exists(paths[0])
    with open(paths[0], "a" if appends else "w", encoding="utf-8") as file:
        file.write(use.body if use.body.endswith("\n") else use.body + "\n")
    print(("Appending to" if appends else "Overwriting") if exists else "Writing", paths[0])


def explain(use: Use, with_source: bool) -> None:
    with imports.Standard():
        import inspect
    try:
        value = eval(use.text, namespace, use.scope)
    except (NameError, AttributeError):
        print(f"Object `{use.text}` not found.")
        return
    facts: dict[str, Callable[[], object]] = {
        "Signature": lambda: f"{use.text}{inspect.signature(value)}",
        "Type": lambda: type(value).__name__,
        "Value": lambda: None if callable(value) else f"{value!r:.200}",
        "Docstring": lambda: inspect.getdoc(value),
        "Source": lambda: "\n" + inspect.getsource(value) if with_source else None,
    }
    for label, read in facts.items():
        try:
            fact = read()
        except (TypeError, ValueError, OSError):
            continue  # It has no such thing.
        if fact:
            print(f"{label}: {fact}")


BY_NAME: dict[str, Callable[[Use], object]] = {
    "!": shell,
    "!!": shell_lines,
    "%pip": pip,
    "%cd": cd,
    "%env": env,
    "%time": timed,
    "%%time": timed,
    "%timeit": repeated,
    "%%timeit": repeated,
    "%run": run_file,
    # Figures are always shown inline.
    "%matplotlib": lambda _: None,
    "%%writefile": write_file,
    "?": lambda use: explain(use, False),
    "??": lambda use: explain(use, True),
}
