"""The daemon's end of the stream to a guest. Whatever comes from there is untrusted."""

from .answers import Sealed, parse
from .link import Link

__all__ = ["Link", "Sealed", "parse"]
