"""A backend for LangChain's deepagents: `create_deep_agent(backend=SandboxdBackend(box))`."""

from ..client import AsyncClient, Sandbox
from ..client.resources.commands import ExecOptions
from ..errors import CommandInterruptedError, InvalidRequestError, SandboxdError, TooLargeError
from ..models import ExecResult
from .commands import join_lines, result_notes, run_cancellable
from .extras import requires_extra

with requires_extra("deepagents"):
    from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
    from deepagents.backends.sandbox import BaseSandbox

MAX_OUTPUT = 4 << 20  # BaseSandbox.read prints up to 500 KiB as JSON, which can be six times as long

# The model can act on these errors, so they become the command's output. Any other error ends the run.
MODEL_ERRORS = (InvalidRequestError, TooLargeError, CommandInterruptedError)

FILE_ERRORS = {
    "file_not_found": "file_not_found",
    "permission_denied": "permission_denied",
    "not_a_file": "is_directory",
    "invalid_path": "invalid_path",
    "invalid_request": "invalid_path",
}


class SandboxdBackend(BaseSandbox):
    """Runs a deep agent's commands and file operations in a sandbox.

    `timeout` is the default for commands, in seconds, and 0 means no limit. The backend never deletes the
    sandbox.
    """

    def __init__(self, sandbox: Sandbox, *, timeout: float = 300) -> None:
        if not isinstance(sandbox, Sandbox):
            raise TypeError(f"Give a Sandbox, as from Client().sandbox(name), not {sandbox!r}.")
        self.sandbox = sandbox
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self.sandbox.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _response(self.sandbox.exec(command, **self._options(timeout)))
        except MODEL_ERRORS as error:
            return ExecuteResponse(error.detail, exit_code=1)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        # Connections belong to one event loop, and a backend may be called from many.
        async with AsyncClient.of(self.sandbox) as client:
            box = await client.sandbox(self.id, create=False)
            try:
                return _response(await run_cancellable(box, command, **self._options(timeout)))
            except MODEL_ERRORS as error:
                return ExecuteResponse(error.detail, exit_code=1)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _options(self, timeout: int | None) -> ExecOptions:
        seconds = self._timeout if timeout is None else timeout
        return ExecOptions(timeout=seconds or None, max_output=MAX_OUTPUT)

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self.sandbox.write_file(_absolute(path), content)
        except SandboxdError as error:
            return FileUploadResponse(path, error=FILE_ERRORS.get(error.code, error.detail))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path, self.sandbox.read_file(_absolute(path)))
        except SandboxdError as error:
            return FileDownloadResponse(path, error=FILE_ERRORS.get(error.code, error.detail))


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise InvalidRequestError("invalid_path", "deepagents takes only absolute paths.")
    return path


def _response(result: ExecResult) -> ExecuteResponse:
    # The base class parses the output of its own commands, so nothing is added to one that succeeded.
    output = join_lines(result.stdout, result.stderr, *(result_notes(result) if result.exit_code else ()))
    return ExecuteResponse(output, result.exit_code, result.truncated)
