"""The daemon's end of the link to a guest. Everything that a guest sends is untrusted."""

from ..guest.protocol.wire import LinkLost
from .answers import Sealed, parse
from .failures import relay_failures
from .link import Link

__all__ = ["Link", "LinkLost", "Sealed", "parse", "relay_failures"]
