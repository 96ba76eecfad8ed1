"""A sandbox environment for Inspect AI, which finds it by our entry point: `sandbox="sandboxd"`."""

import errno
import re
import shlex
import uuid
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, overload

import yaml

from ..client import AsyncClient, AsyncSandbox
from ..client.resources.commands import ExecOptions
from ..errors import (
    AtCapacityError,
    CommandInterruptedError,
    ConnectionFailedError,
    InvalidRequestError,
    NotFoundError,
    SandboxdError,
    TooLargeError,
    UnavailableError,
)
from ..models import MAX_OUTPUT
from .commands import join_lines, result_notes, run_cancellable
from .extras import requires_extra

with requires_extra("inspect"):
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxConnection,
        SandboxEnvironment,
        SandboxEnvironmentConfigType,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        sandboxenv,
    )

Config = SandboxEnvironmentConfigType | None

RUN_LABEL = "inspect/run"
# A sample's processes must outlast a slow model, and its files are rarely worth saving.
DEFAULTS: dict[str, Any] = {"idle_timeout": 3600, "snapshot_interval": None}
CANNOT_START = 126  # a shell's exit code for a command that cannot be executed

UNAVAILABLE_ERRORS = (ConnectionFailedError, UnavailableError, AtCapacityError, CommandInterruptedError)
# Inspect shows the model these three kinds of OSError. Any other ends the sample.
FILE_ERRORS = {
    "file_not_found": errno.ENOENT,
    "invalid_path": errno.ENOENT,
    "invalid_request": errno.ENOENT,
    "permission_denied": errno.EACCES,
    "not_a_file": errno.EISDIR,
}

_run_id: ContextVar[str] = ContextVar("sandboxd_inspect_run", default="none")


@sandboxenv(name="sandboxd")
class SandboxdEnvironment(SandboxEnvironment):
    """The sandbox of one sample. Its config is an image's name, or the path of a YAML file of settings."""

    def __init__(self, client: AsyncClient, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self._client = client
        self.sandbox = sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        return ["sandboxd.yaml"]

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        _load_settings(config)
        _run_id.set(uuid.uuid4().hex)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = DEFAULTS | _load_settings(config)
        sample = str(metadata.get("__sample_id__", ""))
        labels = {RUN_LABEL: _run_id.get(), "inspect/task": task_name[:1024], "inspect/sample": sample[:1024]}
        settings["labels"] = settings.get("labels", {}) | labels
        name = f"inspect-{re.sub(r'[^A-Za-z0-9_]+', '-', task_name)[:40]}-{uuid.uuid4().hex[:12]}"
        client = AsyncClient()
        try:
            return {"default": cls(client, await client.sandbox(name, **settings))}
        except BaseException:
            await client.close()  # if the sandbox was created anyway, `task_cleanup` deletes it
            raise

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: Config, environments: dict[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        for generic in environments.values():
            environment = generic.as_type(cls)
            async with environment._client:
                with suppress(NotFoundError):
                    await environment.sandbox.delete()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        async with AsyncClient() as client:
            for name in await _sandbox_names(client, _run_id.get()):
                if cleanup:
                    await _delete(client, name)
                else:
                    print(f"Kept a sandbox. To enter it: sandboxd shell {name}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        async with AsyncClient() as client:
            names = await _sandbox_names(client, None)
            if id is not None and id not in names:
                raise NotFoundError("sandbox_not_found", f"Inspect has left no sandbox named {id!r}.")
            for name in names if id is None else [id]:
                await _delete(client, name)
                print(f"Deleted {name}.")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, MAX_OUTPUT)
        options = ExecOptions(stdin=input or "", cwd=cwd or None, env=env or {}, user=user, max_output=limit)
        options["timeout"] = timeout or None
        try:
            with _translate_errors():
                result = await run_cancellable(self.sandbox, cmd, **options)
        except (InvalidRequestError, TooLargeError) as error:  # such as a `cwd` that does not exist
            return ExecResult(False, CANNOT_START, "", error.detail)
        stdout, stderr = (out.decode(errors="replace") for out in (result.stdout_bytes, result.stderr_bytes))
        if result.timed_out:
            message = f"The command timed out after {timeout} seconds."
            raise SandboxTimeoutError(message, join_lines(stdout, stderr), reason="command")
        if result.truncated:
            limit_text = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit_text, join_lines(stdout, stderr))
        if result.exit_code == CANNOT_START and stderr == f"{cmd[0]}: Permission denied\n":
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        if result.exit_code:
            stderr = join_lines(stderr, *result_notes(result))
        return ExecResult(result.exit_code == 0, result.exit_code, stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _translate_errors(file):
            await self.sandbox.write_file(file, contents, user=user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...
    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        content = bytearray()
        with _translate_errors(file):
            async with aclosing(self.sandbox.stream_file(file, user=user)) as parts:
                async for part in parts:
                    content += part
                    if len(content) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
                        raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else bytes(content)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        words = ["sandboxd", "shell", self.sandbox.name, *(("--user", user) if user else ())]
        return SandboxConnection(type="sandboxd", command=shlex.join(words))


def _load_settings(config: Config) -> dict[str, Any]:
    """Turn Inspect's config into a sandbox's settings. The daemon validates their names and values."""
    if config is None:
        return {}
    if isinstance(config, str) and config.endswith((".yaml", ".yml", ".json")):
        with open(config, "rb") as file:
            settings = yaml.safe_load(file) or {}
        if isinstance(settings, dict) and isinstance(settings.get("labels", {}), dict):
            return settings
    elif isinstance(config, str) and not Path(config).is_file():
        return {"image": config}
    detail = f"sandboxd's config is an image's name or a YAML file of settings. {config!r} is neither."
    raise ValueError(detail)


async def _sandbox_names(client: AsyncClient, run_id: str | None) -> list[str]:
    """Return the names of one run's sandboxes, or of every run's if `run_id` is None."""
    return [info.name async for info in client.sandboxes(labels={RUN_LABEL: run_id})]


async def _delete(client: AsyncClient, name: str) -> None:
    with suppress(NotFoundError):
        await (await client.sandbox(name, create=False)).delete()


@contextmanager
def _translate_errors(file: str | None = None) -> Iterator[None]:
    """Turn our errors into those that Inspect expects. `file` is the path of a file operation."""
    try:
        yield
    except SandboxdError as error:
        if error.code == "unknown_user":
            raise SandboxUserUnsupportedError(error.detail) from error
        if isinstance(error, UNAVAILABLE_ERRORS) or error.code == "sandbox_not_found":
            raise SandboxUnavailableError(error.detail) from error
        if file is not None and error.code in FILE_ERRORS:
            raise OSError(FILE_ERRORS[error.code], error.detail, file) from error  # errno picks the subclass
        raise
