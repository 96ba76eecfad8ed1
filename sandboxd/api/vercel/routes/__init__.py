"""Vercel's routes. Each function only parses, calls the service layer, and renders."""

from ..calls import new_router
from . import commands, files, sandboxes, sessions, snapshots, terminals

# The sandboxes come last, because `sessions` and `snapshots` would match as their names.
ROUTES = new_router(*(part.router for part in (commands, files, terminals, sessions, snapshots, sandboxes)))
