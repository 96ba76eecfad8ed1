"""A sandbox's methods for running Python code in a kernel that keeps its variables."""

from __future__ import annotations

from typing import TypedDict, Unpack

from ... import models
from ...names import check_name
from ..events import code_events
from ..methods import call, json_request, no_content, page_items, parse_as, streamed
from ..transport import Call, Request, Stream


class CodeOptions(TypedDict, total=False):
    """The options of `run_code` and `stream_code`. docs/reference/code.md describes each."""

    context: str | None
    env: dict[str, str]
    timeout: float | None


class CodeMethods:
    _path: str

    @call
    def run_code(self, code: str, **options: Unpack[CodeOptions]) -> Call[models.CodeResult]:
        """Run Python code as one cell, and return its output. An exception in it is the result's `error`."""
        return Call(self._code_request(code, options), parse_as(models.CodeResult))

    @streamed
    def stream_code(self, code: str, **options: Unpack[CodeOptions]) -> Stream[models.CodeEvent]:
        """Run a cell, and yield its events as they come. Closing the iterator interrupts the cell."""
        return code_events(self._code_request(code, options))

    @call
    def contexts(self) -> Call[list[models.ContextInfo]]:
        """Return the sandbox's contexts, in order of name."""
        return Call(
            Request("GET", f"{self._path}/code/contexts"), page_items(models.Page[models.ContextInfo])
        )

    @call
    def open_context(
        self, id: str, *, cwd: str | None = None, user: str | None = None
    ) -> Call[models.ContextInfo]:
        """Create a context whose kernel has this directory and user, unless the context exists."""
        request = json_request("PUT", self._context_path(id), {"cwd": cwd, "user": user})
        return Call(request, parse_as(models.ContextInfo))

    @call
    def restart_context(self, id: str = "default") -> Call[models.ContextInfo]:
        """Give a context a new kernel, without the old one's variables."""
        request = Request("POST", f"{self._context_path(id)}/restart", idempotent=False)
        return Call(request, parse_as(models.ContextInfo))

    @call
    def delete_context(self, id: str) -> Call[None]:
        """Delete a context, and kill its kernel."""
        return Call(Request("DELETE", self._context_path(id), idempotent=False), no_content)

    def _code_request(self, code: str, options: CodeOptions) -> Request:
        body = {"code": code, **options, "context": options.get("context") or "default"}
        return json_request("POST", f"{self._path}/code", body, idempotent=False)

    def _context_path(self, id: str) -> str:
        return f"{self._path}/code/contexts/" + check_name(id, "context's name")
