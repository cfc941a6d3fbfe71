"""`eval` and `run` end as the interpreter would, and replace no only copy of anything."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import pytest

ENGINES = ["node", "bun"]


@pytest.fixture
def run(program):
    return lambda *words: subprocess.run([program, *words], capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize("lang", ENGINES)
def test_pending_writes_timers_and_exit_handlers_finish(run, lang):
    Path("in").write_bytes(data := os.urandom(4 << 20))
    script = """
const fs = require('fs');
fs.createReadStream('in').pipe(require('zlib').createGzip()).pipe(fs.createWriteStream('out.gz'));
setTimeout(() => fs.writeFile('late', 'done', () => console.log('written')), 50);
setInterval(() => {}, 5).unref();
process.on('exit', code => console.log('exit', code)); undefined"""
    ran = run("eval", "-l", lang, script)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "written\nexit 0\n", "")
    assert (gzip.decompress(Path("out.gz").read_bytes()), Path("late").read_text()) == (data, "done")


FAILS_LATER = (
    "async function main() { await new Promise(done => setTimeout(done, 20)); throw Error('boom') }; main(); 0"
)
EXIT_CODES = [
    (["js", *ENGINES], [FAILS_LATER], 1),
    (["js", *ENGINES], ["setInterval(() => {}, 5); setTimeout(() => { throw Error('boom') }, 20); 0"], 1),
    (["js", *ENGINES], ["setInterval(() => {}, 5); throw Error('boom')"], 1),
    (["js", *ENGINES], ["const late = Promise.reject(1)", "await late.catch(() => {})"], 0),
    (["js", *ENGINES], ["setInterval(() => {}, 5); 0"], 124),
    (ENGINES, ["process.exitCode = 7"], 7),
    (ENGINES, ["setInterval(() => process.exit(5), 20); 0"], 5),
    (ENGINES, ["setInterval(() => {}, 5); process.exit(0)"], 0),
    (ENGINES, ["process.on('unhandledRejection', () => {}); 0", FAILS_LATER], 0),
    (["python"], ["import threading, time; threading.Thread(target=time.sleep, args=[99]).start()"], 124),
    (["python"], ["import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=True).start()"], 0),
    (["python"], ["import gzip; file = gzip.open('/dev/full', 'wb'); keep = open('a', 'w')"], 1),
]


@pytest.mark.parametrize(("lang", "cells", "code"), [(lang, *rest) for langs, *rest in EXIT_CODES for lang in langs])
def test_the_exit_code_is_the_interpreters(run, lang, cells, code):
    ran = run("eval", "-l", lang, "--timeout", "1s" if code == 124 else "60s", *cells)
    assert ran.returncode == code, ran.stderr


def test_a_script_ends_after_its_threads_pools_children_and_exit_handlers(run):
    Path("work.py").write_text("""
