"""The pages' routes. They are drawn, and the review page's form is saved, in a thread of their own."""

import re
from functools import partial
from urllib.parse import parse_qs, quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from demur.errors import LimitError, UnsupportedMediaTypeError
from demur.server.http.guard import PAGES, has_right
from demur.server.http.upload import Exchange

MAX_FORM_BYTES = 2**20
_FORM = "application/x-www-form-urlencoded"
_PLAIN_HOST = re.compile(r"[\w.:\[\]-]+", re.ASCII)

router = APIRouter(include_in_schema=False)


@router.api_route(PAGES, methods=["GET", "HEAD"])
@router.api_route(f"{PAGES}/", methods=["GET", "HEAD"])
@router.api_route(f"{PAGES}/{{name}}", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    response: Response = await request.app.state.page_lane.run(partial(_draw, request))
    return response


@router.api_route(f"{PAGES}/{{name}}/review", methods=["GET", "HEAD", "POST"])
@router.api_route(f"{PAGES}/{{name}}/review/", methods=["GET", "HEAD", "POST"])
async def review(request: Request) -> Response:
    form = await _read_form(request) if request.method == "POST" else None
    response: Response = await request.app.state.page_lane.run(partial(_draw_review, request, form))
    return response


async def _read_form(request: Request) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _FORM:
        raise UnsupportedMediaTypeError("This takes the page's form. Post JSON to /calibrations/NAME/labels.")
    too_large = LimitError(f"A form may hold {MAX_FORM_BYTES // 2**20} MB. Label fewer items at once.")
    if (announced := int(request.headers.get("content-length", 0))) > MAX_FORM_BYTES:
        raise too_large
    with Exchange(request.app.state.intake, announced) as exchange:
        form = await exchange.read(request.receive, has_arrived=False)
    if len(form) > MAX_FORM_BYTES:
        raise too_large
    return bytes(form)


def _draw(request: Request) -> Response:
    from demur.server.ui.pages import draw

    state, name = request.app.state, request.path_params.get("name")
    page = draw(state.engine.resources, state.metrics.live, _root(request), name, request.query_params)
    return HTMLResponse(page.html, page.status, page.headers)


def _draw_review(request: Request, form: bytes | None) -> Response:
    from demur.server.ui.pages import Visit, draw_review, save_review

    state, name = request.app.state, request.path_params["name"]
    settings, resources = state.settings, state.engine.resources
    has_keys = any((settings.api_key, settings.score_key, settings.label_key))
    visit = Visit(_root(request), _origin(request), has_keys, has_right("score", request.scope))
    if form is None:
        page = draw_review(resources, visit, name, request.query_params)
    else:
        entries = parse_qs(form.decode(errors="replace"), keep_blank_values=True)
        page = save_review(resources, visit, name, entries)
    return HTMLResponse(page.html, page.status, page.headers)


def _root(request: Request) -> str:
    return quote(request.scope.get("root_path", ""))


def _origin(request: Request) -> str:
    """Give the server's address as the caller has it. It is only shown, so a proxy's word is taken."""
    headers = request.headers
    scheme = headers.get("x-forwarded-proto", request.scope["scheme"]).partition(",")[0].strip()
    host = headers.get("x-forwarded-host", headers.get("host", "")).partition(",")[0].strip()
    if not _PLAIN_HOST.fullmatch(host):  # someone will paste it into a shell
        host = "localhost:8000"
    return f"https://{host}" if scheme == "https" else f"http://{host}"
