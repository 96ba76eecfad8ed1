"""The daemon's end of the link to a guest. Everything that a guest sends is untrusted."""

from .answers import Sealed, parse
from .failures import relay_failures
from .link import Link

__all__ = ["Link", "Sealed", "parse", "relay_failures"]
