"""The `e2b` package, sync and async, against a real daemon. Run by test_sdks.py."""

import io
import os
import threading
import uuid
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from tests.e2b.local import IS_CURRENT
from tests.support.flavours import CALLED, Blocking, eventually, finish, uncalled

# isort: split
import e2b
import httpx
from e2b import FileType, PtySize, SandboxQuery, SandboxState

from sandboxd import Client, ConflictError, NotFoundError
from tests.support.sites import GIT_LOGIN, GIT_PASSWORD

current_only = pytest.mark.skipif(not IS_CURRENT, reason="older SDKs lack it")
NATIVE, PREFIX = Client(), os.environ["TEST_SANDBOX"]
ONLY_SITES = {"allow_out": ["*.test"], "deny_out": [e2b.ALL_TRAFFIC]}
WEB = httpx.Client(trust_env=False)
SERVER = "exec python3 -m http.server 3000 --bind 127.0.0.1"


@pytest.fixture(scope="module", params=[e2b.Sandbox, e2b.AsyncSandbox], ids=["sync", "async"])
def sdk(request):
    return Blocking(request.param)


@pytest.fixture(scope="module")
def shared(sdk):
    box = sdk.create(timeout=3600, envs={"FROM_CREATE": "yes"}, network=ONLY_SITES)
    yield box
    box.kill()


@pytest.fixture
def folder(shared):
    shared.files.make_dir(path := f"/tmp/{uuid.uuid4().hex[:8]}")
    return path


@pytest.fixture
def create(sdk):
    made = []
    yield lambda *template, **options: made.append(sdk.create(*template, **options)) or made[-1]
    for box in made:
        box.kill()


def native(box):
    return NATIVE.sandbox(box.sandbox_id, create=False)


def out(box, command, **options):
    return box.commands.run(command, **options).stdout


def visit(box, port, **headers):
    """What `get_host` leads to. Not every resolver knows the names under localhost."""
    return WEB.get(os.environ["SANDBOXD_URL"], headers={"host": box.get_host(port), **headers})


def items(paginator):
    pages = []
    while paginator.has_next:
        pages.append(paginator.next_items())
    return [item for page in pages for item in page]


def test_base_is_what_programs_assume(shared):
    said = out(
        shared, "whoami; pwd; echo $HOME $FROM_CREATE; sudo whoami; python3 -c 'print(1)'; git --version"
    )
    assert said.startswith("user\n/home/user\n/home/user yes\nroot\n1\ngit version")


def test_commands(shared):
    assert out(shared, "echo $A $FROM_CREATE; pwd", envs={"A": "é $(x)"}, cwd="/etc") == "é $(x) yes\n/etc\n"
    assert out(shared, "whoami; pwd", user="root") == "root\n/root\n"
    assert out(shared, "cat; seq 300000") == "".join(f"{n}\n" for n in range(1, 300001))
    parts = []
    with pytest.raises(e2b.CommandExitException) as failed:
        shared.commands.run("echo a; echo b >&2; exit 3", on_stdout=parts.append, on_stderr=parts.append)
    assert (failed.value.exit_code, failed.value.stderr, sorted(parts)) == (3, "b\n", ["a\n", "b\n"])
    with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
        shared.commands.run("true", cwd="/nowhere")
    with pytest.raises(e2b.AuthenticationException, match="ghost"):
        shared.commands.run("true", user="ghost")


def test_a_timeout_kills_the_command(shared):
    with pytest.raises(e2b.TimeoutException):
        shared.commands.run("sleep 1234", timeout=1)
    eventually(lambda: not out(shared, "pgrep -x sleep || true"))


