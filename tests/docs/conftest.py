from contextlib import ExitStack, closing

import pytest

from tests.docs.reader import Reader
from tests.support.sites import ONLY_SITES


@pytest.fixture
def read(tmp_path):
    """Opens a page for a reader who works in an empty folder."""
    with ExitStack() as stack:

        def open_page(page, env, folder=tmp_path / "reader", **options):
            folder.mkdir(exist_ok=True)
            return stack.enter_context(closing(Reader(page, folder, env, **options)))

        yield open_page


@pytest.fixture
def claim(daemon):
    """Takes the names of a page's sandboxes on the shared daemon, and deletes those sandboxes afterwards."""
    names = []
    yield lambda *more: names.extend(more)
    for name in names:
        daemon.http.delete(f"sandboxes/{name}", params={"purge": True})


@pytest.fixture
def offline_daemon(new_daemon, sites):
    """Starts a daemon whose sandboxes have `image`, and reach only the tests' own sites.

    A page's `apt-get install` succeeds there if the image already has the packages.
    """

    def start(image):
        daemon = new_daemon(image=image, **sites.settings).start()
        daemon.client.set_defaults(network=ONLY_SITES)
        return daemon

    return start
