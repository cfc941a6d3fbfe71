"""However a Bash cell ends, the next one has a whole shell."""

import random
import shlex
import subprocess
import threading
from pathlib import Path

import pytest

import evalcell

STEPS = [
    *["echo $? $# $1", 'echo "$v $l"', "v=1", "false", "false | true", "(exit 2)", "true & wait $!", "cat <(echo a)"],
    *["set -e", "set +e", "set -u", "set -E", "set -o pipefail", "set -t", "shift 1 2", "break"],
    *["echo $none", "x=$none", "A=$none true", ": ${none:?}", "for x in $none; do :; done", "echo $none | cat"],
    *["exit 0", "exit 3", "builtin exit 2", "exec none", "exec /etc/passwd", "echo $((1 / 0))", "eval if"],
    *["trap 'echo bye $? $l $1' EXIT", "trap 'exit 7' EXIT", "trap 'echo $none; echo z' EXIT", "trap 'echo err' ERR"],
]
PROBE = """
set +u; trap - ERR
echo $# ${#BASH_SOURCE[@]} ${l-none} ${T-none} $(trap -p EXIT)
local z 2>/dev/null || return 2>/dev/null || echo outside
probe() { set -- 'a b' c; printf '<%s>' $* "${FUNCNAME[@]}"; }; probe
trap 'echo bye' EXIT; set -e; false; echo no
"""
WHOLE = "0 1 none none\noutside\n<a><b><c><probe><main>bye\n"


def nested(rng, depth):
    """Steps inside functions, sourced files, `eval` and the like."""
    if depth == 0:
        return rng.choice(STEPS)
    one, two, name = nested(rng, depth - 1), nested(rng, rng.randrange(depth)), f"f{rng.randrange(10**6)}"
    lines = shlex.quote(f"{one}\n{two}")
    return rng.choice(
        [
            f"{{ {one}; }} || {{ {two}; }}",
            f"{name}() {{ local l={name}; {one}; {two}; }}; {name} p q",
            f"{name}() {{ local l={name}; {one}; {two}; }}; T=1 {name} p 2>/dev/null",
            f"T=1 eval {lines}",
            f"echo {lines} >{name}; source ./{name} r",
            f"while read z; do {one}; done <<<x",
            f"({one}; {two})",
        ]
    )


def test_a_generated_cell_ends_as_its_script_does_and_leaves_nothing_behind():
    with evalcell.Session() as session:
        for seed in range(200):
            rng = random.Random(seed)
            code = "\n".join(nested(rng, rng.randrange(4)) for _ in range(4))
            Path("a.sh").write_text(code)
            script = subprocess.run(["bash", "a.sh"], capture_output=True, text=True, timeout=60)
            cell = session.eval(code, "bash")
            assert (cell.stdout, cell.status == "ok") == (script.stdout, script.returncode == 0), code
            assert (cell.state, session.eval(PROBE, "bash").stdout) == ("kept", WHOLE), code
            session.reset("bash")


def test_a_cell_that_is_stopped_at_any_moment_runs_no_more():
    waits = ["sleep 9", "sleep 9 & wait $!", "read <>pipe", "while read m; do :; done < <(yes)", 'touch "no$(sleep 9)"']
    steps = [":", "/bin/true", "x=$(echo)", ": | cat", "trap : USR1", "eval 'g() { :; }; g'", "kill -USR2 $$"]
    rng = random.Random(0)
    with evalcell.Session() as session:
        session.eval("mkfifo pipe; trap : USR2", "bash")
        for _ in range(300):
            start = rng.choice(["", "trap 'touch no' INT", "trap : DEBUG", "shopt -s lastpipe"])
            body = rng.choice([*waits, *(f"while :; do {step}; done" for step in steps)])
            code = f"{start}\nf() {{ local l=1; {body}; touch no; }}; T=1 f p\ntouch no"
            cell = session.eval(code, "bash", timeout_ms=rng.choice([1, 2, 5, 10]))
            session.eval("trap - INT DEBUG; shopt -u lastpipe", "bash")
            assert (cell.status, cell.state, Path("no").exists()) == ("timeout", "kept", False), code
            assert session.eval(PROBE, "bash").stdout == WHOLE, code


