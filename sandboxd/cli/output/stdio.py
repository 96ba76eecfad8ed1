"""Unbuffered input and output. Programs get exact bytes, and terminals get sanitized text."""

import codecs
import os
import select
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

STDIN, STDOUT, STDERR = 0, 1, 2
BLOCK = 1 << 20
CONTROL_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")  # control, format, surrogate, line and paragraph break


def has_stdin() -> bool:
    """Return whether stdin is anything other than /dev/null."""
    return not os.path.samestat(os.fstat(STDIN), os.stat(os.devnull))


def read_stdin() -> Iterator[bytes]:
    """Yield stdin as it arrives, in parts that are as large as possible without waiting."""
    part = bytearray()
    while True:
        if part and (len(part) >= BLOCK or not select.select([STDIN], [], [], 0)[0]):
            yield bytes(part)
            part.clear()
        try:
            data = os.read(STDIN, BLOCK)
        except BlockingIOError:  # some parents pass on non-blocking pipes
            select.select([STDIN], [], [])
            continue
        if not data:
            break
        part += data
    if part:
        yield bytes(part)


def write(fd: int, data: bytes) -> None:
    """Write all of `data`, even if the descriptor is non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])


def print_line(text: str) -> None:
    """Print a line on stdout. The caller must sanitize any text that comes from a sandbox."""
    write(STDOUT, f"{text}\n".encode(errors="surrogateescape"))


def print_content(parts: Iterable[bytes]) -> None:
    """Print a file's content: sanitized on a terminal, and otherwise byte for byte."""
    if os.isatty(STDOUT):
        texts = codecs.iterdecode(parts, "utf-8", "backslashreplace")
        parts = (sanitize(text, allowed="\n\t").encode() for text in texts)
    for part in parts:
        write(STDOUT, part)


def print_message(message: str) -> None:
    """Print a sanitized line on stderr, prefixed with the program's name."""
    with suppress(OSError):
        write(STDERR, f"sandboxd: {sanitize(message)}\n".encode())


def print_build_output(text: str) -> None:
    write(STDERR, sanitize(text.replace("\r\n", "\n").replace("\r", "\n"), allowed="\n\t").encode())


def sanitize(text: str, allowed: str = "") -> str:
    """Escape the characters that could control a terminal, such as ESC, except those in `allowed`."""
    unsafe = {character for character in text if unicodedata.category(character) in CONTROL_CATEGORIES}
    return text.translate({ord(character): ascii(character)[1:-1] for character in unsafe - set(allowed)})


def write_download(parts: Iterable[bytes], target: str) -> None:
    """Write downloaded bytes to the local file `target`, or to stdout if that is "-".

    A failed download never leaves a half-written file.
    """
    if target == "-":
        for part in parts:
            write(STDOUT, part)
        return
    try:
        with _open_atomically(Path(target)) as file:
            file.writelines(parts)
    except OSError as error:
        error.filename = target  # not the temporary file's name
        raise


@contextmanager
def _open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path`, keeping its mode, if the block succeeds."""
    if path.exists() and not path.is_file():  # a device or a pipe is written to, never replaced
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".sandboxd-{os.urandom(8).hex()}")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                temporary.chmod(path.stat().st_mode & 0o777)
            yield file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
