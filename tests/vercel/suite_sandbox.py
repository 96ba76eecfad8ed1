"""The `vercel-sandbox` package, sync and async, against a real daemon. Run by test_sdk.py."""

import os
import subprocess
import time
import uuid
from datetime import timedelta
from urllib.parse import urlsplit

import httpx2
import pytest
from vercel import sandbox as v
from vercel.sandbox import sync

import tests.vercel.local  # noqa: F401
from sandboxd import Client, NotFoundError
from tests.support.flavours import Blocking, eventually

NATIVE, PREFIX, BUSYBOX = Client(), os.environ["TEST_SANDBOX"], os.environ["TEST_IMAGE"]
DAY = timedelta(days=1)


@pytest.fixture(scope="module", params=[sync, v], ids=["sync", "async"])
def sdk(request):
    return Blocking(request.param)


@pytest.fixture(scope="module")
def shared(sdk):
    small = v.SandboxResources(memory=256)  # so it stores 4 MiB of a command's output
    box = sdk.create_sandbox(
        execution_time_limit=3600, env={"FROM_CREATE": "yes"}, ports=[3000], resources=small
    )
    yield box
    box.destroy()


@pytest.fixture
def name():
    yield (name := f"{PREFIX}-{uuid.uuid4().hex[:6]}")
    for info in list(NATIVE.sandboxes(prefix=name)):
        NATIVE.sandbox(info.name, create=False).delete(purge=True)


def native(box):
    return NATIVE.sandbox(box.name, create=False)


def out(box, script, **options):
    return box.run_process("sh", ["-c", script], capture_output=True, check=True, **options).stdout


def refusal(call, *arguments, **options):
    with pytest.raises(v.SandboxApiError) as caught:
        call(*arguments, **options)
    return caught.value


def test_commands(shared):
    assert shared.name.startswith(f"{PREFIX}-") and shared.cwd == "/vercel/sandbox"
    assert (
        out(shared, "pwd; echo $FROM_CREATE $A; whoami", env={"A": "é"})
        == "/vercel/sandbox\nyes é\nsandbox\n"
    )
    assert out(shared, "whoami; pwd", sudo=True, cwd="..") == "root\n/vercel\n"
    done = shared.run_process("sh", ["-c", 'echo "$1" >&2; exit 3', "-", "$(a 'b'"], capture_output=True)
    assert (done.returncode, done.stderr) == (3, "$(a 'b'\n")
    assert shared.run_process("sleep", ["600"], kill_after=0.2).returncode == 137
    assert shared.run_process("no-such-program", capture_output=True).returncode == 127
    assert "does not exist" in str(refusal(shared.run_process, "true", cwd="/nowhere"))
    assert shared.run_process("wc", ["-c"], input=b"x" * 1_500_000, capture_output=True).stdout == "1500000\n"
    assert shared.run_process("true", input=b"x" * 1_500_000).returncode == 0
    assert out(shared, "yes é | head -n 2000000") == "é\n" * 2_000_000  # more than is stored


def test_detached_commands(shared):
    process = shared.create_process(
        "sh", ["-c", "echo 'it began'; cat; exit 4"], stdin=subprocess.PIPE, cwd="/tmp"
    )
    assert process.returncode is None and process.stdout.readline() == "it began\n"
    again = shared.get_process(process.id)
    assert (again.name, again.args, again.cwd) == ("sh", process.args, "/tmp")
    assert process.id in [each.id for each in shared.query_processes()]
    assert again.communicate("fed") == ("it began\nfed", "") and process.wait() == 4
    assert shared.get_process(process.id).stdout.read() == "it began\nfed"
    assert refusal(shared.get_process, "unknown").status_code == 404
    several = [shared.create_process("head", ["-c", "2000000", "/dev/zero"]) for _ in range(3)]
    assert [each.wait() for each in several] == [0] * 3
    assert [len(each.stdout.read()) for each in several] == [2_000_000] * 3

    long = shared.create_process("echo", ["first", "a b" * 400])
    assert long.wait() == 0 and long.args[0] == "first"
    flood = shared.create_process("head", ["-c", "5000000", "/dev/zero"])
    assert flood.wait() == 0
    with pytest.raises(v.SandboxStreamError, match="no longer stored"):
        flood.stdout.read()


