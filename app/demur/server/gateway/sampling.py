"""Getting several whole replies to one request: by `n`, or by parallel calls where a server has none."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

import httpx

from demur.server.gateway import completions
from demur.server.gateway.chat import Json
from demur.server.gateway.upstream import Headers, Upstream, VerbatimError, passed_back

_REFUSALS = (400, 422, 500, 501)  # with which servers turn down an option
_REMEMBERED_SECONDS = 600


class Replies(NamedTuple):
    each: list[Json]  # completions of one choice
    usages: list[object]  # of the calls
    headers: Sequence[tuple[bytes, bytes]] = ()

    def joined(self, other: "Replies") -> "Replies":
        return Replies(self.each + other.each, self.usages + other.usages, self.headers or other.headers)

    def counted_in(self, completion: Json) -> Json:
        """Give the completion with the usage of all the calls."""
        if len(self.usages) == 1:
            (usage,) = self.usages
            return completion if usage is None else completion | {"usage": usage}
        return completion | {"usage": completions.total_usage(self.usages)}


class Sampler:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._lacks_n_until = 0.0

    async def some(self, body: Json, count: int, credentials: Headers) -> Replies:
        """Get up to so many replies by one call, and at least one."""
        if count == 1 or time.monotonic() < self._lacks_n_until:
            return await self._call(body, 1, credentials)
        try:
            replies = await self._call(body | {"n": count}, count, credentials)
        except VerbatimError as error:
            if error.status not in _REFUSALS:
                raise
            replies = await self._call(body, 1, credentials)
        if len(replies.each) == 1:  # it refuses `n`, or ignores it
            self._lacks_n_until = time.monotonic() + _REMEMBERED_SECONDS
        return replies

    async def exactly(self, body: Json, count: int, credentials: Headers) -> Replies:
        """Get so many replies. If any call fails, the others are dropped."""
        if time.monotonic() < self._lacks_n_until:
            return await self.completed(Replies([], []), body, count, credentials)
        return await self.completed(await self.some(body, count, credentials), body, count, credentials)

    async def completed(self, replies: Replies, body: Json, count: int, credentials: Headers) -> Replies:
        """Get the replies that are still lacking, each by a call of its own."""
        bodies = (with_another_seed(body, number) for number in range(len(replies.each), count))
        calls = [asyncio.create_task(self._call(each, 1, credentials)) for each in bodies]
        try:
            for more in await asyncio.gather(*calls):
                replies = replies.joined(more)
        finally:
            for call in calls:
                call.cancel()
        return replies

    async def _call(self, body: Json, most: int, credentials: Headers) -> Replies:
        return await replies_in(*await self._upstream.read("chat/completions", body, credentials), most)


async def replies_in(response: httpx.Response, content: bytes, most: int) -> Replies:
    """Read up to so many choices of a whole completion."""
    if (completion := await completions.read_completion(content)) is None:
        raise VerbatimError(response, content)
    each = completions.one_for_each_choice(completion)[:most]
    return Replies(each, [completion.get("usage")], passed_back(response))


def with_another_seed(body: Json, offset: int) -> Json:
    """Move a request's seed, if it has one. Else every sample would be the same, and look sure."""
    seed = body.get("seed")
    return body | {"seed": seed + offset} if isinstance(seed, int) and seed >= 0 else body
