"""Servers' replies, in the shapes that their SDKs define and that llama.cpp and vLLM write."""

import json
import math
import random
from types import SimpleNamespace

import pytest

from demur import Engine, InvalidRequestError

ENGINE = Engine()


def measure(completions, **options):
    reply = ENGINE.score({"prompts": [{"completions": completions}], **options})
    return SimpleNamespace(**reply, **reply["metadata"])


def entries(tokens):
    return [{"token": text, "logprob": logprob, "bytes": list(text.encode())} for text, logprob in tokens]


def chat(content, tokens=(), reason="stop", calls=None, **choice):
    message = {"role": "assistant", "content": content, "tool_calls": calls}
    logprobs = {"content": entries(tokens)}
    return {"choices": [{"message": message, "logprobs": logprobs, "finish_reason": reason, **choice}]}


def legacy(text, tokens, reason="stop", **choice):
    logprobs = {"tokens": [text for text, _ in tokens], "token_logprobs": [logprob for _, logprob in tokens]}
    return {"choices": [{"text": text, "logprobs": logprobs, "finish_reason": reason, **choice}]}


def chunk(delta, reason=None, index=0, **choice):
    choices = [{"index": index, "delta": delta, "finish_reason": reason, **choice}]
    return {"id": "c", "object": "chat.completion.chunk", "choices": choices}


def call(name, arguments):
    return {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}


USAGE = {"id": "c", "object": "chat.completion.chunk", "choices": [], "usage": {"completion_tokens": 2}}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (chat("Oslo", reason="length"), "length"),
        (chat("Oslo", reason="abort"), "abort"),
        (chat("Oslo", reason="repetition"), "repetition"),
        (chat("Oslo", reason="new_reason"), "new_reason"),
        (chat("Oslo", reason="tool_calls"), "missing tool call"),
        (chat(None, calls=[call("f", '{"a": ')]), "not JSON"),
        (chat(None, calls=[call("f", '{"a": 1, "a": 2}')]), "not JSON"),
        (chat([{"type": "refusal", "refusal": "No."}]), "refusal"),
        (chat("Oslo", reason="length")["choices"], "length"),
        ({"response": "Oslo", "done": True, "done_reason": "length"}, "length"),
        ({"response": "Oslo", "done": False}, "no end"),
        ({"content": "Oslo", "stop": True, "stop_type": "limit"}, "limit"),
        ({"content": "Oslo", "stop": True, "stopped_limit": True}, "limit"),
        ({"generated_text": "Oslo", "details": {"finish_reason": "length"}}, "length"),
        ([chunk({"content": "Oslo"}), USAGE], "no end"),
        ([legacy("Os", [], None), legacy("lo", [], None)], "no end"),
        ([{"content": "Oslo", "stop": False}], "no end"),
        ([[]], "no end"),
        ([chunk({"content": "Oslo"}), {"error": {"message": "overloaded"}}], "error"),
        ([chunk({"refusal": "No"}), chunk({}, "stop")], "refusal"),
        ([chunk({"content": "Oslo"}, "stop"), chunk({}, "content_filter")], "content_filter"),
    ],
)
def test_an_unfinished_generation_is_one_failed_sample(reply, reason):
    scored = measure(reply)
    assert (scored.prediction, scored.n_samples) == ([None], 1)
    assert reason in scored.warnings[0]


def test_allow_truncated_is_kept_and_keeps_only_the_length_limit(api):
    prompts = [{"completions": [chat("B", reason="length")] * 3 + [chat("B", reason="abort")]}]
    api.calibrate({"prompts": prompts * 30, "allow_truncated": True}, labels=["B"] * 30)
    assert api.score(prompts=prompts, calibration="gate")["uncertainty"] == [0.25]
    api.score(409, prompts=prompts, calibration="gate", allow_truncated=False)


@pytest.mark.parametrize(
    "reply",
    [
        [{"type": "text", "text": "Oslo"}],
        {"content": "Oslo", "response_metadata": {"finish_reason": "length"}},
        [chunk({"content": "Os"}), chunk({"content": "Rome"}, "stop") | {"id": "another"}],
        chat(None, calls=[{"name": "f", "args": {"a": 1}}]),
        chat([{"type": "tool_use", "name": "f"}]),
        chat(5),
        [[[chat("Oslo")]]],
    ],
)
def test_a_reply_that_would_be_read_in_part_is_refused(reply):
    with pytest.raises(InvalidRequestError, match="completions"):
        measure(reply)


