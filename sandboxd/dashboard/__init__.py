"""The web console. It is an ordinary client of the REST API, so all of its code is in `static`."""

from pathlib import Path

from fastapi import FastAPI

from ..web import BrowserAuth, add_pages


def add_console(app: FastAPI, auth: BrowserAuth) -> None:
    add_pages(app, auth, Path(__file__).with_name("static"), widgets=["screen.html"])