def test_a_background_command_is_listed_fed_and_rejoined(shared):
    script = "echo $$ > /tmp/pid; echo early; cat"
    handle = shared.commands.run(script, background=True, stdin=True, envs={"A": "1"}, cwd="/tmp")
    [listed] = shared.commands.list()
    assert (listed.pid, listed.cmd, listed.args) == (handle.pid, "/bin/bash", ["-l", "-c", script])
    assert (listed.envs, listed.cwd) == ({"A": "1"}, "/tmp")
    eventually(lambda: next(native(shared).commands(state="running")).pid == handle.pid)
    eventually(lambda: native(shared).command(next(native(shared).commands(state="running")).id).stdout)
    assert shared.files.read("/tmp/pid") == f"{handle.pid}\n"
    handle.disconnect()
    again = shared.commands.connect(handle.pid)
    shared.commands.send_stdin(handle.pid, "one ")
    again.send_stdin(b"two")
    shared.commands.close_stdin(handle.pid)
    assert again.wait().stdout == "one two"
    assert shared.commands.list() == []
    with pytest.raises(e2b.NotFoundException):
        shared.commands.connect(handle.pid)


def test_kill_ends_a_command(shared):
    handle = shared.commands.run("sleep 1234 & sleep 1234", background=True)
    with pytest.raises(e2b.SandboxException, match="stdin=True"):
        shared.commands.send_stdin(handle.pid, "x")
    assert shared.commands.kill(handle.pid)
    with pytest.raises(e2b.CommandExitException):
        handle.wait()
    assert not handle.kill() and not shared.commands.kill(1)
    assert not out(shared, "pgrep -x sleep || true")


def stream_input(target, pid, *parts):
    if not target.is_async:
        return target.stream_input(pid, iter(parts))

    async def send():
        CALLED.add((target.kind, "stream_input"))
        async with target.target.stream_input(pid) as handle:
            for part in parts:
                await handle.send(part)

    return finish(send())


@current_only
def test_streamed_input(shared):
    handle = shared.commands.run("wc -c", background=True, stdin=True, shell=["/bin/sh", "-c"])
    stream_input(shared.commands, handle.pid, *[bytes(1 << 20)] * 5)
    handle.close_stdin()
    assert handle.wait().stdout == f"{5 << 20}\n"
    screen = Screen(shared, "create", PtySize(24, 80))
    stream_input(shared.pty, screen.pid, b"echo $((6*", b"7)); exit 5\n")
    assert eventually(lambda: screen.exit_code) == 5 and b"42" in screen.text


class Screen:
    """Collects a PTY's output, which the two SDKs deliver differently."""

    def __init__(self, box, method, *arguments, **options):
        self.text, self.exit_code = bytearray(), None
        early = {"on_data": self.text.extend} if box.is_async else {}
        self.handle = getattr(box.pty, method)(*arguments, **options, **early)
        self.pid = self.handle.pid
        self._late = {} if box.is_async else {"on_pty": self.text.extend}
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self):
        try:
            self.exit_code = self.handle.wait(**self._late).exit_code
        except e2b.CommandExitException as error:
            self.exit_code = error.exit_code

    def shows(self, text):
        eventually(lambda: text in self.text)


def test_a_pty(shared):
    screen = Screen(shared, "create", PtySize(rows=30, cols=100), envs={"A": "seen"}, cwd="/etc", user="root")
    shared.pty.send_stdin(screen.pid, b"echo $(stty size) $A $PWD $(whoami) $$\n")
    screen.shows(b"30 100 seen /etc root %d" % screen.pid)
    assert [(each.pid, each.args) for each in shared.commands.list()] == [(screen.pid, ["-i", "-l"])]
    second = Screen(shared, "connect", screen.pid)
    shared.pty.resize(screen.pid, PtySize(rows=11, cols=77))
    shared.pty.send_stdin(screen.pid, b"stty size; exit 4\n")
    second.shows(b"11 77")
    assert eventually(lambda: screen.exit_code) == 4 and b"seen" not in second.text

    doomed = Screen(shared, "create", PtySize(24, 80))
    assert shared.pty.kill(doomed.pid) and eventually(lambda: doomed.exit_code)
    assert not shared.pty.kill(doomed.pid)