@pytest.mark.parametrize("options", [{}, {"extract": "last_number"}, {"equivalence": "exact"}])
def test_tool_calls_are_the_answer(options):
    same = [
        chat("One moment.", calls=[call("refund", '{"usd": 10, "to": "Al"}')], reason="tool_calls"),
        {"message": {"content": "", "tool_calls": [call("refund", {"to": "Al", "usd": 10.0})]}, "done": True},
        {
            "role": "assistant",
            "content": None,
            "function_call": call("refund", '{"to":"Al","usd":1e1}')["function"],
        },
    ]
    spelt = '[{"name": "refund", "arguments": {"to": "Al", "usd": 10}}]'
    others = [
        chat("One moment.", calls=[call(name, arguments)])
        for name, arguments in [
            ("refund", '{"usd": 1000, "to": "Al"}'),
            ("refund", '{"usd": "10", "to": "Al"}'),
            ("refund", '{"usd": 10, "to": "AL"}'),
            ("charge", '{"usd": 10, "to": "Al"}'),
        ]
    ]
    scored = measure([*same, *others, chat(spelt)], **options)
    assert scored.prediction == [spelt]
    assert [len(each["members"]) for each in scored.details["prompts"][0]["clusters"]] == [3, 1, 1, 1, 1, 1]
    assert scored.scores["lexical_spread"] == [5 / 8]


def test_labels_judge_tool_calls_as_json(api):
    made, other = {"name": "refund", "arguments": {"usd": 10}}, {"name": "notify"}
    right = [
        made,
        [made],
        json.dumps(made),
        call("refund", '{"usd": 10.0}'),
        [[other], [made]],
        ["No.", made],
    ]
    wrong = [other, [made, other], "refund", 10, {"name": "refund", "arguments": {"usd": True}}, "Sure."]
    prompts = [{"completions": [chat("Sure.", calls=[call("refund", '{"usd": 10}')])] * 2}] * 12
    inputs = {"prompts": prompts, "extract": "last_number"}
    assert (
        api.calibrate(inputs, labels=right + wrong, guarantee="empirical", alpha=0.9)["observed_error"] == 0.5
    )
    assert api.calibrate(inputs, 422, labels=[{"usd": 10}] * 12)["errors"][0]["pointer"] == "/labels/0"


OSLO = [(" Os", -0.25), ("lo", -0.5)]
PROMPT = [("Capital", None), ("?", -3.0)]


def llama_cpp(text, *tokens):
    """Each token is the text that was sent for it, and the bytes that it really has."""
    listed = [
        entries([(sent, -0.25)])[0] | {"id": 7, "top_logprobs": [{"id": 7, "bytes": list(real)}]}
        for sent, real in tokens
    ]
    return {"content": text, "completion_probabilities": listed}


@pytest.mark.parametrize(
    ("reply", "text", "nll"),
    [
        (chat(" Oslo", [*OSLO, ("", -1)]), "Oslo", 0.75),
        (chat(" Oslo", [*OSLO, ("\n", -1), ("<|im_end|>", -1)]), "Oslo", 0.75),
        (chat(" Oslo</s>", [*OSLO, ("</s>", -1)]), "Oslo", 0.75),
        (legacy(" Oslo", [*OSLO, ("\n", -1), ("Q", -1), (":", -1)], stop_reason="\nQ:"), "Oslo", 0.75),
        (legacy(" Oslo\nQ:", [*OSLO, ("\nQ", -1), (": ", -1)], stop_reason="\nQ:"), "Oslo\nQ:", 0.75),
        (legacy(" Oslo", [*OSLO, ("Question", -1)], stop_reason=4321), "Oslo", 0.75),
        (legacy(" Oslo", [("▁Os", -0.25), ("lo", -0.5), ("Ċ", -1)], matched_stop="\n"), "Oslo", 0.75),
        (legacy("挪", [("bytes:\\xe6\\x8c", -0.25), ("bytes:\\xaa", -0.5)]), "挪", 0.75),
        (legacy("挪", [("", -0.25), ("挪", -0.5), ("", -1)]), "挪", 0.75),
        (legacy("Capital? Oslo", PROMPT + OSLO) | {"usage": {"prompt_tokens": 2}}, "Oslo", 0.75),
        (legacy("Capital? Oslo", PROMPT + OSLO), "Capital? Oslo", None),
        (
            legacy("Capital? Oslo", PROMPT + OSLO) | {"usage": {"prompt_tokens": 3, "completion_tokens": 2}},
            "Capital? Oslo",
            None,
        ),
        (legacy(" Oslo.", [*OSLO, (".\n", -1)], stop_reason="\n"), "Oslo.", None),
        (chat(" Oslo", [*OSLO, (" it is.</think>", -1), *OSLO]), "Oslo", None),
        (llama_cpp("Oslo", ("", b"Os"), ("Oslo", b"lo")), "Oslo", 0.5),
        (llama_cpp("Oslo", ("Oslo", b"lo")), "Oslo", None),
        (llama_cpp("Os", ("Os", b"Oslo")), "Os", None),
        (llama_cpp("威", ("威", b"\x81")), "威", None),
    ],
)
def test_a_logprob_covers_the_answers_own_tokens(reply, text, nll):
    scored = measure(reply)
    assert scored.prediction == [text]
    assert scored.scores["answer_nll"][0] == pytest.approx(nll)
    assert bool(scored.warnings) == (scored.scores["value_nll"] == [None])


