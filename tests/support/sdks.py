"""Other services' SDKs. Their versions conflict with ours and with each other, so each has its own folder."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from sandboxd.names import to_e2b_key

ROOT = Path(__file__).parents[2]


def install(name):
    """Return a folder for PYTHONPATH with the packages in tests/e2b/sdks/NAME.lock, installing them once."""
    pins = ROOT / f"tests/e2b/sdks/{name}.lock"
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


def environment(name, url, token):
    """The environment of a Python process that has the SDK `name`, and reaches only this daemon with it."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("E2B_", "OPENAI_"))}
    path = os.pathsep.join(map(str, (install(name), ROOT)))
    return inherited | e2b_variables(url, token) | {"PYTHONPATH": path, "OPENAI_AGENTS_DISABLE_TRACING": "1"}
