"""compose.yaml and the Dockerfile, brought up for real from a copy of the checkout."""

import json
import os
import shutil
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from docker.errors import APIError

from sandboxd import Client, UnauthorizedError
from tests.promises import released
from tests.support import images, services, stand_ins
from tests.support.boxes import cycle, run
from tests.support.daemon import free_port, remove_all, wait_for

ROOT = Path(__file__).parent.parent
SECRETS = ("SANDBOXD_TOKEN", "POSTGRES_PASSWORD", "S3_SECRET_KEY")


class Stack:
    def __init__(self, folder):
        self.folder, self.name = folder, f"sandboxd-test-{uuid.uuid4().hex[:8]}"
        listed = subprocess.check_output(
            ["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, text=True
        )
        for name in listed.split("\0"):
            if (ROOT / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, folder / name)
        (folder / ".tools").mkdir()
        (folder / ".tools/docker-compose").symlink_to(services.TOOLS / "docker-compose")
        ours = ("SANDBOXD_", "COMPOSE_", "MAKE", "ARGS", "MINIO_", *SECRETS)
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        self.env |= {"COMPOSE_PROJECT_NAME": self.name}

    def run(self, *command, ok=True):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done.stdout if ok else done.stderr

    def compose(self, *words, ok=True):
        return self.run("bash", "scripts/compose.sh", *words, ok=ok)

    def containers(self):
        found = images.engine().containers.list(
            True, filters={"label": f"com.docker.compose.project={self.name}"}
        )
        return {each.labels["com.docker.compose.service"]: each for each in found}

    def installation(self):
        """From the database, which outlives a daemon that failed."""
        postgres = self.containers().get("postgres")
        if postgres and postgres.status == "running":
            code, said = postgres.exec_run(["psql", "-U", "sandboxd", "-Atc", "SELECT id FROM installation"])
            return said.decode().strip() if code == 0 else None
        return None


@pytest.fixture
def stack(tmp_path):
    return Stack(tmp_path)


@pytest.fixture
def live(stack):
    """With images in place, and removed afterwards with all that it and its daemon made."""
    engine = images.engine()
    stack.env |= {"SANDBOXD_PORT": str(free_port()), "SANDBOXD_DAEMON_IMAGE": f"{stack.name}:daemon"}
    stack.env |= {"SANDBOXD_IMAGE": images.busybox()}  # which is quick to save
    if socket := os.environ.get("SANDBOXD_DOCKER_SOCKET"):
        stack.env["SANDBOXD_DOCKER_SOCKET"] = socket
    if stand_ins.possible():
        stack.env |= {"SANDBOXD_POSTGRES_IMAGE": stand_ins.postgres(), "SANDBOXD_S3_IMAGE": stand_ins.minio()}
        stack.env |= {"SANDBOXD_GARAGE_IMAGE": stand_ins.garage()}
        shutil.copytree(stand_ins.wheels(), stack.folder / ".tools/wheels")
    # Every image of the build inherits this label, the nameless ones too.
    base = images.build(f"FROM {stand_ins.python()}\nLABEL {stack.name}=1", tag=f"{stack.name}:base")
    stack.env["SANDBOXD_DAEMON_BASE"] = base
    stack.installations = set()
    yield stack

    stack.installations.add(stack.installation())
    stack.env |= dict.fromkeys((*SECRETS, "MINIO_ROOT_PASSWORD"), "unused")
    print(stack.compose("logs"))
    stack.compose("-f", "compose.yaml", "-f", "deploy/compose/minio.yaml", "down", "--volumes", "--timeout=0")
    for installation in filter(None, stack.installations):
        wait_for(lambda installation=installation: remove_all(installation))
    ours = {"all": True, "filters": {"label": stack.name}}
    for container in engine.containers.list(**ours):  # a failed build leaves one
        if stack.name in container.labels:
            container.remove(force=True, v=True)
    for image in sorted(engine.api.images(**ours), key=lambda each: each["Created"], reverse=True) * 2:
        if stack.name in (image["Labels"] or {}):
            with suppress(APIError):  # it went with its child, or goes in the second round
                engine.api.remove_image(image["Id"], force=True)
    assert not engine.images.list(**ours)
    assert not engine.volumes.list(filters={"name": stack.name})


@pytest.mark.slow
@pytest.mark.timeout(1500)  # it builds images
def test_a_sandbox_outlives_every_container(live):
    url = f"http://127.0.0.1:{live.env['SANDBOXD_PORT']}"
    assert url in live.run("make", "up")
    live.installations.add(installation := live.installation())
    health = {name: each.attrs["State"]["Health"]["Status"] for name, each in live.containers().items()}
    assert health == dict.fromkeys(("daemon", "postgres", "s3"), "healthy")
    secrets = dict(line.split("=") for line in (live.folder / ".env").read_text().split())
    with pytest.raises(UnauthorizedError):
        Client(url, "wrong").sandbox("nico")

    box = Client(url, secrets["SANDBOXD_TOKEN"]).sandbox("nico")
    run(box, "echo kept > /note")
    cycle(box)
    client = Client.of(box)
    run(gone := client.sandbox("gone"), "head -c 5000000 /dev/urandom > /big")
    cycle(gone)
    gone.delete()
    assert client.collect_garbage().freed_bytes > 4_000_000 and client.verify_store().ok
    live.run("make", "down")
    assert not live.containers()
    assert not images.engine().containers.list(
        True, filters={"label": f"sandboxd.installation={installation}"}
    )
    images.engine().api.remove_volume(f"{live.name}_daemon")  # so that no cache can answer for the store

    live.run("make", "up")
    box = Client(url, secrets["SANDBOXD_TOKEN"]).sandbox("nico", create=False)
    assert run(box, "cat /note") == "kept\n"
    assert box.info().session.origin == "restored"
    assert live.compose("exec", "-T", "daemon", "sandboxd", "exec", "nico", "--", "cat", "/note") == "kept\n"
    logs = live.compose("logs")
    assert not any(text in logs for text in ("Traceback", *secrets.values()))


@pytest.mark.slow
@pytest.mark.timeout(1500)  # it builds images
def test_what_version_0_1_stored_in_minio_is_moved(live, tmp_path_factory):
    url = f"http://127.0.0.1:{live.env['SANDBOXD_PORT']}"
    old = released.unpack("0.1", tmp_path_factory.mktemp("released"))
    shutil.copy(old / "compose.yaml", live.folder / "old.yaml")
    (live.folder / ".env").write_text(
        "SANDBOXD_TOKEN=token\nPOSTGRES_PASSWORD=a\nMINIO_ROOT_PASSWORD=password"
    )
    live.compose("-f", "old.yaml", "up", "--build", "--wait")
    live.installations.add(live.installation())
    client = Client(url, "token")
    run(box := client.sandbox("nico"), "echo old > /note")
    cycle(box)
    run(running := client.sandbox("running"), "echo unsaved > /note")
    assert "make up" in live.compose("up", "--wait", ok=False)  # it must not start on an empty store

    live.run("make", "up")
    assert set(live.containers()) == {"daemon", "postgres", "s3"} and client.verify_store().ok
    assert run(running, "cat /note") == "unsaved\n"
    assert run(box, "cat /note; echo new > /note") == "old\n"
    cycle(box)

    live.run("bash", "scripts/move-store.sh")  # a second run must not bring the old records back
    live.compose("down", "--timeout=0")
    for volume in ("s3", "daemon", "postgres"):  # so that only Garage can answer
        images.engine().api.remove_volume(f"{live.name}_{volume}")
    live.compose("run", "--rm", "-T", "daemon", "sandboxd", "store", "recover")
    live.compose("up", "--wait")
    assert run(box, "cat /note") == "new\n"


@pytest.mark.parametrize("missing", SECRETS)
@pytest.mark.slow
def test_no_secret_has_a_default(stack, missing):
    stack.env |= {name: "a secret" for name in SECRETS if name != missing}
    said = stack.compose("config", ok=False)
    assert missing in said and "make up" in said


def test_what_is_exposed(stack):
    stack.env |= dict.fromkeys(SECRETS, "a secret")
    (stack.folder / ".env").write_text("SANDBOXD_PORT=7999\nSANDBOXD_MAX_RUNNING=3\n")
    found = json.loads(stack.compose("config", "--format=json"))["services"]

    def every(field):
        return [(name, item) for name, service in found.items() for item in service.get(field, ())]

    ports = [(name, port["host_ip"], port["published"]) for name, port in every("ports")]
    assert ports == [("daemon", "127.0.0.1", "7999")]
    binds = [(name, mount["source"]) for name, mount in every("volumes") if mount["type"] != "volume"]
    assert binds == [("daemon", "/var/run/docker.sock")]
    settings = found["daemon"]["environment"]
    assert (settings["SANDBOXD_PORT"], settings["SANDBOXD_MAX_RUNNING"]) == ("7450", "3")
