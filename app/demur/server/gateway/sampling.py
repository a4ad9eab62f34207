"""Gets several whole replies to one request, for scores that compare samples.

It asks for them in one call, by OpenAI's `n`. Where a server refuses or ignores `n`, it makes parallel calls,
and remembers that for a while.
"""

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


class SampledReplies(NamedTuple):
    """Holds the replies that one or more calls to the upstream gave."""

    completions: list[Json]  # of one choice each
    usages: list[object]  # of the calls
    headers: Sequence[tuple[bytes, bytes]] = ()  # of the first call, to be passed back

    def joined(self, other: "SampledReplies") -> "SampledReplies":
        return SampledReplies(
            self.completions + other.completions, self.usages + other.usages, self.headers or other.headers
        )

    def with_total_usage(self, completion: Json) -> Json:
        """Give the completion with the usage of all the calls."""
        if len(self.usages) == 1:
            (usage,) = self.usages
            if usage is None:
                return completion
            return completion | {"usage": usage}
        return completion | {"usage": completions.total_usage(self.usages)}


class Sampler:
    """Asks one upstream for replies, and remembers whether it takes `n`."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._lacks_n_until = 0.0

    async def some(self, body: Json, count: int, credentials: Headers) -> SampledReplies:
        """Get between one and `count` replies, by a single call that succeeds."""
        if count == 1 or time.monotonic() < self._lacks_n_until:
            return await self._call(body, 1, credentials)
        try:
            replies = await self._call(body | {"n": count}, count, credentials)
        except VerbatimError as error:
            if error.status not in _REFUSALS:
                raise
            replies = await self._call(body, 1, credentials)
        if len(replies.completions) == 1:  # it refuses `n`, or ignores it
            self._lacks_n_until = time.monotonic() + _REMEMBERED_SECONDS
        return replies

    async def exactly(self, body: Json, count: int, credentials: Headers) -> SampledReplies:
        """Get `count` replies. If any call fails, the others are cancelled."""
        replies = SampledReplies([], [])
        if time.monotonic() >= self._lacks_n_until:
            replies = await self.some(body, count, credentials)
        return await self.topped_up(replies, body, count, credentials)

    async def topped_up(
        self, replies: SampledReplies, body: Json, count: int, credentials: Headers
    ) -> SampledReplies:
        """Return `count` replies: those given, and the rest each by a call of its own."""
        bodies = (with_another_seed(body, number) for number in range(len(replies.completions), count))
        calls = [asyncio.create_task(self._call(seeded, 1, credentials)) for seeded in bodies]
        try:
            for more in await asyncio.gather(*calls):
                replies = replies.joined(more)
        finally:
            for call in calls:
                call.cancel()
        return replies

    async def _call(self, body: Json, most: int, credentials: Headers) -> SampledReplies:
        response, content = await self._upstream.read("chat/completions", body, credentials)
        return await replies_in(response, content, most)


async def replies_in(response: httpx.Response, content: bytes, most: int) -> SampledReplies:
    """Read up to `most` choices of a whole completion. Raise VerbatimError if it is no completion."""
    if (completion := await completions.read_completion(content)) is None:
        raise VerbatimError(response, content)
    split = completions.one_for_each_choice(completion)[:most]
    return SampledReplies(split, [completion.get("usage")], passed_back(response))


def with_another_seed(body: Json, offset: int) -> Json:
    """Move a request's seed, if it has one. Else every sample would be the same, and look sure."""
    seed = body.get("seed")
    if isinstance(seed, int) and seed >= 0:  # llama.cpp takes -1 for a random one
        return body | {"seed": seed + offset}
    return body
