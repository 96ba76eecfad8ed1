"""Showing the result of a cell to a model."""

from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent

from ...models import CodeResult
from ..commands import join_lines

IMAGE_TYPES = ("image/png", "image/jpeg")
MAX_IMAGES = 8
MAX_IMAGE = 5 << 20  # as base64, which is the most that models take


def for_model(result: CodeResult, max_text: int) -> CallToolResult:
    """Give the cell's output and the text form of its results, followed by its images."""
    images: list[ContentBlock] = []
    notes = ["The cell was interrupted at its timeout."] * result.timed_out + result.notices
    for bundle in result.results:
        if mime := next((mime for mime in IMAGE_TYPES if isinstance(bundle.get(mime), str)), None):
            if len(images) < MAX_IMAGES and len(bundle[mime]) <= MAX_IMAGE:
                images.append(ImageContent(type="image", data=bundle[mime].strip(), mime_type=mime))
            else:
                notes.append("An image was left out, because it is too large or there are too many.")
    values = "\n".join(str(bundle["text/plain"]) for bundle in result.results if "text/plain" in bundle)
    error = result.error and (result.error.traceback or f"{result.error.name}: {result.error.value}")
    parts = [result.stdout, result.stderr and f"[stderr]\n{result.stderr}", values, error or ""]
    text = join_lines(
        *(_shorten(part, max_text) for part in parts), *(f"[{note}]" for note in dict.fromkeys(notes))
    )
    content: list[ContentBlock] = [TextContent(type="text", text=text or "[No output.]"), *images]
    return CallToolResult(content=content, is_error=bool(result.error))


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[... {len(text) - limit} characters omitted ...]\n{text[-(limit // 2) :]}"
