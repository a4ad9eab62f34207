"""Listens on a Unix socket for `demur serve --uds`, and makes and removes the file of that socket."""

import os
import signal
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from demur.errors import ConfigurationError

_OWNER_AND_GROUP = 0o660  # uvicorn's own would let every user of the machine change thresholds


@contextmanager
def listening_at(path: Path) -> Iterator[socket.socket]:
    """Yield a socket that listens at this path, and remove its file afterwards."""
    if not hasattr(socket, "AF_UNIX"):
        raise ConfigurationError("This system has no Unix sockets. Use --port in place of --uds.")
    with socket.socket(socket.AF_UNIX) as listener, ExitStack() as stack:
        try:
            _remove_if_stale(path)
            listener.bind(str(path))
            stack.callback(_remove_if_ours, path, path.lstat())
            path.chmod(_OWNER_AND_GROUP)  # no one can connect before listen()
            listener.listen()  # at once, or a second server would take the file for stale
        except OSError as error:
            raise ConfigurationError(f"Cannot listen on {path}: {error.strerror or error}.") from None
        # uvicorn raises the signal again when it has finished, which would leave the file behind.
        earlier_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        stack.callback(signal.signal, signal.SIGTERM, earlier_handler)
        yield listener


def _remove_if_stale(path: Path) -> None:
    """Remove the file that a killed server left. Refuse a live server's, or one that is no socket."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise ConfigurationError(f"{path} exists and is not a socket. Give --uds another path.")
    with socket.socket(socket.AF_UNIX) as caller, suppress(BlockingIOError):  # a live one's queue may be full
        caller.setblocking(False)
        try:
            caller.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise ConfigurationError(f"Another server is listening on {path}. Stop it, or give --uds another path.")


def _remove_if_ours(path: Path, made: os.stat_result) -> None:
    """Remove the socket's file, unless another server has since put its own there."""
    with suppress(OSError):
        if os.path.samestat(path.lstat(), made):
            path.unlink()
