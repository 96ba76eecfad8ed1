import pytest

from sandboxd import Client
from tests.support import images
from tests.support.daemon import Daemon


@pytest.fixture(scope="session")
def _fleet(tmp_path_factory):
    settings = {"image": images.busybox(), "pool_size": 1, "egress_allow_private": "127.0.0.1"}
    with Daemon(tmp_path_factory.mktemp("fleet"), **settings).serving() as daemon:
        yield daemon


@pytest.fixture
def fleet(_fleet):
    """A shared daemon with busybox for its default image, which each test finds empty."""
    yield _fleet
    print(_fleet.log[-3000:])
    client = _fleet.client
    client.set_defaults()
    client.delete_sandboxes(older_than=0, purge=True)
    for template in list(client.templates()):
        client.delete_template(template.name)
    for token in list(client.tokens()):
        client.revoke_token(token.name)
    for webhook in client.webhooks():
        client.delete_webhook(webhook.name)


@pytest.fixture
def client(fleet):
    return fleet.client


@pytest.fixture
def limited(fleet):
    """Makes a token, and returns a client that has it."""
    return lambda name, **rights: Client(fleet.url, fleet.client.create_token(name, **rights).token)
