"""`evalcell run` on Quarto, MyST and jupytext files."""

import subprocess
from pathlib import Path

import jupytext
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_raw_cell

YES = "print('yes')"
NO = "print('no')"
HEADER = "# ---\n# jupyter:\n#   kernelspec:\n#     name: python3\n# ---\n"


def fence(info, *lines, mark="```"):
    return "\n".join([mark + info, *lines, mark, "\n"])


def run(program, name, text, *args):
    Path(name).write_text(text)
    return subprocess.run([program, "run", name, *args], capture_output=True, text=True, timeout=100)


FILES = {
    "eval.qmd": fence("{python}", "#| label: a: b", "#| eval: false # slow", NO) + fence("{python}", YES),
    "shown.qmd": "".join(fence(info, NO) for info in ("python", "{.python}", "{{python}}", "{mermaid}", "{=html}"))
    + fence("{r}", "#| eval: false", NO)
    + fence("{python, eval=FALSE}", NO)
    + "<details>\n"
    + fence("{python}", YES),
    "error.qmd": fence("{python}", "#| error: true", "1 / 0") + fence("{js}", "//| echo: false", "console.log('yes')"),
    "header.qmd": "---\ntitle: a: b\nexecute:\n  eval: false\n  error: true\n---\n"
    + fence("{python}", NO)
    + fence("{python}", "#| eval: true", YES, "1 / 0"),
    "tags.md": fence('python tags=["skip-execution"]', NO)
    + fence("python .noeval", NO)
    + fence('python active="md"', NO)
    + f"<!-- #raw -->\n{fence('python', NO)}<!-- #endraw -->\n"
    + fence('python {"tags": ["raises-exception"]}', YES, "1 / 0"),
    "myst.md": "---\nkernelspec:\n  name: python3\n---\n"
    + fence("python", NO)
    + fence("{code-cell} ipython3", "---", "tags:", "  - skip-execution", "---", NO)
    + fence("{code-cell}", ":tags: raises-exception, hide-input", "1 / 0")
    + fence("{code-cell}", YES, mark=":::"),
    "load.md": fence("{code-cell}", ":load: yes.py"),
    "include.qmd": "{{< include _part.qmd >}}\n",
    "paragraphs.py": HEADER
    + f"\n# %%capture\n{NO}\n\nif [\n0,\n\n1] == 0:\n    pass\n\n# Prose\n    pass\n\nelse:\n\n    {YES}\n",
    "tags.py": f'# %% tags=["skip-execution"]\n{NO}\n# %% active="md"\n{NO}\n# %% A title active="ipynb"\n# {YES}\n',
    "magics.py": HEADER
    + '# %%\ntext = """\n# %%\n# !echo no\n"""\n# # !echo no\nif \'# !\' in text:\n    # !echo yes\n',
    "comments.py": f"# %%\n# !echo no\n{YES}\n",
    "light.py": HEADER + f'# + tags=["skip-execution"]\n{NO}\n# -\n\n{YES}\n',
}


@pytest.mark.parametrize("name", FILES)
def test_the_cells_run_that_the_format_means(program, name):
    Path("yes.py").write_text(YES)
    Path("_part.qmd").write_text(fence("{python}", "{{< include yes.py >}}"))
    ran = run(program, name, FILES[name])
    assert (ran.returncode, ran.stdout.split()) == (0, ["yes"]), ran.stderr


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.qmd", fence("{python}", YES) + fence("{r}", "1"), "line 5"),
        ("a.qmd", fence("python", YES), "{python}"),
        ("a.qmd", fence("{python}", "#| eval: maybe", YES), "write true or false"),
        ("a.qmd", "---\nexecute: [\n---\n" + fence("{python}", YES), "YAML"),
        ("a.md", "---\nkernelspec:\n  name: ir\n---\n" + fence("{code-cell}", "1"), "`ir`"),
        ("a.qmd", "{{< include a.qmd >}}", "includes itself"),
        ("a.md", fence("{code-cell}", ":load: absent.py"), "absent.py"),
    ],
)
def test_a_cell_that_cannot_run_is_not_passed_over(program, name, text, said):
    ran = run(program, name, text)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert said in ran.stderr


