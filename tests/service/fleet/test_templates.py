"""Templates, their cache of layers, and what a new sandbox begins with."""

import json
import sys
import warnings
from contextlib import suppress

import docker
import pytest

from sandboxd import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    PermissionDeniedError,
    SandboxNoticeWarning,
)
from tests.support import images, launcher
from tests.support.boxes import cycle, fails, python, run, survey
from tests.support.daemon import wait_for

ALLOWLIST = {"mode": "allowlist", "allow": ["example.com"]}
EVERY_KIND = """
import contextlib, os
os.makedirs("/work/folder/inside")
os.chdir("/work")
with contextlib.suppress(OSError):  # fuse-overlayfs refuses the names that mean a deletion in a layer
    os.makedirs(".wh.folder/inside")
for name in ("plain", b"caf\\xe9", "long" * 60, "marked"):
    with open(name, "w") as file:
        file.write("text")
os.link("plain", "twin")
os.symlink("../nowhere", "link")
os.mkfifo("pipe")
with open("sparse", "wb") as file:
    file.seek(1 << 20)
    file.write(b"after a hole")
os.chown("sparse", 7, 8)
os.chmod("sparse", 0o4750)
os.setxattr("marked", "user.key", b"value")
os.utime("plain", ns=(1, 1_234_567_890_123_456_789))
os.unlink("/bin/vi")
os.unlink("/bin/ed")
os.mkdir("/bin/ed")
"""


def wait_until_cached(client, name):
    wait_for(lambda: client.template(name).cached)


def layers_of(daemon):
    own = {"label": f"sandboxd.layer.installation={daemon.installation}"}
    while True:
        with suppress(
            docker.errors.NotFound
        ):  # the containerd store's answer while an image is being removed
            return [
                tag for image in images.engine().api.images(filters=own) for tag in image["RepoTags"] or []
            ]


def is_on_layer(daemon, box):
    return daemon.sql("SELECT container_image FROM sandboxes WHERE id = :id", id=box.info().id) != [
        (box.info().image_id,)
    ]


def wait_for_warm_layer(daemon):
    [layer] = layers_of(daemon)
    filters = {"ancestor": layer, "name": "sandboxd-pool-", "status": "running"}
    wait_for(lambda: images.engine().api.containers(filters=filters))


def test_files_are_the_same_on_the_layer_from_the_pool_and_without_either(fleet, client):
    source = client.sandbox("source")
    python(source, EVERY_KIND)
    source.stop()
    expected = survey(source, "/work", "/bin")
    client.put_template("kinds", sandbox="source")
    source.delete()
    wait_until_cached(client, "kinds")
    wait_for_warm_layer(fleet)
    for name in ("pooled", "next"):
        box = client.sandbox(name, template="kinds")
        assert is_on_layer(fleet, box) and survey(box, "/work", "/bin") == expected

    for change in (
        "rm -r /work/folder /work/link; echo more > /work/new",
        "rm -rf /work/.wh.folder /work/marked /work/new",
    ):
        run(box, change)  # each wake below restores on top of what the pool has restored
        box.stop()
        changed = survey(box, "/work", "/bin")
        wait_for_warm_layer(fleet)
        cycle(box)
        assert survey(box, "/work", "/bin") == changed and is_on_layer(fleet, box)

    cycle(box)
    client.delete_template("kinds")
    client.sandbox("pooled").delete()
    wait_for(lambda: not layers_of(fleet))
    client.collect_garbage()
    assert survey(box, "/work", "/bin") == changed and not is_on_layer(fleet, box)
    assert client.verify_store().ok


def test_settings_are_layered_and_no_secret_is_kept(fleet, client):
    secret = {"api": {"domain": "example.com", "value": "hunter2"}}
    source = client.sandbox(
        "source", network=ALLOWLIST, env={"A": "1", "B": "1"}, secrets=secret, idle_timeout=50
    )
    source.exec("export LEAK=hunter2; echo hunter2; echo one > /note", shell="main", id="old")
    first = client.put_template("app", sandbox="source", cpus=1)
    client.set_defaults(memory_mb=300, cpus=0.5, network={"mode": "none"}, labels={"team": "x"})
    with pytest.warns(SandboxNoticeWarning, match="lacks these: api"):
        box = client.sandbox("a", template="app", env={"B": "2"})
    info = box.info()
    assert (info.network.allow, info.env, info.labels) == (
        ["example.com"],
        {"A": "1", "B": "2"},
        {"team": "x"},
    )
    assert (info.cpus, info.memory_mb, info.idle_timeout, info.pause_for, info.secrets) == (1, 300, 50, 0, {})
    assert (
        run(box, "cat /note; echo $LEAK; grep -rl hunter[2] /.sandboxd/shells || true", shell="main")
        == "one\n\n"
    )
    with fails(NotFoundError, "command_not_found"):
        box.command("old")
    assert "hunter2" not in (fleet.store / "templates" / first.id).read_text()
    with warnings.catch_warnings(action="error"):
        client.sandbox("a", template="app", env={"B": "2"})
    assert client.sandbox("blank").info().network.mode == "none"
    with fails(InvalidRequestError, "invalid_request", "value of a secret"):
        client.put_template("app", sandbox="source", secrets=secret)

    run(source, "echo two > /note")
    client.put_template("app", snapshot=source.snapshot().id, secrets={})
    cycle(box)
    newer = client.sandbox("b", template="app")
    assert (run(box, "cat /note"), run(newer, "cat /note")) == ("one\n", "two\n")
    assert newer.info().network.allow == ["example.com"] and len(list(client.templates())) == 1


