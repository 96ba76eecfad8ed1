"""Serves a single-page app: its index page, its static files, and the sign-in form."""

from collections.abc import Collection
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from ..errors import NotFoundError, TooLargeError, UnauthorizedError
from .auth import BrowserAuth

SHARED_STATIC = Path(__file__).with_name("static")
MAX_FORM = 16 << 10
MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    # Trusted types with no policy: no script of ours can turn text into markup, even by mistake.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
# A widget may use inline styles. In exchange it can load no image or font, and make no request.
WIDGET_HEADERS = HEADERS | {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'self'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
}


class Page:
    """A page's files. `folder` holds index.html and the files that are served with the shared ones.

    The files in its subfolder `vendor` are served beside the others. With `has_frames` the page may frame any
    site. `widgets` names HTML files in `folder` that the page frames because their code needs inline styles.
    """

    def __init__(self, folder: Path, *, has_frames: bool = False, widgets: Collection[str] = ()) -> None:
        paths = [*SHARED_STATIC.iterdir(), *folder.iterdir(), *folder.glob("vendor/*")]
        self._files = {path.name: path for path in paths if path.suffix in MEDIA_TYPES}
        self._widgets = {name: folder / name for name in widgets}
        self._index, self._headers = folder / "index.html", dict(HEADERS)
        if has_frames:
            self._headers["content-security-policy"] += "; frame-src http: https:"
        elif widgets:
            self._headers["content-security-policy"] += "; frame-src 'self'"

    async def index(self) -> Response:
        return HTMLResponse(self._index.read_bytes(), headers=self._headers)

    async def static(self, name: str) -> Response:
        if widget := self._widgets.get(name):
            return HTMLResponse(widget.read_bytes(), headers=WIDGET_HEADERS)
        if not (path := self._files.get(name)):
            raise NotFoundError("no_route", "There is no such file.")
        return Response(path.read_bytes(), headers=HEADERS, media_type=MEDIA_TYPES[path.suffix])


def add_pages(
    app: FastAPI, auth: BrowserAuth, folder: Path, *, has_frames: bool = False, widgets: Collection[str] = ()
) -> None:
    """Add to `app` the routes of the Page in `folder`, and those for signing in."""
    files = Page(folder, has_frames=has_frames, widgets=widgets)

    async def check_host(request: Request) -> None:
        auth.check_host(request)

    def form(problem: str = "", status: int = 200) -> Response:
        page = Template((SHARED_STATIC / "sign-in.html").read_text("utf-8"))
        return HTMLResponse(page.substitute(name=auth.name, problem=escape(problem)), status, HEADERS)

    def signed_in_redirect(request: Request, token_id: str = "") -> Response:
        response = RedirectResponse("/", 303, HEADERS)
        auth.sign_in(request, response, token_id)
        return response

    router = APIRouter(dependencies=[Depends(check_host)], include_in_schema=False)

    @router.get("/")
    async def page(request: Request) -> Response:
        if not await auth.is_signed_in(request):
            return RedirectResponse("/sign-in", 303, HEADERS)
        return await files.index()

    router.get("/static/{name}")(files.static)

    @router.get("/sign-in")
    async def follow_link(request: Request, code: str = "") -> Response:
        if auth.redeem(code):
            return signed_in_redirect(request)
        if await auth.is_signed_in(request):
            return RedirectResponse("/", 303, HEADERS)
        return form("That link has been used, or is over an hour old.", 401) if code else form()

    @router.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        auth.check_origin(request)
        body = b""
        async for part in request.stream():
            body += part
            if len(body) > MAX_FORM:
                raise TooLargeError("body_too_large", "That is too long for a token.")
        [token, *_] = parse_qs(body.decode(errors="replace")).get("token", [""])
        try:
            return signed_in_redirect(request, await auth.identify(token))
        except UnauthorizedError as error:
            return form(error.detail, 401)

    @router.post("/sign-out")
    async def sign_out(request: Request) -> Response:
        auth.check_origin(request)
        response = RedirectResponse("/sign-in", 303, HEADERS)
        auth.sign_out(request, response)
        return response

    app.include_router(router)
