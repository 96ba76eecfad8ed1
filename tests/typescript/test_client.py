"""The TypeScript client: built, packed, and run by Node against a real daemon."""

import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import images

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "clients/typescript"
CONDA = ROOT / ".tools/typescript"  # where `make test` installs Node and TypeScript if the machine lacks them
TOOLS = {"PATH": os.pathsep.join([str(CONDA / "bin"), os.environ["PATH"]])}
TOOLS |= {"CONDA_PREFIX": str(CONDA)} if CONDA.exists() else {}
OFFLINE = {"npm_config_offline": "true", "npm_config_audit": "false", "npm_config_update_notifier": "false"}


def run(folder, *command, **env):
    env = os.environ | OFFLINE | TOOLS | {"npm_config_cache": str(folder / ".cache")} | env
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
    return done.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A copy of the client, built and packed."""
    folder = shutil.copytree(SOURCE, tmp_path_factory.mktemp("typescript") / "client")
    run(folder, "npm", "pack")
    return folder


@pytest.fixture
def env(daemon, name):
    ours = {"SANDBOXD_URL": daemon.url, "SANDBOXD_TOKEN": daemon.token}
    return ours | {"TEST_SANDBOX": name, "TEST_BUSYBOX": images.busybox()}


def test_the_client(package, env):
    assert "# fail 0" in run(package, "node", "--test", "--test-reporter=tap", "test/client.test.js", **env)


@pytest.mark.slow
def test_code(package, env):
    images.built_in("python")
    assert "# pass 1" in run(package, "node", "--test", "--test-reporter=tap", "test/code.test.js", **env)


def test_the_package_runs_the_readmes_example_outside_the_checkout(package, env, name, tmp_path):
    [example] = re.findall(r"(?ms)^```ts\n(.*?)^```", (ROOT / "README.md").read_text())
    assert len(example.splitlines()) <= 5
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / "example.ts").write_text(example.replace('"nico"', f'"{name}"'))
    run(tmp_path, "npm", "install", next(package.glob("*.tgz")))
    run(tmp_path, "tsc", "--strict", "--module", "nodenext", "--target", "es2022", "example.ts")
    assert run(tmp_path, "node", "example.js", **env) == "hi\n\n"


def test_the_types_are_those_of_the_schema():
    script = runpy.run_path(str(SOURCE / "write_types.py"))
    schema = script["openapi"]()
    types = script["TARGET"].read_text()
    assert types == script["render"](schema["components"]["schemas"]), "run clients/typescript/write_types.py"

    # Renaming must leave alone every field whose keys are the user's.
    listed = re.findall(r"(?:VERBATIM|NAMED) = new Set\((.*)\)", (SOURCE / "src/names.ts").read_text())
    maps = set(re.findall(r"(\w+)\??: (?:Array<)?Record<", types))
    maps.remove("settings")  # a template's, whose keys are ours
    assert maps == set(re.findall(r"\w+", " ".join(listed)))


def test_the_schema_describes_every_stream():
    schema = runpy.run_path(str(SOURCE / "write_types.py"))["openapi"]()
    replies = [
        operation["responses"].get("200", {})
        for path in schema["paths"].values()
        for operation in path.values()
    ]
    streams = [
        reply["content"][key] for reply in replies for key in reply.get("content", ()) if "ndjson" in key
    ]
    assert len(streams) >= 15
    for stream in streams:
        lines = [line["$ref"].rpartition("/")[2] for line in stream["schema"]["anyOf"]]
        assert len(lines) > 2 and all(
            "type" in schema["components"]["schemas"][line]["properties"] for line in lines
        )
