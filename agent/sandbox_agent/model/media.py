"""Prepares images and PDFs for the model. The API refuses every later request if one of them is bad."""

import base64
import hashlib
import io
import logging
from dataclasses import dataclass, field

from ..errors import AgentError

PDF = "application/pdf"
MAX_EDGE = 1568  # pixels. The API would scale a larger image down itself
MAX_PIXELS = 64_000_000
MAX_IMAGE_BYTES = 1 << 20
MAX_PDF_BYTES = 10 << 20
# For one request, of which the API takes 32 MB, and 100 images or pages.
MAX_REQUEST_BYTES = 20 << 20  # in base64
MAX_REQUEST_PAGES = 100
FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


logging.getLogger("pypdf").addHandler(logging.NullHandler())  # or it prints each fault that we report


class NotMediaError(AgentError):
    """The data is neither an image nor a PDF."""


@dataclass(frozen=True)
class Media:
    """An image or a PDF that the API takes."""

    media_type: str
    data: str = field(repr=False)
    """In base64."""
    pages: int
    description: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data.encode()).hexdigest()[:32]


def prepare(name: str, data: bytes) -> Media:
    """Check a file by its content, and scale an image down. Raises AgentError if it cannot be shown."""
    try:
        return _prepare_pdf(name, data) if data.startswith(b"%PDF-") else _prepare_image(name, data)
    except AgentError:
        raise
    except Exception as error:  # the parsers raise many kinds
        raise AgentError(f"{name} is damaged, and cannot be shown: {str(error)[:200]}") from error


def extended(shown: list[Media], item: Media) -> list[Media]:
    """Add an item to those of one message. Raises AgentError if no request could hold them all."""
    items = [*shown, item]
    pages, size = sum(each.pages for each in items), sum(len(each.data) for each in items)
    if pages > MAX_REQUEST_PAGES or size > MAX_REQUEST_BYTES:
        raise AgentError(f"{item.description} is not shown, since it does not fit beside the other files.")
    return items


def _prepare_image(name: str, data: bytes) -> Media:
    from PIL import Image, ImageOps, UnidentifiedImageError  # slow to load

    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise NotMediaError(f"{name} is not a PDF, or a PNG, JPEG, GIF or WebP image.") from None
    size, kind = f"{image.width}x{image.height}", "JPEG" if image.format in ("JPEG", "MPO") else "PNG"
    if image.width * image.height > MAX_PIXELS:
        raise AgentError(f"{name} has {size} pixels, which is too many to show. Scale it down.")
    if image.mode.startswith("I"):  # 16 bits, which a conversion would clip
        image = image.point(lambda value: value / 256)
    image = ImageOps.exif_transpose(image).convert("RGBA")
    image.thumbnail((MAX_EDGE, MAX_EDGE))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.save(encoded := io.BytesIO(), kind, quality=85)
    if encoded.tell() > MAX_IMAGE_BYTES:
        image.save(encoded := io.BytesIO(), kind := "JPEG", quality=75)
    return Media(
        f"image/{kind.lower()}", base64.b64encode(encoded.getvalue()).decode(), 1, f"{name} ({size})"
    )


def _prepare_pdf(name: str, data: bytes) -> Media:
    from pypdf import PdfReader

    if len(data) > MAX_PDF_BYTES:
        raise AgentError(f"{name} is over {MAX_PDF_BYTES >> 20} MiB, which is too large to show. Split it.")
    if (reader := PdfReader(io.BytesIO(data))).is_encrypted:
        raise AgentError(f"{name} is encrypted, and cannot be shown.")
    if not 0 < (pages := len(reader.pages)) <= MAX_REQUEST_PAGES:
        raise AgentError(f"{name} has {pages} pages, and only 1 to {MAX_REQUEST_PAGES} can be shown.")
    return Media(PDF, base64.b64encode(data).decode(), pages, f"{name} ({pages} page{'s' * (pages > 1)})")
