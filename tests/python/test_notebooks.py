"""`evalcell run`, beside nbclient with ipykernel."""

import json
import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

DATA = [
    "import numpy as np, pandas as pd\nimport matplotlib.pyplot as plt\n%matplotlib inline",
    "df = pd.DataFrame(np.arange(120).reshape(6, 20) * 1000, columns=[f'column {n}' for n in range(20)])\ndf",
    "df.describe().iloc[:2, :2]",
    "df['column 1']",
    "print('before'); display(df.head(1), 'text'); print('after'); df.shape",
    "df['colum 1']",
    "df.plot(y='column 1')",
    "plt.plot([1, 2]); plt.show(); print('between'); plt.hist([1, 2, 2]);",
    "fig, axes = plt.subplots(2)\nfig",
    "plt.plot([1]); 1 / 0",
    "",
    "np.linspace(0, 1, 30)",
    "fig, axes = plt.subplots(); plt.figure(9); plt.plot([1]); plt.figure(fig); plt.plot([1, 2]);",
]
PLAIN = [
    "type(1), len, {3, 1, 2}",
    "list(range(40))",
    "import collections\ncollections.Counter('abracadabra')",
    "def f(x, y=2): pass\nf",
    "import sys\nprint('a', flush=True); print('b', file=sys.stderr, flush=True); print('c', flush=True)",
    "class Rich:\n    def _repr_html_(self): return '<b>r</b>'\n    def __repr__(self): return 'Rich'\nRich()",
    "from IPython.display import HTML, Markdown, clear_output, display",
    "print(0); clear_output(); display(Markdown('*m*'))",
    "HTML('<i>h</i>')",
    "from IPython.display import Image\nImage(b'\\x89PNG\\r\\n\\x1a\\n', width=100)",
    "handle = display('a', display_id=True); print('b'); handle.update('c')",
    "class Loud:\n    def __repr__(self): print('once'); return 'L'\n[Loud()]",
    "import asyncio\nawait asyncio.sleep(0, 'awaited')",
    "_",
    "raise ValueError('no')",
    "'é\\ud83d\\ude42'[0];",
]
MAGICS = [
    "%%writefile made.py\nN = 4",
    "%run made.py\nN",
    "!echo {N}; echo more >&2",
    "lines = !cat made.py\nlines",
    "%env MODE=fast",
    "%env MODE",
    "%time N * 2",
    "%%time\nM = 3\nM",
    "%timeit -n 2 -r 2 N",
]


def run(program, *args):
    return subprocess.run([program, "run", *args], capture_output=True, text=True, timeout=100)


def valid(path):
    notebook = json.loads(Path(path).read_text())
    assert not list(nbformat.validator.iter_validate(notebook))
    nbformat.validate(notebook)
    return nbformat.reads(json.dumps(notebook), 4)


def essence(cell):
    """What two runs must share: all but times, pixels, addresses and the layout of tracebacks."""
    found = []
    for output in cell.get("outputs", []):
        if output.output_type == "stream":
            text = re.sub(r"[\d.]+(e\+\d+)? (ns|μs|ms|s)\b", "TIME", output.text.replace("\r\n", "\n"))
            if found and found[-1][0] == output.name:
                text = found.pop()[1] + text
            found.append((output.name, text))
        elif output.output_type == "error":
            found.append((output.ename, output.evalue))
        else:
            data = {kind: data[:8] if kind == "image/png" else data for kind, data in output.data.items()}
            found.append(
                (output.output_type, re.sub("at 0x[0-9a-f]+", "", str([sorted(data.items()), output.metadata])))
            )
    return cell.get("execution_count"), found


