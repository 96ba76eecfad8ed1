"""The REST API: one router per resource, each of which parses, calls and renders."""

from .app import create_app

__all__ = ["create_app"]
