"""A sandbox's methods for files and directories."""

from __future__ import annotations

from collections.abc import Callable

from ... import models
from ...errors import InvalidRequestError
from ..events import change_events
from ..methods import Data, as_content, call, json_request, no_content, paged, parse_as, raw_parts, streamed
from ..transport import Call, Request, Stream


class FileMethods:
    _path: str

    @call
    def read_file(self, path: str, *, user: str | None = None) -> Call[bytes]:
        """Return a file's content. A relative path starts at the sandbox's working directory."""
        return Call(self._file_request("GET", path=path, user=user), lambda response: response.content)

    @streamed
    def stream_file(self, path: str, *, user: str | None = None) -> Stream[bytes]:
        """Iterate over a file's content in parts, without holding all of it in memory."""
        return Stream(self._file_request("GET", path=path, user=user), raw_parts)

    @call
    def write_file(
        self, path: str, data: Data, *, mode: int | None = None, user: str | None = None
    ) -> Call[models.WrittenFile]:
        """Create or replace a file, and any missing parent directories.

        `data` is text, bytes, an open binary file or an iterable of bytes.
        """
        request = self._file_request("PUT", path=path, user=user, mode=_octal(mode))
        request.content = as_content(data)
        return Call(request, parse_as(models.WrittenFile))

    @call
    def delete_file(self, path: str, *, recursive: bool = False, user: str | None = None) -> Call[None]:
        """Delete a file or an empty directory; with `recursive`, any directory."""
        return Call(self._file_request("DELETE", path=path, user=user, recursive=recursive), no_content)

    @paged
    def list_files(self, path: str = ".", *, user: str | None = None) -> Call[models.Page[models.FileInfo]]:
        """Iterate over a directory's entries, sorted by name."""
        return Call(
            self._file_request("GET", "/list", path=path, user=user), parse_as(models.Page[models.FileInfo])
        )

    @call
    def stat(self, path: str, *, follow: bool = False, user: str | None = None) -> Call[models.FileInfo]:
        """Return a path's type, mode, owner and size. With `follow`, describe a symbolic link's target."""
        request = self._file_request("GET", "/stat", path=path, follow=follow, user=user)
        return Call(request, parse_as(models.FileInfo))

    @call
    def mkdir(self, path: str, *, mode: int | None = None, user: str | None = None) -> Call[models.FileInfo]:
        """Create a directory, and any missing parents. It is not an error if the directory exists."""
        body = {"path": path, "mode": _octal(mode), "user": user}
        return Call(json_request("POST", f"{self._path}/files/mkdir", body), parse_as(models.FileInfo))

    @call
    def move(
        self, path: str, to: str, *, replace: bool = False, user: str | None = None
    ) -> Call[models.FileInfo]:
        """Move or rename a file or a directory. `to` is the full new path, which `replace` may overwrite."""
        body = {"path": path, "to": to, "replace": replace, "user": user}
        request = json_request("POST", f"{self._path}/files/move", body, idempotent=False)
        return Call(request, parse_as(models.FileInfo))

    @streamed
    def watch(
        self,
        path: str = ".",
        *,
        recursive: bool = False,
        user: str | None = None,
        on_start: Callable[[], object] | None = None,
    ) -> Stream[models.FileChange]:
        """Iterate over the changes in a directory, for ever.

        The watch begins with the iteration. `on_start` is called once every later change will be reported.
        """
        request = self._file_request("GET", "/watch", path=path, recursive=recursive, user=user)
        return change_events(request, on_start)

    @streamed
    def stream_archive(self, path: str, *, user: str | None = None) -> Stream[bytes]:
        """Iterate over the parts of a tar of a directory's content."""
        request = self._file_request("GET", "/archive", path=path, user=user)
        return Stream(request, raw_parts, refetch_error=True)

    @call
    def write_archive(self, path: str, data: Data, *, user: str | None = None) -> Call[None]:
        """Unpack a tar, plain or gzipped, into a directory, which is created if missing."""
        request = self._file_request("PUT", "/archive", path=path, user=user)
        request.content = as_content(data)
        return Call(request, no_content)

    def _file_request(self, method: str, suffix: str = "", **params: object) -> Request:
        return Request(method, f"{self._path}/files{suffix}", params, idempotent=method != "DELETE")


def _octal(mode: int | None) -> str | None:
    """Format a mode for the API. Refuse a number such as 755, which was probably meant as 0o755."""
    if mode is not None and 0o777 < mode <= 777:
        raise InvalidRequestError("invalid_request", f"`mode` is a number, not its digits: write 0o{mode}.")
    return None if mode is None else f"{mode:o}"
