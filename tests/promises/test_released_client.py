import subprocess
import sys
from pathlib import Path

import pytest

from tests.promises import released
from tests.support import images


@pytest.mark.slow
def test_the_client_of_version_0_1_works_with_todays_daemon(new_daemon, tmp_path):
    daemon = new_daemon().start()
    folder = released.unpack("0.1", tmp_path / "released").resolve()
    command = [sys.executable, Path(__file__).with_name("program_0_1.py"), "old", images.busybox()]
    env = daemon.env | {"PYTHONPATH": str(folder)}
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
