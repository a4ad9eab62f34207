"""The answer that is served: alone, as a choice, as JSON, and against its sources."""

import json
import math

import language
import numpy as np
import pytest

from demur import Engine, InvalidRequestError, MisfitError
from demur.scoring.kinds.language.samples import SamplesRequest
from demur.scoring.kinds.table import parse_request
from demur.scoring.runtime import Runtime

ENGINE = Engine()


def score(*prompts, **options):
    return ENGINE.score({"prompts": list(prompts), **options})


def reply(*tokens, reason="stop", text=None):
    """Each token is its text, and the probabilities of the top ones."""
    content = [
        {
            "token": token,
            "logprob": math.log(top.get(token, 1e-3)),
            "top_logprobs": [{"token": other, "logprob": math.log(p)} for other, p in top.items()],
        }
        for token, top in tokens
    ]
    message = {"content": "".join(token for token, _ in tokens) if text is None else text}
    return {"choices": [{"message": message, "finish_reason": reason, "logprobs": {"content": content}}]}


def calling(*arguments):
    calls = [{"function": {"name": "refund", "arguments": json.dumps(each)}} for each in arguments]
    return {"text": None, "tool_calls": calls}


def verdicts(prompts, labels, **options):
    request = parse_request({"prompts": prompts, **options})
    return request.judge(request.measure(Runtime()), labels, None, Runtime()).correct.tolist()


def gate(prompt, **fields):
    """Calibrates on copies of the prompt, and gives a function from prompts to their reasons."""
    engine, options = Engine(), fields.pop("options", {})
    body = {"name": "gate", "inputs": {"prompts": [prompt] * 30, **options}, "correct": [True] * 30}
    engine.calibrate(body | fields)

    def reasons(*prompts, **options):
        decided = engine.score({"prompts": list(prompts), "calibration": "gate", **options})
        return [decision["reason"] for decision in decided["decisions"]]

    return reasons


OSLO = reply(("Oslo", {"Oslo": 0.5, "Rome": 0.25}))
REFUSED = {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}


def test_the_served_answer_is_not_one_of_its_own_samples():
    scored = score(
        {"answer": "red car", "samples": ["Red car.", "blue car", "blue car", None]},
        {"answer": "a", "samples": ["a"]},
        {"answer": "a", "samples": [None, None]},
        {"answer": "a", "samples": ["b", "c"], "clusters": [0, 1, 0]},
    )
    assert scored["prediction"] == ["red car", "a", "a", "a"]
    assert scored["scores"]["confidence"] == [0.25, 1, 0, 0.5]
    assert scored["scores"]["semantic_entropy"] == [1.5, None, None, 1]
    assert scored["scores"]["lexical_spread"][0] == pytest.approx(1 - (1 + 2 / 3) / 4)
    assert [each["members"] for each in scored["details"]["prompts"][0]["clusters"]] == [[1, 2], [0], [3]]
    assert verdicts([{"answer": "Lyon", "samples": ["Paris"] * 3}] * 2, ["Paris", "Lyon"]) == [False, True]


@pytest.mark.parametrize("answer", [None, " ", REFUSED, {"text": "Oslo", "finish_reason": "length"}])
def test_no_sample_stands_in_for_an_answer_that_failed(answer):
    scored = score({"answer": answer, "completions": [OSLO] * 3})
    assert scored["prediction"] == [None]
    assert set(map(tuple, scored["scores"].values())) == {(None,)}


@pytest.mark.parametrize("answer", [OSLO, "Oslo", {"text": "Oslo", "logprob": math.log(0.5)}])
def test_an_answer_and_its_repeats_have_one_probability(answer):
    others = [OSLO, reply(("oslo", {"oslo": 0.125})), reply(("Rome", {"Rome": 0.25}))]
    assert score({"answer": answer, "completions": others})["scores"]["unexplained_mass"] == [0.375]


