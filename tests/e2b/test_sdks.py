"""Runs the suites beside this file with E2B's real SDKs, each version in a pytest of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import images, sdks


@pytest.fixture
def suite(daemon, name, sites, pytestconfig):
    """Runs suites with a limited token, whose sandboxes' names start with `name`."""
    token = daemon.client.create_token(name, sandboxes=[f"{name}-*"]).token

    def run(sdk, *files):
        env = sdks.environment(sdk, daemon.url, token) | {"SANDBOXD_URL": daemon.url, "TEST_SANDBOX": name}
        env |= {
            "SANDBOXD_TOKEN": daemon.token,
            "TEST_REPOSITORY": sites.repository(f"private/{name}.git", {"a": "1"}),
        }
        command = [sys.executable, "-m", "pytest", *(str(Path(__file__).with_name(file)) for file in files)]
        command += ["--noconftest", "-o", "addopts=", "--disable-plugin-autoload", "-p", "timeout", "-q"]
        command += ["-p", "no:cacheprovider", "--import-mode=importlib", "--tb=short"]
        done = subprocess.run(command, env=env, cwd=pytestconfig.rootpath, capture_output=True, text=True)
        if done.returncode:
            pytest.fail(done.stdout + done.stderr, pytrace=False)

    yield run
    daemon.client.revoke_token(name)


@pytest.mark.parametrize("sdk", ["current", pytest.param("oldest", marks=pytest.mark.slow)])
def test_sandboxes(suite, sdk):
    images.built_in("base")
    suite(sdk, "suite_sandbox.py")


@pytest.mark.parametrize("sdk", ["current", pytest.param("oldest", marks=pytest.mark.slow)])
def test_code_interpreter(suite, sdk):
    images.built_in("python")
    suite(sdk, "suite_code.py")


@pytest.mark.slow
def test_openai_agents(suite):
    images.built_in("base")
    suite("agents", "suite_agents.py")
