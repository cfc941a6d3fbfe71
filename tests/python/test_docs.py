"""The manual's examples, run as a user would paste them, and its links."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ALL_PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
WRITTEN = {
    str(page.relative_to(ROOT / "docs").with_suffix("")): page.read_text()
    for page in (ROOT / "docs").rglob("*.md")
    if not page.read_text().startswith("<!-- generated")
}
MAX_WORDS = 21_000

# For each example of a page in turn: the end of what it prints, as a pattern, and its exit code if that is not 0.
RESULTS = {
    "guides/agent": [r"42\n\[ok\]"],
    "guides/frameworks": [r"\[1, 2, 3\]", "42.*", "", "", "Lima", "Lima"],
    "guides/python": ["0\n1\n2\n3", r"Oslo +3\.0"],
    "guides/serve": ['"json":42.*'],
    "guides/state": [r"\[1, 2, 3\]\nnote: .*"],
    "guides/training": ["1\n2\n3\n4"],
    "guides/troubleshooting": ["python.*andbox.*"],
    "reference/bash": ["/tmp 42", "42"],
    "reference/cells": [r"\[1, 2, 3\]\n\[ 1, 2, 3 \]", "'done'"],
    "reference/cli": [r'\[1, 2, 3\]\n.*"json":42.*', r"\[1, 2, 3\]\n.*work.*"],
    "reference/commands": [r"\['a', 'b'\] b'a\\nb\\n'", r"\(Pdb\) 42.*"],
    "reference/display": [r"\.png.*"],
    "reference/failures": [("42", 124), (r"shape: \(2, 2\).*", 3)],
    "reference/gateway": [r"servers\.json.*"],
    "reference/history": [r"\['notes.txt'\]\n\(\[1, 2\], 'hello'\)", r"\['clean.txt'\]"],
    "reference/http": [r'"stdout":"42\\n".*'],
    "reference/modules": ["19\n21"],
    "reference/notebooks": [r"\[1, 2, 3\]"],
    "reference/outcomes": [r'"json":\[1, ?2\].*'],
    "reference/platforms": [r"\b0 failed.*"],
    "reference/resume": [r"\[1, 2, 3\]\nnote: .*: rows\. They were saved .* ago\.", r"\Aordered tea\nordered jam"],
    "reference/security": [("5\n.*PermissionError.*", 1), r"\[\]"],
    "reference/state": ["42", r"\A"],
    "reference/tools": ["750"],
}
# The examples that have this text need more than this test has, and are run by that file.
ELSEWHERE = {
    "MCPServerStdio": "tests/python/test_backends.py",
    "evalcell.ray": "tests/python/test_ray.py",
    "%pip install": "tests/python/test_package.py",
    "pip install . ": "tests/python/test_package.py",
    "evalcell login": "tests/python/test_login.py",
    "jupyter:ir": "scripts/matrix",
    "scripts/bench": "scripts/bench",
}
# By the text that names a real model in an example: the code that makes a scripted one, and what replaces the text.
MODELS = {
    'Agent("openai:gpt-5"': (
        """from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
def answer(messages, info):
    call = ToolCallPart("eval", {"code": "6 * 7"})
    return ModelResponse([TextPart(str(messages[-1].parts[0].content)) if messages[1:] else call])
""",
        "Agent(FunctionModel(answer)",
    ),
    'create_deep_agent("openai:gpt-5"': (
        """from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
class Chat(GenericFakeChatModel):
    def bind_tools(self, tools, **_): return self
call = AIMessage("", tool_calls=[{"name": "eval", "args": {"code": "rate('EUR')"}, "id": "1"}])
""",
        "create_deep_agent(Chat(messages=iter([call, AIMessage('done')]))",
    ),
    "dspy.RLM(": (
        """import dspy, dspy.utils.dummies as dummies
code = "SUBMIT(answer=sales.city[sales.amount.idxmax()])"
dspy.configure(lm=dummies.DummyLM([{"plan": "next", "code": code}]))
""",
        "dspy.RLM(",
    ),
    "InferenceClientModel()": (
        """import smolagents
class Scripted(smolagents.Model):
    def generate(self, *_, **__):
        return smolagents.ChatMessage("assistant", "<code>final_answer(sales.city[sales.amount.idxmax()])</code>")
""",
        "Scripted()",
    ),
}


def blocks(text, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S)
    return [(language, code) for language, code in found if language in languages]


def examples(page):
    return [each for each in blocks(WRITTEN[page], "sh", "python") if not any(text in each[1] for text in ELSEWHERE)]


@pytest.fixture
def run(program, tmp_path_factory):
    added = {
        "PATH": f"{Path(program).parent}:{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT / 'python'}:{Path(__file__).parent}",
        "EVALCELL_SESSIONS_DIR": str(tmp_path_factory.mktemp("sessions")),
    }

    def run(language, code):
        command = {"sh": ["sh", "-e", "-c"], "python": [sys.executable, "-c"]}[language]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run([*command, code], env=os.environ | added, timeout=300, check=False, **streams)

    yield run
    run("sh", "evalcell sessions close work")


@pytest.mark.parametrize("page", sorted(WRITTEN.keys() - {"tutorial"}))
def test_every_example_runs(page, run):
    # There npx finds the server, and downloads nothing.
    Path("node_modules").symlink_to(Path(shutil.which("mcp-server-filesystem")).parents[1])
    Path("project").mkdir()
    assert len(examples(page)) == len(RESULTS.get(page, ()))
    for (language, code), result in zip(examples(page), RESULTS.get(page, ())):
        with socket.create_server(("127.0.0.1", 0)) as free:
            code = code.replace(":8080", f":{free.getsockname()[1]}")
        for real, (set_up, scripted) in MODELS.items():
            code = set_up + code.replace(real, scripted) if real in code else code
        # It turns off the frameworks' reports of usage.
        ran = run(language, f"import offline\n{code}" if page == "guides/frameworks" else code)
        end, exit_code = (result, 0) if isinstance(result, str) else result
        assert ran.returncode == exit_code, ran.stdout
        assert re.search(rf"{end}\s*\Z", ran.stdout, re.S), ran.stdout


def test_the_tutorial_does_what_it_says(run):
    ran = run("python", "\n".join(code for _, code in examples("tutorial")))
    steps = ["ok, variables kept"] * 3 + ["timeout, variables kept", "crashed, variables rolled_back"]
    assert re.findall("^--- (.*)", ran.stdout, re.M) == steps + ["ok, variables kept"] * 3, ran.stdout
    assert "\n20\n" in ran.stdout and ran.stdout.endswith("(2, True)\n"), ran.stdout
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_readmes_transcript_is_real(run):
    [(_, transcript)] = blocks((ROOT / "README.md").read_text(), "console")
    for command, printed in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.M):
        assert run("sh", command).stdout == printed


def test_each_file_of_settings_is_valid(program):
    for language, text in [each for page in WRITTEN.values() for each in blocks(page, "json", "toml")]:
        if language == "json":
            json.loads(text)
        else:
            Path("options.toml").write_text(text)
            assert subprocess.check_output([program, "eval", "--config", "options.toml", "6 * 7"]) == b"42\n"


def anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)}


def test_every_link_leads_somewhere_and_every_page_is_in_the_readme():
    broken = []
    for page in ALL_PAGES:
        text = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.M | re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").rglob("*.md") if str(page.relative_to(ROOT)) not in readme] == []


def test_the_manual_stays_short():
    assert sum(len(text.split()) for text in WRITTEN.values()) <= MAX_WORDS
