"""Real PostgreSQL, PgBouncer and MinIO servers, each on a port of `host`, with a temporary folder."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
import httpx2
import psycopg
from botocore.config import Config

from .daemon import free_port, wait_for

TOOLS = Path(__file__).parents[2] / ".tools"


def program(name, *folders):
    """From PATH, or else from where scripts/system.sh puts it."""
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))
    assert found, f"The tests need {name}. To install it, or learn how: bash scripts/system.sh --tests"
    return Path(found).resolve()


def postgres_programs():
    return program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)).parent


def minio_program():
    return program("minio", TOOLS / "minio-server/bin")


def _unprivileged(folder):
    """Options for starting a server that refuses to run as root. Its user is given the folder."""
    if os.getuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    for path in (folder, *folder.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Service:
    """A context manager. Inside it, `stop` and `start` make an outage that keeps the port and the data."""

    stop_signal = signal.SIGKILL

    def __init__(self, host="127.0.0.1"):
        self.host = host

    def __enter__(self):
        # Not pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix=f"sandboxd-{type(self).__name__.lower()}-"))
        self.password = secrets.token_hex(16)
        self.process = None
        try:
            self._prepare()
            self.port = free_port()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        def ready():
            assert self.process.poll() is None, f"it exited:\n{(self.folder / 'log').read_text()}"
            return self._answers()

        with (self.folder / "log").open("a") as log:
            self.process = self._spawn(stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder)
        wait_for(ready)

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)


class Postgres(Service):
    stop_signal = signal.SIGQUIT  # at once, but with its children and its shared memory

    def new_url(self):
        """That of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://sandboxd:{self.password}@{self.host}:{self.port}/{database}"

    def _prepare(self):
        self._programs = postgres_programs()
        (self.folder / "password").write_text(self.password)
        self._user = _unprivileged(self.folder)
        command = [self._programs / "initdb", "--pgdata=data", "--username=sandboxd", "--pwfile=password"]
        command += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        if b"--icu-locale" in subprocess.check_output([command[0], "--help"]):
            command += ["--locale-provider=icu", "--icu-locale=en-US"]  # few servers sort text by its bytes
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stderr
        (self.folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")

    def _spawn(self, **options):
        command = [self._programs / "postgres", "-D", "data", "-h", self.host, "-p", str(self.port)]
        command += ["--unix_socket_directories=", "--fsync=off", "--max_connections=300"]
        return subprocess.Popen(command, **self._user, **options)

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres"), connect_timeout=10):
            return True
        return False


class PgBouncer(Service):
    """In front of `postgres`. `settings` are those of its configuration file."""

    def __init__(self, postgres, **settings):
        super().__init__(postgres.host)
        self._postgres, self._settings = postgres, settings

    def new_url(self):
        return self._through(self._postgres.new_url())

    def open_sessions(self, url, count):
        """Fill the pool with that many connections to the server."""
        with ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(psycopg.connect(url)).execute("SELECT 1")

    def _through(self, url):
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def _prepare(self):
        self._program = program("pgbouncer", "/usr/sbin")
        (self.folder / "users").write_text(f'"sandboxd" "{self._postgres.password}"\n')

    def _spawn(self, **options):
        settings = {"listen_addr": self.host, "listen_port": self.port, "unix_socket_dir": ""}
        settings |= {"auth_type": "scram-sha-256", "auth_file": "users", **self._settings}
        lines = ["[databases]", f"* = host={self.host} port={self._postgres.port}", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in settings.items()]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        return subprocess.Popen([self._program, "pgbouncer.ini"], **_unprivileged(self.folder), **options)

    def _answers(self):
        url = self._through(self._postgres._url("postgres"))
        with suppress(psycopg.OperationalError), psycopg.connect(url, connect_timeout=10):
            return True
        return False


class Minio(Service):
    def __enter__(self):
        super().__enter__()
        self.env = {
            "AWS_ENDPOINT_URL": f"http://{self.host}:{self.port}",
            "AWS_ACCESS_KEY_ID": "sandboxd",
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": self.host,
        }
        self.client = boto3.Session("sandboxd", self.password, region_name="us-east-1").client(
            "s3", endpoint_url=self.env["AWS_ENDPOINT_URL"], config=Config(proxies={})
        )
        return self

    def new_url(self):
        """That of a new store. Its bucket is its own, and is left for the store to make."""
        return f"s3://test-{uuid.uuid4().hex[:12]}/prefix"

    def _prepare(self):
        self._program = minio_program()

    def _spawn(self, **options):
        env = {"MINIO_ROOT_USER": "sandboxd", "MINIO_ROOT_PASSWORD": self.password, "HOME": str(self.folder)}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.defpath}
        command = [self._program, "server", "--quiet", "--address", f"{self.host}:{self.port}", "data"]
        return subprocess.Popen(command, env=env, **options)

    def _answers(self):
        url = f"http://{self.host}:{self.port}/minio/health/cluster"
        with suppress(httpx2.TransportError):
            return httpx2.get(url, trust_env=False, verify=False).status_code == 200
        return False