def test_a_token_uses_only_the_templates_that_it_was_granted(fleet, client, limited):
    for name in ("team-a", "private"):
        client.build_template(name)
    user = limited("user", templates=["team-*"])
    assert [template.name for template in user.templates()] == ["team-a"]
    assert user.sandbox("a", template="team-a").created
    for call in (lambda: user.sandbox("b", template="private"), lambda: user.template("absent")):
        with fails(PermissionDeniedError, "template_not_allowed"):
            call()
    with fails(PermissionDeniedError, "operator_only"):
        user.put_template("team-a", sandbox="a")
    wait_until_cached(client, "private")
    for image in (layer := layers_of(fleet)[0], images.engine().api.inspect_image(layer)["Id"][7:19]):
        with fails(PermissionDeniedError, "image_not_allowed"):
            user.sandbox("b", image=image)
    client.update_token("user", templates=["private"])
    assert user.sandbox("b", template="private").created


def test_building(client, tmp_path):
    for name, text in {"kept": "kept", "secret": "x", ".dockerignore": "\ufeffsecret\r\n"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "Dockerfile").write_text(
        f"\ufeffFROM {images.busybox()}\r\nCOPY . /app\r\nENV FROM_IMAGE=yes\r\nRUN pwd >&2\r\n"
    )
    output = []
    image = client.build_template_image("App@1", tmp_path / "Dockerfile", on_output=output.append)
    services = {"web": {"command": "touch /served; sleep 600"}}
    script = "echo $FROM_IMAGE$X >&2; cp /app/kept /built; test ! -e /served"
    built = client.build_template(
        "App@1", script, image=image, env={"X": "!"}, services=services, on_output=output.append
    )
    assert "COPY . /app" in "".join(output) and "yes!\n" in output
    assert "/\n" in output and "\x1b" not in "".join(output)  # the engine makes a step's stderr red
    assert built.settings.keys() == {"env", "services"} and not list(client.sandboxes())
    box = client.sandbox("a", template="App@1")
    assert run(box, "cat /built; ls /app") == "keptDockerfile\nkept\n"
    assert wait_for(lambda: box.exec("test -e /served").exit_code == 0) and box.info().delete_after is None

    with fails(
        InvalidRequestError,
        "build_failed",
        "exit code 1, so the template was not made. Its last output was:\nwhy",
    ):
        client.build_template("App@1", "echo why\nfalse\necho goes on")
    (tmp_path / "kept").write_text("changed")
    draft = client.build_template_image("App@1", tmp_path / "Dockerfile")
    with fails(InvalidRequestError, "build_failed"):
        client.build_template("App@1", "false", image=draft)
    assert box.info().image_outdated is False
    (tmp_path / "Dockerfile").write_text("NONSENSE")
    with fails(InvalidRequestError, "build_failed", "The Dockerfile failed"):
        client.build_template_image("App@1", tmp_path / "Dockerfile")
    assert client.template("App@1").id == built.id
    wait_for(lambda: [info.name for info in client.sandboxes()] == ["a"])


