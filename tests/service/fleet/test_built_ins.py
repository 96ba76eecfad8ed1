"""Built-in templates. The real recipes are used in tests/e2b, and these are quick stand-ins."""

import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import docker

from sandboxd import Client, PermissionDeniedError, ServerError
from tests.support import images
from tests.support.boxes import fails, run

PROGRAM = """
from sandboxd.cli import main
from sandboxd.runtimes.docker import built_ins
built_ins.RECIPES["base"] = built_ins.Recipe(None, "FROM %s\\nRUN echo making-$((6*7)) %s | tee /made")
built_ins.RECIPES["python"] = built_ins.Recipe("base", "RUN echo no package $((7*7)) && false")
main()
"""


def test_first_use_builds_once_with_progress_or_a_clear_error(new_daemon):
    program = PROGRAM % (images.busybox(), uuid.uuid4().hex)
    daemon = new_daemon(allowed_images="none").start([sys.executable, "-c", program, "serve"])
    client = Client(daemon.url, daemon.client.create_token("limited", sandboxes=["my-*"]).token)
    before, output = client.template("base"), []
    assert not before.cached
    try:
        with ThreadPoolExecutor() as pool:
            creating = pool.submit(client.sandbox, "my-box", template="base")
            assert client.prepare_template("base", on_output=output.append).cached
        assert (
            "making-42" in run(creating.result(), "cat /made") and daemon.log.count("This happens once") == 1
        )
        assert any("making-42" in line for line in output)
        creating.result().fork("my-fork")
        for _ in range(2):
            with fails(ServerError, "build_failed", "no package 49"):
                client.sandbox("my-lab", template="python")

        daemon.client.put_template("python", sandbox="my-box")  # the operator's own takes its place
        with fails(PermissionDeniedError, "template_not_allowed"):
            client.sandbox("my-lab", template="python")
        assert daemon.client.sandbox("lab", template="python", wake=False).info().snapshot
    finally:
        daemon.close()
        with suppress(docker.errors.APIError):
            images.engine().api.remove_image(before.image, force=True)