def test_a_lone_answer_is_scored_by_its_own_tokens():
    tokens = [("Os", {"Os": 0.5, "Ro": 0.5}), ("lo", {"lo": 0.25}), ("<|im_end|>", {"<|im_end|>": 0.1})]
    scored = score({"answer": reply(*tokens, text="Oslo")}, unit="nats")
    own = {name: values[0] for name, values in scored["scores"].items()}
    assert (scored["metadata"]["score"], own["disagreement"]) == ("mean_nll", None)
    assert [own["answer_nll"], own["mean_nll"], own["max_nll"]] == pytest.approx(np.log([8, 8**0.5, 4]))
    assert own["mean_top_entropy"] == pytest.approx((math.log(2) + 0.562335) / 2)

    whole = score({"answer": {"text": "Oslo", "logprob": -2}})
    assert (whole["uncertainty"], whole["scores"]["mean_nll"]) == ([2], [None])
    unnamed = {"choices": [{"text": "Oslo", "logprobs": {"token_logprobs": [-1, -1]}}]}
    assert score({"answer": unnamed})["scores"]["mean_nll"] == [None]
    assert "neither samples nor log-probs" in score({"answer": "Oslo"})["metadata"]["warnings"][0]


@pytest.mark.parametrize(
    ("before", "after"), [(["```", "json", "\n"], ["\n", "```"]), (["```"], []), (["```json\n"], ["\n```"])]
)
def test_a_fence_that_the_server_stripped_is_not_scored(before, after):
    tokens = [(text, {text: 0.01}) for text in before] + [("{", {"{": 0.5}), ("}", {"}": 0.5})]
    tokens += [(text, {text: 0.01}) for text in after]
    assert score({"answer": reply(*tokens, text="{}")})["uncertainty"] == [pytest.approx(math.log(2))]
    assert score({"answer": reply(*tokens, text="[]")})["uncertainty"] == [None]


@pytest.mark.parametrize(
    ("calibrated", "name", "other"),
    [
        ({"samples": ["a"] * 3}, "disagreement", {"answer": "a", "samples": ["a"] * 3}),
        ({"samples": ["a"] * 3}, "disagreement", {"answer": "a", "samples": ["a"] * 2}),
        ({"answer": "a", "samples": ["a"] * 3}, "disagreement", {"samples": ["a"] * 3}),
        ({"answer": "a", "samples": ["a"] * 3}, "disagreement", {"answer": "a", "samples": ["a"]}),
        ({"answer": OSLO}, "mean_nll", {"completions": [OSLO] * 3}),
        ({"answer": OSLO}, "mean_top_entropy", {"answer": reply(("Oslo", {"Oslo": 0.99}))}),
        ({"answer": OSLO}, "unexplained_mass", {"answer": OSLO, "completions": OSLO}),
    ],
)
def test_a_request_unlike_its_calibration_is_refused(calibrated, name, other):
    reasons = gate(calibrated, score=name)
    assert reasons(calibrated) == [None]
    with pytest.raises(MisfitError):
        reasons(other)


@pytest.mark.parametrize(
    ("calibrated", "name", "other"),
    [
        ({"answer": OSLO}, "mean_nll", {"answer": "Oslo"}),
        ({"answer": OSLO}, "answer_nll", {"answer": "Oslo"}),
        ({"answer": OSLO}, "max_nll", {"answer": {"text": "Oslo", "logprob": -0.1}}),
        ({"answer": OSLO}, "mean_top_entropy", {"answer": reply(("Oslo", {}))}),
        ({"completions": OSLO}, "mean_nll", {"samples": ["Oslo"]}),
        ({"completions": [OSLO] * 2}, "unexplained_mass", {"samples": ["Oslo"] * 2}),
        ({"answer": OSLO, "completions": OSLO}, "unexplained_mass", {"answer": OSLO, "samples": ["Oslo"]}),
        ({"answer": OSLO, "completions": OSLO}, "unexplained_mass", {"answer": "Oslo", "samples": ["Oslo"]}),
    ],
)
def test_a_reply_without_the_logprobs_of_its_gate_is_unscorable_alone_as_in_a_batch(calibrated, name, other):
    reasons = gate(calibrated, score=name)
    assert reasons(other) == ["unscorable"]
    assert reasons(calibrated, other) == [None, "unscorable"]


@pytest.mark.parametrize("name", ["mean_nll", "answer_nll", "mean_top_entropy"])
def test_a_gate_on_one_reply_needs_no_samples_and_abstains_on_a_refusal(name):
    reasons = gate({"answer": OSLO, "samples": ["Oslo"] * 9}, score=name)
    assert reasons({"answer": OSLO}) + reasons({"answer": REFUSED}) == [None, "unscorable"]


