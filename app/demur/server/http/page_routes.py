"""Routes the requests for the pages, and turns a refusal of one into a page too.

`ui/pages.py` draws the pages and saves the review page's form. It does so in a thread of its own, so that
scoring goes on meanwhile.
"""

import re
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, quote

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import Headers
from starlette.types import Scope

from demur.errors import LimitError, UnsupportedMediaTypeError
from demur.server.http.guard import PAGES, has_right, is_a_page, route_path
from demur.server.http.upload import Exchange
from demur.server.ui.frame import HEADERS, refused_page

if TYPE_CHECKING:
    from demur.server.ui.pages import Visit

MAX_FORM_BYTES = 2**20
_FORM_TYPE = "application/x-www-form-urlencoded"
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?", re.ASCII)

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def home(request: Request) -> Response:
    """Lead from the server's bare address to the list of calibrations."""
    return RedirectResponse(f"{_root(request)}{PAGES}")


@router.api_route(PAGES, methods=["GET", "HEAD"])
@router.api_route(f"{PAGES}/", methods=["GET", "HEAD"])
@router.api_route(f"{PAGES}/{{name}}", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    """Show the list of calibrations, or one of them."""
    response: Response = await request.app.state.page_lane.run(partial(_draw, request))
    return response


@router.api_route(f"{PAGES}/{{name}}/review", methods=["GET", "HEAD", "POST"])
@router.api_route(f"{PAGES}/{{name}}/review/", methods=["GET", "HEAD", "POST"])
async def review(request: Request) -> Response:
    """Show a form of an audit's items, or save one."""
    form = await _read_form(request) if request.method == "POST" else None
    response: Response = await request.app.state.page_lane.run(partial(_draw_review, request, form))
    return response


def expects_a_page(scope: Scope) -> bool:
    """Tell whether a request would have got HTML, so that its refusal should be HTML too."""
    path = route_path(scope)
    if path != "/" and not is_a_page(path):
        return False
    accepted = Headers(scope=scope).get("accept", "")
    if "text/html" in accepted:
        return True
    return scope["method"] == "GET" and "json" not in accepted


def as_a_page(problem: Response) -> Response:
    """Turn one of the API's problems into a page, with the same status and the same request to sign in."""
    message = orjson.loads(problem.body)["detail"]
    headers = {name: value for name, value in problem.headers.items() if not name.startswith("content-")}
    return HTMLResponse(refused_page(problem.status_code, message), problem.status_code, headers | HEADERS)


async def _read_form(request: Request) -> bytes:
    """Read a submitted form's body, and refuse one that is too large or is no form."""
    content_type, _, _ = request.headers.get("content-type", "").partition(";")
    if content_type.strip().lower() != _FORM_TYPE:
        raise UnsupportedMediaTypeError("This takes the page's form. Post JSON to /calibrations/NAME/labels.")
    too_large = LimitError(f"A form may hold {MAX_FORM_BYTES // 2**20} MB. Label fewer items at once.")
    announced_bytes = int(request.headers.get("content-length", 0))
    if announced_bytes > MAX_FORM_BYTES:
        raise too_large
    with Exchange(request.app.state.intake, announced_bytes) as exchange:
        form = await exchange.read(request.receive, has_arrived=False)
    if len(form) > MAX_FORM_BYTES:
        raise too_large
    return bytes(form)


def _draw(request: Request) -> Response:
    """Draw the list or a calibration's page. The first call loads the templates."""
    from demur.server.ui.pages import draw

    state = request.app.state
    reference = request.path_params.get("name")
    page = draw(state.engine.resources, state.metrics.live, _visit(request), reference, request.query_params)
    return HTMLResponse(page.html, page.status, page.headers)


def _draw_review(request: Request, form: bytes | None) -> Response:
    """Draw the review page or, given a submitted form, save that."""
    from demur.server.ui.pages import draw_review, save_review

    resources = request.app.state.engine.resources
    name = request.path_params["name"]
    if form is None:
        page = draw_review(resources, _visit(request), name, request.query_params)
    else:
        entries = parse_qs(form.decode(errors="replace"), keep_blank_values=True)
        page = save_review(resources, _visit(request), name, entries)
    return HTMLResponse(page.html, page.status, page.headers)


def _visit(request: Request) -> "Visit":
    """Gather what a page needs to know of its request."""
    from demur.server.ui.pages import Visit

    settings = request.app.state.settings
    has_keys = any((settings.api_key, settings.score_key, settings.label_key))
    return Visit(_root(request), _origin(request), has_keys, has_right("score", request.scope))


def _root(request: Request) -> str:
    """Return the prefix under which a proxy serves Demur, as it stands in an address."""
    return quote(request.scope.get("root_path", ""))


def _origin(request: Request) -> str:
    """Return the server's address as the caller has it, for the commands that a page shows.

    It is only shown, so a proxy's word is taken. But someone will paste it into a shell, so whatever is more
    than a host and a port is passed over.
    """
    headers = request.headers
    given_scheme = _first_of(headers.get("x-forwarded-proto", request.scope["scheme"]))
    scheme = "https" if given_scheme == "https" else "http"
    for host in (_first_of(headers.get("x-forwarded-host", "")), headers.get("host", "")):
        if _HOST_AND_PORT.fullmatch(host):
            return f"{scheme}://{host}"
    _, port = request.scope.get("server") or (None, None)  # a Unix socket has no port
    return f"http://localhost:{port}" if port else "http://localhost"


def _first_of(header: str) -> str:
    """Return the first value in a header that each proxy on the way has added to."""
    return header.partition(",")[0].strip()