def test_signals_arrive_once(shared):
    alice = shared.create_user(user := f"u{uuid.uuid4().hex[:6]}")
    script = "trap 'echo caught' USR1; trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done"
    for executor in (shared, alice):
        process = executor.create_process("bash", ["-c", script])
        assert process.stdout.readline() == "ready\n"
        process.send_signal("SIGUSR1")
        assert process.stdout.readline() == "caught\n"
        process.terminate()
        assert process.wait() == 7 and process.stdout.read() == ""
        (process := executor.create_process("sleep", ["600"])).kill()
        assert process.wait() == 137

    alice.fs.write_bytes("a/secret", content := os.urandom(200_000), mode=0o600)
    assert alice.fs.read_bytes("a/secret") == content and out(alice, "stat -c %U a/secret") == f"{user}\n"
    assert refusal(shared.fs.read_bytes, f"/home/{user}/a/secret").status_code == 403


def test_files(shared):
    fs, folder = shared.fs, uuid.uuid4().hex[:6]
    fs.write_bytes(path := f"{folder}/{'é' * 100}/a b", content := os.urandom(3_000_000), mode=0o700)
    assert fs.read_bytes(f"/vercel/sandbox/{path}") == content
    owner, mode, mtime = out(shared, f"stat -c '%U %a %Y' '{path}'").split()
    assert (owner, mode) == ("sandbox", "700") and int(mtime) > time.time() - 3600
    fs.mkdir(f"{folder}/real/deep")
    out(shared, f"ln -s real {folder}/link")
    fs.write_text("link/through", "a link", cwd=folder)
    assert fs.read_text("through", cwd=f"{folder}/real") == "a link"
    fs.rename(f"{folder}/real/through", f"{folder}/moved")
    assert [entry.kind for entry in fs.listdir(folder)] == ["symlink", "file", "directory", "directory"]
    fs.remove(folder, recursive=True)
    assert not fs.exists(folder)
    for call in (fs.read_text, lambda path: fs.mkdir(path, recursive=False)):
        with pytest.raises(v.SandboxPathNotFoundError):
            call(f"{folder}/gone")
    with pytest.raises(v.SandboxFilesystemWriteError) as caught:
        fs.write_text("/etc/mine", "x")
    assert "Cannot write /etc/mine as sandbox: Permission denied" in str(caught.value.cause)


def test_ports(shared):
    def visit(route):
        with httpx2.Client(trust_env=False) as web:
            return web.get(
                os.environ["SANDBOXD_URL"], headers={"host": urlsplit(route.url).netloc}
            ).status_code

    server = shared.create_process("python", ["-m", "http.server", "3000"])
    [route] = shared.routes
    assert route.port == 3000 and eventually(lambda: visit(route) == 200)
    private = native(shared).expose(5000)
    shared.update(ports=[4000])
    assert [each.port for each in shared.routes] == [4000] and visit(route) == 404 and visit(private) == 401
    server.kill()


def test_the_terminal_ends_with_its_connection(name):
    box = sync.create_sandbox(name=name, image=BUSYBOX)
    with box.open_interactive("sh", env={"A": "b=c"}, cols=100, rows=30) as pty:
        pty.resize(120, 40)
        pty.stream.write(b"stty size; echo $A $TERM; exit 5\n")
        assert b"40 120\r\nb=c xterm-256color" in pty.stream.readall() and pty.wait(60) == 5
    with box.open_interactive("sh", ["-c", "echo up; exec sleep 600"]) as pty:
        assert pty.stream.read(2) == b"up"
    eventually(lambda: not list(native(box).terminals()))
    with box.open_interactive("sh", cwd="/nowhere") as pty:
        assert b"does not exist" in pty.stream.read(1000)


def test_a_stopped_sandbox_resumes_but_its_old_session_does_not(sdk, name):
    box, created = sdk.get_or_create_sandbox(name=name, image=BUSYBOX, tags={"a b": "é"})
    box.fs.write_text("note", "kept")
    first, sleeper = box.session(), box.create_process("sh", ["-c", "echo up; exec sleep 600"])
    assert created and sleeper.stdout.readline() == "up\n"
    assert box.stop().status == "stopped"
    with pytest.raises(v.SandboxStreamError) as cut:
        sleeper.stdout.read()
    assert cut.value.code == "sandbox_stopped"
    assert refusal(first.run_process, "true").status_code == refusal(sleeper.wait).status_code == 410
    assert sdk.get_sandbox(name=name).status == "stopped" == native(box).info().state

    assert box.fs.read_text("note") == "kept" and box.current_session_id != first.id
    assert first.stop().status == "stopped" and native(box).info().state == "running"
    assert [(each.id, each.status) for each in box.list_sessions(sort_order="asc")] == [
        (first.id, "stopped"),
        (box.current_session_id, "running"),
    ]
    same, created = sdk.get_or_create_sandbox(name=name)
    assert not created and (same.current_session_id, same.tags) == (box.current_session_id, {"a b": "é"})
    assert refusal(sdk.create_sandbox, name=name, image=BUSYBOX).status_code == 409
    box.destroy()
    assert refusal(sdk.get_sandbox, name=name).code == "not_found"


