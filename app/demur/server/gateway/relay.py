"""Passing a stream on as it comes. Only its last chunks wait, since Demur's key goes into them."""

from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple

import httpx
import orjson

from demur.server.gateway import completions
from demur.server.gateway.caller import DONE, Caller
from demur.server.gateway.chat import Json
from demur.server.gateway.upstream import UpstreamError, events_in


class Relayed(NamedTuple):
    chunks: list[Json]  # all of them, as they came
    held: list[Json]  # those from the one that ends the choice, as they are to go out
    is_whole: bool  # every event was a chunk

    def ending(self, demur: Json, further_usages: list[object]) -> list[bytes]:
        """Give the last events, with Demur's key and with the usage of its further calls."""
        held = self.held or [{name: self.chunks[-1].get(name) for name in _HEAD} | {"choices": []}]
        with_usage = [chunk for chunk in held if chunk.get("usage")]
        if with_usage and further_usages:
            with_usage[-1]["usage"] = completions.total_usage([with_usage[-1]["usage"], *further_usages])
        return [*map(orjson.dumps, held[:-1]), orjson.dumps(held[-1] | {"demur": demur}), DONE]


_HEAD = ("id", "object", "created", "model")


async def relay(
    response: httpx.Response, caller: Caller, role: str, shown: Callable[[Json], Json]
) -> Relayed:
    """Pass on each event, with `shown` applied to its chunk. A stream that is cut is an error."""
    chunks: list[Json] = []
    held: list[Json] = []
    is_whole, is_done = True, False
    try:
        async with aclosing(events_in(response)) as events:
            async for data in events:
                if is_done := is_done or data.strip().encode() == DONE:
                    continue  # the rest is read only so that the connection can be used again
                if (chunk := completions.parse(data, "delta")) is None:
                    is_whole = False
                    await caller.send_event(data.encode())
                    continue
                chunks.append(chunk)
                if held or any(choice.get("finish_reason") for choice in chunk["choices"]):
                    held.append(dict(shown(chunk)))
                else:
                    await caller.send_event(orjson.dumps(shown(chunk)))
    except UpstreamError:
        if not held:
            raise
    if not held and not (is_done and chunks):
        raise UpstreamError(f"The {role}'s stream ended before its reply did.")
    return Relayed(chunks, held, is_whole)
