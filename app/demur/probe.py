"""A container's health check, which exits with 0 if the local server is ready.

`python -m demur.probe [PORT or SOCKET]`. The default is the socket that DEMUR_UDS names, else port 8000.
"""

import http.client
import os
import socket
import sys

_SECONDS = 4  # under the 5 that the Dockerfile gives the check


def _connect(place: str) -> http.client.HTTPConnection:
    """Connect to a port of this machine or, if `place` is no number, to the Unix socket at that path."""
    if place.isdecimal():
        return http.client.HTTPConnection("127.0.0.1", int(place), timeout=_SECONDS)
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(_SECONDS)
    connection.sock.connect(place)
    return connection


if __name__ == "__main__":
    place = os.environ.get("DEMUR_UDS") or "8000"
    if len(sys.argv) > 1:
        place = sys.argv[1]
    try:
        connection = _connect(place)
        connection.request("GET", "/health/ready")
        sys.exit(connection.getresponse().status != 200)
    except OSError as error:
        sys.exit(str(error))
