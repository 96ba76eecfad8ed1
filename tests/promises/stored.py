"""Data folders that earlier versions wrote. `python -m tests.promises.stored NAME` adds two of today's.

Each holds a database, a store, conversations, and in expected.json what that version read from them. One has
SQLite's files, and NAME-postgres has dumps of PostgreSQL.
"""

import hashlib
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from sandbox_agent import Agent, Conversations, RunContext
from tests.support import images
from tests.support.boxes import python
from tests.support.daemon import Daemon
from tests.support.model import Reply, ScriptedModel, bash, thinking
from tests.support.services import Postgres, postgres_programs

FOLDER = Path(__file__).with_name("stored")
KEYS = {"token": "a fixture's token", "secret_key": "a fixture's key, which guards nothing"}
FILL = """
import os
os.makedirs("/work/many")
os.chdir("/work")
for n in range(200):  # a directory in pages
    open(f"many/{n}", "w").close()
with open("chunks", "wb") as file:
    file.write(b"chunk" * 120_000)
    file.seek(3 << 20)
    file.write(b"after a hole")
os.link("chunks", "twin")
os.symlink("../nowhere", "link")
os.mkfifo("pipe")
open(b"caf\\xe9", "w").close()
os.chown("chunks", 7, 8)
os.chmod("chunks", 0o4750)
os.setxattr("chunks", "user.key", b"value")
"""


def image():
    """One file, since a snapshot holds its image too."""
    return images.build("FROM scratch\nCOPY motd /motd\nENV FROM_IMAGE=yes", {"motd": b"hello\n"})


def read_snapshot(client, snapshot_id):
    snapshot = client.snapshot(snapshot_id)
    entries = [entry.model_dump(mode="json") for entry in snapshot.tree("/work")]
    files = [entry["path"] for entry in entries if entry["type"] == "file" and entry["size"]]
    digests = {path: hashlib.sha256(snapshot.read_file(path)).hexdigest() for path in files}
    return {"entries": entries, "digests": digests, "many": len(list(snapshot.tree("/work/many")))}


def read_all(client, conversations):
    def dumped(items):
        return [item.model_dump(mode="json") for item in items]

    boxes = [client.sandbox(info.name, create=False) for info in client.sandboxes()]
    return {
        "sandboxes": dumped(client.sandboxes()),
        "sessions": {box.name: dumped(box.sessions()) for box in boxes},
        "commands": {box.name: dumped(box.commands(wake=False)) for box in boxes},
        "keys": {box.name: [preview.key for preview in box.ports()] for box in boxes},
        "snapshots": dumped(client.snapshots()),
        "files": {info.id: read_snapshot(client, info.id) for info in client.snapshots()},
        "templates": [template.name for template in client.templates()],
        "defaults": client.defaults(),
        "conversations": {info.id: conversations.messages(info.id) for info in conversations.list()},
    }


def _fill(client):
    secret = {"domain": "api.example.com", "value": "Bearer example"}
    box = client.sandbox("kept", env={"A": "1"}, labels={"team": "a"}, memory_mb=300, secrets={"api": secret})
    python(box, FILL)
    box.write_file("/work/note", "first\n")
    box.snapshot("labelled", note="A note.", reason="turn")
    box.write_file("/work/note", "second\n")
    box.expose(3000)
    box.stop(evict=True)
    client.put_template("prepared", sandbox="kept")
    box.fork("fork").set_deadline(3600)
    (gone := box.fork("gone")).snapshot("template")
    gone.delete()
    client.sandbox("unused", wake=False)
    client.set_defaults(labels={"site": "a"})


def _converse(client, conversations):
    with ScriptedModel() as model:
        model.script(Reply(thinking("Look first."), bash("echo hello")), "It says hello.")
        agent = Agent(client=model.client(), conversations=conversations)
        agent.run_sync("Say hello.", context=RunContext(client.sandbox("talker")), conversation="first")


def database_urls(data_dir, postgres):
    """Those of the daemon and of the agent: new ones on `postgres`, or without it SQLite's."""
    return {
        name: postgres.new_url() if postgres else f"sqlite:///{data_dir}/{name}.db"
        for name in ("sandboxd", "conversations")
    }


def load_dump(file, url):
    script = re.sub(rb"(?m)^\\(un)?restrict .*", b"", file.read_bytes())  # an older psql lacks these commands
    command = [postgres_programs() / "psql", "-qX", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(command, input=script, check=True)


def _dump(url, file):
    subprocess.run([postgres_programs() / "pg_dump", "--no-owner", "-f", file, url], check=True)


def _make(name, folder, postgres):
    daemon, other = (
        Daemon(folder / "kept", image=image(), **KEYS),
        Daemon(folder / "other", image=images.busybox()),
    )
    urls = database_urls(daemon.data_dir, postgres)
    daemon.settings["database_url"] = urls["sandboxd"]
    try:
        _fill(daemon.start().client)
        conversations = Conversations(urls["conversations"])
        _converse(other.start().client, conversations)
        token = daemon.client.create_token("reader", sandboxes=["kept"], read_only=True).token
        expected = read_all(daemon.client, conversations)
        (daemon.data_dir / "expected.json").write_text(json.dumps({"token": token, "read": expected}))
        daemon.stop()
        for database, url in urls.items() if postgres else ():
            _dump(url, daemon.data_dir / f"{database}.sql")
        FOLDER.mkdir(exist_ok=True)
        with tarfile.open(FOLDER / f"{name}.tar.xz", "x:xz") as archive:
            for pattern in ("*.db", "*.db-wal", "*.sql", "store", "expected.json"):
                for path in daemon.data_dir.glob(pattern):
                    archive.add(
                        path, path.name, filter=lambda member: None if "ballast" in member.name else member
                    )
    finally:
        daemon.close()
        other.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Postgres() as server:
        _make(sys.argv[1], Path(scratch, "sqlite"), None)
        _make(f"{sys.argv[1]}-postgres", Path(scratch, "postgres"), server)
