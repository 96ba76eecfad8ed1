"""Runs the suites beside this file with E2B's real SDKs, each version in a pytest of its own."""

from pathlib import Path

import pytest

from tests.support import images, sdks


@pytest.fixture
def suite(daemon, name, sites):
    """Runs suites with a limited token, whose sandboxes' names start with `name`."""
    token = daemon.client.create_token(name, sandboxes=[f"{name}-*"]).token

    def run(sdk, file):
        repository = sites.repository(f"private/{name}.git", {"a": "1"})
        env = sdks.environment(sdk, daemon, token) | {"TEST_SANDBOX": name, "TEST_REPOSITORY": repository}
        sdks.run_suites(env, Path(__file__).with_name(file))

    yield run
    daemon.client.revoke_token(name)


@pytest.mark.parametrize("sdk", ["e2b", pytest.param("e2b-oldest", marks=pytest.mark.slow)])
def test_sandboxes(suite, sdk):
    images.built_in("base")
    suite(sdk, "suite_sandbox.py")


@pytest.mark.parametrize("sdk", ["e2b", pytest.param("e2b-oldest", marks=pytest.mark.slow)])
def test_code_interpreter(suite, sdk):
    images.built_in("python")
    suite(sdk, "suite_code.py")


@pytest.mark.slow
def test_openai_agents(suite):
    images.built_in("base")
    suite("openai-agents", "suite_agents.py")
