import signal
import socket
import subprocess

import pytest

from sandboxd.config import Config
from tests.support import images


def test_every_setting_has_a_flag(cli):
    text = cli("serve", "--help").stdout.decode()
    for name in Config.model_fields:
        assert f"--{name.replace('_', '-')} " in text and f"SANDBOXD_{name.upper()}" in text


def test_invalid_settings_are_named_in_one_line_without_their_values(cli):
    failed = cli("serve", "--port", "x", "--token", "sécret", env={"SANDBOXD_MAX_RUNNING": "0"}, code=1)
    [line] = failed.stderr.decode().splitlines()
    assert all(name in line for name in ("--port", "--token", "SANDBOXD_MAX_RUNNING")) and "cret" not in line


def test_a_second_daemon_is_refused_in_one_line(cli):
    [line] = cli("serve", "--port", "0", code=1).stderr.splitlines()
    assert b"Another sandboxd" in line


@pytest.mark.parametrize(("token", "ending"), [(None, signal.SIGINT), ("my 'own' token", signal.SIGTERM)])
@pytest.mark.slow
def test_the_commands_to_try_work_and_a_signal_ends_it_cleanly(cli, new_daemon, tmp_path, token, ending):
    own = new_daemon()  # only to clean up after the one started here
    own.data_dir = tmp_path / "it's my data"
    env = {"SANDBOXD_IMAGE": images.busybox(), "SANDBOXD_BASE_IMAGE": images.BASE_IMAGE, "SANDBOXD_PORT": "x"}
    flags = ("--port", "0", "--data-dir", own.data_dir.name, *(("--token", token) if token else ()))
    process = cli.start("serve", *flags, env=env)

    lines = [process.stdout.readline().decode() for _ in range(10)]
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    outputs = [
        subprocess.check_output(line, shell=True, env=bare, cwd="/", stdin=subprocess.DEVNULL, text=True)
        for line in lines
        if line.startswith("  ")
    ]
    assert outputs[2] == "hello\n" and "restored" in outputs[3]
    [token_file] = own.data_dir.glob("*token")
    secret = token_file.read_text().strip()
    assert token_file.stat().st_mode & 0o777 == 0o600

    process.send_signal(ending)
    log = process.communicate(timeout=60)[1].decode()
    assert process.returncode == 0 and "Ready at" in log and "Traceback" not in log and "ERROR" not in log, (
        log
    )
    assert secret not in log + "".join(lines)
    assert token_file.exists() == (token is None)


def test_ctrl_c_does_not_wait_for_a_busy_engine(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        engine = {"DOCKER_HOST": f"tcp://127.0.0.1:{silent.getsockname()[1]}"}
        process = cli.start("serve", "--port", "0", "--data-dir", tmp_path, env=engine)
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == (b"", b"") and process.returncode == 0