import atexit, gzip, subprocess, threading, time
from concurrent.futures import ThreadPoolExecutor
out = gzip.open('out.gz', 'wt')
def add(word): time.sleep(0.2); out.write(word); time.sleep(1 if word == 'exit' else 0); print(word)
threading.Thread(target=lambda: time.sleep(0.4) or add('thread ')).start()
pool = ThreadPoolExecutor(1); pool.submit(add, 'pool ')
child = subprocess.Popen('sort > sorted', shell=True, stdin=subprocess.PIPE); child.stdin.write(b'b\\na\\n')
atexit.register(add, 'exit');
""")
    ran = run("run", "work.py")
    assert (ran.returncode, sorted(ran.stdout.split())) == (0, ["exit", "pool", "thread"])
    assert sorted(gzip.decompress(Path("out.gz").read_bytes()).split()) == [b"exit", b"pool", b"thread"]
    assert Path("sorted").read_text() == "a\nb\n"


@pytest.mark.parametrize(
    ("lang", "code"), [("bash", "sleep 99 &"), ("python", "import subprocess; p = subprocess.Popen(['sleep', '99'])")]
)
def test_a_child_that_would_outlive_the_script_is_said_to_be_ended(run, lang, code):
    ran = run("eval", "-l", lang, code)
    assert (ran.returncode, "still running" in ran.stderr) == (0, True)


def test_a_snapshot_has_what_the_timers_did(run):
    run("eval", "-l", "node", "--snapshot", "s", "n = 1; setTimeout(() => n = 2, 50); 0")
    assert run("eval", "--restore", "s", "n").stdout == "2\n"


def notebook(name, *sources):
    old = [{"output_type": "stream", "name": "stdout", "text": "old\n"}]
    cell = {"cell_type": "code", "metadata": {}, "execution_count": 9, "outputs": old}
    cells = [{**cell, "id": f"c{n}", "source": source} for n, source in enumerate(sources)]
    Path(name).write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}))
    return cells


def cells_of(name):
    return json.loads(Path(name).read_text())["cells"]


def test_a_failed_run_in_place_keeps_the_outputs_that_it_never_reached_and_follows_a_link(run):
    before = notebook("real.ipynb", "1 / 0", "print(1)")
    os.symlink("real.ipynb", "link.ipynb")
    assert run("run", "real.ipynb", "-o", "other.ipynb").returncode == 1
    assert cells_of("other.ipynb")[1]["outputs"] == []
    assert run("run", "real.ipynb", "-o", "link.ipynb").returncode == 1
    failed, unreached = cells_of("real.ipynb")
    assert (failed["outputs"][0]["ename"], unreached, os.path.islink("link.ipynb")) == (
        "ZeroDivisionError",
        before[1],
        True,
    )


def test_a_sandboxed_run_follows_no_link_out_of_the_folder(run):
    os.mkdir("work")
    notebook("work/a.ipynb", "1")
    os.symlink("../outside.ipynb", "work/out.ipynb")
    assert run("run", "--sandbox", "work/a.ipynb", "-o", "work/out.ipynb").returncode == 2
    assert not Path("outside.ipynb").exists()


@pytest.mark.parametrize(
    "words",
    [
        ["--restore", "s", "1"],
        ["-l", "python", "1 +"],
        ["-l", "python", "--restore", "s", "price = (n for n in [1])"],
    ],
)
def test_a_snapshot_that_has_a_variables_only_copy_is_kept(run, words):
    Path("s.bak").write_text("an earlier one")
    run("eval", "-l", "python", "--snapshot", "s", "import decimal; price = decimal.Decimal(7)")
    assert "kept as s.2.bak" in run("eval", "--snapshot", "s", *words).stderr
    assert run("eval", "-l", "python", "--restore", "s.2.bak", "int(price)").stdout == "7\n"
    assert Path("s.bak").read_text() == "an earlier one"


def test_a_snapshot_that_loses_nothing_unasked_leaves_no_backup(run):
    run("eval", "--snapshot", "s", "a = 1; b = 2")
    run("eval", "--restore", "s", "--snapshot", "s", "delete globalThis.a")
    run("eval", "--restore", "s", "--snapshot", "s", "b.c.d")
    assert os.listdir() == ["s"]


def test_a_shelf_and_a_native_compressor_are_finished(run):
    script = """
import pyarrow, shelve
packed = pyarrow.output_stream('a.gz'); packed.write(b'abc')
shelf = shelve.open('shelf', writeback=True); shelf['a'] = []; shelf['a'].append(1)"""
    assert run("eval", "-l", "python", script).returncode == 0
    assert gzip.decompress(Path("a.gz").read_bytes()) == b"abc"
    assert run("eval", "-l", "python", "import shelve; shelve.open('shelf')['a']").stdout == "[1]\n"


def test_a_shell_finishes_a_process_substitution_and_reports_its_exit_trap(run):
    ran = run("eval", "-l", "bash", "trap 'echo bye >&2; exit 4' EXIT; echo a > >(sleep 0.2; cat > out)")
    assert (ran.returncode, ran.stderr.count("bye\n"), Path("out").read_text()) == (1, 1, "a\n")
