"""Everything that a user can do, as functions that know no HTTP. Each API is a thin layer on these.

A function takes a `Caller`, checks its token, and returns a model or raises a SandboxdError. The exceptions
take a `Context`: `dispatch` and `peek` are helpers, and `previews` and `monitoring` need no token.
"""

from .caller import Caller

__all__ = ["Caller"]
