"""A Bash cell does what the same text does as a script, and leaves its shell whole."""

import random
import shlex
import subprocess
from pathlib import Path

import pytest

import evalcell


def test_bashs_tools_work_in_a_temporary_folder_with_a_space(monkeypatch):
    Path("my tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("my tmp").resolve()))
    with evalcell.Session() as session:
        assert session.eval("tools list", "bash").stdout == "[]\n"
    assert [path.name for path in Path().iterdir()] == ["my tmp"]


def test_a_cancel_as_a_bash_cell_begins_keeps_the_shell():
    rng = random.Random(0)
    with evalcell.Session() as session:
        for _ in range(300):
            code = rng.choice(["while read l; do echo $l; done < <(yes)", "sleep 9"])
            session.eval("/bin/true", "bash")
            assert session.eval(code, "bash", timeout_ms=1).state == "kept"


@pytest.mark.parametrize(
    "code",
    [
        "set -e; cleanup() { echo c; exit; }; trap cleanup EXIT; false",
        "trap 'echo x; exit' EXIT; false",
        "set -e; trap 'false; echo no' EXIT; true",
        'f() { exit 3; }; bash -c "$(declare -f); f; echo no"; echo $?',
        'main() { echo ran; }; if [[ "${BASH_SOURCE[0]}" == "$0" ]]; then main; fi',
        'cd "$(dirname "$0")"; pwd',
        "main() { echo ran; return 0; }; (return 0 2>/dev/null) || main",
        "set -euo pipefail; (return 2>/dev/null) && sourced=1 || sourced=0; echo $sourced",
        "$(return >/dev/null 2>&1); echo $?",
        "return 0 2>/dev/null; echo on",
        "f() { false; return; }; return 1 2>/dev/null || f; echo $?; export -f f; bash -c 'f; echo $?'",
        "echo '(return 0 2>/dev/null) && echo sourced' > b.sh; . ./b.sh; bash b.sh; cat b.sh",
        "f() { return 3; }; declare -f f",
        "break; echo a; continue; for i in 1 2; do break 2; done; echo b",
        "set -e; trap 'false; echo no' EXIT; exit 0",
        "set -eu; main() { local t=x; trap 'echo $t' EXIT; echo done; }; main",
        "set -eu; trap 'echo $none' EXIT; exit 0",
        "trap 'echo \"$1 $# $?\"' EXIT; f() { false; exit; }; f 'x y' z",
        "set -eu; trap 'echo $# $?' EXIT; f() { exit 3; }; f",
        "set -e; f() { trap 'echo $1' EXIT; false; }; f x",
        "set -e; trap 'echo $BASH_COMMAND' EXIT; ls /none 2>/dev/null",
        "trap 'echo bye' EXIT; f() { exit 0; }; f >/dev/null",
        'sourced() { [ "${FUNCNAME[1]}" = source ]; }; sourced && echo sourced || echo main; false',
        "builtin return 0 2>/dev/null; echo $?",
        "return 0 2>&- || echo main",
        "IFS=e; trap 'echo $1' EXIT; die() { exit 3; }; export -f die; bash -c 'die; echo no'; echo $?; die 'a e' ''",
        "set -eu; trap 'echo $#' EXIT; die() { exit; }; die",
        'set -euo pipefail; f() { [ -n "${t-}" ] || return; echo no; }; trap f EXIT; echo body',
        "f() { true; return; }; g() { false; return $?; }; trap 'f; echo $?; g; echo $?' EXIT; f; exit 4",
        "shopt -s expand_aliases\nalias ls='echo mine'\nls -d /\nset -e\nfalse\necho no",
        "shopt -s expand_aliases\nalias hi='echo hello'\nhi\nfalse && true",
        "set -e; f() { local t=inner; trap 'echo $t $?' EXIT; false; }; t=outer; f",
        "set -e; trap 'echo $?; false; echo no' EXIT; (exit 4)",
        "trap 'echo err $?' ERR; f() { false; true; }; f; g() { false; return 3; }; g; (false; true); (exit 4); :",
        "trap 'echo err' ERR; x=$(false; echo y); echo $x; { false; true; } | cat",
        "set -E; trap 'echo err' ERR; f() { false; true; }; f; x=$(false; echo y); echo $x",
        "trap 'echo err' ERR; set -o errtrace; f() { false; true; }; f",
        "set +E; set -e; f() { false; echo no; }; : word; echo $_; f; echo no",
        "set -E; trap 'echo $? $BASH_COMMAND' ERR; f() { false; :; }; f; set +o errtrace; f; (exit 2); set -E; f",
        "set -e; trap 'echo err' ERR; f() { false; echo no; }; f",
        "set -eEu; trap 'echo err $?' ERR; f() { (exit 3); echo no; }; f",
        "g() { false; true; }; f() { trap 'echo err' ERR; false; g; }; f; false; g",
        "trap 'echo outer' ERR; f() { trap 'echo own' ERR; false; trap - ERR; false; :; }; f; false; trap - ERR; false",
        "(trap 'echo err' ERR; false; f() { false; true; }; f); false; true",
        "trap 'echo ${PIPESTATUS[@]} $BASH_COMMAND' ERR; true | (exit 3)",
        "echo 'false; true' > b.sh; trap 'echo err' ERR; . ./b.sh; f() { false; true; }; f",
        "trap 'echo err' ERR; d=.; echo 'f() { false; true; }' > b.sh; source $d/b.sh; f",
        "trap 'echo err' ERR; d=.; printf 'set -%su\\nf() { false; true; }' E > b.sh; source $d/b.sh; f",
        "trap 'echo err' ERR; cat > b.sh <<'END'\nset -Eeu\nEND\nbash b.sh; f() { false; true; }; f",
        "trap -p; trap \"echo 'a & b'\" ERR; trap 'echo c' USR1; trap; old=$(trap -p ERR); trap - ERR; trap -p ERR\n"
        'eval "$old"; trap -p ERR; false; trap -p NONE',
        "printf 'set -%s' E > b.sh; source b.sh; trap 'echo err' ERR; f() { false; true; }; f",
        "set -e; f() { local t=here; trap 'echo $t; false || echo on; false; echo no' EXIT; exit 0; }; f",
        "o=-E; set $o; trap 'echo err' ERR; f() { false; true; }; f",
        "o=-e; trap 'echo err' ERR; f() { false; true; }; set $o; set +e; f; set -e; f; echo no",
        "set -- -n; set -e # -n\necho $1; set . -name x; echo $2",
        "shopt -s lastpipe; echo a | read x; echo $x; shopt -u lastpipe; echo b | read x; echo $x",
        "set -e; shopt -s lastpipe; seq 3 | while read l; do n=$((n+l)); done; echo $n; echo | false; echo no",
        "trap 'echo err' ERR; shopt -q nullglob; set -E; shopt -q nullglob; shopt -p nullglob; :",
        "trap 'echo bye' EXIT; die() { kill $$; }; x=$(die); echo no",
        "trap 'echo term' TERM; kill $$; trap - TERM; trap -p; kill $$; echo no",
        "trap '' TERM; kill $$; trap -p",
        "(exit 3) & sleep .2; wait -n; echo $?; wait -n; echo $?",
        "set -eu; for i in 1 2 3; do true & done; sleep .2; for i in 1 2 3; do wait -n; done; echo all; wait -n",
        "f() { (exit 1) & (exit 2) & sleep .2; wait -n; a=$?; wait -n; echo $((a + $?)); }; f; (f); f | cat",
        "echo | (exit 4) & a=$!; sleep .2; sleep 9 & wait -n -p id; echo $? $((id - a)); kill $!",
        "(exit 1) & a=$!; (exit 2) & sleep .2; wait $a; wait -n; echo $?; sleep .5 & wait; wait -n; echo $?",
        "(exit 5) & (exit 6) & sleep .2; for p in $(jobs -p); do wait $p; echo $?; done",
        "(exit 3) & sleep .2; (exit 4) & sleep .2; wait %2; echo $?; wait %1; echo $?",
        "f() { (exit 3) & sleep .2; wait %1; echo $?; }; (f); echo $(f); f",
        "sleep 9 & kill %1; sleep .2; (exit 4) & sleep .2; wait %1; echo $?",
        "sleep 1 >&- 2>&- & disown; (exit 4) & sleep .2; wait %1; echo $?",
        "f() { trap 'echo ret' RETURN; (exit 3) & sleep .2; wait -n; echo $?; }; f",
        "f() { local id; true & sleep .2; wait -n -p id; echo $((id - $!)); }; f; echo ${id-none}",
        "f() { trap 'echo ret' RETURN; g; }; g() { :; }; true & wait -n; f; g",
        "sleep 9 & jobs -p | wc -l; kill $!; wait -n 2>/dev/null; : word; echo $_",
        "(exec none; echo no); echo $?; echo | exec none; echo $?; exec 3</none; echo on; exec none; echo no",
        "trap 'echo bye $?' EXIT; trap 'echo err' ERR; exec none || echo no; echo no",
        "trap 'echo err' ERR; A=1 exec none; echo no",
        "if ! exec none; then echo no; fi",
        "! exec none",
        "exec 3>&1 &&",
        "f() { A=1 B='x' command exec /etc/passwd; echo no; }; f || (echo no)",
        "d() { return 127; }; A=1 d exec x || echo on; exec $none || echo no; d; exec none & echo on; wait",
        "shopt -s execfail; exec none || echo on; exec none; echo $?; shopt -u execfail; shopt execfail; exec none; :",
        "f() { o=-E; set $o; }; f; trap 'echo err' ERR; g() { false; true; }; g",
        "f() { set \"$@\" 2>&1; }; f -E -u; trap 'echo err' ERR; g() { false; true; }; g; echo $none",
        "echo 'set -E' > f; d=.; . $d/f; trap 'echo err' ERR; g() { false; true; }; g",
        "o=-T; set $o; trap 'echo ret' RETURN; f() { :; }; f",
        "set $(echo a -n); echo $2; l='a -n b'; set $l; echo $#; i=0; a=(p q); set ${a[i++]}; echo $1 $i",
        "printf ': ${none:?}\\necho no' > f; trap 'echo bye $?' EXIT; trap 'echo err' ERR; source ./f; echo no",
        "printf 'f() { echo $(date) $none; }\\nf\\necho no' > f; set -u; source ./f || echo no; echo no",
        *(
            f"set -u; a=(1) i=3 e=; eval {shlex.quote(command)}$'\\necho no'; echo no"
            for command in [": $1", "[[ $none ]]", "x=${#none}", ": ${a[$i]}", ": ${e:?}", "printf '$a' $none"]
        ),
        "set -u; eval :; false || awk '{print $1}' /dev/null | sort; [[ -v x && $x ]] || (: $x) 2>&- || echo ${x-$#}",
        "set -u; eval :; f() { local a=1; [[ $a == $1 ]]; }; f 2 || b=$(i=1; [ $i = 2 ]) || [ ${m[0]-} ] || echo on",
        *(
            f"set -u; eval :; declare -A m=([k]=v); g() {{ :; }}; f() {{ {command} || echo on; }}; f k b; echo end"
            for command in [
                'false || g "$2"',
                'false || g "${2:?}"',
                '(trap "g; echo bye" EXIT; grep -q "$1" /dev/null)',
                "[ ${m[$1]} = w ]",
                "false | cat; [ ${PIPESTATUS[1]} = 1 ]",
                'false ${P:+-e "${P}" -e "${P}s"} $$_a ${V:=1} $V',
                "H=h U=$H/x false",
                "false -F'\\' '$3' \\$4",
                "false $(echo a) ${P:+$(echo b) $P}",
                "[[ $(echo) && $(echo) == $none ]]",
                "false 'a' <<'END'\n$none\nEND\nfalse",
            ]
        ),
        "printf 'f() { : ${1:?}; }\\nf a\\nf\\necho no' > f; source ./f; echo no",
        "echo 'pool() { (exit 3) & sleep .2; wait -n; echo $?; }' > f; d=.; source $d/f; pool",
        "o=$(set +o; shopt -po); eval \"$o\"; g() { false; :; }; f() { trap 'echo ret' RETURN ERR; g; echo a; }; f",
        "eval $(:); g() { :; }; f() { local -; trap 'echo ret' RETURN; g; echo a; }; f; f",
        "eval $(:); exec 3>f; (none) || echo on",
        "exec 2>&1; trap 'echo stop >&2; exit 1' TERM; (sleep .1; kill $$; sleep 1) 2>&- & wait -n",
        'set -e; x=1; set "$x = 2" c; echo $1; set "$x $(echo a b)" c; echo $1; RANDOM=1; set $RANDOM; echo $1',
        "set -aeu; readonly IFS=$'\\n'; (exit 3) & sleep .2; wait -n || echo $?; env | grep ^_evalcell",
        "trap 'echo $BASH_COMMAND' EXIT; exit 3",
        "eval $(:); f() { set +e; }; g() { set $(echo a); }; f -n; g -n; echo on",
        "echo 'a; set -n to try'; if false; then set -n; fi; bash -c 'set -n; echo no'; set - -n; echo $# # (set -n)",
        "(set -n; echo no); echo on",
        "set -u; eval :; RANDOM=42; echo $RANDOM; k=a.b; echo ${z:+${z}=${m[$k]}}",
        f"set -u; eval :; long_name=1; false {'a' * 988} $long_name || echo on",
        "set -u; eval :; a=(1 2 3) i=0 e=i++; echo ${a[$e]} $i; set ${a[--i]}; echo $i",
        "trap : USR1; (sleep .1; kill -USR1 $$; sleep .3; exit 3) & wait $!; sleep .6; wait -n; echo $?",
        "set -u; :>f; p='$(echo >>f)' a=(0 1) i=1; set ${a[i--]} ${p@P}; : ${p@P} ${a[$1]} ${a[i]}; echo $i; wc -l <f",
        "set -e; set +E; (f() { false; echo no; }; f); echo no",
        "eval $(:); set -e; f() { false; echo no; }; (f); echo no",
        "eval $(:); trap; : word; echo $_; false | true; echo ${PIPESTATUS[@]}; false; exit",
        "eval $(:); f() { trap 'echo ret; trap - RETURN' RETURN; g; }; g() { echo g; }; f; g",
        "echo A=1 > e; d=.; set -a; source $d/e; set +a; env | grep -e ^A= -e ^_evalcell",
        "trap 'echo \"+ $BASH_COMMAND\"' DEBUG; f() { echo in; }; f; false; echo $?",
        "printf 'for x in $none; do :; done\\ntrue' > f; exec 2>&1 >/dev/null; set -eu; source f; echo no",
        *(
            f"set -u; echo {shlex.quote(line)} > f; echo true >> f; source f 2>/dev/null; echo no"
            for line in ["for x in ${none:?}; do :; done", ": <<END\n$none\nEND", ": 'a' $none 'b'", "[[ a && $none ]]"]
        ),
        "trap : DEBUG; exec none || echo no",
        "trap : DEBUG; set -n; echo no",
        'c="ex""ec none || echo no"; eval "$c"',
        "set -o pipefail; (exit 3) | true & p=$!; sleep .2; wait $p; echo $?",
        "echo $((1 / 0)); echo no\necho on",
        "trap 'exit 0' EXIT; kill $$; echo no",
        "setsid false && echo no; f() { env setsid sh -c 'sleep .2; exit 3' & wait $!; }; f; echo $?",
        "(setsid false); echo $?; setsid sleep 9 & sleep .2; kill -- -$!; wait $! 2>/dev/null; echo $?",
        "run() { \"$@\"; }; run setsid sh -c 'exit 3'; echo $?\nS=setsid; $S false || echo failed",
        "set -m; which setsid >/dev/null; command -v setsid >/dev/null; (sleep 9) & kill -- -$!; echo $?",
        *(
            f"echo 'exec setsid sh -c \"exit 3\"' > s.sh; {command}; echo ${{PIPESTATUS[@]}}"
            for command in ["bash s.sh", "bash s.sh | bash s.sh", "(. ./s.sh)", "x=$(bash s.sh)", "bash -c 'bash s.sh'"]
        ),
        "sh -c 'setsid sh -c \"exit 3\"' & wait $!; echo $?; setsid sleep 9 | sleep 9 & kill %%; wait $!; echo $?",
        "sleep 9 & kill $!; wait $!; echo $?; set -m; sleep 9 & kill $!; wait $!; echo $?",
        "start() { \"$@\" & }; start setsid sh -c 'exit 3'; wait $!; echo $?",
        "echo 'exec setsid sh -c \"exit 3\"' > s.sh; bash s.sh & wait $!; echo $?",
        "printf 'import os; os.set%s()' sid > d.py; python3 d.py & wait $!; echo $?",
        "sleep 9 & kill -l 143; kill -L 0; echo $(kill -l 9); kill -0 0; kill -s 0 0; kill; kill -s; kill $!",
        "trap 'true; exit' USR1; (kill -USR1 $$; exit 3); echo no",
        "true &\nsleep .3\nkill %1; echo $?",
        "sh -c 'kill -INT $$'; echo $?; (kill -INT $BASHPID); echo $?",
        "(sleep .2; kill -STOP $BASHPID; exit 3) & p=$!; (sleep .6; kill -CONT $p) & wait $p; echo $?",
        "sh -c '(sleep .2; kill -CONT $$) & kill -STOP $$; exit 3'; echo $?",
        "trap 'n=$((n + 1))' CHLD; /bin/true; /bin/true; echo $n",
        "true | { sleep 9 & kill %%; wait $!; echo $?; } & wait",
        "printf %s a \\",
        "trap 'echo int; trap - INT; kill -INT $$' INT; kill -INT $$; echo no",
        "f() { return 3 | cat; echo ${PIPESTATUS[@]}; }; f; echo $none | cat; set -u; echo $none | cat; echo on",
        "printf 'echo ran; exit 3' > f; chmod +x f; ./f; echo $? $LINENO\necho $LINENO $- ${PS1-none}",
        "alias ls='echo mine'\nls -d /",
        "set -e; trap 'last=$now; now=$BASH_COMMAND' DEBUG; trap 'echo $last $?' EXIT; echo a; false; echo no",
    ],
)
def test_a_bash_cell_does_what_a_script_does(code):
    Path("a.sh").write_text(code)
    script = subprocess.run(["bash", "a.sh"], capture_output=True, text=True, timeout=60)
    with evalcell.Session() as session:
        cell = session.eval(code, "bash")
        assert (cell.stdout, cell.status == "ok", cell.state) == (script.stdout, script.returncode == 0, "kept")


@pytest.mark.parametrize("word", ["return", "\\return", "'return'", "${none-return}"])
def test_a_return_outside_a_function_stops_its_cell_with_an_error(word):
    with evalcell.Session() as session:
        cell = session.eval(f"echo a; [[ -f none ]] || {word} 0; echo b", "bash")
        assert (cell.status, cell.stdout, cell.state) == ("error", "a\n", "kept")
        assert "Use `exit'" in cell.stderr


@pytest.mark.parametrize(
    "code",
    [
        "set -n",
        "dry() { set -vn; }; dry",
        "set -o noexec",
        "o=-n; set $o",
        "o=noexec; set -e -o $o",
        "set $(printf -- -n)",
        "earlier -n -e",
        "source outer.sh",
        "d=.; . $d/dry.sh",
    ],
)
def test_a_cell_that_turns_off_the_running_of_commands_runs_no_more(code):
    Path("dry.sh").write_text("set -n\n")
    Path("outer.sh").write_text("if true; then\n  . ./dry.sh\nfi\n")
    with evalcell.Session() as session:
        session.eval('inner() { set "$@"; }; earlier() { inner "$@"; }', "bash")
        cell = session.eval(f"{code}; touch made", "bash")
        assert (cell.state, Path("made").exists()) == ("kept", False)
        assert session.eval("echo on", "bash").stdout == "on\n"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("source lib.sh", "start || echo no; echo no"),
        ("source lib.sh", "strict; trap 'echo err' ERR; g() { false; true; }; g"),
        ("source lib.sh; f() { trap 'echo ret' RETURN; }; f", "pool"),
        ("sleep .1 | (cat; exit 3) &", "sleep .4; wait %1; echo $?"),
        ("set -a", "source lib.sh; pool; env | grep -e ^_evalcell -e ^BASH_FUNC_wait; :"),
        ("(sleep .1; exit 3) &", "sleep .4; wait -n; echo $?"),
    ],
)
def test_a_cell_and_what_an_earlier_one_left_do_what_one_script_does(first, second):
    Path("lib.sh").write_text("""
start() { exec none; }
strict() { set -E; }
pool() { (exit 3) & sleep .2; wait -n; echo $?; }
""")
    Path("a.sh").write_text(f"{first}\n{second}")
    script = subprocess.run(["bash", "a.sh"], capture_output=True, text=True, timeout=60)
    with evalcell.Session() as session:
        cells = [session.eval(code, "bash") for code in [first, second]]
        assert (cells[0].stdout + cells[1].stdout, cells[1].status == "ok") == (script.stdout, script.returncode == 0)


