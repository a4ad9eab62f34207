"""Bodies and replies under way, within the limits on their size, their speed and their sum."""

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
_PIECE_BYTES = 2**18  # a caller who stops reading leaves no more than this in the connection's buffer
_EARNEST_BYTES = 2**21  # an announced length gets no room until this much has really come
_GONE = "The connection closed before the body ended."
# bytearray(n) would write to every page at once.
_unwritten_bytearray = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


def limits_in_force(settings: Settings) -> dict[str, int | float]:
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
    """What one worker's requests hold between them."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.requests, self.bytes = settings, 0, 0
        self.most_in_body, self.most_bytes = settings.max_body_bytes, settings.max_in_flight_bytes


class Exchange:
    """One request's body and reply. Their bytes count from when they arrive until the block ends."""

    def __init__(self, intake: Intake, announced: int) -> None:
        self._intake, self._announced, self._size = intake, announced, 0
        self._is_open = True

    def __enter__(self) -> "Exchange":
        if self._intake.requests >= MAX_OPEN_REQUESTS * (1 if self._announced > SMALL_BODY_BYTES else 8):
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
        intake, left = self._intake, sum(map(len, blocks))
        more, has_company = left - self._size, intake.bytes > self._size
        if may_be_dropped and left > _PIECE_BYTES and has_company and intake.bytes + more > intake.most_bytes:
            raise BusyError("Too many large replies are under way. Try again shortly.")
        intake.bytes, self._size = intake.bytes + more, left
        headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % left)] if left else []
        await send({"type": "http.response.start", "status": status, "headers": headers})
        while blocks:
            block = blocks.pop(0)
            for start in range(0, len(block) or 1, _PIECE_BYTES):
                left -= len(piece := bytes(block[start : start + _PIECE_BYTES]))
                await send({"type": "http.response.body", "body": piece, "more_body": left > 0})
                if left:
                    await asyncio.sleep(0)  # a fast reader would otherwise have the loop to itself

    def _check_room_for(self, more: int) -> None:
        intake, size = self._intake, self._size + more
        if size > intake.most_in_body:
            raise LimitError(
                f"The body is over the limit of {intake.settings.max_body_mb:g} MB. Send tensors as bytes, "
                "send fewer items, or raise DEMUR_MAX_BODY_MB."
            )
        if size > _PIECE_BYTES and intake.bytes + more > intake.most_bytes:  # a robot's step always fits
            raise BusyError("Too many large bodies are under way. Try again shortly.")

    def _count(self, chunk: bytes) -> bytes:
        self._check_room_for(len(chunk))
        self._size += len(chunk)
        self._intake.bytes += len(chunk)
        return chunk

    def _with(self, body: bytearray, chunk: bytes) -> bytearray:
        """A large body gets all its room early. To move it as it grew would hold up a robot's step."""
        start = self._size - len(chunk)
        if _EARNEST_BYTES <= start == len(body) < self._announced:
            so_far, body = body, _unwritten_bytearray(None, self._announced)
            body[:start] = so_far
        body[start : self._size] = chunk
        return body

    async def read(self, receive: Receive, has_arrived: bool) -> Body:
        self._check_room_for(self._announced)
        if has_arrived:  # as a small one has, which then needs no timer
            if (message := await receive())["type"] == "http.disconnect":
                raise HungUpError(_GONE)
            return self._count(message["body"])
        body, patience, clock = (
            bytearray(),
            self._intake.settings.upload_timeout_s,
            asyncio.get_running_loop().time,
        )
        due = clock() + patience
        try:
            async with asyncio.timeout_at(due) as timeout:
                while (message := await receive())["type"] != "http.disconnect":
                    chunk, is_last = self._count(message.get("body", b"")), not message.get("more_body")
                    if is_last and not body:
                        return chunk
                    body = self._with(body, chunk)
                    if is_last:
                        del body[self._size :]
                        return body
                    # Bytes buy time, but never more than one pause's worth.
                    due = min(due + len(chunk) / MIN_BYTES_PER_SECOND, clock() + patience)
                    if due - (timeout.when() or 0) > patience / 20:
                        timeout.reschedule(due)
        except TimeoutError:
            raise SlowUploadError(
                f"The body stalled for {patience:g} s, or came at under {MIN_BYTES_PER_SECOND // 1000} KB/s."
            ) from None
        raise HungUpError(_GONE)