@pytest.mark.parametrize("form", ["py:percent", "py:light", "py:hydrogen", "md", "md:myst"])
def test_what_jupytext_writes_runs_as_its_notebook_does(program, form):
    cells = [
        new_markdown_cell("Prose\n\n" + fence("python", NO).strip()),
        new_code_cell("x = !echo 1\n%env A=2\nprint(x)"),
        new_raw_cell(NO),
        new_code_cell(NO, metadata={"tags": ["skip-execution"]}),
        new_code_cell("1 / 0", metadata={"tags": ["raises-exception"]}),
        new_code_cell("print(3)", metadata={"tags": ["active-ipynb"]}),
        new_code_cell("%%capture\nprint('no')"),
        new_code_cell("print(5)"),
        new_code_cell("%%bash\necho 4"),
    ]
    kernel = {"name": "python3", "language": "python", "display_name": "Python"}
    notebook = new_notebook(cells=cells, metadata={"kernelspec": kernel})
    theirs = run(program, "a.ipynb", nbformat.writes(notebook))
    ours = run(program, "a." + form[:2], jupytext.writes(notebook, form))
    assert theirs.stdout.startswith("env: A=2\n['1']\n3\n")
    if form == "md":
        assert "bash block at line" in ours.stderr
        theirs.stdout = theirs.stdout.removesuffix("4\n")
    assert (ours.returncode, ours.stdout) == (0, theirs.stdout), ours.stderr


@pytest.mark.parametrize(
    ("name", "text", "args", "printed"),
    [
        ("a.md", fence("sh", "echo no") + fence("python", YES) + fence("bash", "echo no"), [], "yes\n"),
        ("a.md", fence("sh", "v=yes") + fence("bash", "echo $v"), ["--lang", "bash"], "yes\n"),
        (
            "a.md",
            "---\njupyter:\n  kernelspec: {name: bash, language: bash}\n---\n" + fence("bash", "echo 1"),
            [],
            "1\n",
        ),
        ("a.qmd", fence("bash", "echo no") + fence("{bash}", "echo yes"), [], "yes\n"),
        ("a.sh", "# %%\nv=yes\n# %%\necho $v\n", [], "yes\n"),
    ],
)
def test_a_shell_block_runs_only_if_asked_to(program, name, text, args, printed):
    ran = run(program, name, text, *args)
    assert (ran.returncode, ran.stdout) == (0, printed), ran.stderr


def test_a_quarto_project_can_have_its_files_run_in_its_root(program):
    Path("posts").mkdir()
    Path("_quarto.yml").write_text("project:\n  execute-dir: project\n")
    ran = run(program, "posts/a.qmd", fence("{python}", "import os; print(os.path.isdir('posts'))"))
    assert (ran.returncode, ran.stdout) == (0, "True\n"), ran.stderr


def test_a_files_own_project_key_need_not_be_yaml(program):
    ran = run(program, "a.md", "---\nproject: Apollo: part 2\n---\n" + fence("python", "print(1)"))
    assert (ran.returncode, ran.stdout) == (0, "1\n"), ran.stderr


