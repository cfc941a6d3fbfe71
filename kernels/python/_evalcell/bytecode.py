"""Writes the driver's bytecode to the cache that `boot.py` reads, since compiling is most of a start."""

from __future__ import annotations

import os
from marshal import dumps


def save(path: str, sources: dict[str, str]) -> None:
    """Without a cache, as in a sandbox or with no home folder, a start is only slower."""
    draft = f"{path}.{os.getpid()}"
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            codes = {name: compile(text, f"<evalcell {name}>", "exec", 0, True) for name, text in sources.items()}
            file.write(dumps({name: dumps(code) for name, code in codes.items()}))
        os.replace(draft, path)
    except OSError:
        return
