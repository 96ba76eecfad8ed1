"""Everything that a user can do, as functions that know no HTTP. Each API is a thin layer on these.

A function takes a `Caller`, checks its token, and returns a model or raises a SandboxdError. Three modules
take a `Context` instead: `dispatch` is a helper, and `previews` and `monitoring` need no token.
A function that yields does all of this at its first item.
"""

from .caller import Caller as Caller
