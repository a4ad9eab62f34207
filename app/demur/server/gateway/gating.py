"""`/gate`: a reply goes out only if the gate answers. Nothing is sent before the decision."""

import logging

import orjson

from demur.errors import BusyError
from demur.server.gateway import completions, parsing
from demur.server.gateway.call import Call
from demur.server.gateway.caller import as_json
from demur.server.gateway.chat import Json
from demur.server.gateway.needs import body_for, needs_of
from demur.server.gateway.relay import relay
from demur.server.gateway.sampling import Replies
from demur.server.gateway.upstream import Upstream, UpstreamError, VerbatimError, is_a_stream, passed_back
from demur.server.gateway.verdicts import Verdict

_log = logging.getLogger(__name__)
_DESCRIBING = ("message", "type", "param", "code")


async def gate(call: Call) -> None:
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
    verdict = await call.decide(needs, [[each] for each in replies.each])

    if verdict.action == "answer":
        answer = completions.as_asked(replies.each[verdict.chosen], chat, needs.n_tops)
        await call.caller.complete(chat, replies.counted_in(answer), verdict, "upstream", replies.headers)
    elif servers.fallback is None or not await _fall_back(call, servers.fallback, verdict, replies):
        abstention = completions.abstention(chat, servers.settings.abstain_text)
        await call.caller.complete(chat, abstention | _counts(replies), verdict, None, replies.headers)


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


def _counts(replies: Replies) -> Json:
    """Give the usage with only numbers in it, and nothing else that the upstream wrote."""
    usage = completions.total_usage(replies.usages)
    return {} if usage is None else {"usage": usage}


async def _fall_back(call: Call, fallback: Upstream, verdict: Verdict, withheld: Replies) -> bool:
    """Send the fallback model's reply. Say whether there was one."""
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
        await caller.end_stream(relayed.ending(verdict.shown("fallback"), withheld.usages))
    else:
        assert completion is not None
        both = withheld._replace(usages=[*withheld.usages, completion.get("usage")])
        await caller.complete(
            chat, both.counted_in(completions.one_for_each_choice(completion)[0]), verdict, "fallback"
        )
    return True
