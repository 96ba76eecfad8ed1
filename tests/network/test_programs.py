"""Real clients reach real servers. The servers run in a sandbox, and are forwarded to loopback."""

from contextlib import ExitStack

import pytest

from tests.cli.conftest import Cli
from tests.support import images
from tests.support.boxes import run
from tests.support.daemon import Daemon, free_port, wait_for

pytestmark = pytest.mark.slow

SET_UP = """
/usr/lib/postgresql/*/bin/initdb --no-sync --auth=trust -D data >/dev/null
ssh-keygen -q -t ed25519 -N '' -f key && install -D key.pub ~/.ssh/authorized_keys && sudo ssh-keygen -A
git init -q app && git -C app -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first
"""
SERVICES = {
    "db": {
        "command": "exec /usr/lib/postgresql/*/bin/postgres -D data -k /tmp",
        "ready": {"command": "pg_isready -h localhost"},
    },
    "redis": {"command": "exec redis-server", "ready": {"port": 6379}},
    "ssh": {"command": "sudo mkdir -p /run/sshd; exec sudo /usr/sbin/sshd -De", "ready": {"port": 22}},
}
PORTS = {"db.test": 5432, "redis.test": 6379, "ssh.test": 22}
JAVA = """
class Get {
    public static void main(String[] words) throws Exception {
        System.out.write(java.net.URI.create(words[0]).toURL().openStream().readAllBytes());
        System.out.flush();
    }
}
"""
SSH = "ssh -i key -o StrictHostKeyChecking=no -o LogLevel=ERROR"
CLIENTS = {
    ("db.test", 5432): ("psql -h db.test -U sandbox postgres -Atc 'select 6 * 7'", "42"),
    ("redis.test", 6379): ("redis-cli -h redis.test ping", "PONG"),
    ("ssh.test", 22): (f"git -c core.sshCommand='{SSH}' ls-remote ssh.test:/workspace/app", "HEAD"),
    ("site.test", 443): ("java Get.java https://site.test/echo/java", "/echo/java"),
    ("other.test", 443): (
        "node -e 'fetch(\"https://other.test/echo/\").then(r => console.log(r.status))'",
        "200",
    ),
    ("git.test", 443): ("busybox wget -qO- https://git.test/echo/busybox", "/echo/busybox"),
}


@pytest.fixture(scope="module")
def local_ports():
    return {host: free_port() for host in PORTS}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, sites, cluster, local_ports):
    settings = sites.settings | {"image": cluster.load(images.toolbox()) if cluster else images.toolbox()}
    for host, port in local_ports.items():
        settings["egress_hosts"] += f",{host}=127.0.0.1:{port}"
        settings["egress_allow_private"] += f",127.0.0.1:{port}"
    with Daemon(tmp_path_factory.mktemp("daemon"), cluster, **settings).serving() as daemon:
        yield daemon


@pytest.fixture(scope="module")
def servers(daemon):
    box = daemon.client.sandbox("servers", on_create=SET_UP, services=SERVICES, network={"mode": "none"})
    wait_for(lambda: all(service.ready for service in box.services()))
    return box


def test_each_client_reaches_its_server_with_an_empty_environment(daemon, servers, local_ports, tmp_path):
    rules = [f"{host}:{port}" for host, port in CLIENTS]
    box = daemon.client.sandbox("clients", network={"allow": rules}, persistent=False)
    box.write_file("Get.java", JAVA)
    box.write_file("key", servers.read_file("key"), mode=0o600)
    with ExitStack() as stack:
        cli = Cli(daemon.env, tmp_path, stack)
        for host, port in PORTS.items():
            assert cli.start("forward", "servers", f"{local_ports[host]}:{port}").stdout.readline()
        for command, expected in CLIENTS.values():
            assert expected in run(box, ["env", "-i", "sh", "-c", command]), command
    assert {(each.host, each.port) for each in box.connections(outcome="allowed")} == CLIENTS.keys()


def test_an_app_wakes_and_queries_postgresql_in_another_sandbox(daemon, servers):
    app = daemon.client.sandbox("app", network={"mode": "none", "peers": {"db": "servers"}}, persistent=False)
    run(app, "psql -h db postgres -c 'create table notes as select 42 as answer'")
    assert servers.stop().state == "stopped"
    assert run(app, "psql -h db postgres -Atc 'table notes'") == "42\n"


def test_java_and_aria2_trust_a_domain_with_a_secret_and_snapshots_do_not_show_it(daemon, sites):
    secrets = {"key": {"domain": "site.test", "value": "Bearer x"}}
    box = daemon.client.sandbox("trusting", network={"allow": ["*.test"]}, secrets=secrets)
    box.write_file("Get.java", JAVA)
    for command in ("java Get.java", "aria2c -q -d /dev/shm"):
        sites.requests.clear()
        run(box, f"env -i {command} https://site.test/echo/x")
        assert sites.requests[0][1]["authorization"] == "Bearer x"
    keytool = "keytool -list -storepass changeit -keystore /usr/lib/jvm/default-java/lib/security"
    ours, javas = (run(box, f"{keytool}/{name}").count("trustedCert") for name in ("jssecacerts", "cacerts"))
    assert ours == javas + 2 > 100
    changed = {change.path for change in daemon.client.snapshot(box.stop().snapshot).diff()}
    assert not [path for path in changed if path.startswith(("/etc", "/usr"))]
