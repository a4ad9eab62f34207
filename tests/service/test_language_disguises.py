"""Replies that look finished, certain or plain, and are not."""

import json
import math
from pathlib import Path

import pytest

from demur import Engine, InvalidRequestError
from demur.reading.formats.completions.replies import read_completions
from demur.reading.formats.completions.samples import read_answer
from demur.scoring.kinds.language.samples import SamplesRequest
from demur.scoring.kinds.table import parse_request
from demur.scoring.runtime import Runtime

ENGINE = Engine()
# Dumped by langchain-core 1.9 and langchain-openai 1.8, from a mock server that names the model m-1.
LANGCHAIN = json.loads(Path(__file__).with_name("langchain_objects.json").read_text())


def score(*prompts, **options):
    return ENGINE.score({"prompts": list(prompts), **options})


def warnings_of(scored):
    return " ".join(scored["metadata"]["warnings"])


def token(text, logprob, *top):
    return {"token": text, "logprob": logprob, "top_logprobs": [{"token": t, "logprob": p} for t, p in top]}


def chat(*tokens, **choice):
    tokens = tokens or [token("Oslo", -0.1)]
    message = {"content": "".join(each["token"] for each in tokens)}
    fields = {"message": message, "finish_reason": "stop", "logprobs": {"content": list(tokens)}}
    return {"model": "m-1", "choices": [fields | choice]}


def chunk(text=None, model="m-1", **choice):
    choices = [{"delta": {"content": text}, "finish_reason": None} | choice]
    return {"object": "chat.completion.chunk", "model": model, "choices": choices}


def calling(name, **arguments):
    return {"text": None, "tool_calls": [{"function": {"name": name, "arguments": json.dumps(arguments)}}]}


def verdicts(answers, labels, **options):
    request = parse_request({"prompts": [{"answer": answer} for answer in answers], **options})
    return request.judge(request.measure(Runtime()), labels, None, Runtime()).correct.tolist()


