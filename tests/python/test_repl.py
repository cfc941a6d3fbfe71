"""`evalcell repl`, through a real pseudo-terminal."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pexpect


@contextmanager
def repl(program, *args, **variables):
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "XDG_STATE_HOME": os.getcwd(), "TMPDIR": os.getcwd()}
    with pexpect.spawn(program, ["repl", *args], env=env | variables, encoding="utf-8", timeout=60) as terminal:
        terminal.delaybeforesend = None

        def keys(text):
            """Types at the prompt, and gives what is printed before the next one."""
            terminal.send(text)
            # The editor turns bracketed paste off and on around each cell.
            terminal.expect_exact("\x1b[?2004l")
            terminal.expect_exact("\x1b[?2004h")
            return re.sub(r"\x1b\[\?\d+[hl]", "", terminal.before).replace("\r", "").strip()

        terminal.expect_exact("\x1b[?2004h")
        keys.terminal = terminal
        yield keys
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 0


def test_cells_run_when_they_are_complete_and_variables_cross_kernels(program):
    with repl(program) as keys:
        assert keys("const rows = [1,\r2].map(n =>\rn * 2); `a\r${/[(]/.source}`\r") == "'a\\n[(]'"
        keys(":copy rows python\r")
        keys(":lang python\r")
        assert keys("for n in rows:\r\tprint(n, end='')\r\r") == "24"
        assert keys("\x1b[200~def f():\n    a = 1\n\n    return a\nf()\x1b[201~\r") == "1"
        assert "rows: list = [2, 4]" in keys(":vars\r")
        keys(":reset\r")
        assert "NameError" in keys("rows\r")
        assert "not a command" in keys(":nonesuch\r")


def test_a_cell_can_be_undone_and_the_rest_exported(program):
    os.mkdir("work")
    with repl(program, "--lang", "python", "--history", "5", "--cwd", "work") as keys:
        keys("n = 1\r")
        keys("n = 2; open('made', 'w').close()\r")
        assert "made" in keys(":undo\r")
        keys(":redo\r")
        assert (keys("n\r"), os.listdir("work")) == ("2", ["made"])
        keys(":export job.py\r")
    assert "n = 2" in Path("work/job.py").read_text()


def test_tab_completes_names_and_attributes(program):
    with repl(program) as keys:
        for lang in ("js", "node", "bun"):
            keys(f":{lang}\r")
            keys("const seasons = {summer: 3}\r")
            assert keys("seas\t.sum\t\r") == "3"
        keys(":python\r")
        keys("import math as numbers\r")
        assert keys("numb\t.factor\t(3)\r") == "6"


def test_ctrl_c_keeps_the_state_and_history_lasts(program):
    with repl(program, "--lang", "python") as keys:
        keys("n = 41\r")
        keys.terminal.send("print('spin' + 'ning'); any(iter(lambda: 0, 1))\r")
        keys.terminal.expect_exact("spinning")
        keys.terminal.sendintr()
        keys.terminal.expect_exact("Cancelled")
        keys.terminal.expect_exact("\x1b[?2004h")
        assert keys("half typed\x03") == ""
        assert "SIGSEGV" in keys("n = 0; import ctypes; ctypes.string_at(0)\r")
        assert keys("n + 1\r") == "42"
    with repl(program) as keys:
        keys("n = 1\r")
        assert keys("\x1b[A\x1b[A\r") == "2"


def test_images_are_saved_and_colour_can_be_turned_off(program):
    for no_color in ("", "1"):
        with repl(program, NO_COLOR=no_color) as keys:
            path = keys("display(new Uint8Array([255, 216, 255]))\r").removeprefix("image: ")
            assert Path(path).read_bytes() == b"\xff\xd8\xff"
            assert ("\x1b[31m" in keys("nonesuch\r")) == (not no_color)


def test_piped_input_runs_to_its_end(program):
    text = "n = 2\nfor i in range(n):\n    print(i)"
    assert subprocess.check_output([program, "repl", "-l", "python"], input=text, text=True) == "0\n1\n"


def test_bash_completes_the_commands(program):
    script = (
        '. <("$0" completions bash); COMP_WORDS=(evalcell rep); COMP_CWORD=1; _evalcell evalcell rep; echo $COMPREPLY'
    )
    assert subprocess.check_output(["bash", "-c", script, program], text=True) == "repl\n"
