"""Each guide, from start to end. A page says what its commands must print, and its test checks the rest."""

import os
import shutil
import socket

import pytest
from PIL import Image

from sandboxd import Client, UnauthorizedError
from tests.support import images, sdks
from tests.support.boxes import run
from tests.support.daemon import free_port, remove_all, wait_for
from tests.test_compose import live, stack  # noqa: F401
from tests.typescript.test_client import OFFLINE, SOURCE, TOOLS

pytestmark = pytest.mark.slow


def test_web_app(offline_daemon, read):
    daemon = offline_daemon(images.with_packages("postgresql", "python3-flask", "python3-psycopg"))
    reader = read("docs/guides/web-app.md", daemon.env)
    reader.follow(until="sandboxd rm")
    box = daemon.client.sandbox("shop", create=False)
    assert box.info().session.origin == "restored"
    wait_for(lambda: [service.ready for service in box.services()] == [True, True])
    for service, never in (("web", "Traceback"), ("db", "not properly shut down")):
        assert never not in "".join(event.data for event in box.service_logs(service))
    reader.follow()
    assert not list(daemon.client.sandboxes())


def test_browser(offline_daemon, read, sites):
    daemon, port = offline_daemon(images.with_packages("chromium")), free_port()
    script = "document.body.style.background = 'blue'; document.body.append(6 * 7)"
    sites.publish("example.html", f"<title>Example Domain</title><body><script>{script}</script>")
    replace = {"https://example.com/": "https://site.test/example.html", "example.com": "site.test"}
    reader = read("docs/guides/browser.md", daemon.env, replace=replace | {"9222": port})

    def is_forwarded():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    reader.follow(until="sync_playwright")
    wait_for(is_forwarded)
    reader.follow()
    assert "42" in (reader.folder / "page.html").read_text()
    for name in ("page.png", "playwright.png"):
        with Image.open(reader.folder / name) as picture:
            assert picture.width == 1280 and picture.convert("RGB").getpixel((600, 300)) == (0, 0, 255)


def test_data_analysis(daemon, read, claim):
    claim("analyst")
    images.built_in("python")
    reader = read("docs/guides/data-analysis.md", daemon.env)
    reader.follow()
    with Image.open(reader.folder / "sales.png") as chart:
        colours = {colour for _, colour in chart.convert("RGB").getcolors(1 << 16)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours  # matplotlib's first two, one for each region


@pytest.mark.timeout(1500)  # it builds images
def test_custom_image(offline_daemon, read):
    daemon = offline_daemon(images.default())
    debian = images.build(f"FROM {images.default()}\nUSER root")  # since there may be no registry
    reader = read("docs/guides/custom-image.md", daemon.env, replace={"debian:13-slim": debian})
    reader.follow(until=">> image/Dockerfile")
    first_build = daemon.client.template("sqlite").image_id
    reader.follow(until="sandboxd rm")
    box = daemon.client.sandbox("task-2", create=False)
    assert box.info().memory_mb == 1024
    assert (
        run(box, "~/venv/bin/python -V > /dev/null && tail -1 project/AGENTS.md") == "Keep commits small.\n"
    )
    assert daemon.client.sandbox("task-4", create=False).info().image == debian
    reader.follow()
    assert not list(daemon.client.sandboxes()) and not list(daemon.client.templates())
    daemon.close()
    images.engine().api.remove_image(first_build)  # `close` goes by tags, and the second build took its tag


@pytest.mark.timeout(1500)  # it builds images
def test_team(live, read):  # noqa: F811
    url = f"http://127.0.0.1:{live.env['SANDBOXD_PORT']}"
    reader = read("docs/guides/team.md", live.env | {"SANDBOXD_URL": url}, folder=live.folder)
    reader.follow(until="sandboxd token revoke")
    live.installations.add(installation := live.installation())
    member = Client(url, reader.env["token"])
    box = member.sandbox("web-1", create=False)
    assert (box.info().memory_mb, box.info().delete_after) == (1024, 30 * 86400)
    assert box.expose(80).url.endswith(".preview.example.net")
    box.snapshot()  # which the daemon would take within a minute

    assert "web-1" in reader.follow(until="compose.sh stop")
    with pytest.raises(UnauthorizedError):
        member.whoami()

    reader.follow(until="store recover")
    live.compose("down", "--volumes", "--timeout=0")  # the server is lost
    wait_for(lambda: remove_all(installation))
    reader.follow()
    assert Client(url, reader.env["SANDBOXD_TOKEN"]).defaults()["memory_mb"] == 1024


def test_ssh(offline_daemon, read, tmp_path):
    daemon = offline_daemon(images.default())
    (programs := tmp_path / "bin").mkdir()
    for name in ("ssh", "scp"):  # OpenSSH ignores $HOME, and would read the developer's own configuration
        wrapper = f'#!/bin/sh\nexec {shutil.which(name)} -F ~/.ssh/config "$@"\n'
        (programs / name).write_text(wrapper)
        (programs / name).chmod(0o755)
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").touch()
    env = daemon.env | {"HOME": str(tmp_path), "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    reader = read("docs/guides/ssh.md", env)
    (reader.folder / "src").mkdir()
    for name in ("notes.txt", "src/main.py"):
        (reader.folder / name).write_text(f"{name}\n")

    assert reader.follow(until="ssh-config").endswith("GNU/Linux\nroot\n")
    reader.follow()
    assert run(daemon.client.sandbox("shop"), "cat notes.txt src/main.py") == "notes.txt\nsrc/main.py\n"
    assert (reader.folder / "app/.git").is_dir()


def test_typescript(new_daemon, read, tmp_path):
    daemon = new_daemon().start()
    shutil.copytree(SOURCE, tmp_path / "checkout/clients/typescript")
    (app := tmp_path / "app").mkdir()
    (app / "package.json").write_text("{}")
    env = daemon.env | OFFLINE | TOOLS | {"npm_config_cache": str(tmp_path / "cache")}
    replace = {"/path/to/sandboxd": tmp_path / "checkout", "/path/to/your/app": app}
    # The AI SDK would have to come from npm.
    read("docs/guides/typescript.md", env, replace=replace, skip=["import { generateText"]).follow()
    assert daemon.client.sandbox("nico", create=False).info().memory_mb == 1024
    assert {entry.token for entry in wait_for(lambda: list(daemon.client.audit(sandbox="nico")))} == {
        "my-app"
    }


def test_e2b(daemon, read, request):
    images.built_in("python")
    request.addfinalizer(lambda: daemon.http.delete("tokens/shop-e2b"))
    # The SDK's addresses are the daemon's from the start, so that a mistake in the page cannot reach E2B.
    env = sdks.environment("e2b", daemon, "wrong")
    pasted = {"# prints TOKEN": "| tee token", "SANDBOXD_TOKEN=TOKEN": "SANDBOXD_TOKEN=$(cat token)"}
    printed = read("docs/guides/e2b.md", env, replace=pasted, skip=["pip install"]).follow()
    assert "3 sales.csv" in printed and printed.endswith("['text', 'png']\n")
    [entry, *_] = wait_for(lambda: [each for each in daemon.client.audit(token="shop-e2b") if each.sandbox])
    assert entry.sandbox.startswith("shop-") and not list(daemon.client.sandboxes(prefix=entry.sandbox))
