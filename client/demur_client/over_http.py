"""Turning a call into an HTTP request, and a server's reply into its result or error.

Both clients send through httpx with what is here. `local_socket.py` shares the routes and the reading of
replies.
"""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

import httpx

from demur_client.calls import Call
from demur_client.decoding import ACCEPT, collector_paused, unpack
from demur_client.encoding import pack
from demur_client.errors import DeadlineError, EncodingError, TransportError, refusal

Result = TypeVar("Result")

# Idle for under the server's five seconds, so that no request meets a connection as it closes.
IDLE_SECONDS = 4
_LIMITS = httpx.Limits(max_connections=100, keepalive_expiry=IDLE_SECONDS)

BODY_HEADERS = {"content-type": "application/msgpack", "accept": ACCEPT}

# The operations that are not a POST to their own name. The call's subject goes in the braces.
_ROUTES = {
    "start_audit": "PUT /calibrations/{}/audit",
    "read_audit": "GET /calibrations/{}/audit",
    "stop_audit": "DELETE /calibrations/{}/audit",
    "label": "POST /calibrations/{}/labels",
    "feedback": "POST /calibrations/{}/feedback",
    "check": "POST /calibrations/{}/check",
    "list_calibrations": "GET /calibrations",
    "read_calibration": "GET /calibrations/{}",
    "list_versions": "GET /calibrations/{}/versions",
    "activate": "PUT /calibrations/{}/active",
    "read_status": "GET /calibrations/{}/status",
    "delete_calibration": "DELETE /calibrations/{}",
    "metrics": "GET /metrics",
    "info": "GET /info",
    "live": "GET /health/live",
    "ready": "GET /health/ready",
}


def http_options(
    url: str | httpx.URL,
    api_key: str | None,
    timeout: float,
    transport: object,
    transport_class: type[httpx.HTTPTransport | httpx.AsyncHTTPTransport],
) -> dict[str, Any]:
    """Return the keyword arguments of an httpx client for a server's URL, which may name a Unix socket."""
    if api_key and not api_key.isprintable():
        raise ValueError("The API key holds a line break or another control character. Strip it.")
    socket_path = _socket_path(url)
    if socket_path is not None:
        url = "http://localhost"
        transport = transport or transport_class(uds=socket_path, limits=_LIMITS)
    return {
        "base_url": url,
        "transport": transport,
        "headers": {"authorization": f"Bearer {api_key}"} if api_key else {},
        "timeout": timeout,
        "trust_env": not _is_loopback(httpx.URL(url).host),  # no proxy is meant for this machine
        "limits": _LIMITS,
    }


class Address(NamedTuple):
    """Holds what a socket needs to connect."""

    family: int
    place: str | tuple[str, int]  # a Unix socket's path, or an IP address and a port


def local_address(url: str | httpx.URL) -> Address | None:
    """Return the URL's address if plain HTTP reaches it on this machine, with no name to look up."""
    socket_path = _socket_path(url)
    if socket_path is not None:
        return Address(socket.AF_UNIX, socket_path)
    url = httpx.URL(url)
    if url.scheme != "http" or url.userinfo or url.host == "localhost" or not _is_loopback(url.host):
        return None
    family = socket.AF_INET6 if ":" in url.host else socket.AF_INET
    return Address(family, (url.host, url.port or 80))


def _socket_path(url: str | httpx.URL) -> str | None:
    """Return the path in `unix:///run/demur.sock` or `unix:demur.sock`, and None for any other URL."""
    scheme, _, rest = str(url).partition(":")
    if scheme.lower() != "unix":
        return None
    path = unquote(rest.removeprefix("//"))
    if not path:
        raise ValueError("The address names no socket. Write it as unix:///run/demur.sock.")
    return path


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=256)
def _joined(base: httpx.URL, path: str) -> httpx.URL:
    """Return the URL of a path below `base`. Parsing it anew would be a tenth of a robot's step."""
    return base.copy_with(raw_path=base.raw_path + path.encode())


def route_of(operation: str, subject: str | None) -> tuple[str, str]:
    """Return an operation's HTTP method, and its path below the server's root."""
    if operation in _ROUTES:
        method, path = _ROUTES[operation].split()
    else:
        method = "POST"
        path = operation + "/{}" if subject else operation
    if subject is not None:
        if not subject.strip("."):  # "", "." and ".." would lead to another route
            raise EncodingError(f"{subject!r} is not a calibration's name.")
        path = path.format(quote(subject, safe="@"))
    return method, path.lstrip("/")


def request_of(call: Call[Any], http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
    """Build the httpx request for a call."""
    method, path = route_of(call.operation, call.subject)
    url = _joined(http.base_url, path)
    timeout = http.timeout if call.timeout is None else call.timeout
    if call.body is None:
        return http.build_request(method, url, timeout=timeout)
    return http.build_request(method, url, content=pack(call.fields), headers=BODY_HEADERS, timeout=timeout)


def result_of(call: Call[Result], response: httpx.Response) -> Result:
    """Return a call's result from httpx's response, or raise the server's refusal."""
    media_type = response.headers.get("content-type", "")
    return read_reply(call, response.status_code, media_type, response.content, response.url.host)


def read_reply(call: Call[Result], status: int, media_type: str, content: bytes, host: str) -> Result:
    """Return a call's result from the parts of an HTTP reply, or raise the server's refusal."""
    try:
        with collector_paused():
            reply = unpack(content, media_type)
            if 200 <= status < 300:
                return call.parse(reply)
        problem = reply if isinstance(reply, dict) else {}
    except (ValueError, KeyError, TypeError) as error:
        raise TransportError(f"The reply from {host} is not one of Demur's.") from error
    detail = problem.get("detail", httpx.codes.get_reason_phrase(status))
    raise refusal(status, detail, problem.get("errors", ()))


@contextmanager
def transport_errors() -> Iterator[None]:
    """Raise httpx's errors as the client's own."""
    try:
        yield
    except httpx.TimeoutException as error:
        raise DeadlineError("Demur did not reply in time.") from error
    except httpx.HTTPError as error:
        raise TransportError(f"Demur cannot be reached: {error!r}") from error
