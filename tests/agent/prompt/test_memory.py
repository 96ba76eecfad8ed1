"""Memory, skills, and what the model is told after a restore."""

import json
import re
from pathlib import PurePath

import pytest

from sandbox_agent import AgentError
from sandbox_agent.history.transcript import FOLDER
from sandbox_agent.prompt.skills import parse
from tests.agent.helpers import exists, extend_each_other, of_type
from tests.support import images
from tests.support.model import Reply, bash, thinking, tool_use

SKILL = "---\nname: tides\ndescription: Use for tides.\n---\nAsk the moon.\n"


def test_a_name_told_in_one_conversation_is_known_in_the_next_after_an_evict(run, model, small):
    run(
        small,
        bash(f"echo '- The user is Zoé.' >> {FOLDER}/memories.md"),
        "Hello, Zoé.",
        prompt="I am Zoé.",
        conversation="a",
    )
    assert "memories.md is empty" in model.system and "get to know them" in model.system
    small.stop(evict=True)
    recall = lambda body: re.search(r"The user is (\w+)", body["system"][1]["text"])[1]  # noqa: E731
    result = run(small, bash(f"grep Hello {FOLDER}/conversations.jsonl"), recall, prompt="Who am I?")
    assert result.text == "Zoé" and small.info().session.origin == "restored"
    found = json.loads(model.results[0]["content"].splitlines()[0])
    assert (found["conversation"], found["role"], found["text"]) == ("a", "assistant", "Hello, Zoé.")


def test_a_script_written_once_is_reused(run, model, small):
    write = (
        "mkdir scripts; echo 'echo $(($1 * 2))' > scripts/double; echo '- scripts/double N' >> memories.md"
    )
    run(small, bash(write), "Written.")
    small.stop(evict=True)
    run(
        small,
        lambda body: bash("sh " + re.search(r"- (scripts/\w+) N", str(body["system"]))[1] + " 21"),
        "42",
    )
    assert model.results[0]["content"].startswith("42\n")


def test_changes_to_memory_and_skills_are_appended_once(run, model, idle_box):
    facts = "".join(f"- Fact {n}.\n" for n in range(50))
    idle_box.write_file("memories.md", "\ufeff" + facts.replace("\n", "\r\n"))
    run(idle_box, Reply(thinking("Hm."), "One."), conversation="c")
    assert f"<memory>\n{facts}</memory>" in model.system
    idle_box.write_file("memories.md", facts + "- Likes tea.\n")
    idle_box.write_file("skills/tides/SKILL.md", SKILL)
    run(idle_box, "Two.", conversation="c")
    assert (
        "+- Likes tea." in model.told
        and "Fact 3." not in model.told
        and "tides: Use for tides." in model.told
    )
    run(idle_box, "Three.", conversation="c")
    assert model.told == "Do it." and extend_each_other(model.requests)


def test_without_memory_nothing_is_read_or_written(run, model, idle_box):
    idle_box.write_file("memories.md", "Likes tea.")
    run(idle_box, "Hi.", memory=False)
    assert "tea" not in model.system and "memories" not in model.system
    assert not exists(idle_box, f"{FOLDER}/conversations.jsonl")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (r"printf 'a\ncaf\351' > memories.md", "memories.md is not UTF-8 text (line 2)"),
        ("mkdir memories.md", "Cannot read /memories.md"),
        ("yes é | head -c 70000 > memories.md", "only its start"),
        ("mkdir -p skills/a; echo hi > skills/a/skill.md", "/skills/a/skill.md must begin with front matter"),
    ],
)
def test_a_file_that_does_not_load_is_named_to_user_and_model(run, model, idle_box, make, cause):
    idle_box.exec(make).check()
    assert run(idle_box, "Hi.").status == "completed"
    assert cause in of_type(run.events, "notice")[0].message and cause in model.told
    assert ("is empty so far" in model.system) == ("memories.md" not in make)


def test_only_summaries_are_in_the_prompt_and_the_tool_loads_one(run, model, idle_box, tmp_path):
    idle_box.write_file("skills/tides/SKILL.md", SKILL + "And wait.\n" * 3000)
    (tmp_path / "mine/greet/bin").mkdir(parents=True)
    (tmp_path / "mine/greet/SKILL.md").write_text("---\ndescription: Greets.\n---\nRun bin/hi.")
    (tmp_path / "mine/greet/.env").write_text("secret")
    (tmp_path / "mine/greet/bin/hi").write_text("#!/bin/sh\nls -A $(dirname $0)/..")
    (tmp_path / "mine/greet/bin/hi").chmod(0o700)
    load = Reply(*(tool_use("skill", {"name": name}) for name in ("tides", "none", "greet")))
    use = lambda body: bash(re.search(r"files are in (\S+)\.", model.results[2]["content"])[1] + "/bin/hi")  # noqa: E731
    run(idle_box, load, use, "Done.", skills=[tmp_path / "mine"])
    assert (
        "greet: Greets." in model.system and "Use for tides." in model.system and "moon" not in model.system
    )
    tides, missing, _, script = (result["content"] for result in model.results)
    assert (
        tides.count("And wait.") == 3000
        and "greet, tides" in missing
        and script.startswith("SKILL.md\nbin\n")
    )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SKILL.replace("\n", "\r\n"),
        SKILL.replace("\n", "\r"),
        "\n\n" + SKILL.replace("---\n", "---  \n"),
        SKILL.replace("name: tides\n", "").replace("description", "Description"),
        SKILL.replace("Use for tides.", ">\n  Use for\n  tides."),
        SKILL.replace("Use for tides.", '"Use for tides."\nmetadata:\n  version: 1.10\n# a comment'),
        SKILL.replace("\n---\nAsk", "\n...\nAsk"),
    ],
)
def test_a_skill_as_people_save_it(saved):
    skill = parse(PurePath("tides/SKILL.md"), saved.encode(), in_sandbox=True)
    assert (skill.name, skill.description, skill.body) == ("tides", "Use for tides.", "Ask the moon.")


@pytest.mark.parametrize(
    "description", ["Use when: the sea moves", "For C #1 fans", "no", "`tide` tables", "*All* tides"]
)
def test_a_description_stays_as_typed(description):
    saved = SKILL.replace("Use for tides.", description).encode()
    assert parse(PurePath("a/SKILL.md"), saved, in_sandbox=True).description == description


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (SKILL.encode("utf-16"), "not UTF-8"),
        (b"---\nname: a\nBody", "two lines of ---"),
        (b"---\nname: a\n---", "needs a `description`"),
        (b"---\ndescription: [a, b]\n---", "Try it in quotes"),
        (b"---\ndescription: a\n\tname: b\n---", "not valid YAML near line 3"),
    ],
)
def test_a_broken_skill_is_named_with_the_cause(saved, cause):
    with pytest.raises(AgentError, match=f"a/SKILL.md.*{cause}"):
        parse(PurePath("a/SKILL.md"), saved, in_sandbox=True)


@pytest.mark.slow
def test_the_model_is_told_of_a_restore_and_of_a_lost_interval(run, model, daemon, small):
    run(small, "One.", conversation="c")
    small.stop(evict=True)
    run(small, "Two.", conversation="c")
    assert "Files are back" in model.told and "lost" not in model.told
    daemon.containers(small)[0].remove(force=True)
    run(small, "Three.", conversation="c")
    assert re.search(r"between \S+ \S+ and \S+ \S+ UTC was lost", model.told)
    small.delete()
    run(daemon.client.sandbox(small.name, image=images.busybox()), "Four.", conversation="c")
    assert "made anew" in model.told and extend_each_other(model.requests)
