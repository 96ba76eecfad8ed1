"""Reading a request's JSON body within the limits that all APIs share."""

from starlette.requests import Request

from ..errors import TooLargeError
from ..json_size import MAX_VALUES, count_values

MAX_JSON = 16 << 20
ADVICE = "Send large input as a file, or to stdin."


async def read_json(request: Request) -> bytes:
    """Return the body, unparsed, once it is known to be small enough to parse."""
    check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for part in request.stream():
        body += part
        check_size(len(body))
    check_values(body)
    return bytes(body)


def check_size(size: int) -> None:
    if size > MAX_JSON:
        raise TooLargeError("body_too_large", f"A JSON body may have {MAX_JSON >> 20} MiB. {ADVICE}")


def check_values(body: bytes | bytearray) -> None:
    if len(body) > MAX_VALUES and count_values(body) > MAX_VALUES:
        raise TooLargeError("body_too_large", f"A JSON body may have {MAX_VALUES:,} values. {ADVICE}")
