"""The installed package does the main job, with no help from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of what a commit of the working tree would hold."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "source" / name)
    return tmp_path / "source"


def install(prefix, *what):
    venv.create(prefix, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", prefix / "bin/python")
    run(*pip, "install", "--no-compile", "-c", ROOT / "requirements.lock", *what, cwd=prefix)


def do_the_main_job(prefix, daemon):
    def call(program, *words):
        return run(prefix / "bin" / program, *words, env=daemon.env, cwd=prefix)

    daemon.env.pop("PYTHONPATH", None)
    assert call("python", "-c", "import sandboxd; print(sandboxd.__file__)").startswith(str(prefix))
    daemon.start([prefix / "bin/sandboxd", "serve"])
    call("sandboxd", "exec", "nico", "--", "echo kept > note")
    call("sandboxd", "stop", "nico", "--evict")
    assert daemon.client.sandbox("nico", create=False).info().snapshot
    assert call("sandboxd", "exec", "nico", "--", "cat", "note") == "kept\n"
    assert daemon.client.sandbox("nico").info().session.origin == "restored"
    assert call("sandbox-agent", "conversations", "list", "--json") == "[]\n"  # needs the agent's migrations


@pytest.mark.slow
def test_a_wheel(source, tmp_path, new_daemon):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source, cwd=tmp_path)
    shutil.rmtree(source)
    install(tmp_path / "env", *tmp_path.glob("*.whl"))
    do_the_main_job(tmp_path / "env", new_daemon())


@pytest.mark.slow
def test_a_git_url(source, tmp_path, new_daemon):
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "All")
    install(tmp_path / "env", "--no-deps", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    # The wheel's test shows that the declared dependencies suffice. This one borrows ours, to be quick.
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    do_the_main_job(tmp_path / "env", new_daemon())
