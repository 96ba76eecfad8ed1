"""Whom `sandbox-agent serve` lets in, and when it refuses to start."""

import httpx2

from tests.support.daemon import free_port
from tests.support.services import PgBouncer


def test_a_caller_without_the_token_gets_401_and_a_server_without_it_502(cli, daemon):
    port = free_port()
    assert cli(daemon, "serve", "--port", str(port), SANDBOXD_TOKEN="not the daemon's").stdout.readline()
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}/api", trust_env=False, timeout=60) as http:
        for route in ("POST /chat", "GET /chat", "GET /chat/a/stream", "GET /memory", "GET /sandboxes"):
            for headers in ({}, {"authorization": "Bearer wrong"}):
                reply = http.request(*route.split(), headers=headers)
                assert (reply.status_code, reply.json()["code"]) == (401, "unauthorized"), route
                assert reply.headers["www-authenticate"] == "Bearer"
        for route in ("/sandboxes", "/memory?sandbox=a"):
            reply = http.get(route, headers={"authorization": "Bearer not the daemon's"})
            assert (reply.status_code, reply.json()["code"]) == (502, "daemon_refused")


def test_it_does_not_start_behind_a_pooler_in_transaction_mode(cli, daemon, postgres):
    with PgBouncer(postgres, pool_mode="transaction") as pooler:
        process = cli(daemon, "serve", "--port", "0", SANDBOXD_AGENT_DATABASE_URL=pooler.new_url())
        assert process.stdout.readline() == "" and process.wait(60) != 0
        assert "pool_mode = session" in " ".join(process.stderr.read().split())