MESSAGE = {
    "type": "message",
    "model": "m-1",
    "content": [{"type": "text", "text": "Oslo"}],
    "stop_reason": "end_turn",
}
OUTPUT = [{"type": "message", "content": [{"type": "output_text", "text": "Oslo"}]}]
RESPONSE = {"object": "response", "model": "m-1", "status": "completed", "output": OUTPUT}
GEMINI = {
    "modelVersion": "m-1",
    "candidates": [{"content": {"parts": [{"text": "Oslo"}]}, "finishReason": "STOP"}],
}
OSLO_FROM_M1 = {
    "chat": chat(),
    "legacy": {"model": "m-1", "choices": [{"text": "Oslo", "finish_reason": "stop"}]},
    "azure's stream": [
        chunk(model="") | {"choices": []},
        chunk("Oslo"),
        chunk(model="", finish_reason="stop"),
    ],
    "batch": {"custom_id": "1", "response": {"status_code": 200, "body": chat()}},
    "responses": RESPONSE,
    "responses' stream": [{"type": "response.created"}, {"type": "response.completed", "response": RESPONSE}],
    "anthropic": MESSAGE,
    "anthropic's batch": {"custom_id": "1", "result": {"type": "succeeded", "message": MESSAGE}},
    "anthropic's stream": [
        {"type": "message_start", "message": MESSAGE | {"stop_reason": None}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ],
    "gemini": GEMINI,
    "gemini's batch": {"key": "1", "response": GEMINI},
    "ollama": {"model": "m-1", "response": "Oslo", "done": True},
    "llama.cpp": {"model": "m-1", "content": "Oslo", "stop": True, "stop_type": "eos"},
    "langchain": LANGCHAIN["text"]["AIMessage"],
}


@pytest.mark.parametrize("stored", [lambda reply: reply, json.dumps], ids=["as it came", "stored as text"])
@pytest.mark.parametrize("server", OSLO_FROM_M1)
def test_a_reply_gives_its_text_and_its_model(server, stored):
    generation = read_answer(stored(OSLO_FROM_M1[server]))
    assert (generation.text, generation.failure, generation.model) == ("Oslo", None, "m-1")


def test_each_reply_keeps_its_own_model_even_if_it_failed():
    replies = [chat(finish_reason="length"), chat() | {"model": ""}, chunk("a", "m-2"), chunk(model=None)]
    assert [each.if_finished(False).model for each in read_completions(replies)] == ["m-1", None, "m-2"]


def ending_natively(reason):
    native = {"native_finish_reason": reason}
    nested = {"provider_specific_fields": native}
    return [
        chat(**native),
        chat(**nested),
        [chunk("Oslo"), chunk(finish_reason="stop", **native)],
        [chunk("Oslo"), chunk(finish_reason="stop", delta=nested)],
        [chunk("Oslo"), chunk(finish_reason="stop"), chunk(**native)],
        {"text": "Oslo", "finish_reason": "stop"} | native,
    ]


@pytest.mark.parametrize(
    ("reasons", "by_default", "if_allowed"),
    [
        ([None, "STOP", "end_turn", "COMPLETE", "completed", "eos", "FINISH_REASON_STOP"], "Oslo", "Oslo"),
        (["MAX_TOKENS", "maxTokens", "max_output_tokens", "model_length", "REASON_MAX_LEN"], None, "Oslo"),
        (
            ["refusal", "SAFETY", "MALFORMED_FUNCTION_CALL", "network_error", "ERROR", "pause_turn"],
            None,
            None,
        ),
    ],
)
def test_the_providers_own_ending_counts(reasons, by_default, if_allowed):
    prompts = [{"answer": reply} for reason in reasons for reply in ending_natively(reason)]
    assert set(score(*prompts)["prediction"]) == {by_default}
    assert set(score(*prompts, allow_truncated=True)["prediction"]) == {if_allowed}


def test_a_whole_completion_with_a_null_ending_has_not_finished():
    scored = score({"answer": chat(finish_reason=None)}, allow_truncated=True)
    assert scored["prediction"] == [None]
    assert "null finish_reason" in warnings_of(scored)


@pytest.mark.parametrize("floor", [-9999, -3.4028234663852886e38, -100, -50, None])
def test_certain_tokens_with_rivals_at_the_floor_are_placeholders(floor):
    reply = chat(token("A", 0.0, ("A", 0.0), ("B", floor), ("C", floor)))
    for options in ({}, {"choices": ["A", "B"]}):
        scored = score({"answer": reply}, **options)
        assert scored["uncertainty"] == [None]
        assert "placeholders" in warnings_of(scored)


def test_placeholders_are_seen_in_a_sample_too():
    sample = {"text": "A", "token_logprobs": [0], "top_logprobs": [{"A": 0, "B": -9999}]}
    assert score({"answer": sample})["uncertainty"] == [None]


@pytest.mark.parametrize(
    "tokens",
    [
        [token("A", 0.0, ("A", 0.0), ("B", -18.75), ("C", -18.75))],
        [token("A", 0.0, ("A", 0.0), ("B", -52.0), ("C", -9999))],
        [token("A", 0.0, ("A", 0.0), ("B", -9999)), token("h", 0.0, ("h", 0.0), ("a", -20))],
        [token("A", 0.0), token("h", 0.0)],
    ],
)
def test_a_truly_certain_reply_is_scored(tokens):
    assert score({"answer": chat(*tokens)})["uncertainty"] == [0]


def test_the_zeros_of_drafted_tokens_are_no_logprobs():
    real = token("A", -0.1, ("A", -0.1), ("B", -3))
    drafted = chat(real, token(".", 0.0))
    told_by_timings = chat(token("A", -0.1), token(".", 0.0)) | {"timings": {"draft_n": 1}}
    native = {"content": "A.", "stop": True, "completion_probabilities": [real, token(".", 0.0)]}
    assert (
        score(*({"answer": each} for each in (drafted, told_by_timings, native)))["uncertainty"] == [None] * 3
    )
    assert score({"answer": drafted}, choices=["A", "B"])["prediction"] == ["A"]


A, B, C = (("A", math.log(0.2)), ("B", math.log(0.6)), ("C", math.log(0.1)))


@pytest.mark.parametrize("calibrated", [(B, A, C), (B, B, A, C), (A, C)])
def test_the_sampled_choice_counts_once_and_a_gate_takes_it(calibrated):
    engine = Engine()
    inputs = {"prompts": [{"completions": chat(token(*B, *calibrated))}] * 30, "choices": ["A", "B"]}
    engine.calibrate({"name": "gate", "inputs": inputs, "labels": ["B"] * 30})

    def decide(sampled, *top):
        return engine.score(
            {"prompts": [{"completions": chat(token(*sampled, *top))}], "calibration": "gate"}
        )

    outside = ("D", math.log(0.01))
    for sampled, *top in [
        (B, B, A, C),
        (B, B, B, A, C),
        (B, A, C),
        (outside, B, A, C),
        (outside, B, A, C, outside),
    ]:
        scored = decide(sampled, *top)
        assert scored["probs"] == [pytest.approx([0.25, 0.75])]
        assert scored["decisions"][0]["reason"] is None
    assert decide(B)["decisions"][0]["reason"] == "unscorable"


@pytest.mark.parametrize(("held", "prediction"), [(0.49, None), (0.5, "A")])
def test_the_options_must_hold_half_of_the_probability(held, prediction):
    top = ("A", math.log(held))
    assert score({"answer": chat(token(*top, top))}, choices=["A", "B"])["prediction"] == [prediction]


def test_a_stored_reply_is_read_wherever_text_may_stand():
    stored = json.dumps(chat(token("Oslo", -0.1, ("Oslo", -0.1), ("Rome", -3))), indent=1)
    prompts = [
        {"samples": [stored]},
        {"samples": [{"text": stored}]},
        {"completions": stored},
        {"completions": [stored]},
    ]
    assert score(*prompts)["prediction"] == ["Oslo"] * 4
    assert verdicts([stored] * 2, ["Oslo", "Rome"], label_match="contains") == [True, False]
    assert ENGINE.score({"responses": [{"text": stored, "samples": [stored]}]})["prediction"] == ["Oslo"]
    with pytest.raises(InvalidRequestError, match="surrogate"):
        score({"answer": json.dumps(chat(token("\ud800", -0.1)))})


@pytest.mark.parametrize(
    "answer",
    [
        {"response": "Oslo", "done": True},
        {"message": {"content": "Hello"}},
        {"id": 1, "choices": ["A", "B"]},
        {"choices": [{"text": "Oslo", "correct": True}]},
        {"candidates": [{"name": "Ann", "content": "Her letter"}]},
        {"type": "message", "content": "Hello", "stop": True},
        {"error": {"code": 404, "message": "No such city"}},
        {"status": "completed", "output": [1, 2]},
        [{"role": "assistant", "content": "Hello"}],
    ],
)
def test_a_models_own_json_stays_text(answer):
    for text in (json.dumps(answer), json.dumps(answer)[:-1], json.dumps(json.dumps(answer)), str(answer)):
        assert score({"answer": text})["prediction"] == [text]


@pytest.mark.parametrize(
    "text", ["x=5", "Trip(id=3, stop_reason='rain')", '"Oslo"', "[1] It has logprobs=5."]
)
def test_a_models_own_code_stays_text(text):
    assert score({"answer": text})["prediction"] == [text]


@pytest.mark.parametrize("server", OSLO_FROM_M1)
def test_a_reply_that_was_encoded_twice_is_read(server):
    twice = json.dumps(json.dumps(OSLO_FROM_M1[server]))
    assert score({"answer": twice}, {"samples": [twice]})["prediction"] == ["Oslo"] * 2


@pytest.mark.parametrize(
    "printed",
    [
        str(chat()),
        str({"choices": [{"text": "Oslo", "finish_reason": "stop"}]}),
        str({"content": [{"type": "text", "text": "Oslo"}], "stop_reason": "end_turn"}),
        "Response(id='resp_1', model=None, object='response', output=[])",
        "[TextBlock(citations=None, text='Oslo', type='text')]",
        str([chunk("Oslo")]),
        json.dumps(str(chat())),
        "ChatCompletion(id='7', choices=[Choice(fin",
        "Message(id='msg_01XFDUDYJgAACzvnptvVoYEL', content=[TextBlock(text='Oslo'",
        "content='Oslo' additional_kwargs={} response_metadata={}",
        "model='llama3.2:1b' created_at='2025-01-01T00:00:00Z' done=True",
        "sdk_http_response=None candidates=[Candidate(\n  content=Content(\n    parts=[",
    ],
)
def test_a_printed_reply_is_refused(printed):
    for prompt in ({"answer": printed}, {"samples": [printed]}, {"completions": [printed]}):
        with pytest.raises(InvalidRequestError, match=r"str\(\) or repr"):
            score(prompt)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_clipped_reply_is_refused(indent):
    whole = json.dumps({"id": "chatcmpl-1"} | chat(), indent=indent)
    for stored in (whole, json.dumps(whole), f"data: {whole}"):
        for end in range(40, len(stored), 7):
            with pytest.raises(InvalidRequestError, match="clipped"):
                score({"samples": [stored[:end]]})


@pytest.mark.parametrize(
    ("first", "rests", "is_an_answer"),
    [
        ("C", ["airo", "++", "-sharp", "\u00f4te"], False),
        ("A", [" good guess is Cairo", " 19th-century poet", ' "city"', ".D. 1066"], False),
        ("I", [" think so", "'m not sure"], False),
        ("1", ["2", ".5", ",000", "st"], False),
        (
            "A",
            ["", ".", ") Cairo", ". Cairo", ": Cairo", " - Cairo", " is right", "\nCairo is", "\u662f"],
            True,
        ),
        ("C", [" Cairo", ", since", "**"], True),
    ],
)
def test_the_start_of_a_word_or_a_sentence_is_no_option(first, rests, is_an_answer):
    top = (first, -0.1), ("B", -3)
    for rest in rests:
        reply = chat(token(first, -0.1, *top), *[token(rest, -0.1, (rest, -0.1))] * bool(rest))
        own = {"text": first + rest, "token_logprobs": [-0.1, -0.1], "top_logprobs": [dict(top)] * 2}
        scored = score({"answer": reply}, {"completions": reply}, {"answer": own}, choices=[first, "B"])
        assert scored["prediction"] == [first if is_an_answer else None] * 3, rest
        assert ("only begins like an option" in warnings_of(scored)) is not is_an_answer


def test_under_a_calibration_the_advice_is_to_calibrate():
    engine, cut = Engine(), {"answer": chat(finish_reason="length")}
    assert "send allow_truncated" in warnings_of(score(cut))
    inputs = {"prompts": [{"answer": chat()}] * 40 + [cut]}
    engine.calibrate({"name": "gate", "inputs": inputs, "labels": ["Oslo"] * 41})
    warnings = warnings_of(engine.score({"prompts": [cut], "calibration": "gate"}))
    assert warnings.count("calibrate with allow_truncated") == 2
    assert "send allow_truncated" not in warnings


def test_a_refusal_for_letters_in_prose_says_what_to_use():
    inputs = {"prompts": [{"samples": ["It is B, surely."] * 2}] * 40, "label_match": "contains"}
    with pytest.raises(InvalidRequestError, match=r"40 predictions count as wrong .* choices or extract"):
        Engine().calibrate({"name": "gate", "inputs": inputs, "labels": ["B"] * 40})


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("`<think>x</think>` is the form.", None),
        ("Close it with ``</think>``.", None),
        ("Like so:\n```xml\n<think>\nplan\n</think>\n```\nThat is all.", None),
        ("<think>It ends at `</think>`, so.</think>Oslo", "Oslo"),
        ("<think>An odd ` mark.</think>\nUse `ls`.", "Use `ls`."),
        ("<think>\n```py\nx\n</think>\n```py\ny\n```", "```py\ny\n```"),
        ("<|START_THINKING|>Hm.<|END_THINKING|><|START_TEXT|>Oslo<|END_TEXT|><|END_OF_TURN_TOKEN|>", "Oslo"),
    ],
)
def test_tags_are_markup_except_in_code(text, answer):
    assert score({"answer": text})["prediction"] == [answer or text]


