"""Serves a call under `/gate`, where a reply goes out only if the gate answers.

Nothing is sent before the decision. Where the gate abstains, the caller gets the fallback model's reply if
the operator named one, and else a fixed text.

The *upstream* is the model's server. A `VerbatimError` holds a reply of its own that is no completion.
"""

import logging
import re

import orjson

from demur.errors import BusyError
from demur.server.gateway import completions, parsing
from demur.server.gateway.call import GatewayCall
from demur.server.gateway.caller import as_json
from demur.server.gateway.chat import Json
from demur.server.gateway.needs import body_for, needs_of
from demur.server.gateway.relay import relay
from demur.server.gateway.sampling import SampledReplies
from demur.server.gateway.upstream import Upstream, UpstreamError, VerbatimError, is_a_stream, passed_back
from demur.server.gateway.verdicts import ReplyVerdict

_log = logging.getLogger(__name__)
_DESCRIBING_KEYS = ("message", "type", "param", "code")
# A server that fails on what the model wrote replies 5xx, or else 400 with one of these: Groq's key for
# the output, and pydantic's name for a text that it could not parse, which vLLM passes on.
_SIGNS_OF_OUTPUT = (b"failed_generation", b"json_invalid")
# A server's own words end where it sets something off: by a colon, a quote, a bracket, a dash or a new line.
_PLAIN_WORDS = re.compile(r"(?: [\w\ .,!?%/*@。\uff0c] | (?<=\w)['\u2019-](?=\w) )*+", re.VERBOSE)
_CUT_NOTE = "[Demur left out the rest of this message, which may quote the model's unchecked output.]"


async def gate(call: GatewayCall) -> None:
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
    """Keep only what describes an upstream's error, since some servers add what the model wrote."""
    fields = await _fields_of(error)
    described = {
        name: value
        for name, value in fields.items()
        if isinstance(value, int | float | None) or (name in _DESCRIBING_KEYS and isinstance(value, str))
    }
    message = described.get("message")
    if not message:
        described["message"] = f"The upstream replied with the status {error.status}."
    elif isinstance(message, str) and _may_follow_generation(error):
        described["message"] = _up_to_any_quotation(message)
    error.content = orjson.dumps({"error": described})
    error.headers = as_json(error.headers)
    return error


async def _fields_of(error: VerbatimError) -> Json:
    """Return an error's fields, whether they are under `error` or at the top, or are only a message."""
    try:
        body = await parsing.parse(error.content)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        return {"message": None}
    fields = body.get("error", body)
    if not isinstance(fields, dict):
        return {"message": fields}
    return {"message": fields.get("detail")} | fields


def _may_follow_generation(error: VerbatimError) -> bool:
    """Say whether the model may have written something before the error. Other errors refuse the request."""
    return error.status >= 500 or any(sign in error.content for sign in _SIGNS_OF_OUTPUT)


def _up_to_any_quotation(message: str) -> str:
    """Return a message whole if it is all plain words, and else its first plain words and a note."""
    plain = _PLAIN_WORDS.match(message)
    assert plain is not None
    if not message[plain.end() :].strip():
        return message
    return f"{plain[0].rstrip()} {_CUT_NOTE}".lstrip()


async def _fall_back(
    call: GatewayCall, fallback: Upstream, verdict: ReplyVerdict, withheld: SampledReplies
) -> bool:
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
