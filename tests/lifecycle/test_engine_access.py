"""Reaching the engine, and getting images from it."""

import asyncio
import json
import sys
import uuid

import pytest

from sandboxd import InvalidRequestError, UnavailableError
from sandboxd.runtimes.docker import DockerRuntime
from sandboxd.runtimes.docker import images as our_images
from tests.support import images, launcher
from tests.support.boxes import fails
from tests.support.daemon import free_port


@pytest.fixture
def recipe(monkeypatch):
    """Sets the default image's instructions, so that it builds in a moment. Removes what was built."""
    built = []

    def build(base, instruction="RUN true"):
        monkeypatch.setattr(our_images, "DOCKERFILE", f"FROM @BASE@\nLABEL test={label}\n{instruction}")
        runtime = DockerRuntime(base, 64, None)
        built.append(asyncio.run(runtime.pull_image(runtime.default_image)))
        return built[-1]

    images.opinionated()  # first, since that needs the real default image
    label = uuid.uuid4().hex
    yield build
    for name in {image.name for image in built}:
        images.engine().images.remove(name)


@pytest.fixture(params=["missing", "logged out"])
def broken_helper(request, monkeypatch, tmp_path):
    images.opinionated()
    if request.param == "logged out":
        (helper := tmp_path / "docker-credential-broken").write_text("#!/bin/sh\necho Log in again; exit 1\n")
        helper.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (tmp_path / "config.json").write_text(json.dumps({"credsStore": "broken"}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


def test_another_base_gives_another_default_image(recipe):
    first, second = recipe(images.busybox()), recipe(images.opinionated())
    assert (first.user, second.user) == ("", "app") and recipe(images.busybox()).id == first.id


def test_a_chosen_base_is_never_replaced_by_another(recipe):
    with fails(UnavailableError, "image_unavailable", "SANDBOXD_BASE_IMAGE"):
        recipe(f"127.0.0.1:{free_port()}/absent")


def test_a_failed_build_says_why(recipe):
    with fails(UnavailableError, "image_unavailable", "no such package"):
        recipe(images.busybox(), f"RUN : {'long ' * 100}; printf 'no such %s\\n' package; false")


@pytest.mark.filterwarnings("ignore:docker-credential")
def test_a_broken_credential_helper_stops_no_build_and_no_pull(broken_helper, recipe):
    assert recipe(images.busybox())
    with fails(InvalidRequestError, "image_not_found", "credential helper") as caught:
        asyncio.run(DockerRuntime("unused", 64, None).pull_image(f"127.0.0.1:{free_port()}/absent"))
    assert "refused" in caught.value.detail  # so the engine did try


def test_an_engine_over_ssh_names_what_to_install(new_daemon):
    program = "import sys; sys.modules['paramiko'] = None; from sandboxd.cli import main; main()"
    env = new_daemon().env | {"DOCKER_HOST": f"ssh://127.0.0.1:{free_port()}", "PYTHONUNBUFFERED": "1"}
    done = launcher.run([sys.executable, "-c", program, "doctor"], env=env)
    assert "paramiko" in done.stdout and "'.[ssh]'" in done.stdout