@pytest.mark.parametrize(
    "option",
    [{"pointer": "/a"}, {"choices": ["Oslo", "Rome"]}, {"label_match": "contains"}, {"equivalence": "json"}],
)
def test_the_options_are_kept(option):
    with pytest.raises(MisfitError):
        gate({"answer": OSLO})({"answer": OSLO}, **option)


def test_an_answer_that_lacks_the_log_prob_that_its_gate_pools_is_unscorable():
    reasons = gate({"answer": OSLO, "completions": OSLO}, score="unexplained_mass")
    assert reasons({"answer": "Oslo", "completions": OSLO}) == ["unscorable"]


def test_only_calibrations_whose_score_has_changed_are_outdated():
    assert SamplesRequest.is_outdated(2, {"extract": "last_number"}, ["disagreement"])
    assert not SamplesRequest.is_outdated(2, {"extract": "last_line"}, ["unexplained_mass"])


@pytest.mark.parametrize("guarantee", ["error", "coverage"])
def test_choices_are_calibrated_as_a_classifiers_rows_are(guarantee):
    rng, engine, options = np.random.default_rng(0), Engine(), ["A", "B", "C"]
    probs = rng.dirichlet([0.2] * 3, 200).clip(1e-6)
    probs /= probs.sum(1, keepdims=True)
    labels = [rng.choice(options, p=row) for row in probs]
    tops = ({"A": a / 2, " A": a / 4, "B": b * 0.75, "ĠC": c * 0.75, "The": 0.2} for a, b, c in probs)
    sampled = ["A", "B", "ĠC"]
    prompts = [
        {"answer": reply((sampled[row.argmax()], top), text=options[row.argmax()])}
        for row, top in zip(probs, tops, strict=True)
    ]
    replies = []
    for data, named in (
        ({"prompts": prompts}, {"choices": options}),
        ({"probs": probs}, {"classes": options}),
    ):
        body = {"name": "gate", "inputs": data | named, "labels": labels, "guarantee": guarantee}
        replies.append((engine.calibrate(body), engine.score(data | {"calibration": "gate"})))
    (made, own), (reference, classifier) = replies
    assert made["threshold"] == pytest.approx(reference["threshold"])
    assert own["prediction"] == classifier["prediction"]
    assert np.allclose(own["probs"], probs)
    assert all(np.allclose(own["scores"][name], values) for name, values in classifier["scores"].items())
    differing = sum(
        one | {"calibration": None} != other | {"calibration": None}
        for one, other in zip(own["decisions"], classifier["decisions"], strict=True)
    )
    assert differing == 0


@pytest.mark.parametrize(
    ("answer", "prediction", "warning"),
    [
        (reply(("The", {"The": 0.9})), None, "no option"),
        (reply(("Yes", {"Yes": 0.9}), reason="length"), None, "allow_truncated"),
        (reply(("The", {"The": 0.99, "Yes": 0.004, "No": 1e-5})), None, "under 50%"),
        ("Yes", None, "no top_logprobs"),
        (reply(("Yes", {"Yes": 0.9, "No": 0.9})), None, "over 1"),
        (reply(("No", {"No": 0.5, "May": 0.4})), None, "several tokens"),
        (reply(("May", {"May": 0.9, "No": 0.05, "Maybe": 0.01}), ("be", {"be": 1})), None, "several tokens"),
        (reply(("No", {"Yes": 0.9, "No": 0.05})), "No", "not its most probable"),
        (reply(("no", {"no": 0.4, "Yes": 0.5, "No": 0.05})), "No", "not its most probable"),
        (reply(("I", {"I": 0.4, "No": 0.55}), (" say yes.", {})), "Yes", "not its most probable"),
    ],
)
def test_a_choice_that_its_first_token_does_not_vouch_for(answer, prediction, warning):
    scored = score({"answer": answer}, choices=["Yes", "No", "Maybe"])
    assert (scored["prediction"], scored["uncertainty"]) == ([prediction], [None])
    assert warning in " ".join(scored["metadata"]["warnings"])


def test_a_reply_that_is_not_served_as_it_stands_gives_its_most_probable_choice():
    sampled = reply((" ", {" ": 1}), ("2", {"1": 0.6, "2": 0.2}))
    scored = score({"completions": sampled}, choices=[1, 2])
    assert (scored["prediction"], scored["scores"]["max_prob"]) == ([1], [0.75])
    assert verdicts([{"completions": sampled}] * 3, ["1", [1.0], 2], choices=[1, 2]) == [True, True, False]
    with pytest.raises(InvalidRequestError, match="labels/0: must be one of the choices"):
        ENGINE.evaluate({"inputs": {"prompts": [{"answer": sampled}], "choices": [1, 2]}, "labels": [3]})


