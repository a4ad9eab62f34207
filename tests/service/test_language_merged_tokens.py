"""llama.cpp lists a character of several tokens as one entry, which has only the last token's log-prob."""

import pytest

from demur import Engine
from demur.server.gateway.completions import one_for_each_choice

ENGINE = Engine()
RIVAL = {"id": 9, "token": "x", "bytes": [120], "logprob": -0.1}


def entry(text, logprob=-0.5, real=None):
    """Write a token. `real` is its own bytes, where it is among its top tokens."""
    listed = {"id": 1, "token": text, "bytes": list(text.encode()), "logprob": logprob}
    top = RIVAL if real is None else listed | {"bytes": list(real)}
    return listed | {"top_logprobs": [top]}


def record(mood, city=None):
    return [entry('{"mood": "'), mood, entry('", "city": "'), city or entry("Oslo", -1), entry('"}')]


def text_of(entries):
    return "".join(each["token"] for each in entries)


def whole(entries, n_hidden):
    listed = [*entries, entry("")]
    message = {"content": text_of(entries)}
    choice = {"message": message, "logprobs": {"content": listed}, "finish_reason": "stop"}
    return {"choices": [choice], "usage": {"completion_tokens": len(listed) + n_hidden}}


def streamed(entries, n_hidden):
    """A stream does not list the end token, and has no `usage` unless that is asked for."""
    choices = [{"delta": {"content": each["token"]}, "logprobs": {"content": [each]}} for each in entries]
    last = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    counts = {"timings": {"predicted_n": len(entries) + 1 + n_hidden}}
    return [*({"choices": [choice]} for choice in choices), last | counts]


def own_route(entries, n_hidden):
    listed = [*entries, entry("")]
    reply = {"content": text_of(entries), "stop_type": "eos", "completion_probabilities": listed}
    return reply | {"tokens_predicted": len(listed) + n_hidden}


def langchain(entries, n_hidden):
    listed = [*entries, entry("")]
    metadata = {"finish_reason": "stop", "logprobs": {"content": listed}}
    message = {"type": "ai", "content": text_of(entries), "response_metadata": metadata}
    return message | {"usage_metadata": {"output_tokens": len(listed) + n_hidden}}


def value_nll(answer, pointer="/mood", **options):
    scored = ENGINE.score({"prompts": [{"answer": answer}], "pointer": pointer, **options})
    (value,) = scored["scores"]["value_nll"]
    assert bool(scored["metadata"]["warnings"]) == (value is None)
    return value


every_form = pytest.mark.parametrize("write", [whole, streamed, own_route, langchain])


@every_form
@pytest.mark.parametrize(("character", "n_hidden"), [("🦊", 2), ("ø", 1)])
def test_a_merged_character_voids_only_the_value_that_holds_it(write, character, n_hidden):
    reply = write(record(entry(character, -2)), n_hidden)
    assert value_nll(reply) is None
    assert value_nll(reply, "/city") == 1


@every_form
def test_a_character_of_one_token_is_scored(write):
    assert value_nll(write(record(entry("ø", -2)), n_hidden=0)) == 2
    shown_whole = entry("ø", -2, real="ø".encode())
    assert value_nll(write(record(shown_whole), n_hidden=5)) == 2


@every_form
def test_a_character_that_is_known_to_be_merged_accounts_for_one_token(write):
    entries = record(entry("ø", -2), city=entry("東", real=b"\xb1"))
    assert value_nll(write(entries, n_hidden=1)) == 2
    assert value_nll(write(entries, n_hidden=2)) is None


def test_a_reply_at_its_length_limit_has_no_end_token_to_leave_out():
    reply = streamed(record(entry("ø", -2)), n_hidden=0)
    reply[-1]["choices"][0]["finish_reason"] = "length"
    assert value_nll(reply, allow_truncated=True) is None


def test_a_character_stays_in_doubt_without_a_count_of_its_own():
    reply = whole(record(entry("ø", -2)), n_hidden=0)
    assert value_nll(reply["choices"][0]) is None
    first, second = one_for_each_choice(reply | {"choices": reply["choices"] * 2})
    assert (value_nll(first), value_nll(second)) == (2, None)


def test_other_servers_count_tokens_that_they_never_list():
    entries = [
        {name: each[name] for name in ("token", "bytes", "logprob")} for each in record(entry("🦊", -2))
    ]
    assert value_nll(whole(entries, n_hidden=300)) == 2


def test_mean_nll_keeps_to_the_tokens_as_listed():
    scored = ENGINE.score({"prompts": [{"answer": whole([entry("a", -1), entry("🦊", -2)], n_hidden=2)}]})
    assert (scored["scores"]["mean_nll"], scored["scores"]["value_nll"]) == ([1.5], [None])
