import os
import pty
import select
import socket
import subprocess
import sys

import pytest

from tests.support import launcher
from tests.support.daemon import free_port, wait_for


def offered(env, line, shell="bash"):
    words = line.split(" ")
    variables = {"_SANDBOXD_COMPLETE": f"complete_{shell}", "_TYPER_COMPLETE_FISH_ACTION": "get-args"}
    variables |= {"COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1), "_TYPER_COMPLETE_ARGS": line}
    done = launcher.run([sys.executable, "-m", "sandboxd"], env=env | variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.fixture
def names(daemon, name):
    names = [f"{name}-one", f"{name}-two"]
    for sandbox in names:
        daemon.client.sandbox(sandbox, wake=False)
    return names


def test_commands_flags_and_names(daemon, name, names):
    assert offered(daemon.env, "sandboxd serve --port 1 --log") == ["--log-format", "--log-level"]
    for line, shell, wanted in (
        (f"sandboxd exec --user root {name}", "bash", names),
        (f"sandboxd snapshot diff {name}", "fish", names),
        (f"sandboxd rm {names[0]} {name}-t", "zsh", ["_arguments", "'*:", f""":(("{names[1]}"))'"""]),
    ):
        # On a busy machine the daemon may be too slow for one press.
        wait_for(lambda line=line, shell=shell, wanted=wanted: offered(daemon.env, line, shell) == wanted)
    assert {info.state for info in daemon.client.sandboxes(prefix=name)} == {"stopped"}


def test_it_is_silent_without_a_daemon_that_answers(daemon, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for change in (
            {"SANDBOXD_URL": f"http://127.0.0.1:{free_port()}"},
            {"SANDBOXD_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"},
            {"SANDBOXD_DATA_DIR": str(tmp_path)},
        ):
            assert offered(daemon.env | change, "sandboxd show ") == []


def test_the_tab_key_in_bash(daemon, name, names, tmp_path):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = daemon.env | {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb"}
    script = launcher.run([sys.executable, "-m", "sandboxd"], env=env | {"_SANDBOXD_COMPLETE": "source_bash"})
    (tmp_path / ".bashrc").write_text(script.stdout + "PS1=ready:")
    master, slave = pty.openpty()

    def until(text, shown=b""):
        while text.encode() not in shown:
            assert select.select([master], [], [], 60)[0], shown
            shown += os.read(master, 4096)
        return shown.decode()

    def typed(keys):
        os.write(master, f"\x15{keys}#end".encode())  # Ctrl-U clears the line
        return until("#end")

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    with subprocess.Popen(["bash", "-i"], env=env, start_new_session=True, **streams) as bash:
        try:
            until("ready:")
            assert "sandboxd rollback " in typed("sandboxd roll\t")
            wait_for(lambda: f"stop {names[1]} " in typed(f"sandboxd stop {name}-t\t"))
        finally:
            bash.kill()
            os.close(master)
            os.close(slave)
