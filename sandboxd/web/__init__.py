"""What the console and the chat, our two clients in a browser, have in common."""

from .auth import BrowserAuth, bearer
from .pages import add_pages

__all__ = ["BrowserAuth", "add_pages", "bearer"]
