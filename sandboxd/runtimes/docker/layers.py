"""Loads layers into the engine, each on top of an image that is there already."""

import hashlib
import json
import os
import tarfile
from collections.abc import Iterator
from functools import partial
from typing import IO

import docker
from docker.errors import APIError

from ...errors import UnavailableError
from .. import Layer
from .engine import Engine
from .images import TEMPLATE_LABEL, TEMPLATE_PREFIX, tar_of

OWNER, SIZE = "sandboxd.layer.installation", "sandboxd.layer.bytes"  # labels
BLOCK = 1 << 20


class DockerLayers:
    """Implements `LayerStore`. A layer's key is its image's tag."""

    def __init__(self, engine: Engine, installation: str) -> None:
        self._engine, self._installation = engine, installation
        self._repository = f"{TEMPLATE_PREFIX}cache-{installation}"

    async def add(self, key: str, base_id: str, archive: IO[bytes], size_bytes: int) -> str:
        def load(api: docker.APIClient) -> str:
            base, tag = api.inspect_image(base_id), f"{self._repository}:{key}"
            archive.seek(0)
            digest = hashlib.file_digest(archive, "sha256").hexdigest()  # type: ignore[call-overload]
            layers = [*base["RootFS"].get("Layers", []), f"sha256:{digest}"]
            labels = {OWNER: self._installation, SIZE: str(size_bytes), TEMPLATE_LABEL: key}
            config = {
                "architecture": base["Architecture"],
                "os": "linux",
                "created": base["Created"],  # so that the same layer always gets the same id
                "config": (base.get("Config") or {}) | {"Labels": labels},
                "rootfs": {"type": "layers", "diff_ids": layers},
                "history": [{"comment": "sandboxd"}] * len(layers),
            }
            for event in api.load_image(_image_archive(tag, config, len(layers), archive)) or ():
                if "error" in event:
                    raise UnavailableError("image_unavailable", f"The engine refused it: {event['error']}")
            return str(api.inspect_image(tag)["Id"])

        return await self._engine(load, slow=True)

    async def list(self) -> list[Layer]:
        own = {"label": f"{OWNER}={self._installation}"}
        return [
            Layer(key, image["Id"], int(image["Labels"][SIZE]))
            for image in await self._engine(lambda api: api.images(filters=own))
            for repository, _, key in (tag.rpartition(":") for tag in image["RepoTags"] or [])
            if repository.rpartition("/")[2] == self._repository
        ]

    async def remove(self, key: str) -> bool:
        def remove(api: docker.APIClient) -> bool:
            try:
                api.remove_image(f"{self._repository}:{key}", noprune=True)
            except APIError as error:
                if error.status_code not in (404, 409):
                    raise
                return error.status_code == 404
            return True

        return await self._engine(remove, slow=True)


def _image_archive(tag: str, config: object, count: int, top: IO[bytes]) -> Iterator[bytes]:
    """Yield what `docker load` takes. The engine has the lower layers, and so does not read their files."""
    lower = {f"{number}.tar": b"" for number in range(count - 1)}
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": [*lower, "top.tar"]}]
    member = tarfile.TarInfo("top.tar")
    member.size = top.seek(0, os.SEEK_END)  # a whole number of blocks, since it is a tar archive
    top.seek(0)
    yield member.tobuf()
    yield from iter(partial(top.read, BLOCK), b"")
    texts = {"config.json": json.dumps(config, sort_keys=True), "manifest.json": json.dumps(manifest)}
    yield tar_of(lower | {name: text.encode() for name, text in texts.items()})
