"""`jupyter:NAME`, with ipykernel, Deno's kernel, and one that misbehaves."""

import base64
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import nbformat
import pytest
from deno import find_deno_bin
from nbformat.v4 import new_code_cell, new_notebook
from test_mcp import drive

import evalcell

PYTHON, DENO, MOCK = "jupyter:real", "jupyter:deno", "jupyter:mock"
SCRIPTED = Path(__file__).with_name("scripted_kernel.py")


def install(name, argv, language, **more):
    folder = Path("../data/kernels", name)
    folder.mkdir(parents=True, exist_ok=True)
    spec = {"argv": [*map(str, argv), "{connection_file}"], "display_name": name, "language": language, **more}
    (folder / "kernel.json").write_text(json.dumps(spec))
    return folder / "kernel.json"


def mock(habit):
    return install("mock", [sys.executable, SCRIPTED, habit], "mock", interrupt_mode="message")


@pytest.fixture(autouse=True)
def kernelspecs(tmp_path, monkeypatch):
    for folder in ("work", "temporary"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "data"))
    monkeypatch.setenv("DENO_NO_UPDATE_CHECK", "1")
    launcher = [sys.executable, "-Xfrozen_modules=off", "-m", "ipykernel_launcher", "-f"]
    install("real", launcher, "python", env={"WHO": "a$$ $JUPYTER_PATH ${JUPYTER_PATH}"})
    install("deno", [find_deno_bin(), "jupyter", "--kernel", "--conn"], "typescript")
    mock("good")


@pytest.fixture
def session():
    with evalcell.Session() as session:
        yield session


def ended(outcome):
    return outcome.status, outcome.state


def test_ipykernel_gives_streams_values_displays_and_errors(session):
    first = session.eval("import os, sys\nv = 41; print('out'); print('err', file=sys.stderr); v + 1", PYTHON)
    assert (first.status, first.stdout, first.stderr, first.value.text) == ("ok", "out\n", "err\n", "42")
    assert session.eval("print(os.environ['WHO'])", PYTHON).stdout.split() == ["a$", *[os.environ["JUPYTER_PATH"]] * 2]
    failed = session.eval("v = 2; 1 / 0", PYTHON)
    assert (*ended(failed), failed.error.name) == ("error", "kept", "ZeroDivisionError")
    assert "1 / 0" in failed.error.traceback and "\x1b" not in failed.error.traceback
    plot = session.eval("import matplotlib.pyplot as plt; plt.plot([1, v]);", PYTHON)
    assert base64.b64decode(plot.displays[0]["image/png"]).startswith(b"\x89PNG")
    assert plot.value is None


def test_deno_gives_streams_values_displays_and_errors(session):
    first = session.eval("const v: number = 41; console.log('out'); console.error('err'); v + 1", DENO)
    assert (first.status, first.stdout, first.stderr, first.value.text) == ("ok", "out\n", "err\n", "42")
    failed = session.eval("throw new RangeError('far')", DENO)
    assert (*ended(failed), failed.error.name, failed.error.message) == ("error", "kept", "RangeError", "far")
    shown = session.eval("await Deno.jupyter.display({'text/html': '<b>b</b>'}, {raw: true})", DENO)
    assert shown.displays == [{"text/html": "<b>b</b>"}]


@pytest.mark.parametrize(("lang", "show"), [(PYTHON, "print"), (DENO, "console.log")])
def test_each_value_and_line_stays_with_its_cell(session, lang, show):
    for n in range(1000 if lang == DENO else 100):
        outcome = session.eval(f"{show}({n}); {n} + 1", lang)
        assert (outcome.stdout, outcome.value.text, outcome.background) == (f"{n}\n", str(n + 1), "")


@pytest.mark.parametrize("code", ["while True: pass", "import time; time.sleep(600)", "while True: print('x' * 99)"])
def test_a_timeout_keeps_ipykernels_variables_and_children(code):
    with evalcell.Session(grace_ms=20000) as session:
        session.eval("import subprocess; server = subprocess.Popen(['sleep', '600'])", PYTHON)
        assert ended(session.eval(code, PYTHON, timeout_ms=500)) == ("timeout", "kept")
        assert session.eval("server.poll() is None", PYTHON).value.text == "True"


def test_a_second_interrupt_that_costs_ipykernels_reply_keeps_the_variables():
    slow_reply = """
import time
kernel = get_ipython().kernel
def finish_metadata(*args):
    del kernel.finish_metadata
    time.sleep(600)
kernel.finish_metadata = finish_metadata
time.sleep(600)
"""
    with evalcell.Session(grace_ms=20000) as session:
        session.eval("kept = 1", PYTHON)
        assert ended(session.eval(slow_reply, PYTHON, timeout_ms=1000)) == ("timeout", "kept")
        assert session.eval("kept", PYTHON).value.text == "1"


