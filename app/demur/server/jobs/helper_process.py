"""A helper's own side: it computes, and asks its worker for whatever is in the store."""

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
    part: str  # of the worker's resources
    method: str
    arguments: tuple[Any, ...]


def send(pipe: Connection, about: object, data: Body = b"") -> None:
    pipe.send((about, len(data)))
    for start in range(0, len(data), _PIECE_BYTES):
        pipe.send_bytes(data, start, min(_PIECE_BYTES, len(data) - start))


def receive(pipe: Connection) -> tuple[Any, bytearray]:
    about, size = pipe.recv()
    data = bytearray()
    while len(data) < size:
        data += pipe.recv_bytes()
    return about, data


def receive_in_blocks(pipe: Connection, size: int) -> list[Body | mmap]:
    """For a reply, which may be a gigabyte. To move or free that at once would hold up a robot's step."""
    blocks = [mmap(-1, min(_BLOCK_BYTES, size - start)) for start in range(0, size, _BLOCK_BYTES)]
    for block in blocks:
        while block.tell() < len(block):
            block.write(pipe.recv_bytes())
    return [*blocks] or [b""]


class _WorkersStore:
    """Stands in for `Calibrations` or `Audits`. So a helper needs no database, and never lags its worker."""

    def __init__(self, pipe: Connection, part: str) -> None:
        self._pipe, self._part = pipe, part

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            send(self._pipe, StoreCall(self._part, method, arguments))
            if isinstance(outcome := receive(self._pipe)[0], Exception):
                raise outcome
            return outcome

        return call


def serve(pipe: Connection, device: str, threads: int) -> None:
    """It ends when the worker does, and not on a signal meant for the whole group."""
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_IGN)
    end_with_the_parent()
    logging.config.dictConfig(LOG_CONFIG)
    configure_torch(threads)
    yield_to_small_calls()
    calibrations, audits = (cast(Any, _WorkersStore(pipe, part)) for part in ("calibrations", "audits"))
    resources = Resources(Runtime(device), calibrations, audits)
    gc.freeze()
    gc.disable()  # it would walk a large document's lists again and again as they are made
    with suppress(EOFError, OSError):
        while True:
            _answer(pipe, resources, *receive(pipe))
            gc.collect()


def _answer(pipe: Connection, resources: Resources, job: Job, body: bytearray) -> None:
    try:
        reply = finish(job, read(resources, job, _take_document(job, body)))
    except DemurError as refusal:
        send(pipe, refusal)
    except Exception as error:
        failure = RuntimeError()  # another library's error may not survive pickling
        failure.add_note(frames_of(error))
        send(pipe, failure)
    else:
        send(pipe, reply[1:], reply.blocks[0][:])


def _take_document(job: Job, body: bytearray) -> Document:
    """Parse a body and empty it. The caller keeps no name for the document, so it goes once it is read."""
    document = refusing(parse_body, body, job.content_type)
    body.clear()
    return document
