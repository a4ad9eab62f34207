"""Passes a model's stream on to the caller as it comes.

Only the last chunks are held back, from the one with a `finish_reason` on, since the verdict goes into them.
`relay` sends the others, and its caller sends `RelayedStream.ending` once the verdict is known.

The *verdict* is the gate's decision on the reply, and goes out under the key `demur`.
"""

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

_SHARED_FIELDS = ("id", "object", "created", "model")
_USAGE_SECONDS = 5  # for which a finished reply waits for the chunk with its usage
_CLOSING_SECONDS = 0.1  # for the stream's end after [DONE], which lets the connection be used again
_EVENTS_IN_A_TURN = 8


class RelayedStream(NamedTuple):
    """Holds a stream that has been passed on, all but its last chunks."""

    # All of them, for scoring. Their `top_logprobs` are kept as text, which the garbage collector skips.
    chunks: list[Json]
    held: list[Json]  # those from the one that ends the choice, as they are to go out
    is_whole: bool  # every event was a chunk; if not, the reply cannot be scored

    def ending(self, demur: Json, further_usages: list[object]) -> list[bytes]:
        """Return the last events, with the verdict `demur`, and with the usage of other model calls added."""
        held = self.held
        if not held:  # no chunk gave a reason, so an empty one carries the key
            held = [{name: self.chunks[-1].get(name) for name in _SHARED_FIELDS} | {"choices": []}]
        with_usage = [chunk for chunk in held if chunk.get("usage")]
        if with_usage and further_usages:
            with_usage[-1]["usage"] = completions.total_usage([with_usage[-1]["usage"], *further_usages])
        return [*map(orjson.dumps, held[:-1]), orjson.dumps(held[-1] | {"demur": demur}), DONE]


async def relay(
    response: httpx.Response, caller: Caller, role: str, for_caller: Callable[[Json], Json]
) -> RelayedStream:
    """Send each event on, with `for_caller` applied to its chunk, and hold back the last chunks.

    `for_caller` may take out what the caller did not ask for, such as log-probs. `role` names the server in
    errors. A stream that is cut before its reply ends raises UpstreamError.
    """
    chunks: list[Json] = []
    held: list[Json] = []
    is_whole = True
    is_done = False
    clock = asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(None) as deadline, aclosing(events_in(response, role)) as events:
            async for data in events:
                if is_done:
                    break
                if data.strip().encode() == DONE:
                    is_done = True
                    deadline.reschedule(clock() + _CLOSING_SECONDS)
                    continue
                chunk = await completions.read_chunk(data)
                if chunk is None:
                    is_whole = False
                    await caller.send_event(data.encode())
                    continue
                if held or any(choice.get("finish_reason") for choice in chunk["choices"]):
                    deadline.reschedule(deadline.when() or clock() + _USAGE_SECONDS)
                    held.append(dict(for_caller(chunk)))
                else:
                    await caller.send_event(orjson.dumps(for_caller(chunk)))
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
    return RelayedStream(chunks, held, is_whole)