def interleaved(rng, streams):
    waiting = [list(stream) for stream in streams]
    while waiting := [stream for stream in waiting if stream]:
        yield rng.choice(waiting).pop(0)


def as_openai_chat(rng, generations):
    choices, streams = [], []
    for index, (tokens, reason, arguments) in enumerate(generations):
        calls = [call("f", each) for each in arguments]
        text = "".join(text for text, _ in tokens)
        choices += chat(text, [*tokens, ("", -0.7)], reason, calls, index=index)["choices"]
        stream = [chunk({"role": "assistant"}, index=index)]
        stream += [
            chunk({"content": t}, None, index, logprobs={"content": entries([(t, p)])}) for t, p in tokens
        ]
        for number, each in enumerate(arguments):
            deltas = [call("f", ""), *({"function": {"arguments": character}} for character in each)]
            stream += [chunk({"tool_calls": [{"index": number, **delta}]}, index=index) for delta in deltas]
        streams.append([*stream, chunk({}, reason, index)])
    return {"choices": choices}, [*interleaved(rng, streams), USAGE]


def as_vllm_legacy(rng, generations):
    choices, streams = [], []
    for index, (tokens, reason, _) in enumerate(generations):
        stop = [("\n", -0.3), ("Q:", -0.1)] if reason == "stop" else []
        ending = {"index": index, "stop_reason": "\nQ:" if stop else None}
        choices += legacy("".join(text for text, _ in tokens), tokens + stop, reason, **ending)["choices"]
        stream = [legacy(token[0], [token], None, index=index) for token in tokens]
        streams.append([*stream, legacy("", stop, reason, **ending)])
    return {"choices": choices}, [*interleaved(rng, streams), {"choices": [], "usage": {"prompt_tokens": 1}}]


def as_ollama(rng, generations):
    def reply(tokens, arguments=(), **ending):
        calls = [call("f", json.loads(each)) for each in arguments]
        message = {"content": "".join(text for text, _ in tokens), "tool_calls": calls}
        return {"message": message, "logprobs": entries(tokens), "done": bool(ending), **ending}

    return [reply(tokens, arguments, done_reason=reason) for tokens, reason, arguments in generations], [
        [*(reply([token]) for token in tokens), reply([], arguments), reply([], done_reason=reason)]
        for tokens, reason, arguments in generations
    ]


def as_llama_cpp(rng, generations):
    def reply(index, tokens, reason=None):
        ending = {"stop_type": {"stop": "eos", "length": "limit"}[reason]} if reason else {}
        text, listed = "".join(text for text, _ in tokens), entries(tokens)
        return {
            "index": index,
            "content": text,
            "completion_probabilities": listed,
            "stop": bool(reason),
            **ending,
        }

    ended = [([*tokens, ("", -0.7)], reason) for tokens, reason, _ in generations]
    streams = [
        [*(reply(n, [t]) for t in tokens), reply(n, [], reason)] for n, (tokens, reason) in enumerate(ended)
    ]
    return [reply(n, *each) for n, each in enumerate(ended)], list(interleaved(rng, streams))


