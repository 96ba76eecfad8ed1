import json
from importlib.metadata import version

import pytest

from tests.support import images
from tests.support.daemon import free_port


def test_create_takes_settings_and_warns_of_ignored_ones(cli, name):
    settings = ("--cpus", "1", "--memory-mb", "256", "--idle-timeout", "never", "--max-unattended", "0")
    made = cli("create", name, *settings, "--image", images.busybox(), "-e", "A=1", "--no-wake", "--json")
    expected = {"cpus": 1, "memory_mb": 256, "idle_timeout": None, "max_unattended": 0, "env": {"A": "1"}}
    assert json.loads(made.stdout).items() >= (expected | {"state": "stopped"}).items()
    again = cli("create", name, "--cpus", "2", "--no-wake")
    assert again.stderr.decode() == f"sandboxd: Sandbox {name!r} already exists, and keeps its own cpus.\n"


@pytest.mark.slow
def test_update_changes_only_what_is_named(cli, small):
    small.update(env={"A": "1", "B": "2"}, labels={"team": "x"})
    cli("update", small.name, "-e", "C=3", "--unset-env", "A", "--idle-timeout", "77")
    info = small.info()
    assert (info.env, info.labels, info.idle_timeout) == ({"B": "2", "C": "3"}, {"team": "x"}, 77)
    wrong = cli("update", small.name, "--memory-mb", "1", "--retention-all=-1", "-l", "a b=c", code=1).stderr
    assert all(flag in wrong for flag in (b"--memory-mb: ", b"--retention-all: ", b"--label 'a b': ")), wrong
    assert b"at least one" in cli("update", small.name, code=2).stderr


@pytest.mark.slow
def test_stop_show_and_rm(cli, small, daemon):
    cli("stop", small.name)
    assert len(daemon.containers(small)) == 1
    cli("stop", small.name, "--evict")
    assert daemon.containers(small) == []
    small.exec("true")
    shown = json.loads(cli("show", small.name, "--json").stdout)
    assert [session["origin"] for session in shown["sessions"]] == ["restored", "created"]
    assert b"restored" in cli("show", small.name).stdout
    assert b"no-such-one" in cli("rm", "no-such-one", small.name, code=1).stderr
    assert list(daemon.client.sandboxes(prefix=small.name)) == []


@pytest.mark.slow
def test_ls_filters(cli, daemon, name):
    for suffix, labels in {"a": {"team": "x"}, "b": {"team": "y"}, "c": {}}.items():
        daemon.client.sandbox(name + suffix, wake=False, labels=labels)

    def listed(*filters):
        return [
            info["name"][-1] for info in json.loads(cli("ls", "--json", "--prefix", name, *filters).stdout)
        ]

    assert listed("--label", "team") == ["b", "a"]
    assert listed("--label", "team=x", "--state", "stopped") == ["a"]
    assert listed("--state", "running") == []
    assert b"--state: 'foo' is not one of starting, " in cli("ls", "--state", "foo", code=2).stderr


def test_users_text_stays_text(cli, daemon, name):
    long_name = name + "x" * 100
    daemon.client.sandbox(long_name, wake=False, labels={"note": "[red]a[/b] :smile: \x1b[2J\x9b\n\u202e"})
    for words in (("ls", "--prefix", name), ("show", long_name)):
        shown = cli(*words).stdout.decode()
        assert long_name in shown and r"note=[red]a[/b] :smile: \x1b[2J\x9b\n\u202e" in shown


def test_errors_stay_text(cli, small):
    error = cli("cp", f"{small.name}:/\x1b[2J", "-", code=1).stderr
    assert rb"/\x1b[2J" in error and error.count(b"\n") == 1


def test_an_absent_daemon_and_a_wrong_token_are_one_line(cli):
    [line] = cli("ls", env={"SANDBOXD_URL": f"http://127.0.0.1:{free_port()}"}, code=1).stderr.splitlines()
    assert b"sandboxd serve" in line
    [line] = cli("rm", "a", "b", env={"SANDBOXD_TOKEN": "wrong"}, code=1).stderr.splitlines()
    assert b"token" in line


def test_version(cli):
    assert cli("--version").stdout.decode() == f"sandboxd {version('sandboxd')}\n"


def test_client_commands_load_nothing_of_the_daemon(cli):
    lines = cli("ls", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode().splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    packages = {module.split(".")[1] for module in loaded if module.startswith("sandboxd.")}
    assert packages == {"cli", "client", "errors", "models", "names", "units"}
    assert not loaded & {"docker", "fastapi", "sqlalchemy", "uvicorn", "pydantic_settings"}
