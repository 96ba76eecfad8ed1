"""deepagents' conformance suite, and what it leaves out. Run by test_suites.py."""

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests import integration_tests

from sandboxd import Client, NotFoundError
from sandboxd.adapters.deepagents import SandboxdBackend
from tests.adapters.support import PREFIX, assert_cancelling_kills

pytestmark = pytest.mark.anyio

# The suite's tests that no backend built on BaseSandbox can pass.
RELATIVE = "it expects relative paths, and BackendProtocol.glob says that they are always absolute"
CONTRADICTIONS = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "it expects directories, and BackendProtocol.glob says that none matches",
    "test_write_existing_file_fails": "it expects a refusal, and BaseSandbox.write says that it overwrites",
}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def backend():
    return SandboxdBackend(Client().sandbox(PREFIX))


class TestConformance(integration_tests.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, backend):
        return backend

    @pytest.fixture(autouse=True)
    def _expect_contradictions(self, request):
        if reason := CONTRADICTIONS.get(request.node.originalname):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def test_an_agent_works_in_the_sandbox(backend):
    calls = [
        ("write_file", {"file_path": "/workspace/sum.py", "content": "print(40 + 2)"}),
        ("execute", {"command": "python sum.py"}),
    ]
    replies = [AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in calls]
    agent = create_deep_agent(ScriptedModel(messages=iter([*replies, "Done."])), backend=backend)
    assert agent.invoke({"messages": ["Add them."]})["messages"][-2].text.startswith("42\n")
    assert backend.sandbox.read_file("sum.py") == b"print(40 + 2)"


def test_glob_keeps_the_protocols_word(backend):
    backend.execute("mkdir -p /tmp/glob/a.txt && cd /tmp/glob && touch b1.txt .c.txt d.py")
    for pattern, name in {"*.txt": "b1.txt", ".*": ".c.txt", "[ab]?.txt": "b1.txt"}.items():
        assert [match["path"] for match in backend.glob(pattern, "/tmp/glob").matches] == [
            f"/tmp/glob/{name}"
        ]


def test_a_failure_says_why(backend):
    failed = backend.execute("printf out; echo err >&2; exit 3", timeout=0)
    assert (failed.output, failed.exit_code) == ("out\nerr\n", 3)
    assert "timed out" in SandboxdBackend(backend.sandbox, timeout=0.1).execute("sleep 99").output
    refused = backend.execute("echo \0")
    assert refused.exit_code == 1 and "NUL" in refused.output
    assert backend.execute("head -c 5000000 /dev/zero | tr '\\0' x").truncated


def test_one_file_can_fail_alone(backend):
    files = [("/etc/mine", b"1"), ("/tmp", b"2"), ("/etc/passwd/below", b"3"), ("/tmp/mine", b"4")]
    errors = [response.error for response in backend.upload_files(files)]
    assert errors == ["permission_denied", "is_directory", "invalid_path", None]


async def test_cancelling_kills(backend):
    await assert_cancelling_kills(backend.sandbox, backend.aexecute)


def test_a_deleted_sandbox_ends_the_run():
    box = Client().sandbox(f"{PREFIX}-gone", wake=False)
    box.delete()
    with pytest.raises(NotFoundError):
        SandboxdBackend(box).execute("true")
    with pytest.raises(TypeError, match=r"Client\(\).sandbox"):
        SandboxdBackend(box.name)
