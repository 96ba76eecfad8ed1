"""The daemon's HTTP server: the middleware that every request passes, the REST routes, and previews."""

from .app import create_app as create_app
