import pytest

from sandboxd.snapshots.stores import open_store
from tests.support.backends import minio, postgres  # noqa: F401


@pytest.fixture
def open_s3(minio, monkeypatch, tmp_path):  # noqa: F811
    """Returns a function that opens a store on MinIO. Its keywords override environment variables."""

    def opened(url=None, **env):
        for name, value in (minio.env | env).items():
            monkeypatch.setenv(name, value)
        return open_store(url or minio.new_url(), tmp_path)

    return opened
