"""Defines `demur serve`, which checks the settings and starts the workers, and `demur openapi`."""

import json
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from demur.cli.console import short_errors
from demur.cli.unix_socket import listening_at
from demur.errors import ConfigurationError


def serve(
    host: Annotated[str, typer.Option(envvar="DEMUR_HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    uds: Annotated[
        Path | None,
        typer.Option(
            envvar="DEMUR_UDS",
            readable=False,
            help="A Unix socket to listen on, in place of a host and port.",
        ),
    ] = None,
    workers: Annotated[int, typer.Option(min=1, help="How many processes serve. They share the store.")] = 1,
    root_path: Annotated[str, typer.Option(help="The prefix that a proxy in front takes off.")] = "",
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Allow listening beyond loopback with no key.")
    ] = False,
) -> None:
    """Run the HTTP service. Its other settings are environment variables, such as DEMUR_DATABASE_URL."""
    from demur.cli.workers import run_workers
    from demur.engine.in_process import Engine
    from demur.scoring.runtime import Runtime
    from demur.server.http.connections import TimedProtocol
    from demur.server.http.hosts import is_loopback
    from demur.server.logs import LOG_CONFIG
    from demur.server.settings import load_settings

    if uds is not None:
        host = "127.0.0.1"  # as local as loopback, and guarded alike: a proxy may bring web pages to it
    os.environ["DEMUR_HOST"] = host  # workers read their settings from the environment
    with short_errors():
        settings = load_settings()
        if not (is_loopback(host) or settings.api_key or no_auth):
            raise ConfigurationError(
                f"Listening on {host!r} lets others change thresholds. Set DEMUR_API_KEY, or pass --no-auth."
            )
        # Fail here with one line, and migrate and compile once, before any worker starts.
        with Engine(settings.database_url) as engine:  # on the CPU, which leaves any GPU to the workers
            if workers > 1:
                engine.warm_up()
        if settings.device != "auto":
            _ = Runtime(settings.device).device  # this refuses a device that is not there
    with ExitStack() as stack:
        descriptor = None
        if uds is not None:
            with short_errors():
                descriptor = stack.enter_context(listening_at(uds)).fileno()
        if workers > 1:  # they add up their metrics through files
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="demur-")
            )
        run_workers(
            workers,
            settings.job_timeout_s + settings.upload_timeout_s,
            host=host,
            port=port,
            fd=descriptor,
            root_path=root_path.rstrip("/"),
            http=TimedProtocol,
            log_config=LOG_CONFIG,
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )


def openapi() -> None:
    """Print the service's OpenAPI description, as JSON."""
    from demur.server.http.app import create_app

    with short_errors():
        typer.echo(json.dumps(create_app().openapi(), indent=2))