def test_the_state_after_a_timeout_in_deno_is_what_the_outcome_says(session):
    session.eval("const v = 1", DENO)
    stopped = session.eval("for (;;) {}", DENO, timeout_ms=300)
    assert stopped.status == "timeout"
    assert session.eval("typeof v", DENO).value.text == {"kept": '"number"', "lost": '"undefined"'}[stopped.state]


@pytest.mark.parametrize(("lang", "code"), [(PYTHON, "import os; os._exit(3)"), (DENO, "Deno.exit(3)")])
def test_a_crash_loses_the_state_and_the_kernel_starts_again(session, lang, code):
    crashed = session.eval(code, lang)
    assert ended(crashed) == ("crashed", "lost")
    assert "exit code 3" in crashed.error.message
    assert session.eval("1 + 1", lang).value.text == "2"


def test_the_memory_limit_applies():
    with evalcell.Session(max_memory_bytes=300_000_000) as session:
        outcome = session.eval("h = []\nfor _ in range(2000): h.append(b'm' * 1_000_000)", PYTHON)
        assert (outcome.status, outcome.error.limit) == ("limit", "max_memory_bytes")


def test_input_is_refused(session):
    assert session.eval("input('name? ')", PYTHON).error.name == "StdinNotImplementedError"
    assert session.eval("prompt('name?') ?? 0", DENO).status in ("ok", "error")
    assert "asked for input" in session.eval("ask", MOCK).notes[0]


def test_what_it_cannot_do_is_unsupported(session):
    session.eval("v = 1", PYTHON)
    for attempt in (
        lambda: session.eval("1", PYTHON, inputs=1),
        lambda: session.eval("1", PYTHON, atomic=True),
        lambda: session.get("v", PYTHON),
        lambda: session.snapshot("v.snap", PYTHON),
    ):
        with pytest.raises(evalcell.Error) as raised:
            attempt()
        assert raised.value.kind == "unsupported"


def test_ipykernel_runs_in_the_sandbox():
    Path("../private.txt").write_text("private")
    with evalcell.Session(sandbox={}) as session:
        assert session.eval("open('mine.txt', 'w').write('ok')", PYTHON).value.text == "2"
        assert session.eval("open('../private.txt')", PYTHON).error.name == "PermissionError"
        assert ended(session.eval("while True: pass", PYTHON, timeout_ms=500)) == ("timeout", "kept")


def test_a_cell_cannot_choose_the_program_that_a_sandbox_starts(monkeypatch):
    Path("../data").rename("data")
    monkeypatch.setenv("JUPYTER_PATH", str(Path("data").absolute()))
    with evalcell.Session(sandbox={}) as session, pytest.raises(evalcell.Error, match="cells can change"):
        session.eval("1", DENO)


@pytest.mark.parametrize(("habit", "transport"), [("good", "ipc"), ("tcp", "tcp")])
def test_it_connects_privately_and_leaves_nothing(habit, transport, monkeypatch, tmp_path_factory):
    mock(habit)
    temporary = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(temporary))
    with evalcell.Session() as session:
        outcome = session.eval("one", MOCK)
        assert (outcome.value.text, outcome.stderr, outcome.background) == ("one", "", "")
    info = json.loads(Path("connection.json").read_text())
    assert (info["transport"], info["mode"], len(info["key"])) == (transport, 0o700, 64)
    assert info["ip"].startswith(str(temporary) if transport == "ipc" else "127.0.0.1")
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(
    ("habit", "said"),
    [("absent", "no answer"), ("silent", "no answer"), ("dying", "no licence"), ("forging", "signature")],
)
def test_a_failed_start_says_why(habit, said):
    mock(habit)
    session = evalcell.Session(start_timeout_ms=3000 if said == "no answer" else 60000)
    with session, pytest.raises(evalcell.StartFailedError, match=said):
        session.eval("one", MOCK)


@pytest.mark.parametrize(
    ("text", "said"),
    [("", "kernel.json"), ("[1]", "kernel.json"), ('{"argv": []}', "argv"), ('{"argv": ["no-such"]}', "no-such")],
)
def test_a_broken_kernelspec_is_named_and_works_once_mended(session, text, said):
    mock("good").write_text(text)
    with pytest.raises(evalcell.KernelUnavailableError, match=said):
        session.eval("one", MOCK)
    assert said in next(kernel.reason for kernel in session.kernels() if kernel.name == MOCK)
    file = mock("good")
    file.write_text("\ufeff" + json.dumps(json.loads(file.read_text()), indent=1).replace("\n", "\r\n"))
    assert session.eval("one", MOCK).value.text == "one"


@pytest.mark.parametrize("codes", [["one", "late", "one", "late"], ["later", "one", "later"]])
def test_a_result_after_idle_is_the_cells(session, codes):
    assert [session.eval(code, MOCK).value.text for code in codes] == codes


