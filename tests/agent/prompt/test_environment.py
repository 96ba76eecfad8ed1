"""What the model is told of its surroundings, and what the agent leaves in them."""

from datetime import UTC, datetime

from tests.agent.helpers import extend_each_other, of_type
from tests.support.model import bash


def test_the_model_knows_where_it_is_and_hears_of_changes_in_a_message(run, model, small):
    small.write_file("CLAUDE.md", "\ufeffUse tabs.\r\n")
    skill = "---\ndescription: Ships it.\nargument-hint: [a] [b]\n---\nShip."
    small.write_file(".claude/skills/ship/SKILL.md", skill)
    before = f"{datetime.now(UTC):%Y-%m-%d}"
    result = run(small, "Hello.")
    assert before in model.system or f"{datetime.now(UTC):%Y-%m-%d}" in model.system
    for words in ("the user root", "MB of memory", "500 rounds", "sandbox view", "Use tabs.", "Ships it."):
        assert words in model.system

    small.write_file("AGENTS.md", "Use spaces.")
    small.update(network={"mode": "allowlist", "allow": ["example.com"]})
    run(small, "Hello.", conversation=result.conversation)
    assert "Use spaces." in model.told and "only to example.com" in model.told
    assert extend_each_other(model.requests)


def test_the_working_directory_stays_empty(daemon, name, run):
    box = daemon.client.sandbox(name)
    before = box.exec("ls -A").stdout
    run(box, bash("sandbox help"), "Done.")
    assert box.exec("ls -A").stdout == before and not of_type(run.events, "notice")
    assert "sandbox expose" in of_type(run.events, "tool_end")[0].text


def test_the_files_of_an_older_sandbox_are_still_used(run, model, idle_box):
    idle_box.write_file("Memories.md", b"Likes tea.\ncaf\xe9\nHas a cat.")
    idle_box.write_file("conversations.jsonl", '{"conversation": "old", "text": "Hi."}\n')
    run(idle_box, "Done.")
    assert "Likes tea." in model.system and "Has a cat." in model.system
    assert "line 2" in of_type(run.events, "notice")[0].message
    assert len(idle_box.read_file("conversations.jsonl").splitlines()) == 3
