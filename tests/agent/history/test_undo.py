import pytest

from sandbox_agent import AgentError, Conversations, RunContext, SandboxUsedError, tool
from sandbox_agent import bash as bash_tool
from sandbox_agent.history.transcript import FOLDER
from tests.agent.helpers import exists
from tests.support import images
from tests.support.model import Reply, bash, thinking, tool_use


@tool
def note(context: RunContext) -> None:
    """Write a note."""
    context.sandbox.write_file("/tmp/note", "by a custom tool")


def test_undo_takes_back_turns_in_the_conversation_and_the_computer(run, new_agent, model, small):
    agent, options = new_agent(), {"conversation": "c", "tools": [bash_tool, note]}
    again = lambda: tool_use("bash", {"command": "echo 2 >> /tmp/a; rm /tmp/b; export V=2"}, id="same")  # noqa: E731
    run(small, Reply(thinking("Hm."), bash("echo 1 > /tmp/a; touch /tmp/b; export V=1")), "One.", **options)
    run(small, Reply(again(), tool_use("note", {})), "Two.", prompt="Second.", **options)

    planned = agent.undo_sync("c", sandbox=small, dry_run=True)
    assert small.read_file("/tmp/a") == b"1\n2\n"
    undone = agent.undo_sync("c", sandbox=small)
    changes = {change.path: change.change for change in undone.changes}
    assert changes == {
        f"{FOLDER}/conversations.jsonl": "modified",
        "/tmp/a": "modified",
        "/tmp/b": "deleted",
        "/tmp/note": "added",
    }
    assert (undone.prompt, undone.changes) == ("Second.", planned.changes) and "outside" in undone.warning
    assert small.read_file("/tmp/a") == b"1\n"
    assert b"Second." not in small.read_file(f"{FOLDER}/conversations.jsonl")

    run(small, Reply(again()), "Two again.", **options)
    assert "Second." not in str(model.requests[-1]) and small.read_file("/tmp/a") == b"1\n2\n"
    for _ in range(2):
        agent.undo_sync("c", sandbox=small)
    info = Conversations().get("c")
    assert (info.status, info.usage.output_tokens, Conversations().messages("c")) == ("empty", 30, [])
    with pytest.raises(AgentError, match="no turn"):
        agent.undo_sync("c", sandbox=small)
    assert not exists(small, "/tmp/a") and run(small, "Anew.", **options).status == "completed"


def test_undo_refuses_if_anyone_else_has_used_the_sandbox(run, new_agent, model, daemon, small):
    def refused():
        with pytest.raises(SandboxUsedError):
            new_agent().undo_sync("c", sandbox=small)
        return True

    run(small, "One.", conversation="c")
    run(small, "Other.", conversation="other")
    assert refused()
    run(small, lambda _: small.write_file("/tmp/theirs", "") and bash("true"), "Two.", conversation="c")
    assert refused() and Conversations().get("c").turns == 2
    undone = new_agent().undo_sync("c", sandbox=small, force=True)
    assert not exists(small, "/tmp/theirs")
    assert daemon.client.snapshot(undone.replaced_snapshot).read_file("/tmp/theirs") == b""


@pytest.mark.slow
def test_a_turns_snapshot_outlasts_retention_but_not_the_sandbox(run, new_agent, daemon, small):
    small.update(retention={"all": 0, "hourly": 0, "daily": 0})
    run(small, bash("touch /tmp/a"), "One.", conversation="c")
    small.stop(evict=True)
    daemon.client.collect_garbage()
    assert "/tmp/a" in [change.path for change in new_agent().undo_sync("c", sandbox=small).changes]
    run(small, "Two.", conversation="c")
    small.delete()
    assert list(daemon.client.snapshots(sandbox=small.name)) == []
    anew = daemon.client.sandbox(small.name, image=images.busybox(), wake=False)
    with pytest.raises(AgentError, match="made anew"):
        new_agent().undo_sync("c", sandbox=anew, force=True)


def test_a_turn_without_a_snapshot_says_so(run, new_agent, idle_box):
    run(idle_box, "One.", conversation="c", undo_window=None)
    with pytest.raises(AgentError, match="no snapshot"):
        new_agent().undo_sync("c", sandbox=idle_box)
