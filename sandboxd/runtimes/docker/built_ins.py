"""The images of the built-in templates, which are built on the default image at their first use."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import docker

from ...errors import ServerError
from .. import BUILT_IN_PREFIX, Image
from . import images

# The default image's user is renamed, so it keeps its uid, and /workspace stays its own.
BASE = """\
RUN sudo sh -ec 'sed -i s/sandbox/user/g /etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/subuid \\
    /etc/subgid /etc/sudoers.d/sandbox; mv /home/sandbox /home/user'
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/user/.local/bin
USER user
WORKDIR /home/user
"""
# The import fills matplotlib's font cache, which the first chart would otherwise wait for.
PYTHON = """\
COPY build /tmp/build
RUN sudo sh -ec 'cd /tmp/build; cat /etc/ssl/certs/ca-certificates.crt >> certificates.pem; \\
    pip install --cert certificates.pem --retries 2 --no-cache-dir --progress-bar off \\
        --root-user-action ignore ipykernel matplotlib numpy pandas; rm -r /tmp/build' \\
    && python3 -c 'import matplotlib.pyplot'
"""
VERCEL = """\
RUN sudo install -d -o sandbox -g sandbox /vercel /vercel/sandbox
WORKDIR /vercel/sandbox
"""


class Recipe(NamedTuple):
    parent: str | None
    """The built-in template that this one adds to, or None for the default image."""
    instructions: str


RECIPES = {"base": Recipe(None, BASE), "python": Recipe("base", PYTHON), "vercel": Recipe(None, VERCEL)}


def image_names(default_image: str) -> dict[str, str]:
    """Return each built-in template's image. Its tag changes with its recipe, and with the default image."""
    names: dict[str, str] = {}
    for template, (parent, instructions) in RECIPES.items():
        recipe = (names[parent] if parent else default_image) + instructions
        names[template] = f"{BUILT_IN_PREFIX}{template}:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    return names


def ensure(api: docker.APIClient, template: str, base: str, on_output: Callable[[str], object]) -> Image:
    """Return a built-in template's image, building it if needed. `base` is the default image's base."""
    name = image_names(images.default_name(base))[template]
    if image := images.find(api, name):
        return image
    parent, instructions = RECIPES[template]
    source = ensure(api, parent, base, on_output) if parent else images.ensure_default(api, base)
    on_output(f"Building the template `{template}` as the image {name}. This happens once.")
    try:
        return images.build_own(api, name, {"Dockerfile": f"FROM {source.id}\n{instructions}"}, on_output)
    except images.BuildError as error:
        raise ServerError(
            "build_failed",
            f"The built-in template `{template}` could not be built: {error}. The next use tries again. "
            f"Without access to PyPI, make a template of your own named `{template}`.",
        ) from error
