"""Real ssh, scp, rsync and git, from this machine into a sandbox."""

import os
import shutil
import socket
import subprocess

import pytest

from sandboxd import InvalidRequestError, ServerError
from tests.cli.conftest import cli  # noqa: F401
from tests.support import images
from tests.support.boxes import end_reasons, fails, run, wait_until_stopped
from tests.support.daemon import wait_for

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me@example.com\n"


@pytest.fixture
def cli_env(daemon, tmp_path):
    """The data folder has a name that needs every kind of quoting."""
    return {"SANDBOXD_DATA_DIR": str(tmp_path / 'it\'s 100% "mine"'), "SANDBOXD_TOKEN": daemon.token}


@pytest.fixture
def shell(cli, cli_env, daemon, tmp_path):  # noqa: F811
    """Starts a script in which `$SSH` reads the printed configuration, with no variable but the token."""
    config = cli.text("ssh-config", env=cli_env)
    assert daemon.token not in config
    (tmp_path / "config").write_text(config)
    ssh = f"ssh -F {tmp_path / 'config'}"
    env = {"PATH": os.environ["PATH"], "SANDBOXD_TOKEN": daemon.token, "SSH": ssh, "GIT_SSH_COMMAND": ssh}

    def start(script):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=env, text=True, **streams)

    return start


def test_plain_tools_reach_a_stopped_sandbox(box, shell, tmp_path):
    (tmp_path / "tree/deep").mkdir(parents=True)
    (tmp_path / "tree/deep/data").write_bytes(data := os.urandom(8 << 20))
    run(
        box,
        "git init -q app && git -C app -c user.name=a -c user.email=a@example.com commit --allow-empty -m hi",
    )
    box.stop()
    tools = shell(f"""
        rsync -a -e "$SSH" tree/ {box.name}.sandboxd:/workspace/tree/
        scp -F config {box.name}.sandboxd:/workspace/tree/deep/data back
        git clone -q {box.name}.sandboxd:/workspace/app && git -C app log --format=%s
        $SSH -tt root@{box.name}.sandboxd 'test -t 0 && id -un'
    """)
    assert tools.communicate(timeout=120) == ("hi\nroot\n", "") and tools.returncode == 0
    assert box.read_file("tree/deep/data") == data == (tmp_path / "back").read_bytes()
    wait_for(lambda: run(box, "ls -A /dev/shm; pgrep sshd || true") == "")


def test_the_command_passes_variables_input_and_the_exit_code(cli, cli_env, daemon, name):  # noqa: F811
    odd = """a "b" 'c' \\" # $d %e é\\"""
    box = daemon.client.sandbox(f"{name}@Dev", env={"ODD": odd, "LINES": "a\nBanner /etc/passwd"})
    script = "id -un; printenv ODD LINES SSL_CERT_FILE; cat; exit 3"
    result = cli("ssh", box.name, script, input=b"fed", code=3, env=cli_env)
    assert result.stdout.decode() == f"sandbox\n{odd}\n{run(box, 'printenv SSL_CERT_FILE')}fed"
    assert result.stderr == b""
    assert cli.text("ssh", box.name, "-u", "root", "id", "-u", env=cli_env) == "0\n"
    box.delete()


@pytest.mark.slow
def test_a_forwarded_port_keeps_the_sandbox_awake_and_none_is_open_inside(daemon, box, shell, tmp_path):
    box.update(services={"web": {"command": "exec python3 -m http.server 80", "ready": {"port": 80}}})
    wait_for(lambda: box.services()[0].ready)
    listeners = "awk '$4 == \"0A\" { print $2 }' /proc/net/tcp*"
    before = run(box, listeners)
    with shell(f"$SSH -L $PWD/s:localhost:80 {box.name}.sandboxd 'echo in; cat'") as session:
        assert session.stdout.readline() == "in\n" and run(box, listeners) == before
        box.update(idle_timeout=0.1)
        wait_until_stopped(daemon.client.sandbox(f"{box.name}-2", image=images.busybox(), idle_timeout=1))
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(tmp_path / "s"))
            connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
            assert connection.makefile().readline() == "HTTP/1.0 200 OK\n"
    wait_until_stopped(box)
    assert end_reasons(box) == ["idle"]


def test_a_configuration_that_forwards_the_agent_gets_a_warning(cli, cli_env, tmp_path):  # noqa: F811
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/config "$@"')
    (tmp_path / "bin/ssh").chmod(0o755)
    env = cli_env | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    (tmp_path / "config").write_text(theirs := "ForwardAgent yes\n")
    printed = cli("ssh-config", env=env)
    assert b"forwards your agent" in printed.stderr
    (tmp_path / "config").write_text(printed.stdout.decode() + theirs)
    assert cli("ssh-config", env=env).stderr == b""
    assert "forwardagent yes" in subprocess.check_output(
        [tmp_path / "bin/ssh", "-G", "example.com"], text=True
    )


@pytest.mark.slow
def test_failures_name_their_cause(daemon, small, shell):
    def complaint(destination):
        process = shell(f"$SSH {destination}.sandboxd true")
        stderr = process.communicate(timeout=120)[1]
        assert process.returncode == 255 and "Traceback" not in stderr
        return stderr

    assert "'absent'" in complaint("absent")
    assert "no user 'sandbox'" in complaint(small.name)
    assert "openssh-server" in complaint(f"root@{small.name}")
    for program in ("sshd", "ssh-keygen"):
        run(
            small,
            f"printf '#!/bin/sh\\necho out of order >&2; exit 1' > /bin/{program}; chmod +x /bin/{program}",
        )
    with fails(ServerError, "ssh_failed", "out of order"):
        small.connect_ssh(KEY)
    with fails(InvalidRequestError, "invalid_request", "public key"):
        small.connect_ssh(f'command="x" {KEY}')
