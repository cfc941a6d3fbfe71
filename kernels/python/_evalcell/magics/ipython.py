"""What `get_ipython()` gives in a notebook: enough of IPython's shell for its usual uses."""

from __future__ import annotations

from ..cells import cells, sources
from ..hint_types import Any
from . import shell, usage

RESULT = "_evalcell_result"


class ZMQInteractiveShell:
    """Notebooks tell where they run by this name."""

    def __init__(self) -> None:
        self.user_ns = self.user_global_ns = cells.namespace
        self.config: dict[str, Any] = {"IPKernelApp": {}}
        self.kernel = None

    def run_cell(self, raw_cell: str, *_: object, **__: object) -> None:
        sources.remember(name := "<run_cell>", raw_cell)
        cells.execute(raw_cell, name, self.user_ns)

    def run_line_magic(self, magic_name: str, line: str, *_: object) -> Any:
        self.run_cell(f"{RESULT} = %{magic_name} {line}")
        return self.user_ns.pop(RESULT, None)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> None:
        self.run_cell(f"%%{magic_name} {line}\n{cell}")

    def magic(self, text: str) -> Any:
        name, _, line = text.lstrip("%").partition(" ")
        return self.run_line_magic(name, line)

    def system(self, command: str) -> None:
        shell.command(usage.Use(self.user_ns, command))

    def getoutput(self, command: str, *_: object, **__: object) -> Any:
        return shell.lines(usage.Use(self.user_ns, command))


current = ZMQInteractiveShell()
