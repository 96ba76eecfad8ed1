"""A size limit on a request's line and headers. Uvicorn would buffer any amount, even without a token."""

from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...errors import from_problem
from ...network.streams import MAX_HEAD
from ..problems import problem


class BoundedHttp(HttpToolsProtocol):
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

    def _refuse(self) -> None:
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        detail = f"A request's line and headers may have {MAX_HEAD >> 10} KiB."
        body = problem(from_problem(status, "headers_too_large", detail)).model_dump_json()
        head = f"content-type: application/problem+json\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 {status} {status.phrase}\r\n{head}\r\n\r\n{body}".encode())
        self.transport.close()