@pytest.mark.parametrize("sources", [DATA, PLAIN, MAGICS], ids=["data", "plain", "magics"])
def test_each_cell_agrees_with_ipykernel(program, sources, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", os.path.abspath("ipython"))
    theirs = new_notebook(cells=[new_markdown_cell("# Title"), *map(new_code_cell, sources)])
    nbformat.write(theirs, "in.ipynb")
    run(program, "in.ipynb", "-o", "out.ipynb", "--keep-going", "--python", sys.executable)
    Path("made.py").unlink(missing_ok=True)
    NotebookClient(theirs, allow_errors=True, kernel_name="python3").execute()
    assert list(map(essence, valid("out.ipynb").cells)) == list(map(essence, theirs.cells))


def save(*sources, **metadata):
    cells = [new_code_cell(source, id=f"c{n}") for n, source in enumerate(sources)]
    notebook = new_notebook(cells=cells, metadata=metadata)
    nbformat.write(notebook, "in.ipynb")
    return json.loads(Path("in.ipynb").read_text())


def test_all_but_the_outputs_stays_as_it_was(program):
    save("print(1)\n2", "", mine={"z": 0.1, "a": ["é"]})
    assert run(program, "in.ipynb", "-o", "out.ipynb").returncode == 0
    done = valid("out.ipynb")
    assert nbformat.writes(done) + "\n" == Path("out.ipynb").read_text()
    done.cells[0].update(outputs=[], execution_count=None)
    assert nbformat.writes(done) + "\n" == Path("in.ipynb").read_text()


def test_a_notebook_runs_however_an_editor_saved_it(program):
    notebook = save("s = '''a\r\nb'''\r\ns", " ")
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"])
        del cell["id"], cell["outputs"], cell["metadata"], cell["execution_count"]
    for minor in (0, 5):
        text = json.dumps({**notebook, "nbformat_minor": minor}, indent=2).replace("\n", "\r\n")
        Path("in.ipynb").write_bytes(text.encode("utf-8-sig"))
        assert run(program, "in.ipynb", "-o", "in.ipynb").returncode == 0
        assert valid("in.ipynb").cells[0].outputs[0].data["text/plain"] == "'a\\nb'"


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("in.ipynb", '{"cells": [\n{]}', "line 2 column 2"),
        ("in.ipynb", '{\n<<<<<<< HEAD\n"cells": []', "line 2 has a merge conflict"),
        ("in.ipynb", '{"cells": [], "metadata": {"kernelspec": {"name": "ir", "language": "R"}}}', "`ir`"),
        ("in.ipynb", '{"cells": [5]}', "cell 1 needs"),
        ("in.ipynb", '{"nbformat": 3}', "nbformat 3"),
        ("in.md", "```js\n1\n```\n\n```js\n<<<<<<< HEAD\n```", "line 6 has a merge conflict"),
    ],
)
def test_a_broken_file_is_explained_and_nothing_is_overwritten(program, name, text, said):
    Path(name).write_text(text)
    Path("out.ipynb").write_text("old")
    ran = run(program, name, "-o", "out.ipynb")
    assert (ran.returncode, Path("out.ipynb").read_text(), len(os.listdir())) == (2, "old", 2)
    assert said in ran.stderr


def test_a_failure_stops_the_run_unless_it_was_expected(program):
    notebook = save("1 / 0", "[][0]", "3")
    notebook["cells"][0]["metadata"]["tags"] = ["raises-exception"]
    notebook["cells"][2]["outputs"] = [{"output_type": "stream", "name": "stdout", "text": "stale"}]
    Path("in.ipynb").write_text(json.dumps(notebook))
    for flags, outputs in [([], [1, 1, 0]), (["--keep-going"], [1, 1, 1])]:
        ran = run(program, "in.ipynb", "-o", "out.ipynb", *flags)
        assert (ran.returncode, "cell 2 failed" in ran.stderr, "cell 1 failed" in ran.stderr) == (1, True, False)
        assert [len(cell.outputs) for cell in valid("out.ipynb").cells] == outputs