@pytest.mark.parametrize("write", [as_openai_chat, as_vllm_legacy, as_ollama, as_llama_cpp])
def test_a_reply_scores_the_same_whole_and_streamed(write):
    rng, logprobs, measured = random.Random(0), {"Os": -1.5, "lo": -2.0, " 北京": -2.5, ".": -3.0}, 0
    for _ in range(100):
        generations = [
            (
                rng.choices(list(logprobs.items()), k=rng.randint(1, 3)),
                rng.choice(["stop", "stop", "stop", "length"]),
                rng.choice([[]] * 8 + [['{"a": 1}'], ['{"a": 1}', '{"b": [2]}']]),
            )
            for _ in range(rng.randint(2, 5))
        ]
        options = {"allow_truncated": rng.random() < 0.5}
        whole, streamed = (measure(form, **options) for form in write(rng, generations))
        assert (whole.prediction, whole.details) == (streamed.prediction, streamed.details)
        assert whole.warnings == streamed.warnings
        assert whole.scores.keys() == streamed.scores.keys()
        for name, values in whole.scores.items():
            assert values == pytest.approx(streamed.scores[name])
        if nll := whole.scores["answer_nll"][0]:
            first = next(each for each in whole.details["prompts"][0]["clusters"] if each["text"])["members"][
                0
            ]
            assert nll == pytest.approx(-sum(logprob for _, logprob in generations[first][0]))
            measured += 1
    assert measured > 30


def test_streams_one_after_another_are_several_replies():
    ollama = [{"response": "Ro", "done": False}, {"response": "me", "done": True}]
    openai = [
        chunk({"content": "Ro"}),
        chunk({"content": "me"}, "stop"),
        chunk({"content": ""}),
        USAGE,
        "[DONE]",
    ]
    tgi = [
        {"token": {"text": "Ro", "logprob": -1}, "generated_text": None},
        {
            "token": {"text": "me", "logprob": -1},
            "generated_text": "Rome",
            "details": {"finish_reason": "eos_token"},
        },
    ]
    for stream in (ollama, openai, tgi):
        for completions in (stream * 2, [stream] * 2):
            clusters = measure(completions).details["prompts"][0]["clusters"]
            assert clusters == [{"text": "Rome", "share": 1, "members": [0, 1]}]


def response(*output, status="completed", **fields):
    return {"object": "response", "status": status, "error": None, "output": list(output), **fields}


def said(text, **fields):
    return {
        "type": "message",
        "status": "completed",
        "content": [{"type": "output_text", "text": text}],
        **fields,
    }


def message(*blocks, reason="end_turn"):
    return {"type": "message", "content": list(blocks), "stop_reason": reason}


def gemini(*parts, reason="STOP", **fields):
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": reason, **fields}]}


def batch_line(body, status=200):
    return {"custom_id": "1", "error": None, "response": {"status_code": status, "body": body}}


