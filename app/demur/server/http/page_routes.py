"""The read-only pages. They are drawn in a thread that nothing else uses."""

from functools import partial
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from demur.server.http.guard import PAGES

router = APIRouter(include_in_schema=False)


@router.api_route(PAGES, methods=["GET", "HEAD"])
@router.api_route(f"{PAGES}/", methods=["GET", "HEAD"])
@router.api_route(f"{PAGES}/{{name}}", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    response: Response = await request.app.state.page_lane.run(partial(_draw, request))
    return response


def _draw(request: Request) -> Response:
    from demur.server.ui.pages import draw

    state, root = request.app.state, quote(request.scope.get("root_path", ""))
    status, html, headers = draw(
        state.calibrations, state.metrics.live, root, request.path_params.get("name"), request.query_params
    )
    return HTMLResponse(html, status, headers)
