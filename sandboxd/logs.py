"""Formats the daemon's log as text or JSON on stderr. Each line has the id of the request that caused it."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime

from .errors import SandboxdError

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

# Only these errors' messages are logged. Other errors may quote their input, such as a command or a secret.
SAFE_ERRORS = (SandboxdError, AttributeError, ImportError, IndexError, NameError, RuntimeError, TypeError)


def start(log_format: str, level: str) -> None:
    """Set up logging for this process. `log_format` is "text" or "json"."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if log_format == "json" else TextLines())
    logging.getLogger("sandboxd").setLevel(level.upper())
    # Libraries stay at WARNING or above, since below that they log URLs, headers and keys.
    logging.basicConfig(level="ERROR" if level == "error" else "WARNING", handlers=[handler])
    logging.captureWarnings(True)


class TextLines(logging.Formatter):
    """Formats a record as text. Every line after its first is indented, so input cannot forge a record."""

    def format(self, record: logging.LogRecord) -> str:
        request = f"[{current}] " if (current := request_id.get()) else ""
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        first = f"{time} {record.levelname:7} {request}{record.getMessage().rstrip()}"
        return "\n  ".join(map(_one_line, [first, *_traceback(record)]))


class JsonLines(logging.Formatter):
    """Formats a record as one line of JSON. A dict passed as `extra={"fields": ...}` adds keys."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().rstrip(),
            "request_id": request_id.get(),
            **getattr(record, "fields", {}),
            "traceback": "\n".join(_traceback(record)) or None,
        }
        return json.dumps({key: value for key, value in line.items() if value is not None})


def _one_line(text: str) -> str:
    """Escape newlines and all other unprintable characters."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _traceback(record: logging.LogRecord) -> Iterator[str]:
    """Yield the lines of a record's traceback, with its causes, but without messages that are unsafe."""
    pending = [record.exc_info[1]] if record.exc_info and record.exc_info[1] else []
    for error in pending:
        yield "Traceback (most recent call last):" if error is pending[0] else "Caused by:"
        yield from "".join(traceback.format_tb(error.__traceback__)).splitlines()
        yield _describe(error)
        cause = error.__cause__ if error.__suppress_context__ else error.__context__
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        pending += [other for other in (*members, cause) if other and other not in pending]


def _describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, SAFE_ERRORS) else getattr(error, "strerror", None)
    return type(error).__name__ + (f": {text}" if text else "")
