"""Reading a reply's body as plain values, with None for an undefined number."""

import json
from typing import Any

import msgpack
import numpy as np

ACCEPT = "application/msgpack; decisions=distinct, application/json; q=0.5"

_LAYOUTS = {"FP64": "<f8", "INT64": "<i8", "BOOL": "?"}


def unpack(content: bytes, media_type: str) -> Any:
    """Parse MessagePack or JSON. Anything else is text."""
    if "msgpack" in media_type:
        return msgpack.unpackb(content, object_hook=_as_lists)
    if "json" in media_type and content:
        return json.loads(content)
    return content.decode(errors="replace")


def _as_lists(record: dict[str, Any]) -> Any:
    """Only a tensor holds bytes, so no record of the user's own can pass for one."""
    if not isinstance(record.get("data"), bytes):
        return record
    array = np.frombuffer(record["data"], _LAYOUTS[record["datatype"]]).reshape(record["shape"])
    are_finite = np.isfinite(array)
    if np.count_nonzero(are_finite) == array.size:
        return array.tolist()
    entries = array.astype(object)
    entries[~are_finite] = None
    return entries.tolist()
