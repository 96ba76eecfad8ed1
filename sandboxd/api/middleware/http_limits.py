"""Limits that uvicorn lacks: on the size of a request's head, and on how long a download may go unread."""

import asyncio
import logging
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...errors import from_problem
from ...network.streams import MAX_HEAD
from ..problems import problem
from ..streaming import MUST_BE_READ

log = logging.getLogger(__name__)

STALL_SECONDS = 60


class BoundedHttp(HttpToolsProtocol):
    _stall_timer: asyncio.TimerHandle | None = None
    _pending = 0
    """Bytes received since the parser last produced headers or a body, so trailers are limited too."""

    def data_received(self, data: bytes) -> None:
        self._pending += len(data)
        super().data_received(data)
        if self._pending > MAX_HEAD and not self.transport.is_closing():
            self._refuse()

    def on_headers_complete(self) -> None:
        self._pending = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending = 0
        super().on_body(body)

    def pause_writing(self) -> None:
        super().pause_writing()
        if self.cycle and self.cycle.scope.get(MUST_BE_READ):
            self._stall_timer = self.loop.call_later(STALL_SECONDS, self._cut_off)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall_timer:
            self._stall_timer.cancel()

    def _cut_off(self) -> None:
        if not self.transport.is_closing():
            log.warning("A download was cut off, since its client read nothing for %g s.", STALL_SECONDS)
        self.transport.abort()

    def _refuse(self) -> None:
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        detail = f"A request's line and headers may have {MAX_HEAD >> 10} KiB."
        body = problem(from_problem(status, "headers_too_large", detail)).model_dump_json()
        head = f"content-type: application/problem+json\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 {status} {status.phrase}\r\n{head}\r\n\r\n{body}".encode())
        self.transport.close()
