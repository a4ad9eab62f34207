"""Reads request bodies and sends replies, within the limits on their size, their speed and their sum.

Each request has an `Exchange`, and all of a worker's exchanges count against its one `Intake`. Only the event
loop uses them, so they need no lock. Every request passes through here, so it makes as few calls as it can.
"""

import asyncio
import ctypes
from mmap import mmap

from starlette.types import Receive, Send

from demur.errors import BusyError, HungUpError, LimitError, SlowUploadError
from demur.reading.wire.body import SMALL_BODY_BYTES, Body
from demur.server.settings import Settings

HAS_ARRIVED = "demur.has_arrived"  # in the scope, once the server holds all of the body
MIN_BYTES_PER_SECOND = 50_000
MAX_OPEN_REQUESTS = 1024
_MORE_ROOM_FOR_SMALL = 8  # a request with a small body is let in until this many times as many are open
_TIMER_STEPS = 20  # to save work, the upload's timer is moved only by more than a twentieth of its timeout
_PIECE_BYTES = 2**18  # a caller who stops reading leaves no more than this in the connection's buffer
_EARNEST_BYTES = 2**21  # memory for the whole Content-Length is allocated only once this much has come
_GONE = "The connection closed before the body ended."
# Allocates a bytearray without zeroing it. bytearray(n) would write to every page of memory at once.
_unwritten_bytearray = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


def limits_in_force(settings: Settings) -> dict[str, int | float]:
    """Return the limits on requests, as `/info` reports them."""
    return {
        "max_body_mb": settings.max_body_mb,
        "max_in_flight_mb": settings.max_in_flight_bytes / 2**20,
        "max_jobs": settings.max_jobs,
        "job_timeout_s": settings.job_timeout_s,
        "job_memory_mb": settings.job_memory_mb,
        "max_open_requests": MAX_OPEN_REQUESTS,
        "upload_timeout_s": settings.upload_timeout_s,
        "min_upload_bytes_per_s": MIN_BYTES_PER_SECOND,
    }


class Intake:
    """Counts one worker's open requests, and the bytes of their bodies and replies."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.requests = 0
        self.bytes = 0
        self.most_in_body = settings.max_body_bytes
        self.most_bytes = settings.max_in_flight_bytes


class Exchange:
    """Reads one request's body and sends its reply, in a `with` block.

    Their bytes count against the intake from when they arrive until the block ends. `announced` is the
    request's Content-Length, or 0.
    """

    def __init__(self, intake: Intake, announced: int) -> None:
        self._intake = intake
        self._announced = announced
        self._size = 0  # the bytes counted for it: the body's so far, and later the reply's
        self._is_open = True

    def __enter__(self) -> "Exchange":
        most_open = MAX_OPEN_REQUESTS
        if self._announced <= SMALL_BODY_BYTES:
            most_open *= _MORE_ROOM_FOR_SMALL
        if self._intake.requests >= most_open:
            raise BusyError("Too many requests are under way. Try again shortly.")
        self._intake.requests += 1
        return self

    def __exit__(self, *_: object) -> None:
        self.leave_the_open_requests()
        self._intake.bytes -= self._size

    def leave_the_open_requests(self) -> None:
        """Make room for another request, while this one waits for a model. Its bytes still count."""
        if self._is_open:
            self._intake.requests -= 1
            self._is_open = False

    async def reply(
        self, send: Send, status: int, blocks: list[Body | mmap], media_type: str, may_be_dropped: bool
    ) -> None:
        """Send a reply in pieces, taking each block out of `blocks` so that it is freed once sent.

        A large reply that does not fit beside the others is refused, if `may_be_dropped`. That is false
        where the job has changed something, since its caller must hear of it.
        """
        intake = self._intake
        n_unsent = sum(map(len, blocks))
        growth = n_unsent - self._size  # the reply is counted in place of the body
        if may_be_dropped and n_unsent > _PIECE_BYTES:
            others_hold_some = intake.bytes > self._size
            if others_hold_some and intake.bytes + growth > intake.most_bytes:
                raise BusyError("Too many large replies are under way. Try again shortly.")
        intake.bytes += growth
        self._size = n_unsent
        if n_unsent:
            headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % n_unsent)]
        else:
            headers = []
        await send({"type": "http.response.start", "status": status, "headers": headers})
        while blocks:
            block = blocks.pop(0)
            for start in range(0, len(block) or 1, _PIECE_BYTES):  # even an empty body is sent once
                piece = bytes(block[start : start + _PIECE_BYTES])
                n_unsent -= len(piece)
                await send({"type": "http.response.body", "body": piece, "more_body": n_unsent > 0})
                if n_unsent:
                    await asyncio.sleep(0)  # a fast reader would otherwise have the loop to itself

    def _check_room_for(self, more: int) -> None:
        """Refuse the request if its body, with `more` bytes, would pass its own limit or the worker's."""
        intake = self._intake
        size = self._size + more
        if size > intake.most_in_body:
            raise LimitError(
                f"The body is over the limit of {intake.settings.max_body_mb:g} MB. Send tensors as bytes, "
                "send fewer items, or raise DEMUR_MAX_BODY_MB."
            )
        if size > _PIECE_BYTES and intake.bytes + more > intake.most_bytes:  # a robot's step always fits
            raise BusyError("Too many large bodies are under way. Try again shortly.")

    def _count(self, chunk: bytes) -> bytes:
        """Count a chunk of the body against the limits, and return it."""
        self._check_room_for(len(chunk))
        self._size += len(chunk)
        self._intake.bytes += len(chunk)
        return chunk

    def _append(self, body: bytearray, chunk: bytes) -> bytearray:
        """Return the body with a chunk added that has just been counted.

        A large body gets all its announced room early, since to move it as it grew would hold up a robot's
        step.
        """
        start = self._size - len(chunk)
        is_full = start == len(body)
        if is_full and _EARNEST_BYTES <= start < self._announced:
            so_far = body
            body = _unwritten_bytearray(None, self._announced)
            body[:start] = so_far
        body[start : self._size] = chunk
        return body

    async def read(self, receive: Receive, has_arrived: bool) -> Body:
        """Return the whole body, and refuse one that is too large or too slow.

        `has_arrived` says that the server already holds all of it.
        """
        self._check_room_for(self._announced)
        if has_arrived:  # as a small one has, which then needs no timer
            message = await receive()
            if message["type"] == "http.disconnect":
                raise HungUpError(_GONE)
            return self._count(message["body"])
        body = bytearray()
        patience = self._intake.settings.upload_timeout_s
        clock = asyncio.get_running_loop().time
        due = clock() + patience
        try:
            async with asyncio.timeout_at(due) as timeout:
                while (message := await receive())["type"] != "http.disconnect":
                    chunk = self._count(message.get("body", b""))
                    is_last = not message.get("more_body")
                    if is_last and not body:
                        return chunk
                    body = self._append(body, chunk)
                    if is_last:
                        del body[self._size :]
                        return body
                    # Each chunk puts the deadline off, but never to more than `patience` from now.
                    due = min(due + len(chunk) / MIN_BYTES_PER_SECOND, clock() + patience)
                    if due - (timeout.when() or 0) > patience / _TIMER_STEPS:
                        timeout.reschedule(due)
        except TimeoutError:
            raise SlowUploadError(
                f"The body stalled for {patience:g} s, or came at under {MIN_BYTES_PER_SECOND // 1000} KB/s."
            ) from None
        raise HungUpError(_GONE)