def test_a_quarto_project_gives_its_settings_and_its_root(program):
    Path("posts").mkdir()
    Path("_quarto.yml").write_text("execute:\n  eval: false\n")
    Path("_setup.qmd").write_text(fence("{python}", "#| eval: true", YES))
    ran = run(program, "posts/a.qmd", "{{< include /_setup.qmd >}}\n\n" + fence("{python}", NO))
    assert (ran.returncode, ran.stdout) == (0, "yes\n"), ran.stderr


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("a.py", f"# %%\n{YES}; import sys; sys.exit(0)\n# %%\n{NO}\n", 0),
        ("a.sh", "echo yes; exit\n# %%\necho no\n", 0),
        ("a.sh", "set -e; echo yes\n# %%\ncd absent\necho no\n", 1),
        ("a.sh", "set -e; trap '[ $? != 7 ] || echo yes' EXIT; (exit 7); echo no\n", 1),
        ("a.sh", "trap '[ $? != 1 ] || echo yes' EXIT\n# %%\nfalse\n", 1),
        ("a.sh", "exec 3>&1 >/dev/null; trap 'echo no; echo yes >&3' EXIT\n# %%\necho no\n", 0),
        ("a.sh", "exec > >(sleep .2; tail -1); trap 'echo yes' EXIT; echo no\n", 0),
        ("a.sh", "trap 'echo yes' DEBUG; :\n", 0),
        ("a.sh", "trap 'echo yes; exit 0' EXIT\n# %%\nfalse\n", 0),
        ("a.sh", "trap 'echo yes' EXIT; false\n# %%\necho no\n", 1),
        ("a.sh", "ulimit -n 64\n# %%\necho yes\n", 0),
        ("a.sh", "trap 'echo yes; exit 3' EXIT\n", 1),
        ("a.sh", 'true\n# %%\n[[ $BASH_SOURCE == "$0" && -f $0 ]] && echo yes\n', 0),
        ("a.sh", "trap 'echo $word' EXIT; word=no\n# %%\nword=yes\n", 0),
    ],
)
def test_a_file_ends_where_its_interpreter_would_end_it(program, name, text, code):
    ran = run(program, name, text)
    assert (ran.returncode, ran.stdout) == (code, "yes\n"), ran.stderr


@pytest.mark.parametrize("own", ["$0", "${BASH_SOURCE[0]}"])
@pytest.mark.parametrize("verb", [["run"], ["eval", "-f"]])
def test_a_shell_script_finds_its_own_folder(program, verb, own):
    Path("my app").mkdir()
    Path("my app/a.sh").write_text(f'cd "$(dirname "{own}")"; pwd -P\n')
    ran = subprocess.run([program, *verb, "my app/a.sh"], capture_output=True, text=True, timeout=100)
    assert ran.stdout == f"{Path('my app').resolve()}\n", ran.stderr


def test_what_a_job_prints_between_cells_comes_whole_in_order_and_on_its_stream(program):
    job = "(until [ -f go ]; do sleep .01; done; seq 50000; echo warning >&2; touch done) &"
    wait = "open('go', 'w').close()\nwhile not os.path.exists('done'): time.sleep(0.01)"
    text = fence("{bash}", job) + fence("{python}", "import os, time", wait) + fence("{bash}", "echo last")
    ran = run(program, "a.qmd", text)
    assert (ran.stdout.split(), ran.stderr) == ([*map(str, range(1, 50001)), "last"], "warning\n")


@pytest.mark.parametrize(
    ("cells", "output"),
    [
        (
            [r"mkfifo a b; (printf '\xe2\x82'; echo >a; read <b; printf '\xac') & read <a", "echo >b; wait"],
            "\N{EURO SIGN}",
        ),
        ([r"printf 'a\xe2'"], "a\N{REPLACEMENT CHARACTER}"),
        (["seq 300000 &", *[":"] * 20, "wait"], "".join(f"{n}\n" for n in range(1, 300001))),
    ],
    ids=["split", "unfinished", "flood"],
)
def test_the_end_of_a_cell_does_not_break_a_jobs_output(program, cells, output):
    evaluated = subprocess.run([program, "eval", "--lang", "bash", *cells], capture_output=True, text=True, timeout=100)
    assert [evaluated.stdout, run(program, "a.sh", "\n# %%\n".join(cells)).stdout] == [output] * 2


def test_the_repl_shows_what_a_job_printed_after_its_kernels_last_cell(program):
    # More than a pipe holds follows the numbers, so the host has read them all by the time `done` exists.
    job = "(until [ -f go ]; do sleep .01; done; seq 50000; yes | head -c 2000000; touch done; sleep 600) &"
    wait = "import os; os.system('touch go; until [ -f done ]; do sleep .01; done');"
    typed = f"{job}\n:python\n{wait}\n"
    ran = subprocess.run([program, "repl", "--lang", "bash"], input=typed, capture_output=True, text=True, timeout=100)
    assert (ran.returncode, ran.stdout.split()[:50000]) == (0, [*map(str, range(1, 50001))])
