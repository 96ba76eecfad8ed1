"""Models for templates."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from .base import Name, Reply, Request
from .programs import Script
from .sandboxes import Changes, ImageName, Settings, SnapshotReference


def _without_values(settings: Changes) -> Changes:
    if any(secret.value for secret in settings.secrets.values()):
        raise ValueError("a template cannot hold the value of a secret. Give it to each sandbox instead")
    return settings


class TemplateRequest(Request):
    """Makes a template from either a sandbox or a snapshot."""

    sandbox: Name | None = None
    """The sandbox whose current files and settings the template gets."""
    snapshot: SnapshotReference | None = None
    """The snapshot whose files the template gets, with the current settings of the snapshot's sandbox."""
    settings: Annotated[Changes, AfterValidator(_without_values)] = Changes()
    """Settings that override those."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.sandbox is None) == (self.snapshot is None):
            raise ValueError("give either `sandbox` or `snapshot`")
        return self


class BuildRequest(Request):
    """Makes a template by running a script in a temporary sandbox."""

    script: Script | None = None
    """A bash script, which ends at its first failing command."""
    settings: Settings = Settings()
    """The settings of the temporary sandbox, such as `image`. The template keeps those that can change."""


class BuildOutput(Reply):
    """A part of what a build prints."""

    type: Literal["output"] = "output"
    text: str


class BuiltImage(Reply):
    """The image that was built from a template's Dockerfile."""

    type: Literal["result"] = "result"
    image: ImageName


class TemplateInfo(Reply):
    """A template: files and settings that new sandboxes can begin with."""

    id: str
    """This changes when the template is replaced."""
    name: str
    created_at: datetime | None
    """Null for a built-in template."""
    image: str
    image_id: str | None
    """Null for a built-in template that has not been built yet."""
    settings: dict[str, Any]
    """The settings that the template gives. A sandbox gets the defaults for the others."""
    size_bytes: int
    """The size of the template's files that differ from its image's."""
    cached: bool
    """Whether the engine has the template as an image layer, so that its sandboxes start quickly."""


class BuiltTemplate(TemplateInfo):
    """The template that a build made."""

    type: Literal["result"] = "result"
