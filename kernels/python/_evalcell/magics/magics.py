"""The magics of IPython that people and models type most."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..cells import interactivity, sources, tools
from ..hint_types import Any, Callable
from ..modules import edits, watch
from . import shell, timing, usage

# These magics and extensions only tune how IPython looks or prompts. Figures are always shown inline.
LOOKS = "automagic autosave colors doctest_mode matplotlib pdb pprint precision xmode"
EXTENSIONS = "autoreload autotime blackcellmagic google.colab.data_table jupyter_black lab_black nb_black rich"


def run(magic: str, *parts: Any) -> object:
    return BY_NAME[magic](usage.Use(sys._getframe(1).f_locals, *parts))


def run_file(use: usage.Use) -> None:
    words = use.words()
    words = words[1:] if words[:1] == ["-i"] else words
    if not words or words[0].startswith("-"):
        raise usage.UsageError("write %run FILE, and then any arguments for it")
    path = words[0] if os.path.isfile(words[0]) or words[0].endswith(".py") else words[0] + ".py"
    with open(path, "rb") as file:
        source = file.read()
    if path.endswith(".ipynb"):
        with imports.Standard():
            import json
        for number, cell in enumerate(json.loads(source)["cells"], 1):
            if cell["cell_type"] == "code":
                sources.remember(name := f"<{path}, cell {number}>", code := "".join(cell["source"]))
                usage.execute(code, name, usage.namespace)
        return
    argv = sys.argv
    folder = os.path.dirname(os.path.abspath(path))
    names = usage.namespace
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


def write_file(use: usage.Use) -> None:
    words = use.words()
    paths = [word for word in words if word not in ("-a", "--append")]
    if len(paths) != 1:
        raise usage.UsageError("write %%writefile FILE, or %%writefile -a FILE")
    appends = len(words) > 1
    exists = os.path.exists(paths[0])
    with open(paths[0], "a" if appends else "w", encoding="utf-8") as file:
        file.write(use.body if use.body.endswith("\n") else use.body + "\n")
    print(("Appending to" if appends else "Overwriting") if exists else "Writing", paths[0])


def explain(use: usage.Use, with_source: bool) -> None:
    with imports.Standard():
        import inspect
    try:
        value = eval(use.text, usage.namespace, use.scope)
    except (NameError, AttributeError):
        print(f"Object `{use.text}` not found.")
        return
    if text := tools.help_for(value):
        print(text, end="")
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


def load_extension(use: usage.Use) -> None:
    if unknown := [name for name in use.words() if name not in EXTENSIONS.split()]:
        raise usage.UsageError(f"IPython's extensions, such as {unknown[0]}, don't load here; import the library")


def autoreload(use: usage.Use) -> None:
    from ..modules import autoreload

    mode = next((word for word in use.words() if not word.startswith("-")), "now")
    if mode not in ("now", "0", "off", "1", "explicit", "2", "all", "3", "complete"):
        raise usage.UsageError("write %autoreload 2, or %autoreload 0 to turn it off")
    if mode != "now":
        watch.reloads = edits.autoreloads = mode not in ("0", "off")
    if mode not in ("0", "off"):
        edits.check_imports()
        watch.find_edits()
        autoreload.run()


def import_watched(use: usage.Use) -> None:
    """All of the project's modules are watched anyway."""
    for name in use.text.replace(",", " ").split():
        if not name.startswith("-"):
            usage.namespace[name.partition(".")[0]] = __import__(name)


def capture(use: usage.Use) -> None:
    from . import capture

    capture.run(use)


def configure(use: usage.Use) -> None:
    """The other settings only tune IPython's looks."""
    name, _, value = use.text.partition("=")
    if name.strip().endswith(".ast_node_interactivity"):
        interactivity.configured = value.strip(" '\"")


BY_NAME: dict[str, Callable[[usage.Use], object]] = {
    "!": shell.command,
    "!!": shell.lines,
    "%pip": shell.pip,
    "%cd": shell.cd,
    "%pwd": lambda _: os.getcwd(),
    "%env": shell.env,
    "%%bash": lambda use: shell.script(use, "bash"),
    "%%sh": lambda use: shell.script(use, "sh"),
    "%time": timing.timed,
    "%%time": timing.timed,
    "%timeit": timing.repeated,
    "%%timeit": timing.repeated,
    "%run": run_file,
    "%%writefile": write_file,
    "%%file": write_file,
    "%%capture": capture,
    "%load_ext": load_extension,
    "%reload_ext": load_extension,
    "%unload_ext": load_extension,
    "%autoreload": autoreload,
    "%config": configure,
    "%aimport": import_watched,
    "?": lambda use: explain(use, False),
    "??": lambda use: explain(use, True),
    **{f"%{name}": lambda _: None for name in LOOKS.split()},
}
