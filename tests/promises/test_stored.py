import json
import platform
import sys
import tarfile

import pytest

from sandbox_agent import Agent, Conversations, RunContext
from sandboxd import Client
from tests.promises import stored
from tests.support import launcher
from tests.support.boxes import python
from tests.support.model import ScriptedModel


def like(found, expected):
    """`found`, without the fields that later versions have added."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: like(found[key], value) for key, value in expected.items() if key in found}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(like, found, expected))
    return found


@pytest.mark.parametrize("name", ["0.1", "0.1-postgres", "0.2", "0.2-postgres", "0.2.0", "0.2.0-postgres"])
def test_what_an_earlier_version_stored_opens_whole(name, new_daemon, daemon, request):
    old = new_daemon(image=stored.image(), **stored.KEYS)
    with tarfile.open(stored.FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(old.data_dir, filter="data")
    expected = json.loads((old.data_dir / "expected.json").read_text())
    for sandbox in expected["read"]["sandboxes"]:
        sandbox.pop(
            "image_outdated", None
        )  # it is not stored, but depends on this engine's build of the image
    postgres = request.getfixturevalue("postgres") if name.endswith("-postgres") else None
    urls = stored.database_urls(old.data_dir, postgres)
    for database, url in urls.items() if postgres else ():
        stored.load_dump(old.data_dir / f"{database}.sql", url)
    old.settings["database_url"] = urls["sandboxd"]
    client, conversations = old.start().client, Conversations(urls["conversations"])

    assert like(stored.read_all(client, conversations), expected["read"]) == expected["read"]
    assert client.verify_store().ok
    assert [info.name for info in Client(old.url, expected["token"]).sandboxes()] == ["kept"]
    if platform.machine() == "x86_64":  # which its snapshots are for
        box = client.sandbox("kept")
        program = (
            "import os; print(os.environ['A'], os.stat('/work/twin').st_nlink, open('/work/note').read())"
        )
        assert python(box, program) == "1 2 second\n\n"
        box.stop(evict=True)

    with ScriptedModel() as model:
        model.script("Again.")
        context = RunContext(talker := daemon.client.sandbox("talker", image=stored.images.busybox()))
        Agent(client=model.client(), conversations=conversations).run_sync(
            "More.", context=context, conversation="first"
        )
        talker.delete()
    assert "It says hello." in json.dumps(model.requests[0]["messages"]) and not model.refusals

    old.close()
    for path in old.data_dir.glob("sandboxd.db*"):
        path.unlink()
    env = old.env | {"SANDBOXD_DATABASE_URL": stored.database_urls(old.data_dir, postgres)["sandboxd"]}
    recovered = launcher.run([sys.executable, "-m", "sandboxd", "store", "recover", "--json"], env=env)
    assert json.loads(recovered.stdout)["sandboxes"] == ["fork", "kept", "unused"]