@pytest.mark.parametrize(
    ("prompt", "options", "place"),
    [
        ({}, {}, "prompts/0/samples"),
        ({"answer": [OSLO, OSLO]}, {}, "prompts/0/answer: holds 2"),
        ({"answer": {"city": "Oslo"}}, {}, "Responses.*Anthropic.*Gemini"),
        ({"answer": 5}, {}, "prompts/0/answer"),
        ({"answer": "a", "samples": ["a"], "clusters": [0]}, {}, "one for the answer"),
        ({"answer": {"text": "a", "token_logprobs": [-1], "top_logprobs": [1]}}, {}, "answer/top_logprobs"),
        ({"completions": [OSLO, OSLO]}, {"choices": ["A", "B"]}, "prompts/0: has 2"),
        ({"answer": OSLO}, {"choices": ["A", " A"]}, "choices"),
        ({"answer": OSLO}, {"choices": ["A", "B"], "extract": "boxed"}, "extract"),
        ({"answer": OSLO}, {"pointer": "city"}, "pointer"),
    ],
)
def test_a_bad_prompt_names_its_place(prompt, options, place):
    with pytest.raises(InvalidRequestError, match=place):
        score(prompt, **options)


def test_json_agrees_by_value_and_by_field():
    samples = [
        '<think>Hm.</think>```json\n{"tags":["a","b"],"n":1.0}\n```',
        '{"n": true, "tags": ["a"]}',
        'Here it is: {"n": 1, "tags": ["a", "b"]}',
        '{"n": 1, "tags": ["A", "b"], "more": 0}',
    ]
    scored = score({"answer": '{"n": 1, "tags": ["a", "b"]}', "samples": samples}, equivalence="json")
    assert scored["uncertainty"] == scored["scores"]["lexical_spread"] == [0.75]
    assert scored["details"]["prompts"][0]["fields"] == {"/n": 0.5, "/tags/0": 0.5, "/tags/1": 0.5}
    assert "a sample is not JSON" in scored["metadata"]["warnings"][0]


def test_long_keys_cannot_blow_the_reply_up():
    text = json.dumps({"k" * 5000: list(range(5000))})
    assert score({"samples": [text] * 2}, equivalence="json")["details"]["prompts"][0]["fields"] is None


def test_a_pointer_does_not_join_calls_of_different_tools():
    charge = {"text": None, "tool_calls": [{"function": {"name": "charge", "arguments": '{"usd": 10}'}}]}
    scored = score(
        {"answer": calling({"usd": 10}), "samples": [charge] * 3 + [calling({"usd": 10})]}, pointer="/usd"
    )
    assert (scored["scores"]["confidence"], scored["scores"]["lexical_spread"]) == ([0.25], [0.75])


def test_a_pointer_reads_a_text_or_a_lone_call():
    same = ['{"usd": 10.0}', calling({"usd": 10, "why": "late"})]
    others = ['{"usd": "10"}', '{"eur": 10}', calling({"usd": 10}, {"usd": 10}), '{"usd": [10]}']
    scored = score({"answer": calling({"usd": 10}), "samples": same + others}, pointer="/usd")
    assert (scored["prediction"], scored["scores"]["confidence"]) == (["10"], [pytest.approx(1 / 3)])
    assert len(scored["metadata"]["warnings"]) == 2
    calls = score({"samples": [calling({"usd": 10}), calling({"usd": 20})]})
    assert calls["details"]["prompts"][0]["fields"] == {"/0/arguments/usd": 0.5, "/0/name": 1}


