"""The client's methods for templates. Making and deleting one needs the daemon's own token."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Unpack

from ... import models
from ...errors import InvalidRequestError
from ...names import check_name
from ..events import build_events
from ..folders import LocalPath
from ..methods import as_content, call, json_request, long_running, no_content, paged, parse_as
from ..transport import Call, Request, Stream

OnOutput = Callable[[str], object] | None


class TemplateMethods:
    @call
    def put_template(
        self,
        name: str,
        *,
        sandbox: str | None = None,
        snapshot: str | None = None,
        **settings: Unpack[models.ChangeArguments],
    ) -> Call[models.TemplateInfo]:
        """Make or replace a template, from a sandbox's current files or from a snapshot.

        The template has the sandbox's settings, except those in `settings`.
        """
        body = {"sandbox": sandbox, "snapshot": snapshot, "settings": settings}
        return Call(json_request("PUT", _path(name), body), parse_as(models.TemplateInfo))

    @long_running
    def build_template(
        self,
        name: str,
        script: str | None = None,
        *,
        on_output: OnOutput = None,
        **settings: Unpack[models.SettingArguments],
    ) -> Stream[models.TemplateInfo]:
        """Make or replace a template by running a bash script in a temporary sandbox with these settings."""
        body = {"script": script, "settings": settings}
        request = json_request("POST", f"{_path(name)}/build", body, idempotent=False)
        return build_events(request, models.TemplateInfo.model_validate, on_output)

    @long_running
    def build_template_image(
        self,
        name: str,
        dockerfile: LocalPath,
        *,
        context: LocalPath | None = None,
        on_output: OnOutput = None,
    ) -> Stream[str]:
        """Have the daemon build a Dockerfile, and return the image's name, for `build_template`.

        `context` is the folder that the Dockerfile copies from, by default its own.
        """
        folder = Path(dockerfile).parent if context is None else Path(context)
        if not folder.is_dir():
            raise InvalidRequestError("invalid_request", f"The context {folder} is not a folder.")
        parts = _pack_context(folder, Path(dockerfile).read_bytes())
        request = Request(
            "POST", f"{_path(name)}/image", {"dockerfile": PACKED_NAME}, parts, idempotent=False
        )
        return build_events(request, lambda event: str(event["image"]), on_output)

    @long_running
    def prepare_template(self, name: str, *, on_output: OnOutput = None) -> Stream[models.TemplateInfo]:
        """Build a built-in template now, unless it is built. Any other template is just returned."""
        request = Request("POST", f"{_path(name)}/prepare")
        return build_events(request, models.TemplateInfo.model_validate, on_output)

    @paged
    def templates(self) -> Call[models.Page[models.TemplateInfo]]:
        """Iterate over the templates that this token may use, newest first."""
        return Call(Request("GET", "/templates"), parse_as(models.Page[models.TemplateInfo]))

    @call
    def template(self, name: str) -> Call[models.TemplateInfo]:
        """Return a template's image and settings, and whether it is cached."""
        return Call(Request("GET", _path(name)), parse_as(models.TemplateInfo))

    @call
    def delete_template(self, name: str) -> Call[None]:
        """Delete a template. Its sandboxes keep all their files."""
        return Call(Request("DELETE", _path(name), idempotent=False), no_content)


PACKED_NAME = ".sandboxd.Dockerfile"


def _pack_context(folder: Path, dockerfile: bytes) -> Iterator[bytes]:
    """Yield a tar of the folder without what its .dockerignore lists, and with the Dockerfile."""
    from docker.utils import tar

    ignore_file = folder / ".dockerignore"
    lines = ignore_file.read_text("utf-8-sig").splitlines() if ignore_file.exists() else []
    ignored = [line for line in map(str.strip, lines) if line and not line.startswith("#")]
    extra = PACKED_NAME, dockerfile.decode("utf-8-sig")
    with tar(folder, exclude=ignored, dockerfile=extra) as archive:  # type: ignore[attr-defined]
        yield from as_content(archive)  # type: ignore[misc]


def _path(name: str) -> str:
    return "/templates/" + check_name(name, "template's name")