def test_a_cell_uses_its_own_aliases_once_an_earlier_one_has_asked_for_them():
    with evalcell.Session() as session:
        session.eval("shopt -s expand_aliases", "bash")
        assert session.eval("alias ls='echo mine'\nls -d /\nunalias ls\nls -d /", "bash").stdout == "mine -d /\n/\n"


def test_a_shell_keeps_its_status_over_many_cells():
    with evalcell.Session() as session:
        said = [session.eval(f"echo $?; (exit {n + 1})", "bash").stdout for n in range(100)]
        assert said == [f"{n}\n" for n in range(100)]


def test_the_driver_leaves_no_trace_in_what_describes_the_last_command():
    with evalcell.Session() as session:
        assert session.eval('echo "$_ ${PIPESTATUS[*]}"; set -e; (exit 2) | (exit 3)', "bash").stdout == "bash 0\n"
        assert session.eval('echo "${PIPESTATUS[*]}"', "bash").stdout == "2 3\n"


def test_bash_runs_an_exit_trap_that_the_builtin_set():
    with evalcell.Session() as session:
        assert session.eval("builtin trap 'echo bye' EXIT; echo hi", "bash").stdout == "hi\nbye\n"
        assert session.eval("trap 'echo bye' EXIT; command trap - EXIT", "bash").stdout == ""
        assert session.eval("unset -f $(compgen -A function) 2>/dev/null; x=1", "bash").state == "kept"
        assert session.eval("echo $x", "bash").stdout == "1\n"


def test_a_cell_that_is_run_again_ends_at_the_same_unset_variable():
    Path("f").write_text(": ${none:?}\necho no\n")
    with evalcell.Session() as session:
        cells = [session.eval("source f; echo no", "bash") for _ in range(2)]
        assert [(cell.status, cell.stdout) for cell in cells] == [("error", "")] * 2
