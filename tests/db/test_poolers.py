"""Tests the daemon and the agent with PostgreSQL behind a real PgBouncer."""

import json
import subprocess
import sys

import pytest

from sandbox_agent import ConversationBusyError, Conversations, StorageError
from tests.support import launcher
from tests.support.boxes import cycle, run
from tests.support.daemon import variables
from tests.support.services import PgBouncer

LOCKS = """
    SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid
    WHERE locktype = 'advisory' AND datname = current_database()
"""
SHARING = {
    "transaction": {"pool_mode": "transaction"},
    "one session": {"pool_mode": "transaction", "default_pool_size": 1},
    "round robin": {"pool_mode": "transaction", "server_round_robin": 1},
    "statement": {"pool_mode": "statement"},
}


@pytest.mark.parametrize("settings", SHARING.values(), ids=SHARING)
def test_the_agent_refuses_shared_sessions(postgres, settings):
    with PgBouncer(postgres, **settings) as pooler:
        url = pooler.new_url()
        if "server_round_robin" in settings:
            pooler.open_sessions(url, 2)
        with pytest.raises(StorageError, match="pool_mode = session") as caught:
            Conversations(url).list()
    assert postgres.password not in str(caught.value)


@pytest.mark.parametrize("shared", [False, True])
def test_the_daemon_refuses_transaction_mode_at_its_start(postgres, new_daemon, shared):
    with PgBouncer(postgres, pool_mode="transaction") as pooler:
        daemon = new_daemon(database_url=pooler.new_url(), shared=shared)
        env, program = daemon.env | variables(daemon.settings), [sys.executable, "-m", "sandboxd"]
        with launcher.Program([*program, "serve"], env=env, stderr=subprocess.PIPE, text=True) as process:
            try:
                stderr = process.communicate(timeout=60)[1]
            finally:
                process.kill()
        assert process.returncode == 1 and "pool_mode = session" in stderr and "Traceback" not in stderr
        assert daemon.sql(LOCKS) == []
        findings = json.loads(launcher.run([*program, "doctor", "--json"], env=env).stdout)
        assert "pool_mode = session" in json.dumps(findings)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_session_mode_works(postgres, new_daemon, shared):
    with PgBouncer(postgres, pool_mode="session") as pooler:
        daemon = new_daemon(database_url=pooler.new_url(), shared=shared).start()
        run(box := daemon.client.sandbox("a"), "echo kept > /note")
        cycle(box)
        assert run(daemon.restart().client.sandbox("a"), "cat /note") == "kept\n"
        daemon.close()

        url = pooler.new_url()
        with Conversations(url)._database.lock("c"), pytest.raises(ConversationBusyError):
            Conversations(url).delete("c")