def test_a_label_that_is_a_whole_call_checks_the_tool_at_a_pointer():
    label = {"name": "refund", "arguments": {"usd": 10, "to": "Ann"}}
    answers = [
        calling("refund", usd=10.0, to="ann"),
        calling("charge", usd=10, to="Ann"),
        calling("refund", usd=9, to="Bo"),
    ]
    for pointer in ("/usd", "/to"):
        for written in (label, [label], json.dumps(label)):
            assert verdicts(answers, [written] * 3, pointer=pointer) == [True, False, False]


@pytest.mark.parametrize("value", ["[]", "{}", "null"])
def test_an_empty_list_or_object_or_a_null_at_a_pointer_is_an_answer(value):
    assert score({"answer": f'{{"a": {value}}}'}, pointer="/a")["prediction"] == [value]


@pytest.mark.parametrize(
    ("sample", "options", "cause"),
    [
        (None, {}, "is blank"),
        (" <|im_end|>", {"equivalence": "json"}, "is blank"),
        ("<think>Let me see", {}, "has reasoning and no answer"),
        ("I do not know.", {"extract": "last_number"}, "nothing that extract last_number can take"),
        ('{"a": ""}', {"pointer": "/a"}, "an empty string at the pointer"),
        ('{"a": "few"}', {"pointer": "/a", "extract": "boxed"}, "nothing that extract boxed can take"),
    ],
)
def test_every_failed_sample_has_one_warning_that_names_the_cause(sample, options, cause):
    scored = score({"samples": [sample] * 2}, **options)
    (warning,) = scored["metadata"]["warnings"]
    assert scored["prediction"] == [None]
    assert cause in warning


