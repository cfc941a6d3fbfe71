"""The suites that Pydantic AI, LangChain and Inspect publish for backends, run on ours in the sandbox."""

import os

import offline  # noqa: F401

# isort: split
import pytest
from inspect_ai.util._sandbox import self_check
from langchain_tests.integration_tests import SandboxIntegrationTests
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

import evalcell.deepagents
import evalcell.inspect_ai
import evalcell.pydantic_ai

NEEDS_ACCOUNT = ["test_read_file_as_user", "test_write_file_as_user", "test_exec_as_user"]
GLOB = "deepagents' base class gives absolute paths of files only, and the suite expects relative ones and folders"
OF_BASE_CLASS = {
    "test_write_existing_file_fails": "deepagents' base class overwrites a file, and the suite expects an error",
    "test_glob": GLOB,
    "test_glob_basic_pattern": GLOB,
    "test_glob_hidden_files_explicitly": GLOB,
    "test_glob_with_character_class": GLOB,
    "test_glob_with_directories": GLOB,
    "test_glob_with_question_mark": GLOB,
}
NEEDS_FILE_MODES = [
    "test_read_file_not_allowed",
    "test_write_binary_file_without_permissions",
    "test_write_text_file_without_permissions",
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def mark_expected_failure(request):
    if reason := OF_BASE_CLASS.get(request.node.originalname):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    if os.geteuid() == 0 and any(name in request.node.name for name in NEEDS_FILE_MODES):
        request.applymarker(pytest.mark.xfail(reason="root may ignore a file's mode", strict=False))


class TestPydanticAi(WorkspaceBackendSuite):
    @pytest.fixture
    def fresh_backend(self):
        made = []
        yield lambda: made.append(evalcell.pydantic_ai.Workspace()) or made[-1]
        for workspace in made:
            workspace.close()

    @pytest.fixture
    def backend(self, fresh_backend):
        return fresh_backend()

    @pytest.fixture
    def attach_backend(self):
        return lambda ref: evalcell.pydantic_ai.Workspace(ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        return lambda workspace: workspace.aclose()


@pytest.mark.anyio
class TestDeepagents(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        with evalcell.deepagents.Sandbox(cwd=tmp_path_factory.mktemp("work")) as sandbox:
            yield sandbox


@pytest.mark.anyio
@pytest.mark.parametrize("check", [name for name in self_check.__all__ if name not in NEEDS_ACCOUNT])
async def test_inspect(check):
    environments = await evalcell.inspect_ai.Sandbox.sample_init("task", None, {})
    try:
        await getattr(self_check, check)(environments["default"])
    finally:
        await evalcell.inspect_ai.Sandbox.sample_cleanup("task", None, environments, False)