def test_a_deadline_stops_the_session_and_a_reader_does_not_wake_it(name):
    box = sync.create_sandbox(name=name, image=BUSYBOX, execution_time_limit=600)
    assert box.current_session.execution_time_limit == timedelta(seconds=600)
    assert box.extend_execution_time_limit(60).execution_time_limit == timedelta(seconds=660)
    box.update(execution_time_limit=700)
    assert box.current_session.execution_time_limit == box.execution_time_limit == timedelta(seconds=700)
    box.update(execution_time_limit=2)
    assert box.current_session.execution_time_limit == timedelta(seconds=700)
    box.stop()
    with pytest.raises((v.SandboxStreamError, v.SandboxApiError)) as cut:
        box.session().run_process("sleep", ["600"])
    assert cut.value.code == "sandbox_stopped"
    eventually(lambda: native(box).info().state == "stopped")
    assert [each.end_reason for each in native(box).sessions()] == ["deadline", "stopped"]


def test_a_sandbox_that_is_not_persistent(name):
    options = {"name": name, "image": BUSYBOX, "persistent": False}
    with sync.create_sandbox(**options) as box:
        assert box.persistent is False and box.tags == {}
    box, _ = sync.get_or_create_sandbox(**options)
    box.fs.write_text("note", "x")
    box.update(tags={"a": "b"})
    snapshot = box.snapshot()
    assert box.fs.exists("note")
    box.stop().update(current_snapshot_id=snapshot.id)
    assert box.fs.exists("note")
    box.stop()
    box, created = sync.get_or_create_sandbox(**options)
    assert created and not box.fs.exists("note")
    native(box).update(labels={})
    box.update(persistent=True)
    assert box.stop().session().status == "running" and native(box).info().delete_after is None


def test_a_native_sandbox_that_never_ran(name):
    NATIVE.sandbox(name, image=BUSYBOX, wake=False, persistent=False)
    box = sync.get_sandbox(name=name)
    assert box.status == "stopped" and out(box, "echo up") == "up\n" and box.persistent is False
    snapshot = box.snapshot()
    with pytest.raises(NotFoundError):
        native(box).info()
    NATIVE.snapshot(snapshot.id).delete()


def test_snapshots(sdk, name):
    retention = v.SnapshotRetention(count=2, expiration=DAY)
    box = sdk.create_sandbox(
        name=name, image=BUSYBOX, snapshot_expiration=7 * DAY, snapshot_retention=retention
    )
    assert (box.snapshot_expiration, box.snapshot_retention.count) == (7 * DAY, 2)
    box.fs.write_text("note", "1")
    session, first = box.current_session_id, box.snapshot()
    assert native(box).info().state == "stopped" and first.source_session_id == session
    assert abs(first.expires_at - first.created_at - 7 * 86_400_000) < 60_000
    box.fs.write_text("note", "2")
    lasting, orphan = box.snapshot(expiration=0), box.snapshot(expiration=DAY)
    assert lasting.expires_at is None
    listed = [each for each in box.list_snapshots(sort_order="asc") if each.creation_method == "manual"]
    assert [each.id for each in listed] == [first.id, lasting.id, orphan.id]
    assert listed[0].source_session_id == session
    assert lasting.delete().status == "deleted"
    assert refusal(sdk.get_snapshot, snapshot_id=lasting.id).status_code == 404

    box.update(current_snapshot_id=first.id, snapshot_retention=None)
    assert box.fs.read_text("note") == "1" and (box.snapshot_retention, box.snapshot_expiration) == (
        None,
        7 * DAY,
    )
    copy = sdk.create_sandbox(name=f"{name}-copy", source=v.SnapshotSource(snapshot_id=first.id))
    assert copy.fs.read_text("note") == "1"
    box.destroy(delete_orphan_snapshots=True)
    assert [each.id for each in sdk.query_snapshots(name=name)] == [first.id]
    assert sdk.get_snapshot(snapshot_id=first.id).expires_at > first.expires_at
    first.delete()


