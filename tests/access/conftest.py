import uuid
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx2
import pytest

from sandboxd import Client, NotFoundError
from tests.cli.conftest import cli  # noqa: F401
from tests.support import images


@pytest.fixture
def issue(daemon):
    """Makes a token, and gives its `name` and `value` with a `client` and an `http` that send it."""
    with ExitStack() as stack:

        def revoke(name):
            with suppress(NotFoundError):
                daemon.client.revoke_token(name)

        def make(*sandboxes, name=None, **options):
            made = daemon.client.create_token(
                name or f"k-{uuid.uuid4().hex[:8]}", sandboxes=sandboxes, **options
            )
            stack.callback(revoke, made.name)
            headers = {"authorization": f"Bearer {made.token}"}
            http = httpx2.Client(
                base_url=f"{daemon.url}/v1", headers=headers, timeout=120, trust_env=False, verify=False
            )
            return SimpleNamespace(
                name=made.name,
                value=made.token,
                client=stack.enter_context(Client(daemon.url, made.token)),
                http=stack.enter_context(http),
            )

        yield make


@pytest.fixture(scope="session")
def theirs(daemon):
    """A sandbox with /private in its `first` snapshot, a command, a service and a private preview."""
    services = {"web": {"command": "exec httpd -f -p 8000 -h /www"}}
    box = daemon.client.sandbox(f"theirs-{uuid.uuid4().hex[:8]}", image=images.busybox())
    echo = "#!/bin/sh\nprintf 'Content-Type: text/plain\\n\\nup %s' \"$HTTP_AUTHORIZATION\"\n"
    box.write_file("/www/cgi-bin/echo", echo, mode=0o755)
    box.exec("echo theirs > /private", id="one").check()
    box.update(services=services)
    box.first, box.preview = box.snapshot().id, box.expose(8000)
    yield box
    box.delete(purge=True)
