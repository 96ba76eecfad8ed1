"""The console. It is a client of the REST API like any other, so all of it is in `static`."""

from pathlib import Path

from fastapi import FastAPI

from ..web import BrowserAuth, add_pages


def add_console(app: FastAPI, auth: BrowserAuth) -> None:
    add_pages(app, auth, Path(__file__).with_name("static"))
