"""`/observe`: every reply goes out, a stream as it comes, and is scored. No fault in that costs the reply."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any

from demur.errors import FAULTS, DemurError, as_refusal
from demur.server.gateway import completions
from demur.server.gateway.call import Call
from demur.server.gateway.chat import Json
from demur.server.gateway.limits import SCORING_PATIENCE_SECONDS
from demur.server.gateway.needs import Needs, body_for, needs_of
from demur.server.gateway.relay import Relayed, relay
from demur.server.gateway.sampling import Replies, replies_in, with_another_seed
from demur.server.gateway.upstream import (
    TooLargeReplyError,
    UpstreamError,
    VerbatimError,
    is_a_stream,
    passed_back,
)
from demur.server.gateway.verdicts import Verdict

_log = logging.getLogger(__name__)
_NOTHING = Needs({})
_NO_REPLIES = Replies([], [])


async def observe(call: Call) -> None:
    serve = _streamed if call.chat.is_streamed else _whole
    try:
        needs = needs_of(call.chat, await call.version())
    except Exception as error:
        await serve(call, _unscored(error))
        return

    # A server may refuse log-probs only in a stream, as llama.cpp does with tools, or altogether.
    is_adding = needs.n_samples > 0 or body_for(call.chat, needs, is_streamed=True) != call.chat.body
    for way in dict.fromkeys([serve, _whole]):
        try:
            await way(call, needs)
        except (VerbatimError, TooLargeReplyError) as error:
            if call.caller.is_streaming or not (is_adding and _may_be_for_what_was_added(error)):
                raise
            failure = error
            if not _names_logprobs(error):
                break
        else:
            return
    await serve(call, _unscored(failure))


def _names_logprobs(error: Exception) -> bool:
    return isinstance(error, VerbatimError) and error.status != 200 and b"logprob" in error.content.lower()


def _may_be_for_what_was_added(error: VerbatimError | TooLargeReplyError) -> bool:
    return isinstance(error, TooLargeReplyError) or error.status in (400, 422) or _names_logprobs(error)


def _unscored(error: Exception) -> Verdict:
    """Say in the reply why it was not decided on."""
    refusal = as_refusal(error) if isinstance(error, FAULTS) else error
    if isinstance(refusal, VerbatimError):
        return Verdict(
            error=f"The upstream gave no log-probs or further samples, but the status {refusal.status}."
        )
    if isinstance(refusal, TimeoutError):
        return Verdict(error="Further samples and scoring took too long, so the reply went out without them.")
    if isinstance(refusal, DemurError):
        return Verdict(error=str(refusal))
    _log.error("A reply went out unscored.", exc_info=error)
    return Verdict(error="Demur failed; the server's log has the cause.")


async def _whole(call: Call, needs: Needs | Verdict) -> None:
    asked, start = needs if isinstance(needs, Needs) else _NOTHING, time.monotonic()
    body = body_for(call.chat, asked, is_streamed=False)
    async with call.servers.in_time(call.servers.upstream):
        replies = await call.servers.sampler.some(body, 1 + asked.n_samples, call.credentials)
    await _send_whole(call, needs, replies, start)


async def _send_whole(call: Call, needs: Needs | Verdict, replies: Replies, start: float) -> None:
    chat, asked = call.chat, needs if isinstance(needs, Needs) else _NOTHING

    async def deciding() -> Verdict:
        nonlocal replies
        body = body_for(chat, asked, is_streamed=False)
        replies = await call.servers.sampler.completed(replies, body, 1 + asked.n_samples, call.credentials)
        return await call.decide(asked, [[each] for each in replies.each])

    verdict = await _if_possible(call, needs, deciding(), start) if isinstance(needs, Needs) else needs
    reply = completions.as_asked(replies.each[verdict.chosen], chat, asked.n_tops)
    await call.caller.complete(chat, replies.counted_in(reply), verdict, "upstream", replies.headers)


async def _streamed(call: Call, needs: Needs | Verdict) -> None:
    """Further samples are asked for once the stream has begun, so that they do not go ahead of it."""
    chat, upstream, asked = call.chat, call.servers.upstream, needs if isinstance(needs, Needs) else _NOTHING
    body, further, start = body_for(chat, asked, is_streamed=True), None, time.monotonic()
    try:
        async with (
            call.servers.in_time(upstream),
            upstream.call("chat/completions", body, call.credentials) as response,
        ):
            if is_a_stream(response):
                await call.caller.begin_stream(passed_back(response))
                further = asyncio.create_task(_further_samples(call, asked))
                shown = partial(completions.as_asked, chat=chat, n_tops_needed=asked.n_tops)
                relayed = await relay(response, call.caller, upstream.role, shown)
            else:
                replies = await replies_in(response, await response.aread(), 1)
        if further is None:  # the server does not stream
            await _send_whole(call, needs, replies, start)
        else:
            await _end_stream(call, needs, relayed, further, start)
    finally:
        if further is not None:
            further.cancel()


async def _further_samples(call: Call, needs: Needs) -> Replies | Verdict:
    if needs.n_samples == 0:
        return _NO_REPLIES
    body = with_another_seed(body_for(call.chat, needs, is_streamed=False), 1)
    try:
        return await call.servers.sampler.exactly(body, needs.n_samples, call.credentials)
    except Exception as error:
        return _unscored(error)


async def _end_stream(
    call: Call,
    needs: Needs | Verdict,
    relayed: Relayed,
    further: asyncio.Task[Replies | Verdict],
    start: float,
) -> None:
    usages: list[object] = []

    async def deciding(needs: Needs) -> Verdict:
        if not relayed.is_whole:
            raise UpstreamError("The upstream's stream had an event that is no chunk.")
        if isinstance(samples := await further, Verdict):
            return samples
        usages.extend(samples.usages)
        replies: Sequence[Sequence[Json]] = [relayed.chunks, *([each] for each in samples.each)]
        verdict = await call.decide(needs, replies)
        if verdict.chosen != 0:  # the gate would have answered with another sample than the one that went out
            return verdict._replace(action="abstain", reason="above_threshold")
        return verdict

    verdict = await _if_possible(call, needs, deciding(needs), start) if isinstance(needs, Needs) else needs
    await call.caller.end_stream(relayed.ending(verdict.shown("upstream"), usages))


async def _if_possible(
    call: Call, needs: Needs, deciding: Coroutine[Any, Any, Verdict], start: float
) -> Verdict:
    """Wait for the verdict on a reply that is in hand, but not for so long that its caller gives up."""
    # A server with one slot writes the samples one after another, each about as slowly as the reply.
    seconds = SCORING_PATIENCE_SECONDS + 2 * needs.n_samples * (time.monotonic() - start)
    try:
        async with asyncio.timeout(min(seconds, call.servers.settings.upstream_timeout_s)):
            return await deciding
    except Exception as error:
        return _unscored(error)
