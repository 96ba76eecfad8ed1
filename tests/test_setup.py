"""The set-up scripts, on pretended machines: PATH holds only fakes and a few harmless tools."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TOOLS = ("bash", "cat", "cksum", "cp", "dirname", "make", "mkdir", "od", "rm", "sleep", "touch")

FAKES = {
    "uname": 'echo "$SYSTEM"',
    "id": '[ "$1" = -u ] && echo "$USER_ID" || echo ada',
    "docker": """
        if [ "$1" = compose ]; then [ -e "$STATE/plugin" ] && echo --wait; exit; fi
        if [ "$1" = context ]; then echo "${DOCKER_CONTEXT:-default}"; exit; fi
        [ -e "$STATE/engine" ] || { echo "${REFUSAL:-Cannot connect}" >&2; exit 1; }""",
    "apt-get": """
        case "$*" in
            *docker.io*) cp "$STATE/fakes/docker" "$STATE/fakes/dockerd" "$STATE/bin" ;;
            *busybox-static*) cp "$STATE/fakes/busybox" "$STATE/bin" ;;
            *mmdebstrap*) cp "$STATE/fakes/mmdebstrap" "$STATE/bin" ;;
            *postgresql*) mkdir -p "$POSTGRES_ROOT/15/bin"; touch "$POSTGRES_ROOT/15/bin/initdb" ;;
            *pgbouncer*) cp "$STATE/fakes/pgbouncer" "$STATE/bin" ;;
            *-venv*) rm "$STATE/no-venv" ;;
        esac""",
    "python3": """
        case "$*" in
            *ensurepip*) [ ! -e "$STATE/no-venv" ] ;;
            "-m venv"*)
                rm -rf .venv; mkdir -p .venv/bin
                for name in python pip sandboxd pytest; do cp "$0" .venv/bin/$name; done ;;
            "-m pip"*) [ ! -e "$STATE/offline" ] ;;
        esac""",
    "micromamba": """
        [ ! -e "$STATE/offline" ] && mkdir -p "$4/bin" || exit 1
        if [ "$8" = typescript ]; then program=tsc; else program=${8%-server}; fi
        cp "$STATE/fakes/$program" "$4/bin" """,
    "docker-compose": '[ -e "$STATE/version-1" ] && [ "${0%%/*}" != .tools ] || echo --wait',
    "systemctl": 'touch "$STATE/engine"',
    "service": 'touch "$STATE/engine"',
    "dockerd": 'touch "$STATE/engine"',
    "setsid": '"$@"',
    "pgbouncer": "",
    "garage": "",
    "tsc": "",
    "rsync": "",
    "ssh": "",
    "curl": "",
    **dict.fromkeys(
        ("git", "openssl", "tmux", "chromium", "ldd", "busybox", "mmdebstrap", "initdb", "minio"), ""
    ),
}
SERVICES = ("initdb", "minio", "garage", "tsc", "docker-compose")


class Machine:
    def __init__(self, folder):
        self.state, self.checkout = folder, folder / "a checkout"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        for name in ("Makefile", "pyproject.toml", "requirements.lock"):
            shutil.copy(ROOT / name, self.checkout)
        for name in ("bin", "fakes"):
            (folder / name).mkdir()
        for tool in TOOLS:
            (folder / "bin" / tool).symlink_to(shutil.which(tool))
        for name, body in FAKES.items():
            fake = folder / "fakes" / name
            fake.write_text(f'#!/bin/sh\necho "${{0##*/}} $*" >> "$STATE/calls"\n{body}\n')
            fake.chmod(0o755)
        self.has("uname", "id", "curl", "git", "openssl", "tmux", "chromium", "rsync", "ssh")
        self.has("python3", "pgbouncer")

    def has(self, *things):
        """Programs, or states that the fakes look for."""
        for thing in things:
            if thing in FAKES:
                shutil.copy(self.state / "fakes" / thing, self.state / "bin")
            else:
                (self.state / thing).touch()
        return self

    def make(self, *words, root=False, ok=True, **env):
        (self.state / "calls").write_text("")
        base = {"PATH": str(self.state / "bin"), "STATE": str(self.state), "SYSTEM": "Linux"}
        base["POSTGRES_ROOT"] = str(self.state / "postgresql")
        base["SBIN"] = str(self.state / "sbin")
        env = base | {"USER_ID": "0" if root else "1000"} | env
        done = subprocess.run(["make", *words], cwd=self.checkout, env=env, capture_output=True, text=True)
        assert (done.returncode == 0) == ok, done.stderr
        self.calls = (self.state / "calls").read_text()
        return done.stderr


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_root_on_a_bare_debian_gets_everything_once(machine):
    (machine.state / "bin/pgbouncer").unlink()
    said = machine.has("apt-get", "systemctl", "micromamba", "no-venv").make("test", root=True)
    for package in ("python3-venv", "docker.io", "mmdebstrap", "busybox-static", "postgresql", "pgbouncer"):
        assert f"Installing {package}" in said and f"apt-get install -qq -y {package}" in machine.calls
    for package in ("minio-server", "garage", "typescript", "docker-compose"):
        assert f".tools/{package} --override-channels -c conda-forge {package}" in machine.calls
    assert "Starting the Docker engine" in said and "pytest -n" in machine.calls

    assert machine.make("test", root=True) == ""
    assert not re.search("apt-get|micromamba", machine.calls)

    assert machine.make("run", "ARGS=--port 1", root=True) == ""
    assert "sandboxd serve --port 1" in machine.calls
    assert not re.search("apt-get|systemctl|-m pip|-m venv", machine.calls)


@pytest.mark.parametrize(
    ("program", "call"), [("service", "service docker start"), ("setsid", "setsid dockerd")]
)
def test_the_engine_is_started_without_systemd(machine, program, call):
    machine.has("apt-get", "docker", "dockerd", program).make("run", root=True)
    assert call in machine.calls and "sandboxd serve" in machine.calls


@pytest.mark.parametrize(
    ("things", "options", "advice"),
    [
        ("apt-get no-venv", {}, "sudo apt-get install python3-venv"),
        ("apt-get", {}, "sudo apt-get install docker.io"),
        ("", {"root": True}, "package manager"),
        ("apt-get docker", {}, "sudo systemctl start docker"),
        ("apt-get docker", {"REFUSAL": "connect: permission denied"}, "sudo usermod -aG docker ada"),
        ("apt-get docker", {"root": True, "DOCKER_HOST": "unix:///nowhere"}, "DOCKER_HOST (unix:///nowhere)"),
        ("apt-get docker", {"root": True, "DOCKER_CONTEXT": "far"}, "context far"),
        ("apt-get docker engine busybox ldd", {}, "sudo apt-get install busybox-static"),
        ("apt-get docker engine", {}, "sudo apt-get install postgresql"),
        ("apt-get docker engine initdb micromamba", {}, "-c conda-forge minio-server"),
        ("apt-get docker engine initdb mmdebstrap busybox", {"root": True}, "get micromamba"),
        ("apt-get docker engine initdb minio garage tsc docker-compose version-1", {}, "Compose 2 or newer"),
        ("", {"SYSTEM": "Darwin"}, "brew install colima docker"),
        ("docker", {"SYSTEM": "Darwin", "DOCKER_CONTEXT": "desktop-linux"}, "open -a Docker"),
        ("", {"PYTHON": "python2"}, "not Python 3.11"),
    ],
)
def test_otherwise_it_says_what_to_do_and_touches_nothing(machine, things, options, advice):
    assert advice in machine.has("systemctl", *things.split()).make("test", ok=False, **options)
    assert not re.search("(?m)^(apt-get|micromamba|systemctl|pytest) ", machine.calls)


def test_images_can_be_pulled_instead_of_made(machine):
    said = machine.has("apt-get", "docker", "engine", *SERVICES).make("test")
    assert "sudo apt-get install mmdebstrap" in said and "pytest -n" in machine.calls
    assert machine.make("test", SYSTEM="Darwin") == ""


def test_a_failed_install_from_conda_forge_is_named_and_tried_again(machine):
    machine.has("apt-get", "docker", "engine", "micromamba", "version-1", *SERVICES).make("environment")
    assert "Could not install docker-compose" in machine.has("offline").make("test", root=True, ok=False)
    (machine.state / "offline").unlink()
    assert "Installing docker-compose" in machine.make("test", root=True)


def test_up_writes_random_secrets_once_and_needs_no_python(machine):
    machine.has("docker", "engine", "plugin").make("up")
    assert "docker compose up --build --wait" in machine.calls and "python" not in machine.calls
    file = machine.checkout / ".env"
    written = file.read_text()
    assert len(set(re.findall(r"(?m)^\w+=([0-9a-f]{40,64})$", written))) == 3
    assert file.stat().st_mode & 0o777 == 0o600
    machine.make("up")
    assert file.read_text() == written


@pytest.mark.parametrize("changed", ["pyproject.toml", "requirements.lock"])
def test_a_change_installs_again_until_that_succeeds(machine, changed):
    machine.make("environment")
    with (machine.checkout / changed).open("a") as file:
        file.write("# changed\n")
    assert "pip says why" in machine.has("offline").make("environment", ok=False)
    (machine.state / "offline").unlink()
    machine.make("environment")
    assert "-c requirements.lock -e .[dev]" in machine.calls and "-m venv" not in machine.calls


def test_run_installs_no_development_tools_and_removes_none(machine):
    def installed_by(target):
        machine.make(target)
        return re.findall(r"(?m)-m pip install .* -e (.*)$", machine.calls)

    machine.has("docker", "engine", *SERVICES)
    assert installed_by("run") == ["."]
    assert installed_by("run") == []
    assert installed_by("test") == [".[dev]"]
    assert installed_by("run") == installed_by("test") == installed_by("environment") == []

    with (machine.checkout / "requirements.lock").open("a") as file:
        file.write("# changed\n")
    assert installed_by("run") == ["."]
    assert installed_by("environment") == [".[dev]"]


def test_a_moved_checkout_gets_a_new_environment(machine):
    machine.make("environment")
    machine.checkout = machine.checkout.rename(machine.state / "moved")
    machine.make("environment")
    assert "-m venv" in machine.calls and "-m pip" in machine.calls


def test_the_lock_pins_every_dependency_by_version():
    lines = [line for line in (ROOT / "requirements.lock").read_text().splitlines() if line[:1] != "#"]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    def names(requirements):
        return {re.match(r"[\w.-]+", text)[0].lower().replace("_", "-") for text in requirements}

    assert names(project["dependencies"] + project["optional-dependencies"]["dev"]) <= names(lines)


@pytest.mark.parametrize(
    ("first", "second"), [("environment", "environment"), ("environment", "run"), ("run", "run")]
)
def test_an_environment_that_is_up_to_date_is_not_written_to(machine, first, second):
    """Another make may be reading it."""
    machine.has("docker", "engine").make(first)
    before = {path: path.stat().st_mtime_ns for path in (machine.checkout / ".venv").iterdir()}
    machine.make(second)
    assert {path: path.stat().st_mtime_ns for path in (machine.checkout / ".venv").iterdir()} == before
