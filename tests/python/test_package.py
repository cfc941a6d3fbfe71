"""The wheel and the npm packages, each in a new project outside the checkout."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """`EVALCELL_WHEEL` can name one that `scripts/dist` has built."""
    folder = tmp_path_factory.mktemp("wheel")
    if not (wheel := os.environ.get("EVALCELL_WHEEL")):
        # The profile of the tests, whose build is at hand.
        subprocess.run(
            [sys.executable, "-m", "maturin", "build", "--profile", "dev", "-o", folder], cwd=ROOT, check=True
        )
        [wheel] = folder.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", folder / "new"], check=True)
    subprocess.run([folder / "new/bin/pip", "install", "--no-index", wheel], check=True)
    return folder / "new"


def test_the_wheel_gives_the_program_and_the_client(installed):
    Path("new").symlink_to(installed)
    example = (ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0]
    bare = {"PATH": os.defpath}
    subprocess.run(["new/bin/python", "-c", example], env=bare, check=True)
    assert subprocess.check_output(["new/bin/evalcell", "eval", "6 * 7"], env=bare) == b"42\n"
    assert list(Path("new").glob("lib/*/site-packages/evalcell/py.typed"))
    without_ray = subprocess.run(["new/bin/python", "-c", "import evalcell.ray"], env=bare, capture_output=True)
    assert b"evalcell[ray]" in without_ray.stderr


def run_configuration(installed, job, *flags):
    """Starts the server as the README's configuration does, with these flags too, in an empty folder."""
    text = (ROOT / "README.md").read_text().split("```json\n")[1].split("```")[0]
    text = text.replace("/path/to/project", os.getcwd()).replace("/path/to/state", os.path.abspath("../state"))
    server = json.loads(text)["mcpServers"]["evalcell"]
    server["args"] += flags
    env = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    env["PATH"] = f"{installed}/bin:{os.defpath}"

    async def run():
        async with Client(StdioServerParameters(**server, env=env)) as client:
            await asyncio.wait_for(job(client), 600)

    asyncio.run(run())


def test_a_model_installs_packages_and_gets_a_plot(installed):
    async def job(client):
        async def cell(code):
            result = await client.call_tool("eval", {"lang": "python", "code": code})
            while "Still running" in result.content[0].text:
                result = await client.call_tool("wait", {"lang": "python"})
            return result

        assert "%pip install" in (await cell("import pandas")).content[0].text
        result = await cell("%pip install pandas matplotlib")
        assert not result.is_error, result
        result = await cell("import pandas as pd\npd.Series([1, 3, 2]).plot();")
        assert not result.is_error, result
        assert result.content[-1].mime_type == "image/png"

    run_configuration(installed, job)


def test_a_server_can_offer_quickjs_alone(installed):
    async def job(client):
        tool = next(tool for tool in (await client.list_tools()).tools if tool.name == "eval")
        assert "python" not in json.dumps([tool.description, tool.input_schema])
        assert (await client.call_tool("eval", {"lang": "js", "code": "6 * 7"})).content[0].text == "42\n[ok]"
        assert (await client.call_tool("eval", {"lang": "python", "code": "1"})).is_error

    run_configuration(installed, job, "--enabled-kernels", "js")


INITIALIZE = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def answers_as_mcp(command, env):
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": INITIALIZE})
    ran = subprocess.run(
        [*command, "mcp"], input=request + "\n", env=env, stdout=subprocess.PIPE, text=True, timeout=300
    )
    return ran.returncode == 0 and json.loads(ran.stdout)["result"]["serverInfo"]["name"] == "evalcell"


def test_uvx_runs_the_server_from_the_wheel(installed):
    wheels = os.path.dirname(os.environ.get("EVALCELL_WHEEL") or installed)
    assert answers_as_mcp(["uvx", "--no-cache", "--no-index", "--find-links", wheels, "evalcell"], os.environ)


@pytest.fixture(scope="module")
def project(installed, tmp_path_factory):
    """An empty project that has installed the packed npm packages. They are beside `EVALCELL_WHEEL` if that is set."""
    folder, packed = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("packed")
    if wheel := os.environ.get("EVALCELL_WHEEL"):
        packed = Path(wheel).parent
    else:
        for platform in ([], ["x86_64-unknown-linux-gnu", installed / "bin/evalcell"]):
            subprocess.run([ROOT / "scripts/pack-npm", packed, *platform], check=True)
    (folder / "package.json").write_text("{}")
    files = [*packed.glob("evalcell-[0-9]*.tgz"), *packed.glob("evalcell-linux-x64-*.tgz")]
    subprocess.run(["npm", "install", "--offline", "--no-audit", "--no-fund", *files], cwd=folder, check=True)
    return folder


@pytest.fixture
def no_rust(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name in ("node", "npx", "bun"):
        (folder / name).symlink_to(shutil.which(name))
    return {"PATH": f"{folder}:{os.defpath}", "HOME": str(tmp_path_factory.mktemp("home"))}


def test_the_npm_package_gives_the_program_and_the_client(project, no_rust, monkeypatch):
    monkeypatch.chdir(project)
    for page, printed in {"README.md": b"42\n", "docs/guides/typescript.md": b"adding\n42\n"}.items():
        Path("example.mjs").write_text((ROOT / page).read_text().split("```ts\n")[1].split("```")[0])
        for runtime in ("node", "bun"):
            assert subprocess.check_output([runtime, "example.mjs"], env=no_rust, timeout=120) == printed
    assert answers_as_mcp(["npx", "--offline", "evalcell"], no_rust)
    Path("typed.mts").write_text(Path("example.mjs").read_text())
    types = ["--types", "node", "--typeRoots", ROOT / ".tools/npm/node_modules/@types"]
    subprocess.run(
        ["tsc", "--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", *types, "typed.mts"], check=True
    )


SCRIPTED_MODEL = """import { MockLanguageModelV4 } from 'ai/test';
import { z } from 'zod';
const weather = { inputSchema: z.object({}), execute: () => 'Lima' };
const usage = { inputTokens: { total: 0 }, outputTokens: { total: 0 } };
const input = JSON.stringify({ code: 'print(await tools.weather({}))' });
const call = { type: 'tool-call', toolCallId: '1', toolName: 'eval', input };
const model = new MockLanguageModelV4({ doGenerate: async ({ prompt }) => {
  const result = prompt.at(-1).content[0].output;
  const content = [result ? { type: 'text', text: result.value.split('\\n')[0] } : call];
  return { content, finishReason: { unified: result ? 'stop' : 'tool-calls' }, usage, warnings: [] };
} });"""


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_an_agent_of_the_ai_sdk_uses_the_npm_package(project, no_rust, runtime):
    for name in ("ai", "zod"):
        if not (link := project / "node_modules" / name).exists():
            link.symlink_to(ROOT / ".tools/npm/node_modules" / name)
    shutil.copy(ROOT / "tests/clients/agent.mjs", project)
    command = ["unshare", "--map-root-user", "--net", runtime, "agent.mjs"]
    assert subprocess.check_output(command, cwd=project, env=no_rust, timeout=120) == b"ok\n"
    example = (ROOT / "docs/guides/typescript.md").read_text().split("```ts\n")[2].split("```")[0]
    (project / "agent.mjs").write_text(f"{SCRIPTED_MODEL}\n{example}\nconsole.log(text);")
    assert subprocess.check_output(command, cwd=project, env=no_rust, timeout=120) == b"Lima\n"
