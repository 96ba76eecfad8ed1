"""Which names a pattern of SANDBOXD_ALLOWED_IMAGES lets in."""

from contextlib import nullcontext

import pytest

from sandboxd import PermissionDeniedError
from tests.support.boxes import fails


@pytest.mark.parametrize(
    ("image", "allowed"),
    [
        ("debian:12", True),
        ("debian", False),
        ("debian:5000/other", False),
        ("a.test/team/deep/er:1", True),
        ("aXtest/team/x", False),
        ("python:3.12", True),
        ("python:3.12-slim", False),
        ("built-in:earlier", True),
    ],
)
def test_a_pattern(image, allowed):
    from sandboxd.config import Config
    from sandboxd.lifecycle.settings import check_image

    config = Config(image=None, allowed_images="debian:*, a.test/team/**,python:3.12")
    with nullcontext() if allowed else fails(PermissionDeniedError, "image_not_allowed", image):
        check_image(config, "built-in:now", image)