def test_the_cache_has_a_budget_and_may_be_lost_and_templates_survive_recovery(new_daemon):
    daemon = new_daemon(template_cache_mb=5).start()
    client, fill = daemon.client, "head -c 3000000 /dev/urandom > /data"
    client.build_template("old", fill, disk_mb=2)
    wait_until_cached(client, "old")
    client.build_template("new", fill, disk_mb=2)
    wait_until_cached(client, "new")
    assert not client.template("old").cached and len(layers_of(daemon)) == 1

    images.engine().api.remove_image(layers_of(daemon)[0])
    boxes = [client.sandbox(name, template=name) for name in ("new", "old")]
    for box in boxes:  # a template's files do not count against `disk_mb`, wherever they are
        box.write_file("/small", bytes(100_000))
        assert run(box, "wc -c < /data") == "3000000\n" and not box.exec("true").notices
    wait_for(lambda: layers_of(daemon))
    digest = run(boxes[0], "sha256sum /data")
    client.delete_sandboxes(older_than=0)
    client.set_defaults(network={"mode": "none"})
    client.collect_garbage()

    daemon.stop()
    for path in daemon.data_dir.glob("sandboxd.db*"):
        path.unlink()
    recovered = launcher.run([sys.executable, "-m", "sandboxd", "store", "recover", "--json"], env=daemon.env)
    assert json.loads(recovered.stdout)["templates"] == ["new", "old"]
    box = daemon.start().client.sandbox("again", template="new")
    assert (run(box, "sha256sum /data"), box.info().disk_mb, box.info().network.mode) == (digest, 2, "none")

    (daemon.store / "templates" / daemon.client.template("old").id).unlink()
    assert [damage.templates for damage in daemon.client.verify_store().damage] == [["old"]]


def test_starting_from_a_snapshot(client):
    tag = images.build(
        f"FROM {images.busybox()}\nENV VERSION=1", tag=f"sandboxd-test-moves:{client.whoami().id}"
    )
    source = client.sandbox("tpl", image=tag, network=ALLOWLIST)
    source.write_file("/note", "two")
    labelled = source.snapshot("v2")
    source.write_file("/note", "three")
    with pytest.warns(SandboxNoticeWarning, match="`allowlist`, but the new sandbox has the default network"):
        box = client.sandbox("a", from_snapshot="tpl:v2", image=tag)
    assert (box.read_file("/note"), box.info().from_snapshot) == (b"two", labelled.id)
    with warnings.catch_warnings(action="error"):
        client.sandbox("a", from_snapshot="tpl:v2")
        client.sandbox("b", from_snapshot="tpl", network={"mode": "public"}, wake=False)
    source.rollback("v2")
    assert source.read_file("/note") == b"two"

    images.build(f"FROM {images.busybox()}\nENV VERSION=2", tag=tag)
    with fails(ConflictError, "image_moved", "upgrade"):
        client.sandbox("c", from_snapshot="tpl:v2", image=tag)


@pytest.mark.slow
def test_pip_npm_and_git_change_what_came_with_the_template(fleet, client):
    script = """
        wheel() {
            info=demo-$1.dist-info; mkdir -p w$1/demo/sub w$1/$info; cd w$1
            echo "V = $1" > demo/__init__.py; touch demo/sub/v$1.py
            printf 'Metadata-Version: 2.1\\nName: demo\\nVersion: %s\\n' $1 > $info/METADATA
            printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' > $info/WHEEL
            touch $info/RECORD; python -m zipfile -c ../demo-$1-py3-none-any.whl *; cd ..
            mkdir -p n$1/lib; echo "module.exports = $1" > n$1/index.js; touch n$1/lib/v$1.js
            echo '{"name": "demo", "version": "'$1'.0.0"}' > n$1/package.json; npm pack --offline ./n$1
        }
        mkdir /tmp/dist; cd /tmp/dist; wheel 1; wheel 2; cd /workspace
        python -m venv venv; venv/bin/pip install --no-index /tmp/dist/demo-1-*.whl
        npm init -y; npm install --offline /tmp/dist/demo-1.0.0.tgz
        mkdir -p src/deep docs; touch src/deep/a docs/b; printf 'venv\\nnode_modules\\n' > .gitignore
        git init -q; git config user.email t@example.com; git config user.name T
        git add .; git commit -qm One
        git -c index.version=4 clone -q . /tmp/other
    """
    client.build_template("app", script, image=images.default(), network={"mode": "none"})
    wait_until_cached(client, "app")
    box = client.sandbox("a", template="app")
    check = (
        "venv/bin/python -c 'import demo; print(demo.V)'; node -p 'require(\"demo\")'; git ls-files lib docs"
    )
    upgrade = """set -e
        venv/bin/pip install -q --no-index /tmp/dist/demo-2-*.whl
        npm install -s --offline /tmp/dist/demo-2.0.0.tgz
        git mv src/deep src/er; git mv src lib; git rm -qr docs; git commit -qam Two; git gc -q
        git -C /tmp/other mv src lib
    """
    assert is_on_layer(fleet, box) and run(box, upgrade + check) == "2\n2\nlib/er/a\n"
    cycle(box)
    assert run(box, check) == "2\n2\nlib/er/a\n"
    run(
        box,
        "set -e; venv/bin/pip uninstall -qy demo; npm uninstall -s --offline demo; mv venv moved; git fsck",
    )
    assert run(box, "find moved node_modules -name 'demo*'; git status -s lib") == ""
