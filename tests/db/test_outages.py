"""What the soak has found."""

import socket
from contextlib import suppress

from sandboxd import ConflictError, UnavailableError
from sandboxd.db import Database
from tests.support.boxes import fails
from tests.support.daemon import wait_for
from tests.support.proxy import Proxy


def test_the_database_is_claimed_again_after_an_attempt_during_an_outage(postgres):
    url, proxy = postgres.new_url(), Proxy(socket.AF_INET, (postgres.host, postgres.port))
    ours, other = (
        Database(url.replace(f"{postgres.host}:{postgres.port}", f"127.0.0.1:{proxy.port}")),
        Database(url),
    )

    def claims():
        with suppress(ConflictError):  # until the server notices that the old connection is gone
            ours.claim()
            return True
        return False

    ours.claim()
    proxy.down()
    with fails(UnavailableError, "database_unavailable"):
        ours.claim()
    proxy.up()
    wait_for(claims)
    with fails(ConflictError, "already_running"):
        other.claim()
    proxy.down()
