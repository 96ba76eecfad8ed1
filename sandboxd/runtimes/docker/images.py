"""Finds and pulls images, and builds the default image and the empty image."""

import hashlib
import io
import logging
import re
import shutil
import ssl
import subprocess
import tarfile
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

import docker
from docker.credentials import StoreError
from docker.errors import APIError, DockerException, NotFound

from ...errors import InvalidRequestError, UnavailableError
from ...guest.protocol.proxy_env import SUDO_RULE
from .. import Image

log = logging.getLogger(__name__)

PACKAGES = (
    "bind9-dnsutils ca-certificates curl g++ gcc git jq less libc6-dev make nano netcat-openbsd "
    "openssh-client openssh-server patch procps python-is-python3 python3 python3-dev python3-pip "
    "python3-venv ripgrep rsync sudo unzip wget xz-utils"
)
DOCKERFILE = Path(__file__).with_name("default.Dockerfile").read_text()
DOCKERFILE = DOCKERFILE.replace("@PACKAGES@", PACKAGES).replace("@SUDO_RULE@", SUDO_RULE)
NODE_AND_UV = Path(__file__).with_name("node_and_uv.sh").read_text()
EMPTY_IMAGE = "sandboxd-empty:1"
TEMPLATE_PREFIX, TEMPLATE_LABEL = (
    "sandboxd-template-",
    "sandboxd.template",
)  # of images with a template's files
BOOTSTRAP = "bootstrap"
DEBIAN = "trixie"
DEFAULT_BASE = f"debian:{DEBIAN}-slim"
COLOUR = re.compile(r"\x1b\[\d*m")  # the builder shows a step's stderr in red


class BuildError(Exception):
    """A build failed. The message has its last output."""


def default_name(base: str) -> str:
    """Return the default image's tag. The default base and `bootstrap` are the same Debian, and share it."""
    recipe = DOCKERFILE + NODE_AND_UV + (DEFAULT_BASE if base == BOOTSTRAP else base)
    return "sandboxd-default:" + hashlib.sha256(recipe.encode()).hexdigest()[:12]


DEFAULT_IMAGE = default_name(DEFAULT_BASE)


def tar_of(files: Mapping[str, bytes]) -> bytes:
    """Return a tar archive of files, given by their paths."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def find(api: docker.APIClient, reference: str) -> Image | None:
    """Return the image if the engine has it, without pulling."""
    try:
        details = api.inspect_image(reference)
    except APIError as error:
        if isinstance(error, NotFound) or error.status_code == 400:
            return None
        raise
    config = details.get("Config") or {}
    return Image(
        id=details["Id"],
        name=reference,
        architecture=details["Architecture"],
        user=config.get("User") or "",
        cwd=config.get("WorkingDir") or "/",
        env=dict(item.partition("=")[::2] for item in config.get("Env") or []),
        is_template=TEMPLATE_LABEL in (config.get("Labels") or {}),
    )


def pull(api: docker.APIClient, reference: str) -> Image:
    """Pull an image, and return it. If Docker's credential helper fails, this tries without a login."""
    log.info("Pulling %s", reference)
    failure, hint = "the engine gave no reason", ""
    try:
        try:
            events = api.pull(reference, stream=True, decode=True)
        except DockerException as error:
            if not isinstance(error.__cause__, StoreError):
                raise
            cause = error.__cause__
            hint = f" It was tried without a login, because Docker's credential helper failed: {cause}"
            events = api.pull(reference, stream=True, decode=True, auth_config={})
        for event in events:
            failure = event.get("error", failure)
    except APIError as error:
        failure = str(error.explanation)
    except docker.errors.InvalidRepository as error:
        failure = str(error)
    if image := find(api, reference):
        return image
    detail = f"The engine has no image {reference!r}, and could not pull it: {failure}{hint}"
    raise InvalidRequestError("image_not_found", detail)


def ensure_empty(api: docker.APIClient) -> Image:
    """Return the image that has no files, creating it if needed."""
    if not find(api, EMPTY_IMAGE):
        api.import_image_from_data(bytes(1024), *EMPTY_IMAGE.split(":"))
    return _must_find(api, EMPTY_IMAGE)


