"""Code and numbers mean in a cell what they mean to the language's own interpreter."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

import evalcell

LARGE = 10**25 + 1


def javascript(rng):
    """A short program that declares, reads and assigns a few names in any order."""
    names = ["a", "b", "c"]

    def use():
        name, other, n = rng.choice(names), rng.choice(names), rng.randrange(9)
        return rng.choice(
            [
                f"console.log(String({name}));",
                f"console.log(typeof {name});",
                f"{name} = {n};",
                f"{name}++;",
                f"[{name}] = [{n}];",
                f"({{{name} = {n}}} = {{}});",
                f"for ({name} of [{n}]);",
                f"{{ let {name} = {n}; {name} += 1; console.log({name}); }}",
                f"(() => {{ {name} = String({other}); }})();",
                f"(() => {{ try {{ process.exit({n % 2}); }} catch {{ console.log('no'); }} }})();" * (n < 2),
            ]
        )

    def guarded():
        return f"try {{ {use()} }} catch (error) {{ console.log(error.name); }}"

    def declaration(name):
        start = rng.choice([rng.randrange(9), f"String({rng.choice(names)})"])
        forms = [f"{kind} {name} = {start};" for kind in ("const", "let", "var")]
        return rng.choice([*forms, f"let {name};", f"const [{name}] = [{start}];", f"class {name} {{}}"])

    lines = [*map(declaration, names), *(rng.choice([use, guarded, guarded])() for _ in range(6))]
    rng.shuffle(lines)
    return "\n".join([*lines, "void 0"])


def queued(rng, depth=3):
    """A short program whose output shows the order of its ticks and promise jobs."""
    forms = ["process.nextTick(() => {%s})", "Promise.resolve().then(() => {%s})", "queueMicrotask(() => {%s})"]
    forms += ["void (async () => {await 0; %s})()", "new stream.PassThrough().on('close', () => {%s}).destroy()"]
    later = [rng.choice(forms) % queued(rng, depth - 1) for _ in range(rng.randrange(depth + 1))]
    return "; ".join([*later, f"console.log('{rng.randrange(1000)}')"])


def queued_script(rng):
    return f"const stream = require('stream'); {queued(rng)}"


def module(rng):
    """A short ES module, with lines that mean something else in sloppy mode."""
    lines = [
        "Object.freeze({a: 1}).a = 2",
        "undeclared = 1",
        "console.log(typeof (function () { return this })(), typeof self(), typeof this)",
        "{ function inner() {} } console.log(typeof inner)",
        "delete [].length",
        "(function (a) { a = 2; console.log(String(arguments[0])) })(1)",
        "eval('var leaked = 1'); console.log(typeof leaked)",
    ]
    guarded = [f"try {{ {line} }} catch (error) {{ console.log(error.name) }}" for line in rng.sample(lines, 3)]
    link = rng.choice(["import 'fs'", "import {sep} from 'path'", "export const e = 1", "void import.meta.url"])
    start = [link, "const stream = await import('stream')", "function self() { return this }"]
    return ";\n".join([*start, *guarded, queued(rng)])


def bash(rng):
    """A short script with options, traps, failures and exits."""

    def simple():
        n = rng.randrange(4)
        steps = ["echo $? one", f"v={n}", 'echo "$v"', "false", "false | true", f"(exit {n})", f"echo {n} | cat"]
        return rng.choice([*steps, *steps, f"exit {n}", "set -e", "set +e", "set -u", "set -o pipefail"])

    def line():
        one, two = simple(), simple()
        forms = [f"{one} && {two}", f"{one} || {two}", f"if {one}; then {two}; fi", f"f() {{ {one}; {two}; }}; f"]
        more = [f"for i in 1 2; do {one}; done", f"({one}; {two})", "trap 'echo bye $?' EXIT", "set -euo pipefail"]
        more += [f"(return 0 2>/dev/null) || {one}", "break"]
        return rng.choice([one, one, one, *forms, *more])

    return "\n".join(line() for _ in range(7))


@pytest.mark.parametrize(
    ("lang", "make", "file", "count"),
    [
        ("node", javascript, "a.js", 100),
        ("node", queued_script, "a.js", 20),
        ("bun", queued_script, "a.js", 20),
        ("node", module, "a.mjs", 20),
        ("bash", bash, "a.sh", 100),
    ],
)
def test_a_generated_program_does_as_one_cell_what_it_does_as_a_script(lang, make, file, count):
    with evalcell.Session() as session:
        for seed in range(count):
            code = make(random.Random(seed))
            Path(file).write_text(code)
            script = subprocess.run([lang, file], capture_output=True, text=True, timeout=60)
            cell = session.eval(code, lang)
            assert (cell.stdout, cell.status == "ok") == (script.stdout, script.returncode == 0), code
            session.reset(lang)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("lang", "code"),
    [
        *((lang, "console.log(`${inputs.n} ${given} ${assigned}`)") for lang in ("quickjs", "node", "bun")),
        ("python", "print(inputs['n'], given, assigned)"),
    ],
)
def test_a_large_integer_arrives_exactly_by_each_route(program, lang, code, apart):
    requests = [
        ("open", {"globals": {"given": -LARGE}, "out_of_process": apart}),
        ("set", {"lang": lang, "name": "assigned", "value": LARGE**9}),
        ("eval", {"lang": lang, "code": code, "inputs": {"n": LARGE}}),
    ]
    with subprocess.Popen([program, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for method, params in requests:
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"session": "s", **params}}
            print(json.dumps(request), file=server.stdin, flush=True)
            reply = json.loads(server.stdout.readline())
            assert "result" in reply, reply
    assert reply["result"]["stdout"] == f"{LARGE} {-LARGE} {LARGE**9}\n"


RUN_PYTHON = {
    "bash": "python3 -c 'import m; print(m.X)'",
    "node": "void require('child_process').execSync(`python3 -c 'import m; print(m.X)'`, {stdio: 'inherit'})",
}


@pytest.mark.parametrize("lang", RUN_PYTHON)
def test_a_python_that_another_kernel_starts_sees_each_quick_edit(lang):
    with evalcell.Session(env={"PYTHONDONTWRITEBYTECODE": None}) as session:
        for value in range(6):
            Path("m.py").write_text(f"X = {value}")
            assert session.eval(RUN_PYTHON[lang], lang).stdout == f"{value}\n"
            subprocess.run([sys.executable, "-m", "py_compile", "m.py"], check=True)


def test_a_python_sees_each_edit_within_one_bash_cell():
    with evalcell.Session(env={"PYTHONDONTWRITEBYTECODE": None}) as session:
        run = RUN_PYTHON["bash"]
        edits = f'f=m.py; for x in 1 2 3 4; do echo "X = $x" > $f; {run}; done'
        assert session.eval(edits, "bash").stdout.split() == ["1", "2", "3", "4"]
        for x in range(4):
            assert session.eval(f"echo X = {x} > $f; {run}", "bash").stdout == f"{x}\n"
        assert Path("__pycache__").exists()


@pytest.mark.parametrize("lang", ["quickjs", "node", "bun"])
def test_eval_does_not_assign_to_a_constant(lang):
    with evalcell.Session() as session:
        assert session.eval("const b = 1; eval('b = 5')", lang).error.name == "TypeError"
        assert session.eval("b += 1", lang).value.json == 2


@pytest.mark.parametrize("lang", ["node", "bun"])
def test_a_script_ends_with_the_code_of_an_exit_that_follows_its_last_cell(program, lang):
    cell = "const {setTimeout} = require('timers/promises'); require('fs').stat('/none', () => process.exit(3))"
    for _ in range(5):
        ran = subprocess.run([program, "eval", "-l", lang, cell], capture_output=True, text=True, timeout=60)
        assert ran.returncode in (1, 3) and "TypeError" not in ran.stderr


@pytest.mark.parametrize("lang", ["node", "bun"])
@pytest.mark.parametrize(("end", "code"), [("throw new Error('x')", 1), ("process.exit(3)", 3), ("void 0", 0)])
def test_an_exit_handler_gets_the_scripts_code(program, lang, end, code):
    cell = f"process.on('exit', (code) => console.log(`${{code}} ${{process.exitCode ?? 0}}`)); {end}"
    ran = subprocess.run([program, "eval", "-l", lang, cell], capture_output=True, text=True, timeout=60)
    assert (ran.stdout, bool(ran.returncode)) == (f"{code} {code}\n", bool(code))


EDITS = "for x in 1 2 3 4; do echo X = $x > m.py; python3 -c 'import m; print(m.X)'; done"


@pytest.mark.parametrize(
    "code",
    [
        f"%%bash\n{EDITS}",
        f"import os; os.system({EDITS!r})",
        f"import subprocess; subprocess.run({EDITS!r}, shell=True)",
        "import os, subprocess; subprocess.run(['sh', 'edits.sh'], env={'PATH': os.environ['PATH']})",
        "!bash edits.sh",
        "import subprocess; subprocess.run(['timeout', '60', 'bash', 'edits.sh'])",
        "import os, shutil; shutil.copy('edits.sh', 'e'); os.chmod('e', 0o700); os.system('./e')",
    ],
)
def test_a_python_sees_each_edit_within_a_script_that_a_python_cell_runs(code):
    Path("edits.sh").write_text(EDITS)
    with evalcell.Session(env={"PYTHONDONTWRITEBYTECODE": None}) as session:
        assert session.eval(code).stdout.split() == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    "start",
    [
        "os.waitpid(os.posix_spawn(sys.executable, command, os.environ), 0)",
        "os.spawnv(os.P_WAIT, sys.executable, command)",
        "p = multiprocessing.get_context('spawn').Process(target=exec, args=[command[2]]); p.start(); p.join()",
    ],
)
def test_a_python_sees_each_edit_however_a_python_cell_starts_it(start):
    with evalcell.Session(env={"PYTHONDONTWRITEBYTECODE": None}) as session:
        session.eval("import multiprocessing, os, sys; command = [sys.executable, '-c', 'import m; print(m.X)']")
        for value in range(6):
            Path("m.py").write_text(f"X = {value}")
            assert session.eval(start).stdout == f"{value}\n"


def test_a_numpy_scalar_keeps_its_width():
    import numpy as np

    with evalcell.Session() as session:
        for value in (np.float32(0.1), np.float16("inf"), np.uint8(200), np.uint64(2**64 - 1), np.longdouble(1) / 3):
            session.set("x", value)
            back = session.get("x")
            assert (type(back), back) == (type(value), value)


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("await fs.promises.stat('.').then(() => process.exit(0)).catch(mark)", None),
        ("await new Promise(() => fs.stat('.', () => process.exit(0)))", None),
        ("await (async () => { await fs.promises.stat('.'); process.exit(2) })()", "SystemExit"),
        ("await import('./leaves.mjs')", None),
        ("await import('./catches.mjs')", "ExitCaught"),
    ],
)
def test_buns_exit_ends_the_code_or_says_that_it_was_caught(code, error):
    Path("leaves.mjs").write_text("process.exit(0)")
    Path("catches.mjs").write_text("try { process.exit(0) } catch {}")
    with evalcell.Session() as session:
        session.eval("const fs = require('fs'), mark = () => fs.writeFileSync('ran', '')", "bun")
        outcome = session.eval(code, "bun")
        assert (outcome.error and outcome.error.name, Path("ran").exists()) == (error, False)
