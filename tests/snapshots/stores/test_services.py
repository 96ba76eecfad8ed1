"""Tests the PostgreSQL and MinIO servers that other tests rely on."""

import psycopg
import pytest

from tests.support.services import Minio, Postgres


def test_each_database_is_new(postgres):
    for _ in range(2):
        with psycopg.connect(postgres.new_url()) as connection:
            assert connection.execute("SELECT to_regclass('notes')").fetchone() == (None,)
            connection.execute("CREATE TABLE notes (id int)")


@pytest.mark.parametrize("kind", [Postgres, Minio])
def test_a_missing_program_is_named(kind, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    with pytest.raises(AssertionError, match=r"need (initdb|minio).*system\.sh --tests"), kind():
        pass
