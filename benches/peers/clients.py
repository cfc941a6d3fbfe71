"""A Python client for each contestant. `run(code)` gives the value, or else its text or what was printed."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from deno import find_deno_bin
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager
from pydantic_monty import CollectString, Monty

from evalcell import Session

KERNELS = {
    "ipykernel": [sys.executable, "-m", "ipykernel_launcher", "-f"],
    "deno": [str(find_deno_bin()), "jupyter", "--kernel", "--conn"],
    "bash_kernel": [sys.executable, "-m", "bash_kernel", "-f"],
}
COLOUR = re.compile("\x1b\\[[0-9]*m")
BARE = """import json, os, sys
printed = []
names = {"print": lambda *words: printed.append(" ".join(map(str, words)) + "\\n")}
for line in sys.stdin:
    body, _, last = json.loads(line).rpartition("\\n")
    exec(f"{body}\\n_ = {last}", names)
    os.write(1, json.dumps([names["_"], "".join(printed)]).encode() + b"\\n")
    printed.clear()"""
FORKER = """import contextlib, io, json, os, sys, pandas
for line in sys.stdin:
    if not os.fork():
        body, last = json.loads(line).rsplit("\\n", 1)
        with contextlib.redirect_stdout(io.StringIO()) as printed: exec(body)
        print(json.dumps([eval(last), printed.getvalue()]), flush=True)
        os._exit(0)
    os.wait()
    print(0, flush=True)"""


def language_of(kernel: str) -> str:
    return "bash" if "bash" in kernel else "python" if "py" in kernel.removeprefix("jupyter:") else "js"


class Client:
    language = "python"
    printed = ""

    def run(self, code: str) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Piped(Client):
    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout
        self.input = self.process.stdin
        self.output = self.process.stdout

    def ask(self, message: object) -> Any:
        self.input.write(json.dumps(message).encode() + b"\n")
        self.input.flush()
        return json.loads(self.output.readline())

    def close(self) -> None:
        self.process.communicate()


class Bare(Piped):
    """The least that could run a cell in another process."""

    def __init__(self) -> None:
        super().__init__([sys.executable, "-c", BARE])

    def run(self, code: str) -> Any:
        value, self.printed = self.ask(code)
        return value


class BareForker(Piped):
    """The least that could run a cell in a copy of a process, and see that copy to its end."""

    def __init__(self) -> None:
        super().__init__([sys.executable, "-c", FORKER])

    def run(self, code: str) -> Any:
        value, self.printed = self.ask(code)
        self.output.readline()
        return value


def step(n: int) -> int:
    return n + 1


class Evalcell(Client):
    """The shipped client, which blocks."""

    def __init__(self, program: Path, lang: str, **options: Any) -> None:
        self.session = Session(command=[program, "serve", "--python", sys.executable], tools=[step], **options)
        self.lang = lang
        self.language = language_of(lang)

    def run(self, code: str) -> Any:
        outcome = self.session.eval(code, self.lang)
        self.printed = outcome.stdout
        value = outcome.value
        return self.printed.strip() if not value else value.json if value.has_json else value.text

    def close(self) -> None:
        self.session.close()


class Bridged(Evalcell):
    """A Jupyter kernel behind `evalcell serve`."""

    def __init__(self, program: Path, name: str) -> None:
        self.data = TemporaryDirectory()
        folder = Path(self.data.name, "kernels", name)
        folder.mkdir(parents=True)
        (folder / "kernel.json").write_text(json.dumps({"argv": [*KERNELS[name], "{connection_file}"]}))
        super().__init__(program, f"jupyter:{name}", env={"JUPYTER_PATH": self.data.name})

    def close(self) -> None:
        super().close()
        self.data.cleanup()


class Jupyter(Client):
    def __init__(self, name: str) -> None:
        self.language = language_of(name)
        self.manager = KernelManager()
        self.manager._kernel_spec = KernelSpec(argv=[*KERNELS[name], "{connection_file}"])
        self.manager.start_kernel(stderr=subprocess.DEVNULL)
        self.client = self.manager.blocking_client()
        self.client.start_channels()
        self.client.wait_for_ready(120)

    def run(self, code: str) -> Any:
        request = self.client.execute(code)
        value = None
        printed = []
        is_idle = False
        # Deno may say that it is idle before it gives the value.
        while (value is None and self.language != "bash") or not is_idle:
            message = self.client.get_iopub_msg(timeout=60)
            content = message["content"] if message["parent_header"].get("msg_id") == request else {}
            if "data" in content:
                value = content["data"]["text/plain"]
            printed.append(content.get("text", ""))
            is_idle |= content.get("execution_state") == "idle"
        self.client.get_shell_msg(timeout=60)
        self.printed = COLOUR.sub("", "".join(printed))
        return COLOUR.sub("", value or self.printed.strip())

    def close(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


class MontyPool(Client):
    def __init__(self) -> None:
        self.pool = Monty().__enter__()
        self.checkout = self.pool.checkout()
        self.session = self.checkout.__enter__()

    def run(self, code: str) -> Any:
        if "print" in code:
            collected = CollectString()
            value = self.session.feed_run(code, print_callback=collected)
            self.printed = collected.output
            return value
        if "step" in code:
            return self.session.feed_run(code, external_lookup={"step": lambda n: n + 1})
        return self.session.feed_run(code)

    def close(self) -> None:
        self.checkout.__exit__(None, None, None)
        self.pool.__exit__(None, None, None)