@pytest.mark.parametrize(
    ("answer", "options", "right", "wrong"),
    [
        (
            '{"a": 1}',
            {"equivalence": "json"},
            [{"a": 1.0}, '{"a":1}', [{"a": 2}, {"a": 1}], ['{"a": 2}', '{"a": 1}']],
            [{"a": True}, {"a": "1"}, {"a": 1, "b": 2}, "a"],
        ),
        ("[1, 2]", {"equivalence": "json"}, [[1, 2], "[1,2]", ["[1]", "[1,2]"]], [[2, 1], 1]),
        ('{"a": "Oslo"}', {"pointer": "/a"}, ["oslo", ["Rome", "Oslo"]], ["Rome", {"a": "Oslo"}]),
        ('{"a": "Oslo"}', {"pointer": "/a", "equivalence": "json"}, ["Oslo", '"Oslo"'], ["oslo"]),
        ('{"a": 10}', {"pointer": "/a"}, [10, "10", 10.0], [1, True]),
        ('{"a": null}', {"pointer": "/a"}, [None, "null"], ["None", False]),
        ('{"a": "So 18 dollars."}', {"pointer": "/a", "extract": "last_number"}, [18, "$18"], ["18 cents"]),
        ("It is 5 km.", {"extract": "last_number"}, [5, "5 kilometres"], ["5 m", "at most 5"]),
        (
            "It is Oslo.",
            {"label_match": "contains"},
            ["oslo", ["Rome", "Oslo"], "it is Oslo"],
            ["Os", "Rome"],
        ),
        (calling({"a": 1}), {"equivalence": "json"}, [{"name": "refund", "arguments": {"a": 1}}], [{"a": 1}]),
    ],
)
def test_labels_are_read_as_the_answer_is(answer, options, right, wrong):
    labels = [*right, *wrong]
    assert verdicts([{"answer": answer}] * len(labels), labels, **options) == [
        number < len(right) for number in range(len(labels))
    ]


def test_one_member_of_an_array_is_not_the_answer():
    prompts = [{"answer": '["Al", "Bo"]'}, {"answer": '"Al"'}]
    assert verdicts(prompts, [["Al", "Bo"]] * 2, equivalence="json") == [True, False]


def test_units_part_samples_only_where_they_differ():
    sets = (["5 km", "It is 5 kilometres.", "5"], ["5 km", "5 m", "5"], ["5", "at most 5", "$5"])
    scored = score(*({"samples": each} for each in sets), extract="last_number")
    assert scored["scores"]["confidence"] == pytest.approx([1, 1 / 3, 2 / 3])


@pytest.mark.parametrize(
    ("prompt", "options", "best"),
    [
        ({"completions": [OSLO] * 3}, {}, "unexplained_mass"),
        ({"answer": OSLO, "completions": [OSLO] * 3}, {}, "unexplained_mass"),
        ({"samples": ["a", "a", "b"]}, {}, "disagreement"),
        (
            {"samples": [{"text": f"A long reply {n}", "logprob": -60} for n in range(3)]},
            {},
            "lexical_spread",
        ),
        ({"answer": OSLO}, {}, "mean_nll"),
        ({"answer": OSLO}, {"choices": ["Oslo", "Rome"]}, "margin_inv"),
    ],
)
def test_the_score_that_suits_the_inputs(prompt, options, best):
    request = parse_request({"prompts": [prompt] * 3, **options})
    assert request.auto_score(request.measure(Runtime())) == best


def test_passages_and_samples_take_their_own_calibrations(api):
    against = {"passages": ["Cats purr.", "Dogs bark."]}, {"samples": ["Cats purr.", "Dogs bark."]}
    responses = [{"text": "Cats purr. Fish sing."} | each for each in against]
    assert api.score(responses=responses)["scores"]["support"] == [1, 0, 0.5, 0]
    for own, other in (responses, responses[::-1]):
        api.calibrate({"responses": [own] * 60}, correct=[[True, False]] * 60)
        assert api.reasons(responses=[own]) == [None, "above_threshold"]
        api.score(409, responses=[other], calibration="gate")
    api.score(422, responses=[responses[0] | responses[1]])
    assert api.score(responses=[{"text": "Cats purr.", "passages": []}])["uncertainty"] == [1]


def test_a_served_answer_is_gated_on_real_samples(real_data):
    questions = language.read(real_data("qa_samples.jsonl.gz"))
    for n_samples, name, least in ((0, "mean_nll", 0.42), (9, "unexplained_mass", 0.46)):
        scores, correct = language.score_served(questions, n_samples)
        answered, missed = language.gate([scores[name]], correct, certified=True, draws=200)
        assert answered >= least
        assert missed <= language.DELTA


def test_unsupported_claims_are_found_in_real_summaries(real_data):
    articles = language.read(real_data("summaries_qags.jsonl.gz"))
    for source, least in (("cnndm", 0.79), ("xsum", 0.62)):
        assert language.check_summaries(articles, source, "lexical")[0] >= least
