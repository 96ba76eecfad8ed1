"""A program written against version 0.1, which calls every method of its client. It runs on that client.

Its arguments are a prefix for names, and an image. Never change it to suit a later daemon.
"""

import asyncio
import io
import json
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import httpx2

import sandboxd
from sandboxd import AsyncClient, Client

NAME, IMAGE = sys.argv[1:]


@contextmanager
def fails(kind, code):
    try:
        yield
    except kind as error:
        assert error.code == code, error
    else:
        raise AssertionError(f"no {code}")


def commands(box):
    result = box.exec("cat; echo err >&2; exit 3", stdin="in", shell="main")
    assert (result.stdout, result.stderr, result.exit_code) == ("in", "err\n", 3)
    assert box.exec("wc -c", stdin="x" * 2_000_000).stdout.strip() == "2000000"
    assert [event.type for event in box.stream("echo hi")] == ["start", "stdout", "exit"]
    job = box.spawn("cat; sleep 600", keep_stdin_open=True).id
    box.write_stdin(job, "fed", close=True)
    assert next(event for event in box.output(job) if event.type == "stdout").data == "fed"
    assert box.command(job).state == "running" and job in [each.id for each in box.commands()]
    box.signal(job, "SIGKILL")
    assert box.wait(job).exit_code == 137


def silence(box):
    """A second reader, which began later, shows when the client has been sent a ping."""
    events = box.stream("cat", id="quiet", keep_stdin_open=True)
    assert next(events).type == "start"
    url = f"{box._transport.url}/v1/sandboxes/{box.name}/commands/quiet/output?follow=true"
    headers = {"authorization": f"Bearer {box._transport.token}"}
    with httpx2.stream("GET", url, headers=headers, timeout=60, trust_env=False) as reply:
        assert {"type": "ping"} in map(json.loads, reply.iter_lines())
    box.write_stdin("quiet", "late", close=True)
    assert [event.type for event in events] == ["stdout", "exit"]


def files(box):
    assert box.mkdir("/work").type == "directory" and box.write_file("/work/a", "one").size == 3
    assert box.move("/work/a", "/work/note").path == box.stat("/work/note").path
    assert box.read_file("/work/note") == b"".join(box.stream_file("/work/note")) == b"one"
    box.write_archive("/copy", b"".join(box.stream_archive("/work")))
    box.download_folder("/copy", "local")
    box.upload_folder("local", "/again")
    assert [each.name for each in box.list_files("/again")] == ["note"]
    box.delete_file("/again", recursive=True)
    with fails(sandboxd.NotFoundError, "file_not_found"):
        box.read_file("/again/note")
    with fails(sandboxd.InvalidRequestError, "not_a_file"):
        box.read_file("/work")
    with fails(sandboxd.InvalidRequestError, "invalid_path"):
        box.write_file("/work/note/below", "")


def programs(box):
    box.update(services={"web": {"command": "echo serving; httpd -f -p 80"}})
    assert next(box.service_logs("web", follow=True)).data.startswith("serving")
    assert box.restart_service("web").name == box.services()[0].name == "web"
    with box.attach(box.open_terminal("t", command="read a; echo got $a").id) as terminal:
        terminal.resize(100, 30)
        terminal.write("it\n")
        assert b"got it" in b"".join(terminal) and terminal.exit_code == 0
    assert [each.id for each in box.terminals()] == ["t"]
    box.close_terminal("t")


def network(box):
    assert box.expose(80).url == box.ports()[0].url
    box.unexpose(80)
    box.set_secret("api", domain="api.test", value="Bearer a")
    assert list(box.info().secrets) == ["api"]
    box.delete_secret("api")
    assert box.exec("wget -qO- http://refused.test/").exit_code
    while not (connections := list(box.connections())):
        pass
    assert connections[0].outcome == "refused"


def snapshots(client, box):
    first = box.snapshot("first")
    box.write_file("/work/note", "two")
    second = client.snapshot(box.snapshot().id)
    assert [(each.path, each.change) for each in second.diff(first.id, path="/work")] == [
        ("/work/note", "modified")
    ]
    assert second.update(label="second").label == second.info().label == "second"
    assert first.id in [each.id for each in second.lineage()]
    assert [each.name for each in second.tree("/work")] == ["note"]
    assert second.read_file("/work/note") == b"".join(second.stream_file("/work/note")) == b"two"
    assert tarfile.is_tarfile(io.BytesIO(b"".join(second.export("/work"))))
    assert [each.change for each in box.history("/work/note")] == ["modified", "added"]
    assert box.restore(first.id, "/work/note").entry.size == 3
    assert box.rollback(second.id).replaced_snapshot
    assert box.fork(f"{NAME}-fork").read_file("/work/note") == b"two"
    client.snapshot(first.id).delete()
    assert not list(box.snapshots(label="first")) and list(client.snapshots(sandbox=NAME, label="second"))


def lifecycle(client, box):
    assert box.exec("true").check() and box.stats().running
    assert box.stop(evict=True).state == "stopped" and not box.stats().running
    assert box.read_file("/work/note") == b"two" and box.info().session.origin == "restored"
    assert list(box.sessions())[-1].origin == "created"
    assert [info.name for info in client.sandboxes(prefix=NAME, labels={"team": "a"})][-1] == NAME


def operating(client):
    assert client.whoami().operator
    limited = Client(token=client.create_token(NAME, sandboxes=[NAME], read_only=True).token)
    with fails(sandboxd.PermissionDeniedError, "read_only_token"):
        limited.sandbox(NAME, create=False).exec("true")
    assert client.token(NAME).name in [each.name for each in client.tokens()]
    client.expire_token(NAME)
    client.revoke_token(NAME)
    assert list(client.audit(sandbox=NAME))
    assert client.verify_store().ok and client.collect_garbage(dry_run=True).dry_run
    assert client.store_usage().sandboxes


async def awaiting():
    async with AsyncClient() as client:
        box = await client.sandbox(NAME, create=False)
        assert [event.type async for event in box.stream("cat /work/note")] == ["start", "stdout", "exit"]
        await box.delete(purge=True)


def main():
    assert Path(sandboxd.__file__).parent.parent == Path.cwd(), "this is not the released client"
    with Client() as client:
        box = client.sandbox(NAME, image=IMAGE, labels={"team": "a"}, network={"allow": ["api.test"]})
        assert box.created
        for part in (commands, silence, files, programs, network):
            part(box)
        snapshots(client, box)
        lifecycle(client, box)
        operating(client)
    asyncio.run(awaiting())


if __name__ == "__main__":
    main()
