"""Images to put in place of compose.yaml's, made without a registry from the programs on this machine.

Each keeps as much of the official image's contract as compose.yaml counts on.
"""

import hashlib
import io
import platform
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from . import images, services

ROOT = Path(__file__).parents[2]
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PYTHON = "3.13"  # the default image's

POSTGRES_ENTRYPOINT = b"""#!/bin/bash
set -eu
if [ "$(id -u)" = 0 ]; then
    install -d -o postgres -m 700 "$PGDATA" /var/run/postgresql
    exec setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    initdb --username="$POSTGRES_USER" --pwfile=<(echo "${POSTGRES_PASSWORD:?}") --no-sync
    echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
    echo "listen_addresses = '*'" >> "$PGDATA/postgresql.conf"
    pg_ctl --options="-c listen_addresses=" --wait start
    echo "CREATE DATABASE $POSTGRES_DB" | psql --username="$POSTGRES_USER" --set=ON_ERROR_STOP=1 postgres
    pg_ctl --wait stop
fi
exec "$@"
"""
MINIO_ENTRYPOINT = b"""#!/bin/sh
[ "$1" = minio ] || set -- minio "$@"
exec "$@"
"""


def possible():
    """This machine's programs are sure to run in the default image only if it has Debian 12 or 13."""
    release = platform.freedesktop_os_release() if sys.platform == "linux" else {}
    return release.get("VERSION_CODENAME") in ("bookworm", "trixie")


def python():
    """The default image, as root and without its tools: on some engines each build step reads every file."""
    tag = f"sandboxd-test:python-{images.default().partition(':')[2]}"
    unused = ["usr/include", "usr/share/*", "usr/lib/gcc", "usr/lib/git-core", "usr/lib/*/perl*", "var/*/*"]
    unused += ["usr/local/bin/*", "usr/lib/python3/dist-packages/setuptools", "*.a"]
    command = ["tar", "-cf", "/tmp/root.tar", "-C", "/", *(f"--exclude={pattern}" for pattern in unused)]
    command += ["etc", "usr", "var", "bin", "lib", "sbin", "root", "run"]

    def make():
        script = f"{shlex.join(command)} $(ls -d lib64) && tar -rf /tmp/root.tar --no-recursion tmp"
        box = images.engine().containers.create(
            images.default(), ["sh", "-c", script], user="root", working_dir="/", network_mode="none"
        )
        try:
            box.start()
            assert box.wait()["StatusCode"] == 0, box.logs()
            with tarfile.open(fileobj=io.BytesIO(b"".join(box.get_archive("/tmp/root.tar")[0]))) as wrapper:
                data = wrapper.extractfile("root.tar").read()
        finally:
            box.remove(force=True)
        images.engine().api.import_image_from_data(data, *tag.split(":"), changes=[f"ENV PATH={PATH}"])

    return images._once(tag, make)


def postgres():
    folder = services.postgres_programs()
    programs = [folder / name for name in ("initdb", "pg_ctl", "pg_isready", "postgres", "psql")]
    share, modules = _output(folder / "pg_config", "--sharedir", "--pkglibdir").splitlines()
    libraries = set(re.findall(r"=> (/\S+)", _output("ldd", *programs)))
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for path in (*programs, share, f"{modules}/plpgsql.so", f"{modules}/dict_snowball.so"):
            tar.add(path, filter=lambda member: None if member.name.endswith("/man") else member)
        for path in sorted(libraries):
            if not re.search(r"/lib(c|m|resolv)\.so", path):  # these must match the image's loader
                tar.add(path, f"usr/local/lib/{Path(path).name}")
    recipe = f"""
        FROM {python()}
        ADD postgres.tar /
        COPY docker-entrypoint.sh /usr/local/bin/
        RUN ldconfig && useradd --system --user-group postgres
        ENV PATH={folder}:$PATH PGDATA=/var/lib/postgresql/data LANG=C.UTF-8
        VOLUME /var/lib/postgresql/data
        STOPSIGNAL SIGINT
        ENTRYPOINT ["docker-entrypoint.sh"]
        CMD ["postgres"]
    """
    files = {"postgres.tar": archive.getvalue(), "docker-entrypoint.sh": POSTGRES_ENTRYPOINT}
    return images.build(recipe, files)


def minio():
    recipe = f"""
        FROM {python()}
        COPY minio docker-entrypoint.sh /usr/bin/
        VOLUME /data
        ENTRYPOINT ["/usr/bin/docker-entrypoint.sh"]
        CMD ["minio"]
    """
    files = {"minio": services.minio_program().read_bytes(), "docker-entrypoint.sh": MINIO_ENTRYPOINT}
    return images.build(recipe, files)


def garage():
    program = services.program("garage", services.TOOLS / "garage/bin")
    return images.build("FROM scratch\nCOPY garage /garage", {"garage": program.read_bytes()})


def wheels():
    """A folder with all that the Dockerfile installs, for the default image's Python. It is kept."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = project["build-system"]["requires"] + project["project"]["dependencies"]
    wanted += project["project"]["optional-dependencies"]["kubernetes"]
    digest = hashlib.sha256(repr([PYTHON, wanted]).encode() + (ROOT / "requirements.lock").read_bytes())
    folder = services.TOOLS / f"test-wheels-{digest.hexdigest()[:12]}"
    if not folder.exists():
        services.TOOLS.mkdir(exist_ok=True)
        pip = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", f"--python-version={PYTHON}"]
        with tempfile.TemporaryDirectory(dir=services.TOOLS) as draft:
            _output(*pip, "-c", ROOT / "requirements.lock", "--dest", f"{draft}/wheels", *wanted)
            Path(draft, "wheels").rename(folder)
    return folder


def _output(*command):
    return subprocess.check_output(command, text=True)
