"""Bash starts with its library, however it is wrapped, or says why it can't."""

import os
import sys
from pathlib import Path

import pytest

import evalcell


def test_a_bash_that_cannot_load_the_library_is_refused_with_the_cure():
    Path("no-library.sh").write_text("enable -n enable\n")
    refused = pytest.raises(evalcell.Error, match="a static one can't.*kernels.bash.command")
    with evalcell.Session(env={"BASH_ENV": str(Path("no-library.sh").resolve())}) as session, refused:
        session.eval("touch made", "bash")
    assert not Path("made").exists()


@pytest.mark.parametrize("sandbox", [None, {}])
def test_a_wrapper_that_drops_descriptors_runs_a_whole_shell(sandbox):
    wrapper = [sys.executable, "-c", "import subprocess, sys; subprocess.run(['bash', *sys.argv[1:]])"]
    Path("my tmp").mkdir()
    env = {"TMPDIR": os.path.abspath("my tmp")}
    with evalcell.Session(kernels={"bash": {"command": wrapper}}, env=env, sandbox=sandbox) as session:
        assert session.eval("v=1; exit 3", "bash").status == "error"
        assert session.eval("sleep 9", "bash", timeout_ms=100).status == "timeout"
        assert session.eval('echo $v; ls "$TMPDIR"', "bash").stdout == "1\n"
