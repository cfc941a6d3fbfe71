"""Each page of the manual opens with an example, which is run here as a user would paste it."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The end of what each example prints, as a pattern, and its exit code.
RESULTS = {
    "bash": ("/tmp 42", 0),
    "cells": (r"\[1, 2, 3\]\n\[ 1, 2, 3 \]", 0),
    "cli": (r'\[1, 2, 3\]\n.*"json":42.*', 0),
    "commands": (r"\['a', 'b'\] b'a\\nb\\n'", 0),
    "conformance": (r"\b0 failed.*", 0),
    "display": (r"\.png.*", 0),
    "failures": ("42", 124),
    "frameworks": (r"\[1, 2, 3\]", 0),
    "gateway": (r"servers\.json.*", 0),
    "history": (r"\['notes.txt'\]\n\(\[1, 2\], 'hello'\)", 0),
    "http": (r'"stdout":"42\\n".*', 0),
    "mcp": (r"42\n\[ok\]", 0),
    "modules": ("19\n21", 0),
    "notebooks": (r"\[1, 2, 3\]", 0),
    "options": ("42", 0),
    "outcomes": (r'"json":\[1, ?2\].*', 0),
    "platforms": (r"\b0 failed.*", 0),
    "python": ("0\n1\n2\n3", 0),
    "resume": (r"\[1, 2, 3\]\nnote: .*: rows\. They were saved .* ago\.", 0),
    "security": ("5\n.*PermissionError.*", 1),
    "serve": ('"json":42.*', 0),
    "state": ("42", 0),
    "tools": ("750", 0),
}
# These need R, a Rust compiler and a release build. `scripts/matrix` has R's cases, and the library's is a doctest.
# TypeScript's runs in `test_package.py`, which has installed the package.
ELSEWHERE = {"jupyter", "library", "performance", "typescript"}


@pytest.fixture
def env(program, tmp_path_factory):
    added = {
        "PATH": f"{Path(program).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
        "EVALCELL_SESSIONS_DIR": str(tmp_path_factory.mktemp("sessions")),
    }
    # There npx finds the server, and downloads nothing.
    Path("node_modules").symlink_to(Path(shutil.which("mcp-server-filesystem")).parents[1])
    yield os.environ | added
    subprocess.run([program, "sessions", "close", "work"], env=os.environ | added, capture_output=True, check=False)


@pytest.mark.parametrize("page", sorted({path.stem for path in (ROOT / "docs").glob("*.md")} - ELSEWHERE))
def test_the_first_example_runs(page, env):
    task, language, code = re.match(r"(.*?)```(\w+)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S).groups()
    assert len(task) < 500
    command = {"sh": ["sh", "-e", "-c"], "python": [sys.executable, "-c"]}[language]
    with socket.create_server(("127.0.0.1", 0)) as free:
        code = code.replace(":8080", f":{free.getsockname()[1]}")
    ran = subprocess.run(
        [*command, code], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300, check=False
    )
    end, exit_code = RESULTS[page]
    assert ran.returncode == exit_code, ran.stdout
    assert re.search(f"{end}$", ran.stdout, re.S), ran.stdout
