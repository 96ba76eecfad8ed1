"""From a name to a session: waking, stopping, the idle sweep and reconciliation.

Functions here that take a sandbox's row expect the lock on its name to be held, and return the row as
they leave it. `sandboxes`, `timeline`, `attending` and the loops are the entry points, and take the lock.
"""

from .context import Context

__all__ = ["Context"]
