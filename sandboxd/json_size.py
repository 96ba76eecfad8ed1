"""Measuring untrusted JSON before it is parsed. A parsed value costs far more memory than its few bytes."""

MAX_VALUES = 100_000


def count_values(text: bytes | bytearray) -> int:
    """Count without parsing: outside strings, each value but the first follows a comma or a bracket.

    A count above MAX_VALUES may be inexact.
    """
    if b"\0" not in text:  # else it may be UTF-16, in which other characters hold a quote's byte
        parts = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_VALUES)
        text = b"".join(parts[::2])
    return sum(map(text.count, b",[{"))
