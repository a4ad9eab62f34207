"""Reading a reply's body as plain values, with None for an undefined number.

A server sends JSON or MessagePack. In MessagePack an array is a *tensor*, `{shape, datatype, data}` with
its numbers as bytes, and becomes nested lists here.
"""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgpack
import numpy as np

# With `decisions=distinct`, a decision that many items share is sent once.
ACCEPT = "application/msgpack; decisions=distinct, application/json; q=0.5"

_NUMPY_TYPES = {"FP64": "<f8", "INT64": "<i8", "BOOL": "?"}


def unpack(content: bytes, media_type: str) -> Any:
    """Parse a body of MessagePack or JSON, and return any other as text."""
    if "msgpack" in media_type:
        return msgpack.unpackb(content, object_hook=_as_lists)
    if "json" in media_type and content:
        return json.loads(content)
    return content.decode(errors="replace")


def _as_lists(record: dict[str, Any]) -> Any:
    """Turn a tensor into nested lists, and return any other map as it is.

    Only a tensor holds bytes, so no record of the user's own can pass for one.
    """
    if not isinstance(record.get("data"), bytes):
        return record
    array = np.frombuffer(record["data"], _NUMPY_TYPES[record["datatype"]]).reshape(record["shape"])
    are_finite = np.isfinite(array)
    if np.count_nonzero(are_finite) == array.size:
        return array.tolist()
    entries = array.astype(object)
    entries[~are_finite] = None
    return entries.tolist()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause Python's garbage collector while a reply is read.

    A large reply's thousands of lists would have it walk the caller's whole heap again and again, to no use.
    """
    was_running = gc.isenabled()
    try:
        if was_running:  # else another thread may start it between these two lines, and it would stay off
            gc.disable()
        yield
    finally:
        if was_running:
            gc.enable()