def test_reading_and_writing(shared, folder):
    files, blob = shared.files, os.urandom(3 << 20)
    written = files.write(f"{folder}/new/a é.txt", "héllo\r\n")
    assert (written.name, written.path, written.type) == ("a é.txt", f"{folder}/new/a é.txt", FileType.FILE)
    assert files.read(written.path) == "héllo\r\n"
    for data, options in [(blob, {}), (io.BytesIO(blob), {}), (blob, {"gzip": True}), (b"", {"gzip": True})]:
        files.write(f"{folder}/blob", data, **options)
        assert files.read(f"{folder}/blob", format="bytes", **options) == (data and blob)
    names = [f'{folder}/say "hi"', f"{folder}/empty", "relative/ü;x.txt"]
    many = files.write_files(
        [{"path": path, "data": data} for path, data in zip(names, ("1", "", blob), strict=True)]
    )
    assert [each.path for each in many] == [*names[:2], "/home/user/relative/ü;x.txt"]
    stream = files.read("~/relative/ü;x.txt", format="stream")

    async def gather():
        return b"".join([part async for part in stream])

    assert (finish(gather()) if shared.is_async else b"".join(stream)) == blob
    assert files.write("own", "x", user="root").path == "/root/own"


def test_files_can_be_anywhere_and_belong_to_the_user(shared):
    shared.files.write("/app/src/main.py", "")
    shared.files.make_dir("/srv/made/")
    shared.files.write("/app/roots/file", "", user="root")
    owners = out(
        shared, "stat -c %U /app /app/src /app/src/main.py /srv /srv/made /app/roots /app/roots/file"
    )
    assert owners.split() == ["user", "user", "user", "root", "user", "root", "root"]
    shared.files.remove("/app")
    assert "root:" in shared.files.read("/etc/shadow") and not shared.files.exists("/app")


def test_errors_of_files(shared, folder):
    files = shared.files
    for call in (files.read, files.get_info, files.list, lambda path: files.rename(path, "b")):
        with pytest.raises(e2b.FileNotFoundException, match="missing"):
            call(f"{folder}/missing")
    files.write(f"{folder}/file", "")
    for call in (
        lambda: files.read(folder),
        lambda: files.list(f"{folder}/file"),
        lambda: files.make_dir(f"{folder}/file"),
    ):
        with pytest.raises(e2b.InvalidArgumentException):
            call()
    with pytest.raises(e2b.SandboxException, match="Read-only"):
        files.write("/.sandboxd/guest/file", "")
    assert not files.exists(f"{folder}/file/below")


def test_a_full_disk(create):
    native(box := create()).update(disk_mb=1)
    with pytest.raises(e2b.NotEnoughSpaceException):
        box.files.write("big", os.urandom(8 << 20))


