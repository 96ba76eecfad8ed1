"""The routes of E2B's three servers. Each function only parses, calls the service layer, and renders."""

from ..calls import new_router
from . import code, files, processes, sandboxes, snapshots, watches

ROUTES = new_router(*(part.router for part in (processes, files, watches, code, sandboxes, snapshots)))
