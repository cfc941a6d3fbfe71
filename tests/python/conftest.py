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


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home folder, with none of the machine's settings for indexes and proxies, and `work` beside it."""
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "BUN_", "XDG_", "GIT_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name in ("VIRTUAL_ENV", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    return tmp_path / "home"


SYSTEMS = {
    "this": {},
    "debian-12": {"EVALCELL_MAX_LANDLOCK": "2"},
    "docker": {"EVALCELL_NO_NAMESPACE": "1", "EVALCELL_NO_GETFD": "1"},
}


@pytest.fixture(params=SYSTEMS)
def system(request, monkeypatch):
    """Has the sandbox do without what another kind of system lacks."""
    for name, value in SYSTEMS[request.param].items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def work(tmp_path, monkeypatch):
    for name in "work", "tmp":
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path / "work"
