"""Serves a call under `/observe`, where every reply goes out, and is scored as well.

A stream is passed on as it comes. No fault in scoring costs the caller the reply: it then goes out unscored,
and its `demur` key says why.

The *upstream* is the model's server, and a `VerbatimError` holds a reply of its own that is no completion.
The *verdict* is what the gate would have done. The *needs* are what scoring asks of the upstream beyond the
caller's own request: log-probs, or further samples.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any, NamedTuple

from demur.errors import FAULTS, DemurError, as_refusal
from demur.server.gateway import completions
from demur.server.gateway.call import GatewayCall
from demur.server.gateway.limits import SCORING_PATIENCE_SECONDS
from demur.server.gateway.needs import ScoringNeeds, body_for, needs_of
from demur.server.gateway.relay import RelayedStream, relay
from demur.server.gateway.sampling import SampledReplies, replies_in, with_another_seed
from demur.server.gateway.upstream import (
    TooLargeReplyError,
    UpstreamError,
    VerbatimError,
    is_a_stream,
    passed_back,
)
from demur.server.gateway.verdicts import ReplyVerdict

_log = logging.getLogger(__name__)
_NO_NEEDS = ScoringNeeds({})
_NO_REPLIES = SampledReplies([], [])


class _Plan(NamedTuple):
    """Says how a reply is to be scored, or why it will not be."""

    needs: ScoringNeeds = _NO_NEEDS
    unscored: ReplyVerdict | None = None  # the verdict, if it is already known that there is no scoring


async def observe(call: GatewayCall) -> None:
    """Serve the call with what scoring needs or, if the upstream refuses that, as the caller made it."""
    serve = _serve_stream if call.chat.is_streamed else _serve_whole
    try:
        needs = needs_of(call.chat, await call.version())
    except Exception as error:
        await serve(call, _Plan(unscored=_unscored(error)))
        return

    is_adding = needs.n_samples > 0 or body_for(call.chat, needs, is_streamed=True) != call.chat.body
    ways = [serve]
    if call.chat.is_streamed:
        # A server may refuse log-probs only in a stream, as llama.cpp does with tools.
        ways.append(_serve_whole)
    for way in ways:
        try:
            await way(call, _Plan(needs))
        except (VerbatimError, TooLargeReplyError) as error:
            if call.caller.is_streaming or not (is_adding and _may_be_for_what_was_added(error)):
                raise
            failure = error
            if not _names_logprobs(error):
                break
        else:
            return
    await serve(call, _Plan(unscored=_unscored(failure)))


def _names_logprobs(error: Exception) -> bool:
    return isinstance(error, VerbatimError) and error.status != 200 and b"logprob" in error.content.lower()


def _may_be_for_what_was_added(error: VerbatimError | TooLargeReplyError) -> bool:
    """Say whether the log-probs or samples that Demur asked for may have caused the error."""
    return isinstance(error, TooLargeReplyError) or error.status in (400, 422) or _names_logprobs(error)


def _unscored(error: Exception) -> ReplyVerdict:
    """Return the verdict on a reply that could not be scored, with the cause in words for the caller."""
    refusal = as_refusal(error) if isinstance(error, FAULTS) else error
    if isinstance(refusal, VerbatimError):
        return ReplyVerdict(
            error=f"The upstream gave no log-probs or further samples, but the status {refusal.status}."
        )
    if isinstance(refusal, TimeoutError):
        return ReplyVerdict(
            error="Further samples and scoring took too long, so the reply went out without them."
        )
    if isinstance(refusal, DemurError):
        return ReplyVerdict(error=str(refusal))
    _log.error("A reply went out unscored.", exc_info=error)
    return ReplyVerdict(error="Demur failed; the server's log has the cause.")


async def _serve_whole(call: GatewayCall, plan: _Plan) -> None:
    """Ask the upstream for a whole reply, and send it with its verdict."""
    start = time.monotonic()
    body = body_for(call.chat, plan.needs, is_streamed=False)
    async with call.servers.in_time(call.servers.upstream):
        replies = await call.servers.sampler.some(body, 1 + plan.needs.n_samples, call.credentials)
    await _send_whole(call, plan, replies, start)


async def _send_whole(call: GatewayCall, plan: _Plan, replies: SampledReplies, start: float) -> None:
    """Get any samples that are still lacking, decide, and send the reply that was decided on."""
    chat, needs = call.chat, plan.needs

    async def decide() -> ReplyVerdict:
        nonlocal replies
        body = body_for(chat, needs, is_streamed=False)
        replies = await call.servers.sampler.topped_up(replies, body, 1 + needs.n_samples, call.credentials)
        return await call.decide(needs, [[completion] for completion in replies.completions])

    verdict = plan.unscored or await _verdict_in_time(call, needs, decide(), start)
    reply = completions.without_added_logprobs(replies.completions[verdict.chosen], chat, needs.n_tops)
    await call.caller.complete(chat, replies.with_total_usage(reply), verdict, "upstream", replies.headers)


async def _serve_stream(call: GatewayCall, plan: _Plan) -> None:
    """Pass the upstream's stream on as it comes, and end it with the verdict."""
    start = time.monotonic()
    upstream = call.servers.upstream
    body = body_for(call.chat, plan.needs, is_streamed=True)
    for_caller = partial(completions.without_added_logprobs, chat=call.chat, n_tops_needed=plan.needs.n_tops)
    sampling = None
    try:
        async with (
            call.servers.in_time(upstream),
            upstream.call("chat/completions", body, call.credentials) as response,
        ):
            if is_a_stream(response):
                await call.caller.begin_stream(passed_back(response))
                # Further samples are asked for only now, so that they do not go ahead of the stream.
                sampling = asyncio.create_task(_further_samples(call, plan.needs))
                relayed = await relay(response, call.caller, upstream.role, for_caller)
            else:
                replies = await replies_in(response, await response.aread(), 1)
        if sampling is None:  # the server does not stream
            await _send_whole(call, plan, replies, start)
        else:
            await _end_stream(call, plan, relayed, sampling, start)
    finally:
        if sampling is not None:
            sampling.cancel()


