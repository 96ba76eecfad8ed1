"""Turns a command's output into the text that a person would see in a terminal."""

import re

_ESCAPES = re.compile(
    r"\x1b(\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b]{0,500}(\x07|\x1b\\)|[()][A-Z0-9]|[=>78M])"
)
_NOT_TEXT = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f\ufffd]|\0(?=\0)")  # single NULs separate names
SAMPLE, MIN_BINARY = 4096, 16
BINARY = (
    "[Binary output, not shown. Look at an image or a PDF with `sandbox view`, and at other data with `od`.]"
)


def plain_text(output: str) -> str:
    """Remove colours, and keep only the last version of a line that was overwritten, as by a progress bar."""
    start = output[:SAMPLE]
    if (odd := len(_NOT_TEXT.findall(start))) >= MIN_BINARY and odd > len(start) / 4:
        return BINARY
    if "\x1b" in output:
        output = _ESCAPES.sub("", output)
    if "\r" not in output:
        return output
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))
