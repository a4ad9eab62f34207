"""Builds the ASGI application, and starts and stops what one worker process needs to serve it.

A request passes through `Accounting`, `Guard`, `StraightToScoring` and `ToTheGateway`, in that order, and
then reaches FastAPI's router. They all find the worker's engine, dispatcher and metrics in `app.state`.
"""

import logging
import threading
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
from demur.engine.in_process import Engine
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
from demur.server.jobs.process import configure_torch, tune_process
from demur.server.logs import RequestLog
from demur.server.settings import Settings, load_settings
from demur.store.calibrations import POLL_SECONDS
from demur.store.known_refutations import UnrecordedRefutationError

_log = logging.getLogger(__name__)
_SWEEP_SECONDS = 1
_FOLLOWER_EXIT_SECONDS = 2


@contextmanager
def _serving_engine(settings: Settings) -> Iterator[Engine]:
    """Give an engine that is warmed up, with threads that follow the store and erase expired records."""
    configure_torch(settings.threads)
    with settings.engine() as engine:
        calibrations = engine.resources.calibrations
        closed = threading.Event()

        def follow() -> None:
            while not closed.wait(POLL_SECONDS):
                calibrations.keep_up()

        def sweep() -> None:  # apart, since erasing much must not hold up the news of a suspension
            while not closed.wait(_SWEEP_SECONDS):
                engine.resources.audits.sweep_if_due()

        _log.info("Loading the compiled loops. A first start compiles them, which takes about a minute.")
        engine.warm_up()
        calibrations.is_followed = True
        follower = threading.Thread(target=follow, name="store-follower", daemon=True)
        follower.start()
        threading.Thread(target=sweep, name="audit-sweeper", daemon=True).start()
        try:
            yield engine
        finally:
            closed.set()
            follower.join(_FOLLOWER_EXIT_SECONDS)


@contextmanager
def _logging_lost_refutations() -> Iterator[None]:
    """Log it, and do not fail, if the worker stops with a refutation that the store has not taken."""
    try:
        yield
    except UnrecordedRefutationError as error:
        _log.error("%s", error)


@asynccontextmanager
async def _gateway(state: State) -> AsyncIterator[object]:
    """Give the gateway, or None if no model's server is set for it to call."""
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
    """Fill `app.state` before the first request, and close its parts in reverse order after the last."""
    state = app.state
    with _logging_lost_refutations(), ExitStack() as stack:
        engine = state.engine = stack.enter_context(_serving_engine(state.settings))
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
    """Return the application, with these settings or else those of the environment."""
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
    # The middleware that is added last is the first to see a request.
    app.add_middleware(ToTheGateway, state=app.state)
    app.add_middleware(StraightToScoring, state=app.state)
    app.add_middleware(Guard, settings=settings)
    app.add_middleware(Accounting, state=app.state)
    app.openapi = cache(partial(describe, app))  # type: ignore[method-assign]
    return app
