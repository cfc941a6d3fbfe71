"""Bash's jobs and commands have process groups of their own."""

from pathlib import Path

import pytest

import evalcell

# Each `sleep` holds the lock until it has ended.
PARENT = "flock lock sh -c 'echo >ready; sleep 600; :'"


@pytest.mark.parametrize("kill", ["kill %1", "kill -- -$(jobs -p)", "kill -- -$!"])
@pytest.mark.parametrize(
    "job", [PARENT, f"true | {PARENT}", f"timeout 600 {PARENT}", f"f() {{ {PARENT}; :; }}; shopt -s lastpipe; f"]
)
def test_a_job_ends_with_its_children(job, kill):
    with evalcell.Session() as session:
        session.eval(f"mkfifo ready; {job} & read <ready", "bash")
        assert session.eval(f"! flock -n lock true && {kill} && flock lock true", "bash").status == "ok"


@pytest.mark.parametrize(
    "code",
    [
        "sh -c 'kill -9 0'",
        "(kill -9 0)",
        "kill -9 0 | cat",
        "true | kill -9 0",
        "kill -9 0 & wait $!",
        "sh -c 'kill -9 0' setsid & wait $!",
        "shopt -s lastpipe; sh -c 'kill -9 0' | read",
        "trap : URG; trap - URG; sh -c 'kill -9 0'",
    ],
)
def test_what_signals_its_own_group_spares_the_shell_and_other_jobs(code):
    with evalcell.Session() as session:
        session.eval("sleep 600 & server=$!", "bash")
        assert session.eval(f"{code}; echo on", "bash").stdout == "on\n"
        assert session.eval("kill $server; wait $server; echo $?", "bash").stdout == "143\n"


def test_job_control_gives_a_job_a_group_that_other_programs_can_name():
    with evalcell.Session() as session:
        session.eval(f"set -m; mkfifo ready; {PARENT} & read <ready", "bash")
        assert session.eval("! flock -n lock true && env kill -- -$! && flock lock true", "bash").status == "ok"


@pytest.mark.parametrize(
    ("job", "kill"),
    [
        *((f"{PARENT} &", kill) for kill in ["kill 0", "kill -s term 0 $$", "kill -- -$$", "kill -15 -$$"]),
        *((job, "kill 0") for job in [f"({PARENT} &);", f"{PARENT} & disown;", f": <({PARENT});"]),
        (f"({PARENT} &); for i in {{1..4200}}; do (:); done;", "kill 0"),
    ],
)
def test_a_cell_that_signals_its_own_group_ends_its_processes_and_no_others(job, kill):
    # With the job's pipe, this `read` could return when the job closes it, before the daemon has left.
    daemon = "setsid sh -c 'echo >left; exec sleep 600' & daemon=$!; read <left"
    with evalcell.Session() as session:
        session.eval("mkfifo ready left log; sleep 600 & server=$!; exec 5> >(head -1 >log)", "bash")
        cell = session.eval(f"trap '{kill}' EXIT; {job} read <ready; {daemon}", "bash")
        assert (cell.state, session.eval("flock lock true", "bash").status) == ("kept", "ok")
        fates = session.eval("for p in $server $daemon; do kill -HUP $p; wait $p; echo $?; done", "bash")
        assert fates.stdout == "129\n129\n"
        assert session.eval("echo alive >&5; cat log", "bash").stdout == "alive\n"


@pytest.mark.parametrize("code", ["sleep 9 & wait", "while :; do :; done"])
def test_a_stop_lets_the_commands_of_the_exit_trap_run(code):
    with evalcell.Session(grace_ms=8000) as session:
        cell = session.eval(f"trap 'sleep .1; echo $?; kill $!' EXIT; {code}", "bash", timeout_ms=500)
        assert (cell.status, cell.stdout) == ("timeout", "0\n")


@pytest.mark.parametrize("job", ["(:) &", "true | true &", "coproc true;"])
def test_a_stop_in_a_wait_leaves_no_job_that_runs_for_ever(job):
    with evalcell.Session() as session:
        session.eval("sleep 600 &", "bash")
        for _ in range(20):
            assert session.eval(f"while :; do {job} wait $!; done", "bash", timeout_ms=30).state == "kept"
        assert session.eval("until (($(jobs -rp | wc -l) == 1)); do sleep .01; done", "bash").status == "ok"


def test_a_job_does_not_take_its_cells_input():
    with evalcell.Session() as session:
        assert session.eval("cat >taken & wait; cat", "bash", stdin="in\n").stdout == "in\n"


@pytest.mark.parametrize(
    "code",
    [
        "setsid sleep 60",
        "setsid sleep 60 | cat",
        "bash s.sh",
        "setsid sh -c 'trap \"\" TERM; sleep 60'",
        "trap 'while :; do :; done' EXIT; sleep 60",
        "trap 'setsid sleep 60' EXIT; sleep 60",
    ],
)
def test_a_stop_ends_a_command_that_has_left_the_session_and_spares_daemons(code):
    Path("s.sh").write_text("exec setsid sleep 60\n")
    daemon = "setsid sh -c 'echo >ready; exec sleep 60' & daemons+=($!); read <ready"
    with evalcell.Session() as session:
        session.eval(f"mkfifo ready; {daemon}", "bash")
        assert session.eval(f"{daemon}; {code}", "bash", timeout_ms=1000).state == "kept"
        fates = session.eval("for p in ${daemons[@]}; do kill -HUP -- -$p; wait $p; echo $?; done", "bash")
        assert fates.stdout == "129\n129\n"


def test_a_stop_in_a_wait_keeps_the_status_of_a_job_that_ends_with_it():
    with evalcell.Session() as session:
        session.eval("sleep 600 & server=$!", "bash")
        for step in range(80):
            session.eval(f"(sleep {0.026 + step / 10_000:.4f}; exit 7) & earlier=$!", "bash")
            session.eval("wait $server", "bash", timeout_ms=30)
            assert session.eval("wait $earlier; echo $?", "bash").stdout == "7\n"
