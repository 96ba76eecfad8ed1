"""Other services' SDKs. Their versions conflict with ours and with each other, so each has its own folder."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sandboxd.names import to_e2b_key

ROOT = Path(__file__).parents[2]


def install(name):
    """Return a folder for PYTHONPATH with the packages in sdk_locks/NAME.lock, installing them once."""
    pins = Path(__file__).with_name("sdk_locks") / f"{name}.lock"
    digest = hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = ROOT / f".tools/sdks/{name}-{digest}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # between pytest's workers
        if not folder.exists():
            shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
            options = ["--quiet", "--no-deps", "--no-compile", "--target", draft, "-r", pins]
            subprocess.run([sys.executable, "-m", "pip", "install", *options], check=True)
            draft.rename(folder)
    return folder


def e2b_variables(url, token):
    """Set these before the SDK is imported, or it would call E2B's servers."""
    assert url.startswith("http://127.0.0.1:")
    urls = dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL"), f"{url}/e2b")
    return urls | {"E2B_API_KEY": to_e2b_key(token), "E2B_DOMAIN": "localhost"}


def vercel_variables(token):
    """The SDK has no variable for its URL. `tests.vercel.local` sets that before any call."""
    ids = dict.fromkeys(("VERCEL_TEAM_ID", "VERCEL_PROJECT_ID"), "any")
    return ids | {"VERCEL_TOKEN": token, "VERCEL_TELEMETRY_DISABLED": "1"}


def environment(name, daemon, token):
    """The environment of a Python process that has the SDK `name`, and reaches only this daemon with it."""
    env = {
        key: value for key, value in os.environ.items() if not key.startswith(("E2B_", "OPENAI_", "VERCEL_"))
    }
    env |= e2b_variables(daemon.url, token) | vercel_variables(token) | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    env |= {"SANDBOXD_URL": daemon.url, "SANDBOXD_TOKEN": daemon.token, "NO_PROXY": "*", "no_proxy": "*"}
    return env | {"PYTHONPATH": os.pathsep.join(map(str, (install(name), ROOT)))}


def run_suites(env, *files):
    """Run test files in a pytest of their own, which has the packages in `env`."""
    command = [sys.executable, "-m", "pytest", *map(str, files), "--noconftest", "-o", "addopts=", "-q"]
    command += ["--disable-plugin-autoload", "-p", "timeout", "-p", "no:cacheprovider"]
    command += ["--import-mode=importlib", "--tb=short"]
    done = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
