"""Decides which `Host` headers a server with no key accepts, for `guard.py`.

A web page can point its own name at this machine (DNS rebinding), and then read the replies. Its requests
still carry that name as their `Host`, which is how they are told apart.
"""

import ipaddress
import re
from collections.abc import Sequence
from functools import lru_cache

_HOST_AND_PORT = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)(?:%[\w.-]+)?\]|(?P<name>[\w.-]+?)\.?)(?::\d*)?")


def is_loopback(host: str) -> bool:
    """Tell whether only this machine can reach a server that listens on `host`."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=64)
def is_allowed(header: bytes, allowed: tuple[str, ...]) -> bool:
    """Tell whether a `Host` header names a host that cannot be rebound, or one of those allowed."""
    parts = _HOST_AND_PORT.fullmatch(header.decode("latin-1").lower())
    if parts is None:
        return False
    host = parts["address"] or parts["name"]
    return host == "localhost" or _is_ip_address(host) or _is_listed(host, allowed)


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_listed(host: str, allowed: Sequence[str]) -> bool:
    """Tell whether a host is among those allowed, where `*.example.com` stands for any name under it."""
    domains = tuple(name.removeprefix("*") for name in allowed if name.startswith("*."))
    return host in allowed or host.endswith(domains)
