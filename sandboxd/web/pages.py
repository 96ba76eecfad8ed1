"""Serves a single-page app: its index page, its static files, and the sign-in form."""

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


def add_pages(app: FastAPI, auth: BrowserAuth, folder: Path) -> None:
    """Add the routes of a page to `app`.

    `folder` holds index.html and the page's own files, which are served under /static/ with the shared ones.
    """
    paths = [*SHARED_STATIC.iterdir(), *folder.iterdir()]
    files = {path.name: path for path in paths if path.suffix in MEDIA_TYPES}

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
        return HTMLResponse((folder / "index.html").read_bytes(), headers=HEADERS)

    @router.get("/static/{name}")
    async def static(name: str) -> Response:
        if name not in files:
            raise NotFoundError("no_route", "There is no such file.")
        return Response(files[name].read_bytes(), headers=HEADERS, media_type=MEDIA_TYPES[files[name].suffix])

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
