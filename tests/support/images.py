"""The images that tests use. They are built locally, once, and left for the next run."""

import fcntl
import hashlib
import io
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import docker

from sandboxd.runtimes.docker import built_ins, images

# Where Debian's packages can make the base, tests need no image registry.
BASE_IMAGE = images.BOOTSTRAP if shutil.which("mmdebstrap") else images.DEFAULT_BASE


@cache
def engine():
    return docker.from_env(timeout=600)


def _once(tag, make):
    with open(Path(tempfile.gettempdir()) / "sandboxd-test-images.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # between pytest's workers
        if not images.find(engine().api, tag):
            make()
    return tag


def build(recipe, files=None, tag=None):
    """An image from a Dockerfile's text, tagged by its content unless `tag` is given."""
    files = {"Dockerfile": recipe.encode(), **(files or {})}
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    context.seek(0)

    def make():
        engine().images.build(fileobj=context, custom_context=True, tag=name, forcerm=True)

    name = tag or f"sandboxd-test:{hashlib.sha256(context.getvalue()).hexdigest()[:12]}"
    make() if tag else _once(name, make)
    return name


@cache
def default():
    return _once(images.DEFAULT_IMAGE, lambda: images.ensure_default(engine().api, BASE_IMAGE))


@cache
def busybox():
    """No bash, no libc, no /etc/passwd."""
    default()  # every daemon takes its guest from this one
    if not (program := shutil.which("busybox")):
        return _once("busybox:stable", lambda: images.pull(engine().api, "busybox:stable"))
    recipe = """
        FROM scratch
        COPY busybox /bin/busybox
        RUN ["/bin/busybox", "sh", "-c", "/bin/busybox --install -s /bin && mkdir -m 1777 /tmp"]
    """
    return build(recipe, {"busybox": Path(program).read_bytes()})


@cache
def built_in(template):
    """The image of a built-in template. Building `python` needs PyPI or a mirror of it."""
    name = built_ins.image_names(default())[template]
    return _once(name, lambda: built_ins.ensure(engine().api, template, BASE_IMAGE, print))


def with_packages(*packages):
    """The default image with more of Debian's packages. Building it needs a package mirror."""
    return build(f"""
        FROM {default()}
        RUN sudo apt-get update && sudo apt-get install -y --no-install-recommends {" ".join(packages)} \\
            && sudo rm -rf /var/lib/apt/lists/*
    """)


@cache
def toolbox():
    """With real clients and servers: PostgreSQL, Redis, Java, BusyBox, aria2 and tmux."""
    return with_packages("postgresql", "redis-server", "default-jdk-headless", "busybox", "aria2", "tmux")


@cache
def opinionated():
    """With a USER, ENV, WORKDIR, VOLUME and ENTRYPOINT of its own."""
    return build(f"""
        FROM {busybox()}
        RUN echo app:x:4321:4321::/home/app:/bin/sh >> /etc/passwd && echo app:x:4321: >> /etc/group \\
            && mkdir -p /data /srv/app && echo seed > /data/seed && chown -R app:app /data /srv/app
        ENV FLAVOUR="salt and pepper"
        VOLUME /data
        WORKDIR /srv/app
        USER app
        ENTRYPOINT ["false"]
    """)