async def _further_samples(call: GatewayCall, needs: ScoringNeeds) -> SampledReplies | ReplyVerdict:
    """Return the samples that go beside a stream or, if they cannot be had, the verdict that says so."""
    if needs.n_samples == 0:
        return _NO_REPLIES
    body = with_another_seed(body_for(call.chat, needs, is_streamed=False), 1)
    try:
        return await call.servers.sampler.exactly(body, needs.n_samples, call.credentials)
    except Exception as error:
        return _unscored(error)


async def _end_stream(
    call: GatewayCall,
    plan: _Plan,
    relayed: RelayedStream,
    sampling: asyncio.Task[SampledReplies | ReplyVerdict],
    start: float,
) -> None:
    """Decide on a stream that has gone out, and send its last chunks with the verdict."""
    usages: list[object] = []

    async def decide() -> ReplyVerdict:
        if not relayed.is_whole:
            raise UpstreamError("The upstream's stream had an event that is no chunk.")
        samples = await sampling
        if isinstance(samples, ReplyVerdict):
            return samples
        usages.extend(samples.usages)
        further_replies = [[completion] for completion in samples.completions]
        verdict = await call.decide(plan.needs, [relayed.chunks, *further_replies])
        if verdict.chosen != 0:  # the gate would have answered with another sample than the one that went out
            return verdict._replace(action="abstain", reason="above_threshold")
        return verdict

    verdict = plan.unscored or await _verdict_in_time(call, plan.needs, decide(), start)
    await call.caller.end_stream(relayed.ending(verdict.as_json("upstream"), usages))


async def _verdict_in_time(
    call: GatewayCall, needs: ScoringNeeds, deciding: Coroutine[Any, Any, ReplyVerdict], start: float
) -> ReplyVerdict:
    """Wait for the verdict on a reply that is in hand, but not for so long that its caller gives up."""
    # A server with one slot writes the samples one after another, each about as slowly as the reply.
    reply_seconds = time.monotonic() - start
    seconds = SCORING_PATIENCE_SECONDS + 2 * needs.n_samples * reply_seconds
    try:
        async with asyncio.timeout(min(seconds, call.servers.settings.upstream_timeout_s)):
            return await deciding
    except Exception as error:
        return _unscored(error)
