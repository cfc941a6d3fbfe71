"""The wheel, in a new environment outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_gives_the_program_and_the_client(tmp_path):
    # The profile of the tests, whose build is at hand.
    subprocess.run([sys.executable, "-m", "maturin", "build", "--profile", "dev", "-o", tmp_path], cwd=ROOT, check=True)
    subprocess.run([sys.executable, "-m", "venv", "new"], check=True)
    subprocess.run(["new/bin/pip", "install", "--no-index", *Path().glob("*.whl")], check=True)
    example = (ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0]
    bare = {"PATH": os.defpath}
    subprocess.run(["new/bin/python", "-c", example], env=bare, check=True)
    assert subprocess.check_output(["new/bin/evalcell", "eval", "6 * 7"], env=bare) == b"42\n"
    assert list(Path("new").glob("lib/*/site-packages/evalcell/py.typed"))
    without_ray = subprocess.run(["new/bin/python", "-c", "import evalcell.ray"], env=bare, capture_output=True)
    assert b"evalcell[ray]" in without_ray.stderr
