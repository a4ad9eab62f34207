"""Passing a stream on as it comes. Only its last chunks wait, since Demur's key goes into them."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple

import httpx
import orjson

from demur.server.gateway import completions, parsing
from demur.server.gateway.caller import DONE, Caller
from demur.server.gateway.chat import Json
from demur.server.gateway.upstream import UpstreamError, events_in

_HEAD = ("id", "object", "created", "model")
_USAGE_SECONDS = 5  # for which a finished reply waits for the chunk with its usage
_CLOSING_SECONDS = 0.1  # for the stream's end after [DONE], which lets the connection be used again
_EVENTS_IN_A_TURN = 8


class Relayed(NamedTuple):
    chunks: list[Json]  # all of them, as they came but for their packed rivals
    held: list[Json]  # those from the one that ends the choice, as they are to go out
    is_whole: bool  # every event was a chunk

    def ending(self, demur: Json, further_usages: list[object]) -> list[bytes]:
        """Give the last events, with Demur's key and with the usage of its further calls."""
        held = self.held or [{name: self.chunks[-1].get(name) for name in _HEAD} | {"choices": []}]
        with_usage = [chunk for chunk in held if chunk.get("usage")]
        if with_usage and further_usages:
            with_usage[-1]["usage"] = completions.total_usage([with_usage[-1]["usage"], *further_usages])
        return [*map(orjson.dumps, held[:-1]), orjson.dumps(held[-1] | {"demur": demur}), DONE]


async def relay(
    response: httpx.Response, caller: Caller, role: str, shown: Callable[[Json], Json]
) -> Relayed:
    """Pass on each event, with `shown` applied to its chunk. A stream that is cut is an error."""
    chunks: list[Json] = []
    held: list[Json] = []
    is_whole, is_done = True, False
    clock = asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(None) as patience, aclosing(events_in(response, role)) as events:
            async for data in events:
                if is_done:
                    break
                if is_done := data.strip().encode() == DONE:
                    patience.reschedule(clock() + _CLOSING_SECONDS)
                    continue
                if (chunk := await completions.read_chunk(data)) is None:
                    is_whole = False
                    await caller.send_event(data.encode())
                    continue
                if held or any(choice.get("finish_reason") for choice in chunk["choices"]):
                    patience.reschedule(patience.when() or clock() + _USAGE_SECONDS)
                    held.append(dict(shown(chunk)))
                else:
                    await caller.send_event(orjson.dumps(shown(chunk)))
                chunks.append(completions.with_rivals(chunk, parsing.packed))
                if len(chunks) % _EVENTS_IN_A_TURN == 0:
                    await asyncio.sleep(0)  # a fast server would otherwise have the loop to itself
    except TimeoutError:
        pass  # the reply has ended, and only the connection has not
    except UpstreamError:
        if not (held or is_done):
            raise
    if not held and not (is_done and chunks):
        raise UpstreamError(f"The {role}'s stream ended before its reply did.")
    return Relayed(chunks, held, is_whole)
