"""Runs inside a helper process: takes jobs from a pipe, computes, and sends the replies back.

Large jobs run here, since parsing and encoding them would hold the server's GIL. `helpers.py` is the other
end, in the worker (the server process that started this one). A helper has no database, and asks its worker
for whatever is in the store. A message is a small pickled header, and then any number of bytes in pieces.
"""

import gc
import logging.config
import signal
from collections.abc import Callable
from contextlib import suppress
from mmap import mmap
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, cast

from demur.engine.operations.base import Resources, refusing
from demur.errors import DemurError
from demur.reading.wire.body import Body, Document, parse_body
from demur.scoring.runtime import Runtime
from demur.server.jobs.job import Job, finish, read
from demur.server.jobs.process import configure_torch, end_with_the_parent, yield_to_small_calls
from demur.server.logs import LOG_CONFIG, frames_of

# Pickling a whole body would copy it while holding the GIL, and a pipe reads a long message slowly.
_PIECE_BYTES = 2**18
_BLOCK_BYTES = 64 * _PIECE_BYTES


class StoreCall(NamedTuple):
    """Asks the worker to call a method of its `Calibrations` or `Audits`, and to send back the outcome."""

    part: str  # "calibrations" or "audits"
    method: str
    arguments: tuple[Any, ...]


def send(pipe: Connection, header: object, data: Body = b"") -> None:
    """Send a header, and then the data in pieces."""
    pipe.send((header, len(data)))
    for start in range(0, len(data), _PIECE_BYTES):
        pipe.send_bytes(data, start, min(_PIECE_BYTES, len(data) - start))


def receive(pipe: Connection) -> tuple[Any, bytearray]:
    """Return the header and the data of the next message."""
    header, size = pipe.recv()
    data = bytearray()
    while len(data) < size:
        data += pipe.recv_bytes()
    return header, data


def receive_in_blocks(pipe: Connection, size: int) -> list[Body | mmap]:
    """Receive a reply's bytes as separate blocks of memory, of which there is at least one.

    A reply may be a gigabyte, and to move or free that at once would hold up a robot's step.
    """
    blocks = [mmap(-1, min(_BLOCK_BYTES, size - start)) for start in range(0, size, _BLOCK_BYTES)]
    for block in blocks:
        while block.tell() < len(block):
            block.write(pipe.recv_bytes())
    return [*blocks] or [b""]


class _StoreProxy:
    """Stands in for `Calibrations` or `Audits`, and has the worker make each call.

    So a helper needs no database, and never lags behind its worker. Only methods with positional arguments
    work.
    """

    def __init__(self, pipe: Connection, part: str) -> None:
        self._pipe = pipe
        self._part = part

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            send(self._pipe, StoreCall(self._part, method, arguments))
            outcome, _ = receive(self._pipe)
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        return call


def serve(pipe: Connection, device: str, threads: int) -> None:
    """Answer jobs until the worker ends. Signals meant for the whole process group are ignored."""
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_IGN)
    end_with_the_parent()
    logging.config.dictConfig(LOG_CONFIG)
    configure_torch(threads)
    yield_to_small_calls()
    calibrations = cast(Any, _StoreProxy(pipe, "calibrations"))
    audits = cast(Any, _StoreProxy(pipe, "audits"))
    resources = Resources(Runtime(device), calibrations, audits)
    gc.freeze()  # so that the collection after each job skips all that is loaded by now
    gc.disable()  # it would walk a large document's lists again and again as they are made
    with suppress(EOFError, OSError):
        while True:
            _answer(pipe, resources, *receive(pipe))
            gc.collect()


def _answer(pipe: Connection, resources: Resources, job: Job, body: bytearray) -> None:
    """Run one job, and send back its reply, its refusal, or where it failed."""
    try:
        reply = finish(job, read(resources, job, _take_document(job, body)))
    except DemurError as refusal:
        send(pipe, refusal)
    except Exception as error:
        failure = RuntimeError()  # another library's error may not survive pickling
        failure.add_note(frames_of(error))
        send(pipe, failure)
    else:
        # A reply that has just been encoded is a single block.
        send(pipe, (reply.tally, reply.status), reply.blocks[0][:])


def _take_document(job: Job, body: bytearray) -> Document:
    """Parse a body and empty it. The caller keeps no name for the document, so it goes once it is read."""
    document = refusing(parse_body, body, job.content_type)
    body.clear()
    return document