def test_listing_moving_and_removing(shared, folder):
    files = shared.files
    assert files.make_dir(f"{folder}/a/b") and not files.make_dir(f"{folder}/a")
    files.write(f"{folder}/a/b/file", "12345")
    out(shared, f"ln -s a {folder}/link")
    assert [entry.name for entry in files.list(folder)] == ["a", "link"]
    assert [entry.name for entry in files.list(folder, depth=3)] == ["a", "b", "file", "link"]
    moved = files.rename(f"{folder}/a/b/file", f"{folder}/c/file")
    assert moved == files.get_info(f"{folder}/c/file") and not files.exists(f"{folder}/a/b/file")
    assert (moved.size, moved.mode, moved.permissions) == (5, 0o644, "-rw-r--r--")
    assert (moved.type, moved.owner, moved.group) == (FileType.FILE, "user", "user")
    assert abs(moved.modified_time.replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(hours=1)
    link = files.get_info(f"{folder}/link")
    assert link.symlink_target == "a"
    if IS_CURRENT:
        assert (link.type, link.symlink_target_type) == (FileType.SYMLINK, FileType.DIR)
    files.remove(folder)
    files.remove(folder)
    assert not files.exists(folder)


def test_a_files_metadata(shared, folder):
    files, path = shared.files, f"{folder}/a"
    assert files.write(path, "1", metadata={"Author": "nico"}).metadata == {"author": "nico"}
    assert files.get_info(path).metadata == files.list(folder)[0].metadata == {"author": "nico"}
    with pytest.raises(e2b.InvalidArgumentException, match="metadata"):
        files.write(path, "2", metadata={"a": "x" * 2000})
    files.write(path, "3")
    assert files.get_info(path).metadata is None


def test_watching(shared, folder):
    seen = []
    early = {"on_event": seen.append} if shared.is_async else {}
    handle = shared.files.watch_dir(folder, recursive=True, include_entry=True, **early)

    def has(kind, name):
        seen.extend([] if shared.is_async else handle.get_new_events())
        return next((event for event in seen if (event.type.value, event.name) == (kind, name)), None)

    shared.files.write(f"{folder}/a", "123")
    assert eventually(lambda: has("write", "a")).entry.size == 3
    out(shared, "mkdir -p x/y; echo > x/y/z; chmod 600 a; mv a b; rm b", cwd=folder)
    eventually(lambda: has("remove", "b"))
    assert has("create", "x/y/z") and has("chmod", "a") and has("rename", "a") and has("create", "b")
    assert not any("sandboxd" in event.name for event in seen)
    handle.stop()
    with pytest.raises(e2b.FileNotFoundException):
        shared.files.watch_dir(f"{folder}/missing", **early)


def test_signed_urls(shared, folder):
    path = f"{folder}/a+b &c"
    upload = shared.upload_url(path, use_signature_expiration=600)
    assert WEB.post(upload, files={"file": ("/tmp/elsewhere", b"hello")}).json()[0]["path"] == path
    download = shared.download_url(path)
    assert WEB.get(download).content == b"hello"
    assert WEB.get(shared.download_url("/etc/shadow", user="root")).status_code == 200
    refused = [
        WEB.get(upload),
        WEB.post(download, content=b"x"),
        WEB.get(download.replace("path=", "path=x")),
        WEB.get(download + "&username=root"),
        WEB.get(shared.download_url(path, use_signature_expiration=-5)),
    ]
    assert [reply.status_code for reply in refused] == [401] * 5


def test_git(shared, folder):
    git, url, login = shared.git, os.environ["TEST_REPOSITORY"], {"username": "git", "password": GIT_PASSWORD}
    with pytest.raises(e2b.GitAuthException):
        git.clone(url, f"{folder}/refused")
    git.clone(url, folder, **login)
    git.configure_user("T", "t@example.com")
    git.create_branch(folder, branch := os.path.basename(folder))
    shared.files.write(f"{folder}/new", "text")
    assert git.status(folder).untracked_count == 1
    git.add(folder)
    git.commit(folder, "Add 'new'")
    git.push(folder, remote="origin", branch=branch, **login)
    assert f"origin/{branch}" in out(shared, "git branch -r", cwd=folder)
    assert git.branches(folder).current_branch == branch and git.status(folder).is_clean


def test_info_metrics_and_network(create):
    metadata = {"user id": "a&b=%41 é", "plain": "x"}
    box = create(metadata=metadata, timeout=500, allow_internet_access=False)
    info = box.get_info()
    assert (info.sandbox_id, info.template_id, info.metadata) == (box.sandbox_id, "base", metadata)
    assert (info.state, info.allow_internet_access) == (SandboxState.RUNNING, False)
    assert timedelta(seconds=500) <= info.end_at - info.started_at < timedelta(seconds=600)
    [sample] = box.get_metrics()
    assert sample.mem_total == info.memory_mb << 20 and sample.mem_used > 0
    assert box.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []

    def reaches(host):
        return out(box, f"curl -so /dev/null https://{host}/echo && echo yes || true") == "yes\n"

    assert not reaches("site.test")
    rules = {"git.test": [{"transform": {"headers": {"Authorization": GIT_LOGIN}}}]}
    box.update_network(
        {"allow_out": ["site.test", "git.test"], "deny_out": [e2b.ALL_TRAFFIC], "rules": rules}
    )
    assert reaches("site.test") and not reaches("other.test")
    assert "refs/heads/main" in out(box, f"git ls-remote {os.environ['TEST_REPOSITORY']}")
    assert box.get_info().network["allow_out"] == ["site.test", "git.test"]
    box.update_network({})
    assert reaches("other.test") and not native(box).info().secrets
    with pytest.raises(e2b.SandboxException, match="denyOut"):
        box.update_network({"deny_out": ["192.0.2.1"]})


def test_pause_connect_snapshot_fork_and_list(sdk, create):
    tag = {"run": uuid.uuid4().hex + " &=%"}
    box = create(metadata=tag, timeout=900, lifecycle={"on_timeout": "pause", "auto_resume": False})
    box.files.write("note", "kept")
    process = box.commands.run("sleep 1234", background=True, timeout=0)
    process.disconnect()
    assert box.pause() and not box.beta_pause() and not box.is_running()
    with pytest.raises(e2b.TimeoutException, match="paused"):
        box.commands.run("true")
    paused = items(sdk.list(SandboxQuery(metadata=tag, state=[SandboxState.PAUSED])))
    assert [info.sandbox_id for info in paused] == [box.sandbox_id]
    box = sdk.connect(box.sandbox_id, timeout=700)
    assert box.is_running() and [each.pid for each in box.commands.list()] == [process.pid]
    end = box.get_info().end_at
    assert box.connect(timeout=5).get_info().end_at == end < box.connect(timeout=2000).get_info().end_at

    [fork] = box.fork(timeout=600)
    assert fork.files.read("note") == "kept" and fork.commands.list() == []
    both = items(sdk.list(SandboxQuery(metadata=tag), limit=1))
    assert [info.sandbox_id for info in both] == [fork.sandbox_id, box.sandbox_id]
    if IS_CURRENT:
        assert (
            items(sdk.list(SandboxQuery(metadata=tag, template="base"), limit=1, order="asc")) == both[::-1]
        )
        assert items(sdk.list(SandboxQuery(metadata=tag, started_after=both[0].started_at))) == both[:1]
    assert out(fork, "echo $E2B_SANDBOX $E2B_SANDBOX_ID") == f"true {fork.sandbox_id}\n"
    assert fork.kill()

    named, plain = box.create_snapshot(label := uuid.uuid4().hex), box.create_snapshot()
    assert items(box.list_snapshots(limit=1)) == [plain, named] and named.names == [label]
    assert sdk.delete_snapshot(plain.snapshot_id) and not sdk.delete_snapshot(plain.snapshot_id)
    assert box.kill() and not box.kill() and not box.is_running()
    assert create(label).files.read("note") == "kept"
    assert sdk.delete_snapshot(named.snapshot_id)
    with pytest.raises(e2b.SandboxException, match=named.snapshot_id):
        sdk.create(named.snapshot_id)
    for call in (
        box.get_info,
        box.connect,
        box.pause,
        box.fork,
        box.create_snapshot,
        lambda: box.set_timeout(9),
    ):
        with pytest.raises(e2b.SandboxNotFoundException):
            call()
    for call in (
        lambda: box.commands.run("true"),
        lambda: box.files.read("note"),
        lambda: box.files.list("/"),
    ):
        with pytest.raises(e2b.SandboxNotRunningException if IS_CURRENT else e2b.TimeoutException):
            call()


def test_the_timeout_kills_a_busy_sandbox(create):
    box = create()
    busy = box.commands.run("sleep 1234", background=True)
    box.set_timeout(1)
    with pytest.raises(e2b.TimeoutException):
        busy.wait()
    with pytest.raises(NotFoundError):
        native(box).info()


@current_only
def test_newer_options(sdk, create):
    lifecycle = {"on_timeout": {"action": "pause", "mode": "filesystem"}, "paused_retention": 3600}
    options = {"idempotency_key": uuid.uuid4().hex, "memory_mb": 256, "cpu_count": 1, "lifecycle": lifecycle}
    box = create(**options)
    assert sdk.create(**options).sandbox_id == box.sandbox_id
    box.set_paused_retention(7200)
    box.set_timeout(0)
    eventually(lambda: native(box).info().state == "stopped")
    assert box.get_info().lifecycle["paused_retention"] == 7200 and box.get_info().paused_expires_at
    assert box.connect(on_resume={"memory_mb": 512}).get_info().memory_mb == 512
    with pytest.raises(e2b.SandboxException, match="only files"):
        box.create_snapshot(mode="full")


def test_get_host(shared, create):
    shared.commands.run(SERVER, background=True, cwd="/etc").disconnect()
    assert "passwd" in visit(shared, 3000).text
    assert visit(shared, 7449).status_code == 404  # the sandbox's own proxy
    with pytest.raises(ConflictError, match="port 0"):
        native(shared).unexpose(3000)
    out(shared, "pkill -f 'python3 -m [h]ttp.server'")
    private = create(network={"allow_public_traffic": False, "mask_request_host": "localhost:${PORT}"})
    private.commands.run("printf 'HTTP/1.0 200 OK\\r\\n\\r\\n' | nc -lN 3000 > request", background=True)
    for token in ("", shared.traffic_access_token):
        assert visit(private, 3000, **{"e2b-traffic-access-token": token}).status_code == 401
    assert (
        visit(private, 3000, **{"e2b-traffic-access-token": private.traffic_access_token}).status_code == 200
    )
    native(private).unexpose(0)
    assert visit(private, 3000).status_code == 404
    request = eventually(lambda: private.files.read("request"))
    assert "host: localhost:3000" in request and private.traffic_access_token not in request


def test_a_native_sandbox_is_found_by_name_and_gets_no_deadline(sdk):
    own = NATIVE.sandbox(name := f"{PREFIX}-Nico.{uuid.uuid4().hex[:4]}")
    own.exec("echo hi > note").check()
    box = sdk.connect(name)
    assert box.sandbox_id == own.info().id  # since that name fits into no host name
    assert box.files.read("note") == out(box, "cat note") == "hi\n" and own.info().deadline is None
    assert visit(box, 3000).status_code == 404
    own.pause()
    assert not box.is_running() and out(box, "echo awake") == "awake\n"
    box.set_timeout(600)
    assert own.info().deadline.action == "pause"
    own.delete()


def test_what_is_refused_is_named(sdk, shared):
    cases = {"mcp": {"mcp": {"exa": {}}, "template": "base"}, "volumeMounts": {"volume_mounts": {"/v": "v"}}}
    cases |= {"secret-template": {"template": "secret-template"}, "timeout": {"timeout": -1}}
    for named, options in cases.items():
        with pytest.raises(e2b.SandboxException, match=named):
            sdk.create(**options)
    with pytest.raises(e2b.AuthenticationException):
        sdk.create(api_key="e2b_00")
    with pytest.raises(Exception, match="volumes are not supported"):
        e2b.Volume.list()
    with pytest.raises(e2b.FileNotFoundException):
        shared.get_mcp_token()
    assert urlsplit(shared.get_mcp_url()).hostname == f"50005-{shared.sandbox_id}.localhost"


def test_every_public_method_was_called(shared):
    missing = {
        part.kind.__name__: uncalled(part.kind)
        for part in (shared, shared.commands, shared.pty, shared.files)
    }
    assert not any(missing.values()), missing