def test_ctrl_c_still_writes_the_notebook(program):
    os.mkfifo("begun")
    save("print('so far'); open('begun', 'w').close()\nwhile True: pass", "2")
    with subprocess.Popen([program, "run", "in.ipynb", "-o", "out.ipynb"]) as process:
        Path("begun").read_text()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    first, second = valid("out.ipynb").cells
    assert (first.outputs[0].text, first.outputs[1].ename, second.outputs) == ("so far\n", "Cancelled", [])


def test_text_files_mix_languages_and_convert_to_notebooks_that_do(program):
    Path("a.md").write_text("# T\n\n```python\n2 ** 3\n```\n\n```sh\nno\n```\n\n- item\n\n  ~~~js\n  1n + 1n\n  ~~~\n")
    Path("a.py").write_text("2 ** 3\n# %% [markdown]\n# Prose\n// %% [node]\nBigInt(process.pid > 0) + 1n\n")
    Path("mac.py").write_bytes(Path("a.py").read_bytes().replace(b"\n", b"\r"))
    for name in ("a.md", "a.py", "mac.py"):
        assert run(program, name).stdout == "8\n2n\n"
        run(program, name, "-o", "out.ipynb")
        assert valid("out.ipynb").cells[-1].outputs[0].data["text/plain"] == "2n"
        assert run(program, "out.ipynb").stdout == "8\n2n\n"


def test_the_example_passes_data_from_python_to_javascript(program):
    ran = run(program, str(Path(__file__).parents[2] / "examples/python_to_js.md"), "--cwd", ".")
    assert ran.stdout.endswith("{ north: 17, south: 5 }\n")


def test_pip_installs_into_the_kernels_own_environment(program):
    subprocess.run([sys.executable, "-m", "venv", "own"], check=True)
    with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "N = 7")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    cells = ["import tiny", "%pip install -q --no-index tiny-1-py3-none-any.whl", "import tiny; tiny.__file__"]
    command = [program, "eval", "--keep-going", "--lang", "python", "--python", "own/bin/python", *cells]
    assert "/own/lib/" in subprocess.run(command, capture_output=True, text=True).stdout


def test_a_disabled_kernels_block_is_not_passed_over(program):
    Path("both.md").write_text("```js\n1\n```\n\n```python\n2\n```\n")
    ran = subprocess.run([program, "run", "both.md", "--enabled-kernels", "js"], capture_output=True, text=True)
    assert ran.returncode != 0
    assert "no enabled kernel is named `python`" in ran.stderr


@pytest.mark.parametrize(
    "setting",
    [
        "%config InteractiveShell.ast_node_interactivity = 'all'",
        "from IPython.core.interactiveshell import InteractiveShell as S; S.ast_node_interactivity = 'all'",
    ],
)
def test_a_notebook_may_import_the_shell_and_show_every_expression(program, setting):
    code = "from IPython import get_ipython\ntype(get_ipython()).__name__\nNone\nfor n in (1, 2): n\n3"
    nbformat.write(new_notebook(cells=[new_code_cell(setting), new_code_cell(code)]), "in.ipynb")
    ran = run(program, "in.ipynb", "-o", "in.ipynb")
    assert ran.returncode == 0, ran.stderr
    shown = [output.data["text/plain"] for output in nbformat.read("in.ipynb", 4).cells[1].outputs]
    assert shown == ["'ZMQInteractiveShell'", "1", "2", "3"]


def test_old_outputs_may_hold_nan_and_a_cell_may_ask_for_the_shell(program):
    old = nbformat.v4.new_output("display_data", {"application/json": {"v": float("nan")}})
    code = "get_ipython().run_line_magic('env', 'A=1'); get_ipython().system('echo $A')"
    cells = [new_code_cell(code, outputs=[old])]
    nbformat.write(new_notebook(cells=cells, metadata={"id": 10**25}), "in.ipynb")
    ran = run(program, "in.ipynb", "-o", "in.ipynb")
    assert ran.returncode == 0, ran.stderr
    done = nbformat.read("in.ipynb", 4)
    assert (done.metadata.id, done.cells[0].outputs[-1].text.split()[-1]) == (10**25, "1")