def test_forks_and_lists(sdk, name):
    inject = v.NetworkPolicyRule(transform=[v.NetworkPolicyTransform(headers={"X-Key": "secret"})])
    box = sdk.create_sandbox(
        name=f"{name}-b",
        image=BUSYBOX,
        ports=[80],
        env={"A": "1"},
        tags={"kind": "original"},
        execution_time_limit=900,
        resources=v.SandboxResources(vcpus=1),
        network_policy=v.NetworkPolicy.custom({"site.test": [inject]}),
    )
    box.fs.write_text("note", "copied")
    fork = sdk.fork_sandbox(source_sandbox=box.name, name=f"{name}-a", tags={"kind": "fork"})
    assert out(fork, "cat note; echo $A") == "copied1\n" and fork.routes[0].url != box.routes[0].url
    for field in ("execution_time_limit", "vcpus", "memory", "network_policy", "image"):
        assert getattr(fork, field) == getattr(box, field)
    assert fork.network_policy.injection_rules[0].header_names == ("X-Key",) and fork.memory == 2048
    fork.update(env={"A": "2"}, resources=v.SandboxResources(memory=512))
    assert out(fork, "echo $A") == "2\n" and native(fork).info().memory_mb == 512

    def names(query):
        return [
            each.name for each in sdk.query_sandboxes(query=query, page_size=1) if each.name.startswith(name)
        ]

    assert names(v.SandboxQueryByName(sort_order="asc", name_prefix=name)) == [fork.name, box.name]
    assert (
        names(v.SandboxQueryByName())
        == names(v.SandboxQueryByCreatedAt(sort_order="asc"))
        == [box.name, fork.name]
    )
    assert names(v.SandboxQueryByCreatedAt(tag=v.TagFilter(key="kind", value="fork"))) == [fork.name]
    for query in (v.SandboxQueryByStatusUpdatedAt(), v.SandboxQueryByCurrentSnapshotId()):
        assert sorted(names(query)) == [fork.name, box.name]
    sessions = [each.sandbox_name for each in sdk.query_sessions(page_size=1)]
    assert sessions[:2] == [fork.name, box.name]


def test_sources_and_policies(name):
    def reaches(host):
        return out(box, f"curl -so /dev/null https://{host}/echo && echo yes || true") == "yes\n"

    def can_fetch():
        return (
            box.run_process(
                "git", ["fetch"], env={"GIT_TERMINAL_PROMPT": "0"}, capture_output=True
            ).returncode
            == 0
        )

    url, closed = os.environ["TEST_REPOSITORY"], v.NetworkPolicy.deny_all()
    source = v.GitSource(
        url=url, revision="v1", depth=1, username="git", password=os.environ["TEST_PASSWORD"]
    )
    box = sync.create_sandbox(name=name, source=source, network_policy=closed)
    assert box.fs.read_text("a") == "1" and os.environ["TEST_PASSWORD"] not in box.fs.read_text(".git/config")
    assert (
        box.network_policy.mode == "deny-all" and not reaches("git.test") and not native(box).info().secrets
    )
    box.update(network_policy=v.NetworkPolicy.allow_all())
    assert reaches("site.test") and not can_fetch()
    login = v.NetworkPolicyTransform(headers={"Authorization": os.environ["TEST_LOGIN"]})
    subnets = v.NetworkPolicySubnets(allow=["192.0.2.0/24"])
    box.update(
        network_policy=v.NetworkPolicy.custom({"git.test": [v.NetworkPolicyRule(transform=[login])]}, subnets)
    )
    assert can_fetch() and not reaches("site.test")
    assert (box.network_policy.allowed_domains, box.network_policy.subnets) == (("git.test",), subnets)
    assert os.environ["TEST_LOGIN"] not in str(box.raw)

    other = sync.create_sandbox(
        name=f"{name}-tar", source=v.TarballSource(url=f"https://site.test/{PREFIX}.tgz")
    )
    assert other.fs.exists("from-tarball")
    assert refusal(sync.create_sandbox, name=f"{name}-no", source=v.GitSource(url=url)).code == "setup_failed"


def test_what_cannot_be_honoured_is_refused_by_name(name):
    forward = v.NetworkPolicy.custom({"site.test": [v.NetworkPolicyRule(forward_url="https://other.test")]})
    denied = v.NetworkPolicy.custom(subnets=v.NetworkPolicySubnets(deny=["192.0.2.0/24"]))
    cases = {
        "networkId": {"network_id": "n"},
        "mounts": {"mounts": {"/cache": "cache"}},
        "__new": {"__new": 1},
    }
    cases |= {"forwardURL": {"network_policy": forward}, "subnets.deny": {"network_policy": denied}}
    for field, options in cases.items():
        error = refusal(sync.create_sandbox, name=name, image=BUSYBOX, **options)
        assert error.status_code == 400 and field in str(error)
    assert "is a route" in str(refusal(sync.create_sandbox, name="sessions", image=BUSYBOX))
    assert refusal(sync.get_or_create_drive, name="cache").status_code == 501
    assert not list(NATIVE.sandboxes(prefix=name))
