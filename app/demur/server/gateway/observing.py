"""`/observe`: every reply goes out, a stream as it comes, and is scored. No fault in that costs the reply."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from demur.errors import FAULTS, DemurError, as_refusal
from demur.server.gateway import completions
from demur.server.gateway.call import Call
from demur.server.gateway.chat import Json
from demur.server.gateway.needs import Needs, body_for, needs_of
from demur.server.gateway.relay import relay
from demur.server.gateway.sampling import Replies, refuses, with_another_seed
from demur.server.gateway.upstream import UpstreamError, VerbatimError, is_a_stream, passed_back
from demur.server.gateway.verdicts import Verdict

_log = logging.getLogger(__name__)
_NOTHING = Needs({})
_NO_REPLIES = Replies([], [])


async def observe(call: Call) -> None:
    needs: Needs | Verdict
    try:
        needs = needs_of(call.chat, await call.version())
    except Exception as error:
        needs = _unscored(error)
    # A server may refuse log-probs only in a stream, as llama.cpp does with tools, or altogether.
    ways = [_streamed, _whole] if call.chat.is_streamed else [_whole]
    is_adding = isinstance(needs, Needs) and body_for(call.chat, needs, is_streamed=True) != call.chat.body
    for way in ways:
        try:
            await way(call, needs)
        except VerbatimError as error:
            if not (is_adding and refuses(error, b"logprob")):
                raise
        else:
            return
    assert isinstance(needs, Needs)
    await ways[0](call, needs._replace(logprobs=False, n_tops=None))


def _unscored(error: Exception) -> Verdict:
    """Say in the reply why it was not decided on."""
    refusal = as_refusal(error) if isinstance(error, FAULTS) else error
    if isinstance(refusal, VerbatimError):
        return Verdict(error=f"The upstream gave no further sample, but the status {refusal.status}.")
    if isinstance(refusal, DemurError):
        return Verdict(error=str(refusal))
    _log.error("A reply went out unscored.", exc_info=error)
    return Verdict(error="Demur failed; the server's log has the cause.")


async def _whole(call: Call, needs: Needs | Verdict) -> None:
    chat, sampler, asked = call.chat, call.servers.sampler, needs if isinstance(needs, Needs) else _NOTHING
    body, count = body_for(chat, asked, is_streamed=False), 1 + asked.n_samples
    async with call.servers.in_time(call.servers.upstream):
        replies = await sampler.some(body, count, call.credentials)
    verdict = needs
    if isinstance(needs, Needs):
        try:
            if len(replies.each) < count:
                async with call.servers.in_time(call.servers.upstream):
                    replies = await sampler.completed(replies, body, count, call.credentials)
            verdict = await call.decide(needs, [[each] for each in replies.each])
        except Exception as error:
            verdict = _unscored(error)
    assert isinstance(verdict, Verdict)
    reply = completions.as_asked(replies.each[verdict.chosen], chat, asked.n_tops)
    await call.caller.complete(chat, replies.counted_in(reply), verdict, "upstream", replies.headers)


async def _streamed(call: Call, needs: Needs | Verdict) -> None:
    """Further samples are asked for once the stream has begun, so that they do not go ahead of it."""
    chat, upstream, asked = call.chat, call.servers.upstream, needs if isinstance(needs, Needs) else _NOTHING
    body, further = body_for(chat, asked, is_streamed=True), None
    try:
        async with (
            call.servers.in_time(upstream),
            upstream.call("chat/completions", body, call.credentials) as response,
        ):
            if not is_a_stream(response):
                raise VerbatimError(response, await response.aread())
            await call.caller.begin_stream(passed_back(response))
            further = asyncio.create_task(_further_samples(call, asked)) if asked.n_samples else None
            shown = partial(completions.as_asked, chat=chat, n_tops_needed=asked.n_tops)
            relayed = await relay(response, call.caller, upstream.role, shown)
        samples = _NO_REPLIES if further is None else await further
    finally:
        if further is not None:
            further.cancel()

    verdict = needs
    if isinstance(samples, Verdict):
        verdict, samples = samples, _NO_REPLIES
    elif not relayed.is_whole:
        verdict = _unscored(UpstreamError("The upstream's stream had an event that is no chunk."))
    elif isinstance(needs, Needs):
        verdict = await _on_a_stream(call, needs, [relayed.chunks, *([each] for each in samples.each)])
    assert isinstance(verdict, Verdict)
    await call.caller.end_stream(relayed.ending(verdict.shown("upstream"), samples.usages))


async def _further_samples(call: Call, needs: Needs) -> Replies | Verdict:
    body = with_another_seed(body_for(call.chat, needs, is_streamed=False), 1)
    try:
        async with call.servers.in_time(call.servers.upstream):
            return await call.servers.sampler.exactly(body, needs.n_samples, call.credentials)
    except Exception as error:
        return _unscored(error)


async def _on_a_stream(call: Call, needs: Needs, replies: Sequence[Sequence[Json]]) -> Verdict:
    try:
        verdict = await call.decide(needs, replies)
    except Exception as error:
        return _unscored(error)
    if verdict.chosen != 0:  # the gate would have answered with another sample than the one that went out
        return verdict._replace(action="abstain", reason="above_threshold")
    return verdict