TEXT = {"type": "text", "text": "Oslo"}
CREATED = {"type": "response.created", "response": response(status="in_progress")}
STARTED = {"type": "message_start", "message": message(TEXT, reason=None)}
REFUND = '[{"name": "refund", "arguments": {"usd": 10}}]'


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (response({"type": "web_search_call"}, said("Looking.", phase="commentary"), said("Oslo")), "Oslo"),
        (
            response(said("Sure."), {"type": "function_call", "name": "refund", "arguments": '{"usd":10}'}),
            REFUND,
        ),
        (response(said("Let me look."), {"type": "web_search_call"}, said("Oslo")), "Oslo"),
        (message(TEXT | {"text": "Let me look."}, {"type": "web_search_tool_result"}, TEXT), "Oslo"),
        (gemini({"text": "Let me see."}, {"codeExecutionResult": {"output": "1"}}, {"text": "Oslo"}), "Oslo"),
        (batch_line(response(said("Oslo"))), "Oslo"),
        (batch_line(chat("Oslo")), "Oslo"),
        ({"custom_id": "1", "result": {"type": "succeeded", "message": message(TEXT)}}, "Oslo"),
        ({"key": "1", "response": gemini({"text": "Oslo"})}, "Oslo"),
        (message({"type": "redacted_thinking", "data": "x"}, TEXT, reason="stop_sequence"), "Oslo"),
        (
            [{"type": "ping"}, STARTED, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}],
            "Oslo",
        ),
        (gemini({"text": "Rome?", "thought": True}, {"text": "Os"}, {"text": "lo"}), "Oslo"),
        (gemini({"text": "Sure."}, {"functionCall": {"name": "refund", "args": {"usd": 10.0}}}), REFUND),
        ([gemini({"text": "Os"}, reason=None), gemini({"text": "lo"}), {"usageMetadata": {}}], "Oslo"),
    ],
)
def test_the_answer_in_each_makers_reply(reply, answer):
    several = reply * 2 if isinstance(reply, list) else [reply] * 2
    for completions in (several, [reply] * 2):
        scored = measure(completions)
        assert scored.details["prompts"][0]["clusters"] == [{"text": answer, "share": 1, "members": [0, 1]}]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (
            response(said("Os"), status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
            "limit",
        ),
        (
            response(said("Os"), status="incomplete", incomplete_details={"reason": "content_filter"}),
            "filter",
        ),
        (response(status="queued"), "queued"),
        (response(said("Os", status="incomplete")), "incomplete"),
        (response({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}), "refusal"),
        (response(said("Clicking."), {"type": "computer_call", "call_id": "1"}), "computer_call"),
        (response(said("Here."), {"type": "image_generation_call"}), "image_generation_call"),
        ([CREATED, {"type": "response.output_text.delta", "delta": "Oslo"}], "no end"),
        (
            [CREATED, {"type": "error"}, {"type": "response.failed", "response": response(status="failed")}],
            "error",
        ),
        (batch_line({"detail": "busy"}, 429), "error"),
        ({"custom_id": "1", "response": None, "error": {"code": "batch_expired"}}, "error"),
        ({"custom_id": "1", "result": {"type": "expired"}}, "error"),
        (message(TEXT, reason="max_tokens"), "limit"),
        (message(TEXT, reason=None), "no end"),
        (message(TEXT, {"type": "fallback"}, TEXT), "fallback"),
        (message(TEXT, reason="tool_use"), "missing tool call"),
        ([STARTED], "no end"),
        ([STARTED, {"type": "error", "error": {"type": "overloaded_error"}}], "error"),
        (gemini({"text": "Os"}, reason="MAX_TOKENS"), "limit"),
        (gemini(reason="SAFETY"), "safety"),
        (gemini({"text": "Os"}, reason=None), "no end"),
        (gemini({"text": "Here."}, {"inlineData": {"data": "x"}}), "inlineData"),
        (gemini({"functionCall": {"name": "f", "willContinue": True}}), "partialArgs"),
        ({"promptFeedback": {"blockReason": "SAFETY"}}, "blocked"),
    ],
)
def test_each_makers_unfinished_reply_is_one_failed_sample(reply, reason):
    scored = measure(reply)
    assert (scored.prediction, scored.n_samples) == ([None], 1)
    assert reason in scored.warnings[0]


@pytest.mark.parametrize(("broken", "whole"), [(CREATED, response(said("Oslo"))), (STARTED, message(TEXT))])
def test_a_broken_stream_is_not_joined_to_the_next(broken, whole):
    assert measure([broken, broken, whole]).scores["confidence"] == [pytest.approx(1 / 3)]


HALF, QUARTER = math.log(0.5), math.log(0.25)


def geminis_logprobs(chosen, top, logprob):
    tokens = [{"token": "Oslo", logprob: HALF}, {"token": "Rome", logprob: QUARTER}]
    return {chosen: tokens[:1], top: [{"candidates": tokens}]}