def test_a_wrong_signature_ends_the_kernel_and_shows_nothing(session):
    forged = session.eval("forge", MOCK)
    assert (*ended(forged), forged.stdout) == ("crashed", "lost", "")
    assert "signature" in forged.error.message


@pytest.mark.parametrize(("code", "said"), [("garble", "malformed"), ("huge", "too large"), ("busy", "may be missing")])
def test_a_bad_message_costs_only_itself(session, code, said):
    outcome = session.eval(code, MOCK)
    assert (outcome.status, outcome.value.text) == ("ok", code)
    assert said in outcome.notes[0]


@pytest.mark.parametrize(("code", "state"), [("wait", "kept"), ("flood", "kept"), ("hang", "lost")])
def test_an_interrupt_goes_as_a_message_if_the_kernelspec_says_so(code, state):
    with evalcell.Session(grace_ms=20000 if state == "kept" else 300) as session:
        stopped = session.eval(code, MOCK, timeout_ms=500)
        assert ended(stopped) == ("timeout", state)
        assert len(stopped.stdout) < 300_000
        assert session.eval("one", MOCK).value.text == "one"


def test_a_cell_streams_and_has_time_to_handle_its_cancel():
    def cancel(_):
        if not cancels:
            cancels.append(threading.Thread(target=session.cancel))
            cancels[0].start()

    cancels = []
    code = "import time\ntry: print('begun', flush=True); time.sleep(600)\nfinally: time.sleep(0.3); tidied = True"
    with evalcell.Session(grace_ms=120_000) as session:
        outcome = session.eval(code, PYTHON, on_output=cancel)
        assert (*ended(outcome), outcome.stdout) == ("cancelled", "kept", "begun\n")
        assert session.eval("tidied", PYTHON).value.text == "True"


def test_an_alias_has_its_own_environment():
    with evalcell.Session(kernels={"mine": {"driver": PYTHON, "env": {"WHO": "me"}}}) as session:
        outcome = session.eval("import os; print(os.environ['WHO'])", "mine")
        assert (outcome.kernel, outcome.stdout) == ("mine", "me\n")


def test_kernels_lists_them_and_starts_none(program):
    listed = subprocess.run([program, "kernels"], capture_output=True, text=True, check=True).stdout
    assert all(name in listed for name in (PYTHON, DENO, MOCK))
    assert not Path("connection.json").exists()


def test_run_uses_one_for_a_notebook_whose_kernel_is_not_built_in(program):
    kernelspec = {"name": "mock", "language": "mock", "display_name": "Mock"}
    nbformat.write(new_notebook(cells=[new_code_cell("one")], metadata={"kernelspec": kernelspec}), "a.ipynb")
    Path("a.md").write_text(f"---\njupyter:\n  kernelspec: {json.dumps(kernelspec)}\n---\n```mock\none\n```\n")
    for name in ("a.ipynb", "a.md"):
        subprocess.run([program, "run", name, "-o", "b.ipynb"], check=True)
        done = nbformat.read("b.ipynb", 4)
        nbformat.validate(done)
        assert done.metadata.kernelspec.name == "mock"
        assert [output.data for output in done.cells[-1].outputs] == [{"text/plain": "one"}]


@pytest.mark.parametrize("flags", [[], ["--enabled-kernels", f"js,{MOCK}"]])
def test_mcp_offers_those_that_the_options_name(program, flags):
    async def job(client, call):
        listed = (await client.list_tools()).model_dump_json()
        assert (MOCK in listed, DENO in listed) == (bool(flags), False)
        if flags:
            assert await call("eval", lang=MOCK, code="one") == "one"

    drive(program, job, "--allow-read", str(SCRIPTED), *flags)


def test_a_childs_output_reaches_the_outcome_once(session):
    # Like R's kernel, it then leaves its descriptors alone.
    launcher = [sys.executable, "-m", "ipykernel_launcher", "--IPKernelApp.capture_fd_output=False", "-f"]
    install("plain", launcher, "python")
    assert session.eval("import os; os.system('echo child'); print('own')", "jupyter:plain").stdout == "own\nchild\n"
    echo = "import sys; print('twice'); print('twice', file=sys.__stdout__, flush=True)"
    assert session.eval(echo, "jupyter:plain").stdout == "twice\n"


@pytest.mark.parametrize("name", ["a.ipynb", "a.qmd"])
def test_a_file_runs_in_the_installed_kernel_that_it_names(program, name):
    code = "import os; print(os.environ['WHO'][:2])"
    spec = {"name": "real", "display_name": "Mine", "language": "python"}
    nbformat.write(new_notebook(cells=[new_code_cell(code)], metadata={"kernelspec": spec}), "a.ipynb")
    Path("a.qmd").write_text(f"---\njupyter: real\n---\n```{{python}}\n{code}\n```\n")
    ran = subprocess.run([program, "run", name], capture_output=True, text=True, timeout=100)
    assert ran.stdout == "a$\n", ran.stderr
