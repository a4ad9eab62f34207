"""Serves a call under `/gate`, where a reply goes out only if the gate answers.

Nothing is sent before the decision. Where the gate abstains, the caller gets the fallback model's reply if
the operator named one, and else a fixed text.
"""

import logging

import orjson

from demur.errors import BusyError
from demur.server.gateway import completions, parsing
from demur.server.gateway.call import Call
from demur.server.gateway.caller import as_json
from demur.server.gateway.needs import body_for, needs_of
from demur.server.gateway.relay import relay
from demur.server.gateway.sampling import SampledReplies
from demur.server.gateway.upstream import Upstream, UpstreamError, VerbatimError, is_a_stream, passed_back
from demur.server.gateway.verdicts import ReplyVerdict

_log = logging.getLogger(__name__)
_DESCRIBING = ("message", "type", "param", "code")


async def gate(call: Call) -> None:
    """Get the upstream's replies, decide on them, and send the answer or what stands in for it."""
    chat, servers = call.chat, call.servers
    needs = needs_of(chat, await call.version())
    # A stream would be held anyway, and llama.cpp gives none with both tools and log-probs.
    body = body_for(chat, needs, is_streamed=False)
    try:
        async with call.servers.in_time(servers.upstream):
            replies = await servers.sampler.exactly(body, 1 + needs.n_samples, call.credentials)
    except VerbatimError as error:
        if error.status == 200:
            raise UpstreamError("The upstream's reply is no chat completion, so it was withheld.") from None
        raise await _without_output(error) from None
    verdict = await call.decide(needs, [[completion] for completion in replies.completions])

    if verdict.action == "answer":
        answer = completions.without_added_logprobs(replies.completions[verdict.chosen], chat, needs.n_tops)
        await call.caller.complete(
            chat, replies.with_total_usage(answer), verdict, "upstream", replies.headers
        )
        return
    if servers.fallback is not None:
        has_replied = await _fall_back(call, servers.fallback, verdict, replies)
        if has_replied:
            return
    abstention = completions.abstention(chat, servers.settings.abstain_text)
    # Adding up keeps only the numbers in the usage, and nothing else that the upstream wrote.
    usage = completions.total_usage(replies.usages)
    if usage is not None:
        abstention["usage"] = usage
    await call.caller.complete(chat, abstention, verdict, None, replies.headers)


async def _without_output(error: VerbatimError) -> VerbatimError:
    """Keep only what describes an error. Some servers add the text that the model wrote before it."""
    try:
        body = await parsing.parse(error.content)
    except ValueError:
        body = None
    given = body.get("error", body) if isinstance(body, dict) else None
    if not isinstance(given, dict):
        given = {"message": given}
    described = {
        name: value
        for name, value in ({"message": given.get("detail")} | given).items()
        if isinstance(value, int | float | None) or (name in _DESCRIBING and isinstance(value, str))
    }
    if not described.get("message"):
        described["message"] = f"The upstream replied with the status {error.status}."
    error.content = orjson.dumps({"error": described})
    error.headers = as_json(error.headers)
    return error


async def _fall_back(call: Call, fallback: Upstream, verdict: ReplyVerdict, withheld: SampledReplies) -> bool:
    """Send the fallback model's reply. Return False, having sent nothing, if that model fails."""
    chat, caller = call.chat, call.caller
    body = chat.body | {"model": call.servers.settings.fallback_model}
    try:
        async with call.servers.in_time(fallback), fallback.call("chat/completions", body, {}) as response:
            if chat.is_streamed and is_a_stream(response):
                await caller.begin_stream([*passed_back(response), *verdict.headers()])
                relayed = await relay(response, caller, fallback.role, lambda chunk: chunk)
            elif (completion := await completions.read_completion(await response.aread())) is None:
                raise UpstreamError("The fallback's reply is no chat completion.")
    except (UpstreamError, VerbatimError, BusyError) as error:
        if caller.is_streaming:
            raise
        cause = f"the status {error.status}" if isinstance(error, VerbatimError) else error
        _log.warning("The fallback failed, so an abstention went out: %s", cause)
        return False
    if caller.is_streaming:
        await caller.end_stream(relayed.ending(verdict.as_json("fallback"), withheld.usages))
    else:
        assert completion is not None
        both = withheld._replace(usages=[*withheld.usages, completion.get("usage")])
        first_choice = completions.one_for_each_choice(completion)[0]
        await caller.complete(chat, both.with_total_usage(first_choice), verdict, "fallback")
    return True