@pytest.mark.parametrize(
    "reply",
    [
        gemini(
            {"text": "Oslo"},
            logprobsResult=geminis_logprobs("chosenCandidates", "topCandidates", "logProbability"),
        ),
        {
            "prompt_feedback": None,
            "candidates": [
                {
                    "content": {"parts": [{"text": "Oslo", "thought": None, "function_call": None}]},
                    "finish_reason": "STOP",
                    "index": None,
                    "logprobs_result": geminis_logprobs(
                        "chosen_candidates", "top_candidates", "log_probability"
                    ),
                }
            ],
        },
        {
            "text": "Oslo",
            "finish_reason": "stop",
            "logprobs": {
                "tokens": ["Oslo"],
                "token_logprobs": [HALF],
                "top_logprobs": [{"Oslo": HALF, "Rome": QUARTER}],
            },
        },
        {
            "generated_text": "Oslo",
            "details": {
                "tokens": [{"text": "Oslo", "logprob": HALF}],
                "top_tokens": [[{"text": "Oslo", "logprob": HALF}, {"text": "Rome", "logprob": QUARTER}]],
            },
        },
        {"text": "Oslo", "token_logprobs": [HALF], "top_logprobs": [{"Oslo": HALF, "Rome": QUARTER}]},
    ],
)
def test_each_servers_top_tokens(reply):
    body = {"prompts": [{"answer": reply}]}
    scores = ENGINE.score(body)["scores"]
    assert (scores["mean_nll"], scores["mean_top_entropy"]) == ([pytest.approx(-HALF)], [1.5])
    assert ENGINE.score(body | {"choices": ["Rome", "Oslo"]})["probs"][0] == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize(
    "ending",
    [
        {"done_reason": "length"},
        {"stop_reason": "max_tokens"},
        {"finish_reason": "stop", "stop_reason": "max_tokens"},
        {"finishReason": "MAX_TOKENS"},
        {"stopReason": "max_tokens"},
        {"stop_type": "limit"},
        {"stopped_limit": True},
        {"meta_info": {"finish_reason": {"type": "length"}}},
        {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
    ],
)
def test_the_length_limit_counts_under_any_servers_key(ending):
    for answer in ({"text": "5"}, {"response": "5"}, {"generated_text": "5"}):
        body = {"prompts": [{"answer": answer | ending}]}
        assert ENGINE.score(body)["prediction"] == [None]
        assert ENGINE.score(body | {"allow_truncated": True})["prediction"] == ["5"]


@pytest.mark.parametrize(
    ("ending", "prediction"),
    [
        ({"stop_reason": "refusal"}, None),
        ({"done": False}, None),
        ({"finish_reason": "length", "error": "timed out"}, None),
        ({"stop_reason": "end_turn", "status": 200, "error": None}, "5"),
        ({"finish_reason": "stop", "stop_reason": "###"}, "5"),
    ],
)
def test_a_plain_samples_other_endings(ending, prediction):
    body = {"prompts": [{"samples": [{"text": "5"} | ending]}], "allow_truncated": True}
    assert ENGINE.score(body)["prediction"] == [prediction]


def counted_stream(*texts):
    chunks = [{"content": text, "stop": False, "tokens_predicted": n} for n, text in enumerate(texts, 1)]
    return [*chunks, {"content": "", "stop": True, "stop_type": "eos", "tokens_predicted": len(texts)}]


@pytest.mark.parametrize("n_received", [1, 2, 3])
def test_a_dropped_stream_is_not_joined_to_its_retry(n_received):
    retry = counted_stream("1", "2", "3")
    dropped = retry[:n_received]
    with pytest.raises(InvalidRequestError, match="a list for each stream"):
        measure(dropped + retry)
    whole = retry[-1] | {"content": "123", "generation_settings": {"stream": False}}
    for completions in ([dropped, retry], [*dropped, whole]):
        reply = measure(completions)
        assert (reply.prediction, reply.scores["confidence"]) == (["123"], [0.5])
    assert measure(retry + retry).scores["confidence"] == [1]


def test_ollamas_count_shows_a_dropped_stream():
    chunks = [{"response": text, "done": False} for text in "12"]
    last = {"response": "", "done": True, "done_reason": "stop", "eval_count": 3}
    assert measure([*chunks, last]).prediction == ["12"]
    with pytest.raises(InvalidRequestError, match="a list for each stream"):
        measure([*chunks, *chunks, last])


def test_units_beside_boxes_tell_answers_apart():
    samples = [r"\boxed{5} km", r"$\boxed{5}$ kilometres", r"\boxed{5} \text{ m}", r"-\boxed{5} km"]
    reply = ENGINE.score({"prompts": [{"samples": samples}], "extract": "boxed"})
    assert reply["scores"]["confidence"] == [0.5]


@pytest.mark.parametrize(("used", "prediction"), [(4, "Oslo"), (5, None)])
def test_a_response_that_used_all_its_tokens_is_cut_off_whatever_its_status(used, prediction):
    reply = response(said("Oslo"), max_output_tokens=5, usage={"output_tokens": used})
    assert measure([reply] * 2).prediction == [prediction]
