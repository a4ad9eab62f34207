"""Parses the JSON that callers and models send, without holding up other requests.

A token's *rivals* are its `top_logprobs`. A reply of 4,000 tokens with 20 rivals each has 170,000 lists and
objects. To build them, and for the garbage collector to walk them, would stop the event loop for a tenth of a
second.
"""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import orjson

from demur.reading.wire.body import Body

_ON_THE_SPOT_BYTES = 2**17  # which take about a millisecond
# Just one, since each busy thread delays the event loop. It starts with the first large text.
_THREAD = ThreadPoolExecutor(1, "gateway")


async def parse(content: Body | str) -> Any:
    """Parse JSON, or raise ValueError if it is none or could not be written again.

    In a large text, each token's rivals come back `packed`.
    """
    if len(content) <= _ON_THE_SPOT_BYTES:
        return _writable(orjson.loads(content))
    return await asyncio.wrap_future(_THREAD.submit(_parse_large, content))


def packed(values: list[Any]) -> list[orjson.Fragment]:
    """Turn values back into text, which orjson writes as it is and the collector passes over."""
    # Decoding leaves behind the kilobyte or more that orjson allots to every result.
    return [orjson.Fragment(orjson.dumps(value).decode()) for value in values]


def _parse_large(content: Body | str) -> Any:
    """Parse with the json module which, unlike orjson, lets other threads run whenever it calls the hook."""
    text = content if isinstance(content, str) else content.decode()
    try:
        return _writable(json.loads(text, object_hook=_with_packed_rivals, parse_constant=_refuse))
    except (RecursionError, orjson.JSONEncodeError):
        raise ValueError("it cannot be passed on") from None


def _with_packed_rivals(record: dict[str, Any]) -> dict[str, Any]:
    if isinstance(rivals := record.get("top_logprobs"), list):
        record["top_logprobs"] = packed(rivals)
    return record


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is no number")


def _writable(value: Any) -> Any:
    """Return the value, or raise ValueError if orjson could not write it out again."""
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        raise ValueError("it is nested too deeply, or holds a number or text that is not valid") from None
    return value
