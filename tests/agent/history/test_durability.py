"""Stored conversations, on both databases, and what becomes of a run that is killed."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from sandbox_agent import (
    AgentError,
    ConversationBusyError,
    ConversationNotFoundError,
    Conversations,
    RunContext,
    StorageError,
)
from sandbox_agent.history.tables import metadata
from sandbox_agent.history.transcript import FOLDER
from tests.agent.helpers import count, exists, extend_each_other, sleeping, times_run, until
from tests.support.daemon import wait_for
from tests.support.launcher import Program
from tests.support.model import Reply, bash, thinking, tool_use

both = pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)

PROGRAM = """
import sys, threading
from sandbox_agent import Agent, RunContext, Task, bash, tool
from sandboxd import Client

def work(context: RunContext, again: bool) -> str:
    context.sandbox.exec(f"echo x >> /tmp/ran-{again}")
    return "worked" if len(sys.argv) == 2 else threading.Event().wait()

tools = [tool(work, name=f"work_{again}", description="Work.", idempotent=again) for again in (False, True)]
context = RunContext(Client().sandbox(sys.argv[1]))
print(Agent(tools=[bash, Task(), *tools]).run_sync(*sys.argv[2:], context=context, conversation="c").text)
"""


@pytest.fixture
def program(user_env, daemon):
    @contextmanager
    def start(box, *prompt):
        command = [sys.executable, "-c", PROGRAM, box.name, *prompt]
        with Program(command, env=user_env(daemon), stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


@both
def test_after_kill_9_nothing_runs_twice_and_no_reply_is_asked_for_again(cli, run, model, daemon, idle_box):
    slow = bash(f"echo x >> /tmp/ran; {until('/tmp/go')}; echo slow")
    model.script(Reply(thinking("Hm."), count()), Reply(thinking("So."), slow, count()), "Done.")
    process = cli(daemon, "run", idle_box.name, "Go.", "--conversation", "c")
    wait_for(lambda: times_run(idle_box) == 3)
    with pytest.raises(ConversationBusyError):
        run(idle_box, conversation="c")
    process.kill()
    process.wait()
    assert Conversations().get("c").status == "unfinished"

    process = cli(daemon, "run", idle_box.name, "--conversation", "c", "--json")
    assert "/tmp/go" in process.stderr.readline()  # it has joined the command, which still runs
    idle_box.write_file("/tmp/go", "")
    assert json.loads(process.communicate()[0])["text"] == "Done."
    assert (times_run(idle_box), len(model.requests)) == (3, 3) and extend_each_other(model.requests)
    assert model.results[1]["content"] == "slow\n[Exit code 0.]"
    assert (run(idle_box, prompt=None, conversation="c").text, len(model.requests)) == ("Done.", 3)


def test_after_kill_9_subagents_go_on_and_only_idempotent_tools_run_again(program, model, idle_box):
    model.script(bash(f"echo x >> /tmp/ran; {until('/tmp/go')}"), "Summary.", thread="a")
    calls = [tool_use(f"work_{again}", {"again": again}) for again in (False, True)]
    model.script(Reply(*calls, tool_use("task", {"prompt": "a"})), "Done.")
    with program(idle_box, "Go."):
        wait_for(lambda: all(exists(idle_box, f"/tmp/ran{end}") for end in ("", "-False", "-True")))
    idle_box.write_file("/tmp/go", "")
    with program(idle_box) as process:
        assert process.communicate()[0] == "Done.\n"
    assert [idle_box.read_file(f"/tmp/ran{end}").count(b"x") for end in ("", "-False", "-True")] == [1, 1, 2]
    lost, *rest = (result["content"] for result in model.results)
    assert "not run again" in lost and rest == ["worked", "Summary."] and len(model.requests) == 4
    assert Conversations().get("c").usage.output_tokens == 4 * 5


def test_a_command_that_was_lost_with_its_container_is_not_run_again(program, run, model, daemon, small):
    model.script(bash("echo x >> /tmp/ran; sleep 611"))
    with program(small, "Go."):
        wait_for(lambda: sleeping(small))
    daemon.containers(small)[0].remove(force=True)
    assert run(small, "Done.", prompt=None, conversation="c").status == "completed"
    assert "not run again" in model.told and "was lost" in model.told and times_run(small) == 0


def test_a_command_is_waited_for_by_a_run_with_other_settings(program, new_agent, model, idle_box):
    def release(event):
        if event.type == "tool_start":
            idle_box.write_file("/tmp/go", "")

    model.script(bash(f"echo x >> /tmp/ran; {until('/tmp/go')}; echo slow"), "Done.")
    with program(idle_box, "Go."):
        wait_for(lambda: exists(idle_box, "/tmp/ran"))
    new_agent().run_sync(context=RunContext(idle_box, shell="other"), conversation="c", on_event=release)
    assert (model.results[0]["content"], times_run(idle_box)) == ("slow\n[Exit code 0.]", 1)


def test_a_new_message_after_a_kill_ends_what_was_left_running(program, run, model, idle_box):
    model.script(bash("echo begun; sleep 611"))
    with program(idle_box, "Go."):
        wait_for(lambda: sleeping(idle_box))
    assert run(idle_box, "Fine.", prompt="Stop that.", conversation="c").status == "completed"
    assert model.results[0]["content"].startswith("begun\n") and wait_for(lambda: not sleeping(idle_box))


@both
def test_list_and_delete(run, idle_box):
    conversations = Conversations()
    run(idle_box, bash("seq 20000; printf '\\0'"), "One.", prompt="First\0 \n title", conversation="a")
    run(idle_box, "Two.", prompt='{"conversation": "a", quoted', conversation="b")
    run(idle_box, "Three.", conversation="a")
    listed = [(info.id, info.turns, info.status, info.usage.output_tokens) for info in conversations.list()]
    assert listed == [("a", 2, "completed", 15), ("b", 1, "completed", 5)]
    assert conversations.get("a").title == "First\0 title" and conversations.list(sandbox="other") == []
    conversations.delete("a", sandbox=idle_box)
    assert [
        json.loads(line)["conversation"]
        for line in idle_box.read_file(f"{FOLDER}/conversations.jsonl").splitlines()
    ] == ["b"] * 2
    assert not exists(idle_box, "/tmp/agent-output/a")
    for gone in (conversations.get, conversations.messages, conversations.delete):
        with pytest.raises(ConversationNotFoundError):
            gone("a")
    with conversations._database.transaction() as db:
        assert list(db.scalars(text("SELECT DISTINCT conversation FROM agent_entries"))) == ["b"]
        context = MigrationContext.configure(db, opts={"version_table": "agent_version"})
        assert compare_metadata(context, metadata) == []


def test_a_conversation_stays_with_its_sandbox(run, daemon, name, idle_box):
    run(idle_box, "One.", conversation="c")
    with pytest.raises(AgentError, match=f"belongs to the sandbox '{idle_box.name}'"):
        run(daemon.client.sandbox(name, wake=False), conversation="c")


def test_no_call_runs_unless_its_reply_is_stored(run, idle_box):
    def break_the_database(_):
        with Conversations()._database.transaction() as db:
            db.execute(text("ALTER TABLE agent_entries RENAME TO elsewhere"))
        return count()

    assert (run(idle_box, break_the_database).status, times_run(idle_box)) == ("storage_error", 0)


def test_a_database_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "junk").write_text("not a database" * 99)
    with pytest.raises(StorageError, match="junk: file is not a database"):
        Conversations(f"sqlite:///{tmp_path}/junk").list()
    with Conversations()._database.transaction() as db:
        db.execute(text("UPDATE agent_version SET version_num = '9999'"))
    with pytest.raises(StorageError, match="newer version"):
        Conversations().list()
