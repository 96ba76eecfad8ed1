"""The sign-in and the static files that our two web pages, the console and the chat, share."""

from .auth import BrowserAuth, bearer
from .pages import add_pages

__all__ = ["BrowserAuth", "add_pages", "bearer"]