def ensure_default(api: docker.APIClient, base: str) -> Image:
    """Return the default image, building it on `base` if needed."""
    name = default_name(base)
    if image := find(api, name):
        return image
    log.info("Building the default image, %s. This happens once, and takes a few minutes.", name)
    files = {
        "Dockerfile": DOCKERFILE.replace("@BASE@", _base_id(api, base)),
        "build/node_and_uv.sh": NODE_AND_UV,
    }
    try:
        return build_own(api, name, files, lambda line: log.info("  %s", line[:120]))
    except BuildError as error:
        raise _build_failed(str(error)) from error


def build_own(
    api: docker.APIClient, tag: str, files: Mapping[str, str], on_line: Callable[[str], object]
) -> Image:
    """Build a Dockerfile of ours. `build/certificates.pem` has the authorities that this machine trusts."""
    trusted = ssl.get_default_verify_paths().cafile
    contents = {name: text.encode() for name, text in files.items()}
    contents["build/certificates.pem"] = Path(trusted).read_bytes() + b"\n" if trusted else b""
    context = io.BytesIO(tar_of(contents))
    last_lines: deque[str] = deque(maxlen=5)
    for event in api.build(fileobj=context, custom_context=True, tag=tag, forcerm=True, decode=True):
        if "error" in event:  # the error quotes the whole instruction, and ends with the exit code
            raise BuildError(" ".join([*last_lines, f"(...{event['error'].strip()[-100:]})"]))
        for line in filter(None, map(str.strip, COLOUR.sub("", event.get("stream", "")).splitlines())):
            last_lines.append(line[:300])
            on_line(line)
    return _must_find(api, tag)


def build(
    api: docker.APIClient, tag: str, context: IO[bytes], dockerfile: str, on_output: Callable[[str], None]
) -> Image:
    """Build a user's Dockerfile."""
    options = {"custom_context": True, "forcerm": True, "decode": True, "labels": {TEMPLATE_LABEL: "image"}}
    try:
        for event in api.build(fileobj=context, dockerfile=dockerfile, tag=tag, **options):  # type: ignore[arg-type]
            if "error" in event:
                raise InvalidRequestError("build_failed", f"The Dockerfile failed: {event['error'].strip()}")
            on_output(COLOUR.sub("", event.get("stream", "")))
    except APIError as error:
        cause = str(error.explanation).replace(f" ({dockerfile})", "")
        hint = " The context must be a tar archive." if "EOF" in cause or "tar header" in cause else ""
        raise InvalidRequestError("build_failed", f"The Dockerfile failed: {cause}.{hint}") from error
    return _must_find(api, tag)


def _base_id(api: docker.APIClient, base: str) -> str:
    """Return the id of the base image. If the default base cannot be pulled, it is bootstrapped."""
    if base != BOOTSTRAP:
        try:
            return (find(api, base) or pull(api, base)).id
        except InvalidRequestError as error:
            if base != DEFAULT_BASE:
                raise _build_failed(f"SANDBOXD_BASE_IMAGE is {base!r}. {error.detail}") from error
            log.info("%s", error)
    return _bootstrap(api)


def _bootstrap(api: docker.APIClient) -> str:
    """Build a base image from Debian's packages with mmdebstrap, and return its id."""
    if not shutil.which("mmdebstrap"):
        raise _build_failed(
            "its base cannot be pulled, and making one from Debian's packages needs mmdebstrap. "
            "Install that, or set SANDBOXD_BASE_IMAGE to a Debian image that the engine can get"
        )
    log.info("Making its base from Debian's packages.")
    slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
    with tempfile.TemporaryDirectory() as folder:
        archive = f"{folder}/base.tar"
        command = ["mmdebstrap", "--variant=minbase", f"--include={PACKAGES}", *slim, DEBIAN, archive]
        last_lines: deque[str] = deque(maxlen=5)
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        with process:
            for line in process.stderr or ():
                last_lines.append(line.strip())
                log.info("  %s", last_lines[-1])
        if process.returncode:
            raise _build_failed(" ".join(last_lines))
        api.import_image_from_file(archive, "sandboxd-base", DEBIAN)
    return _must_find(api, f"sandboxd-base:{DEBIAN}").id


def _must_find(api: docker.APIClient, reference: str) -> Image:
    if image := find(api, reference):
        return image
    raise UnavailableError("engine_unavailable", f"The Docker engine did not keep the image {reference}.")


def _build_failed(reason: str) -> UnavailableError:
    return UnavailableError("image_unavailable", f"The default image could not be built: {reason}.")
