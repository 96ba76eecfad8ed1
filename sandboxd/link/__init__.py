"""The daemon's end of the stream to a guest. Whatever comes from there is untrusted."""

from .answers import Sealed, parse
from .failures import relay_failures
from .link import Link

__all__ = ["Link", "Sealed", "parse", "relay_failures"]
