"""Each framework's tests run in a pytest of their own, since importing one would cost every worker seconds.

The suites find the daemon as any client does. The sandboxes that they name start with TEST_SANDBOX.
"""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import images, launcher


@pytest.fixture
def suite(daemon, name, tmp_path, pytestconfig):
    """Return a function that runs a suite, asserts that it passes, and lists the tests that ran."""

    def run(file):
        env = daemon.env | {"TEST_SANDBOX": name, "TEST_BUSYBOX": images.busybox()}
        env |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
        env |= {"XDG_DATA_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}  # Inspect writes there
        command = [sys.executable, "-m", "pytest", str(Path(__file__).with_name(file)), "--noconftest"]
        command += ["-o", "addopts=", "--disable-plugin-autoload", "-p", "anyio", "-p", "timeout"]
        command += ["-p", "no:cacheprovider", "--import-mode=importlib"]
        command += ["--tb=short", f"--basetemp={tmp_path / 'suite'}", f"--junitxml={tmp_path / 'report.xml'}"]
        done = subprocess.run(command, env=env, cwd=pytestconfig.rootpath, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        cases = ElementTree.parse(tmp_path / "report.xml").iter("testcase")
        return [
            f"{case.get('classname')}.{case.get('name')}" for case in cases if case.find("skipped") is None
        ]

    return run


def test_mcp(suite):
    assert suite("suite_mcp.py")


@pytest.mark.slow
def test_inspect(suite):
    assert sum("test_self_check" in test for test in suite("suite_inspect.py")) >= 50


@pytest.mark.slow
def test_deepagents(suite):
    assert sum("TestConformance" in test for test in suite("suite_deepagents.py")) >= 78


@pytest.mark.parametrize(("extra", "package"), [("inspect", "inspect_ai"), ("deepagents", "deepagents")])
def test_a_missing_extra_is_named(daemon, extra, package):
    script = f"import sys; sys.modules[{package!r}] = None; import sandboxd.adapters.{extra}"
    output = launcher.run([sys.executable, "-c", script], env=daemon.env).stderr.splitlines()[-1]
    assert output.startswith(f"ImportError: This adapter needs sandboxd's `{extra}` extra")
    assert output.endswith(f"pip install '.[{extra}]'")


def test_mcp_refuses_a_bad_name_at_once(daemon):
    done = launcher.run([sys.executable, "-m", "sandboxd", "mcp", "a/b"], env=daemon.env)
    assert (done.returncode, done.stdout) == (1, "") and "'a/b' is not a sandbox name" in done.stderr
