"""The sign-in and the static files that our two web pages, the console and the chat, share."""

from .auth import BrowserAuth as BrowserAuth
from .auth import bearer as bearer
from .pages import Page as Page
from .pages import add_pages as add_pages
