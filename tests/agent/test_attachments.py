"""Files that go to the model with a prompt, and files that its answer names."""

import pytest

from sandbox_agent import AgentError, Attachment, RunContext
from sandbox_agent.history.transcript import FOLDER
from tests.agent.helpers import exists, picture
from tests.support.model import bash


def test_attachments_are_saved_shown_and_deleted_with_the_conversation(new_agent, model, idle_box, tmp_path):
    (tmp_path / "sales 1.csv").write_bytes(csv := "BMI,city,n\r\nZürich,1\r\n".encode())
    files = [tmp_path / "sales 1.csv", Attachment("../../a.png", picture(4, 4)), Attachment("a.png", b"\0\1")]
    model.script("Seen.")
    agent = new_agent()
    agent.run_sync("Look.", context=RunContext(idle_box), conversation="c", attachments=files)

    folder = f"{FOLDER}/attachments/c/1"
    assert idle_box.exec(["ls", folder]).stdout.splitlines() == ["3-a.png", "a.png", "sales 1.csv"]
    assert idle_box.read_file(f"{folder}/sales 1.csv") == csv
    assert f"{folder}/sales 1.csv" in model.told and "Zürich,1" in model.told and len(model.media) == 1
    with pytest.raises(AgentError, match=r"Cannot attach .*none: No such file"):
        agent.run_sync("More.", context=RunContext(idle_box), attachments=[tmp_path / "none"])
    agent.conversations.delete("c", sandbox=idle_box)
    assert not exists(idle_box, folder)


def test_the_files_that_an_answer_names_are_kept_as_they_were(run, daemon, idle_box):
    answer = "![chart](/tmp/a%20b.png), `tmp/c.txt`, [gone](/tmp/none) and [a folder](/tmp)."
    result = run(idle_box, bash("echo 1 > '/tmp/a b.png'; echo 2 > /tmp/c.txt"), answer)
    assert result.files == {"/tmp/a b.png": "/tmp/a b.png", "tmp/c.txt": "/tmp/c.txt"}
    idle_box.write_file("/tmp/c.txt", "later")
    assert daemon.client.snapshot(result.snapshot).read_file("/tmp/c.txt") == b"2\n"
