import os
import signal
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
os.environ.setdefault("EVALCELL_PROGRAM", str(ROOT / "target/debug/evalcell"))
# A shell's background job inherits SIGINT as ignored, and Python then leaves it so.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def program():
    return os.environ["EVALCELL_PROGRAM"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
