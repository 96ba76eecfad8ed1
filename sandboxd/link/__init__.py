"""The daemon's end of the stream to a guest. Whatever comes from there is untrusted."""

from .link import Link, Sealed, parse

__all__ = ["Link", "Sealed", "parse"]
