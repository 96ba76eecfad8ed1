"""The routes of E2B's three servers. Each function only parses, calls the service layer, and renders."""

from . import code, files, processes, sandboxes, snapshots, watches

ROUTES = [
    *processes.router,
    *files.router,
    *watches.router,
    *code.router,
    *sandboxes.router,
    *snapshots.router,
]
