"""What the console and the chat, our two clients in a browser, have in common."""

from .auth import Door, bearer
from .pages import add_pages

__all__ = ["Door", "add_pages", "bearer"]
