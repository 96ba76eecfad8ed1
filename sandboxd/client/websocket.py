"""What the client's WebSocket connections share: their options, and the translation of their errors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import ConnectionFailedError, from_problem
from . import callers
from .transport import AsyncTransport, Transport

BLOCK = 1 << 20


class WebSocketClient:
    def __init__(self, transport: Transport | AsyncTransport, path: str, peer: str) -> None:
        """`peer` is what error messages call the other end."""
        self._transport, self._peer = transport, peer
        caller = {"sandboxd-caller": name} if (name := callers.current.get()) else {}
        self._url = f"ws{transport.url.removeprefix('http')}/v1{path}"
        self._options: dict[str, Any] = {
            "additional_headers": {"authorization": f"Bearer {transport.token}"} | caller,
            "proxy": None if transport.is_local else True,
            "open_timeout": None,  # the sandbox may have to wake
        }

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from websockets import InvalidStatus, WebSocketException  # imported late: few programs need it

        try:
            yield
        except InvalidStatus as error:
            raise self._transport.parse_error(
                error.response.status_code, bytes(error.response.body)
            ) from error
        except (WebSocketException, OSError) as error:
            detail = f"The connection to {self._peer} at {self._transport.url} failed: {error}"
            raise ConnectionFailedError("connection_failed", detail) from error


def parse_event(message: str) -> dict[str, Any]:
    """Parse a text message, and raise it if it is an error."""
    event: dict[str, Any] = json.loads(message)
    if event["type"] == "error":
        raise from_problem(event["status"], event["code"], event["detail"])
    return event


def blocks(data: str | bytes) -> Iterator[bytes]:
    """Split data into pieces that fit in a message."""
    data = data.encode() if isinstance(data, str) else data
    return (data[start : start + BLOCK] for start in range(0, len(data), BLOCK))
