"""The life of a sandbox: creating, waking, saving, stopping and deleting it. Start with `states`.

A function here that takes a sandbox's row expects the caller to hold the lock on the sandbox's name, and
returns the updated row. The `service` layer and the loops in `background` take that lock.
"""

from .context import Context as Context
