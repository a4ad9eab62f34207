"""The ASGI application."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import cast

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.datastructures import State
from starlette.exceptions import HTTPException

from demur import __version__
from demur.server.http import health_routes, page_routes, problems
from demur.server.http.accounting import Accounting
from demur.server.http.description import describe
from demur.server.http.gateway_routes import ToTheGateway
from demur.server.http.guard import DOCS_ASSETS, Guard
from demur.server.http.metrics import Metrics
from demur.server.http.routes import StraightToScoring, asgi_routes
from demur.server.http.upload import Intake
from demur.server.jobs.dispatch import Dispatcher
from demur.server.jobs.lanes import Lane
from demur.server.jobs.process import tune_process
from demur.server.jobs.service import serving_engine
from demur.server.logs import RequestLog
from demur.server.settings import Settings, load_settings
from demur.store.known_refutations import UnrecordedRefutationError

_log = logging.getLogger(__name__)


@contextmanager
def _logging_lost_refutations() -> Iterator[None]:
    try:
        yield
    except UnrecordedRefutationError as error:
        _log.error("%s", error)


@asynccontextmanager
async def _gateway(state: State) -> AsyncIterator[object]:
    if state.settings.upstream_url is None:
        yield None
        return
    from demur.server.http.gateway_endpoint import Gateway

    gateway = Gateway(state)
    try:
        yield gateway
    finally:
        await gateway.close()


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    state = app.state
    with _logging_lost_refutations(), ExitStack() as stack:
        engine = state.engine = stack.enter_context(serving_engine(state.settings))
        runtime, state.calibrations, state.audits = engine.resources
        state.intake = Intake(state.settings)
        state.dispatcher = stack.enter_context(closing(Dispatcher(engine.resources, state.settings)))
        state.metrics = Metrics(state.calibrations, state.audits)
        state.page_lane = stack.enter_context(closing(Lane(state.settings.max_jobs, threads=1)))
        state.request_log = stack.enter_context(closing(RequestLog()))
        _log.info(
            "Computing on %s with %s; storing in %s",
            runtime.device,
            runtime.kernel,
            state.calibrations.database,
        )
        async with _gateway(state) as state.gateway:
            tune_process()
            yield


def create_app(settings: Settings | None = None) -> FastAPI:
    app = FastAPIOffline(
        title="Demur",
        version=__version__,
        description="Scores how unsure a model's output is, and decides to answer or abstain.",
        lifespan=_lifespan,
        redoc_url=None,
        static_url=DOCS_ASSETS,
        swagger_ui_parameters={"validatorUrl": None},  # the default sends the page's address to swagger.io
        # Demur has its own log and metrics, which hold nothing of a request.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state = cast(State, SimpleNamespace())  # Starlette's own takes a microsecond to give an attribute
    app.state.settings = settings = settings or load_settings()
    app.router.routes[:0] = asgi_routes(app.state)
    app.include_router(health_routes.router)
    app.include_router(page_routes.router)
    app.add_exception_handler(HTTPException, problems.handle_routing_error)
    app.add_middleware(ToTheGateway, state=app.state)
    app.add_middleware(StraightToScoring, state=app.state)
    app.add_middleware(Guard, settings=settings)
    app.add_middleware(Accounting, state=app.state)
    app.openapi = cache(partial(describe, app))  # type: ignore[method-assign]
    return app