@pytest.mark.parametrize("form", LANGCHAIN["text"])
def test_langchains_objects_are_read(form):
    for prompt in ({"answer": LANGCHAIN["text"][form]}, {"completions": LANGCHAIN["text"][form]}):
        scored = score(prompt)
        assert (scored["prediction"], scored["uncertainty"]) == (["Oslo"], [pytest.approx(0.2)])
    assert "length limit" in warnings_of(score({"answer": LANGCHAIN["cut"][form]}))


@pytest.mark.parametrize("form", LANGCHAIN["call"])
def test_langchains_tool_calls_are_read_or_said_to_be_missing(form):
    scored = score({"answer": LANGCHAIN["call"][form]})
    if form in ("ChatGeneration", "LLMResult"):  # their plain dump leaves the calls out
        assert "a missing tool call" in warnings_of(scored)
    else:
        assert json.loads(scored["prediction"][0]) == [{"name": "f", "arguments": {"a": 1}}]


@pytest.mark.parametrize("form", LANGCHAIN["dropped"])
def test_a_langchain_reply_with_no_end_has_not_finished(form):
    assert "did not finish" in warnings_of(score({"answer": LANGCHAIN["dropped"][form]}))


def test_only_gates_whose_labels_were_sought_in_the_text_are_outdated():
    assert SamplesRequest.is_outdated(3, {"label_match": "contains"}, ["mean_nll"])
    for options in ({"label_match": "same"}, {"choices": ["A", "B"]}, {"pointer": "/a", "extract": "boxed"}):
        assert not SamplesRequest.is_outdated(3, options, ["mean_nll"])
