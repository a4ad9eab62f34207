"""Serves the routes for operators: the health probes, `/info` and `/metrics`.

The docstrings of these routes and models appear in the OpenAPI description.
"""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from demur.server.gateway.limits import gateway_limits
from demur.server.http.description import refusals
from demur.server.http.upload import limits_in_force

router = APIRouter(tags=["Operations"])


class Health(BaseModel):
    status: Literal["ok"]


class Readiness(Health):
    store: Literal["ok", "unavailable"] = Field(description="Scoring goes on while it is unavailable.")


class Info(BaseModel):
    version: str
    device: str
    kernel: Literal["numba", "triton", "reference"] = Field(description="What scores wide rows of logits.")
    kinds: list[str]
    limits: dict[str, int | float]


@router.get("/health/live")
async def live() -> Health:
    """The process answers."""
    return Health(status="ok")


@router.get("/health/ready")
async def ready(request: Request) -> Readiness:
    """The calibrations are loaded and the scorers compiled. Until then the port does not answer."""
    return Readiness(status="ok", store="ok" if request.app.state.calibrations.is_up else "unavailable")


@router.get("/info", responses=refusals())
async def info(request: Request) -> Info:
    """The version, the device and the limits."""
    about = request.app.state.engine.info()
    settings = request.app.state.settings
    return Info(**about | {"limits": limits_in_force(settings) | gateway_limits(settings) | about["limits"]})


@router.get("/metrics", response_class=PlainTextResponse, responses=refusals())
def metrics(request: Request) -> Response:
    """For Prometheus, over all of this server's workers."""
    return Response(request.app.state.metrics.exposition(), media_type="text/plain; version=0.0.4")