@pytest.mark.parametrize("body", ["sleep 9", "while :; do :; done", "x=$(sleep 9)"])
def test_the_exit_trap_of_a_stopped_cell_has_its_functions_variables(body):
    with evalcell.Session() as session:
        session.eval("dir=results", "bash")
        code = f"f() {{ local dir=scratch; trap 'echo $dir' EXIT INT; {body}; }}; f"
        cell = session.eval(code, "bash", timeout_ms=1000)
        assert (cell.status, cell.stdout) == ("timeout", "scratch\n")


@pytest.mark.parametrize(
    "call", ["f", "eval f", "echo f >a.sh; source ./a.sh", "trap f EXIT", "T=1 eval 'g() { f; }; g'"]
)
@pytest.mark.parametrize(
    "end", ["false", "exit 3", "trap : EXIT; exit 3", ": $none", "while :; do IFS=: LC_ALL=C :; done"]
)
def test_what_a_function_changed_for_itself_ends_with_it(call, end):
    Path("bin").mkdir()
    Path("bin/env").symlink_to("/bin/false")
    own = "local -x IFS=, PATH=$PWD/bin:$PATH LC_ALL=C OPTIND=1 OWN=1; local -; set -f; getopts ab o -ab; env || :"
    probe = "x='a b,é'; printf '[%s]' $x ${#x} bi*; getopts ab o -ab; echo $o\n"
    probe += "env >&8; grep ^OWN= kept; : | v=last; echo $v; test -s kept && flock -n lock true"
    with evalcell.Session(env={"LC_ALL": "C.UTF-8"}) as session:
        session.eval("trap 'echo err' ERR; exec 8>kept", "bash")
        code = f"shopt -s lastpipe; set -eu; f() {{ {own}; {{ flock 200; {end}; }} 8>other 200>lock; }}; {call}"
        assert session.eval(code, "bash", timeout_ms=1000 if "while" in end else 0).status != "ok"
        after = session.eval(probe, "bash")
        assert (after.status, after.stdout, after.stderr) == ("ok", "[a][b,é][5][bin]a\nerr\nlast\n", "")


def test_too_deep_a_recursion_leaves_its_functions():
    with evalcell.Session() as session:
        assert session.eval("FUNCNEST=5; f() { local l=1; f; }; f", "bash").status == "error"
        assert session.eval(PROBE, "bash").stdout == WHOLE


def test_a_descriptor_comes_back_though_a_function_had_opened_its_file_again():
    with evalcell.Session() as session:
        session.eval("seq 3 >a; exec 3<a; read -u3", "bash")
        session.eval("set -e; f() { false; }; eval 'f 3<a'", "bash")
        assert session.eval("cat <&3", "bash").stdout == "2\n3\n"


def test_a_write_to_a_closed_pipe_ends_only_the_cell():
    with evalcell.Session() as session:
        cell = session.eval("v=1; while :; do echo a; done > >(true); echo no", "bash")
        assert (cell.error.message, cell.stdout) == ("the cell ended with status 141", "")
        assert session.eval("echo $v; yes | head -1", "bash").stdout == "1\ny\n"


def test_an_exit_trap_that_never_ends_does_not_cost_the_shell():
    with evalcell.Session() as session:
        for last in [":", "sleep 9"]:
            cell = session.eval(f"v=1; trap 'while :; do :; done' EXIT; {last}", "bash", timeout_ms=200)
            assert (cell.status, session.eval("echo $v", "bash").stdout) == ("timeout", "1\n")


def test_a_stopped_cell_does_not_hear_that_its_tool_call_failed():
    def nap() -> None:
        stop.wait(60)

    stop = threading.Event()
    with evalcell.Session(tools=[nap], deadline_ms=200) as session:
        cells = [session.eval("tools nap || : >no", "bash") for _ in range(5)]
        stop.set()
    assert ({cell.status for cell in cells}, Path("no").exists()) == ({"timeout"}, False)
