import math

import language
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from demur.scoring.kinds.language.claims import ClaimsRequest
from demur.scoring.kinds.language.samples import SamplesRequest

HALF = math.log(0.5)
TOKENS = [
    {"token": "Os", "logprob": HALF, "bytes": [79, 115]},
    {"token": "lo", "logprob": 0, "bytes": [108, 111]},
]
END = {"token": "<|im_end|>", "logprob": 0, "bytes": []}


def chat(content, tokens=None, **choice):
    return {
        "choices": [{"message": {"content": content}, "logprobs": tokens and {"content": tokens}, **choice}]
    }


@pytest.mark.parametrize(
    "reply",
    [
        chat("Oslo", TOKENS),
        chat("Oslo", [*TOKENS, END]),
        chat([{"type": "text", "text": "Oslo"}], TOKENS),
        {"choices": [{"text": " Oslo", "logprobs": {"tokens": [" Os", "lo"], "token_logprobs": [HALF, 0]}}]},
        {"choices": [{"text": "Oslo", "logprobs": {"content": TOKENS}}]},
        {"message": {"role": "assistant", "content": "Oslo"}, "done": True, "logprobs": TOKENS},
        {"response": "Oslo", "done_reason": "stop", "logprobs": TOKENS},
        {"content": "Oslo", "stop_type": "eos", "completion_probabilities": TOKENS},
        [
            {
                "generated_text": "Oslo",
                "details": {"tokens": [{"text": "Oslo", "logprob": HALF, "special": False}]},
            }
        ],
    ],
)
def test_every_servers_reply_is_read(api, reply):
    result = api.score(prompts=[{"completions": [reply, reply]}])
    assert (result["prediction"], result["scores"]["unexplained_mass"]) == (["Oslo"], [0.5])


def test_refusals_and_failures_count_but_never_answer(api):
    refused = {"choices": [{"message": {"content": None, "refusal": "I cannot."}}]}
    failed = [
        refused,
        {"error": {"message": "busy"}},
        chat("Rome", finish_reason="content_filter"),
        {"choices": []},
    ]
    result = api.score(prompts=[{"completions": [*failed, chat("Oslo", TOKENS, finish_reason="stop")]}])
    assert (result["prediction"], result["uncertainty"]) == (["Oslo"], [0.8])
    assert result["scores"]["unexplained_mass"] == [0.5]
    assert result["details"]["prompts"][0]["clusters"][0] == {
        "text": None,
        "share": 0.8,
        "members": [0, 1, 2, 3],
    }
    for reason, warning in zip(
        ("refusal", "error", "content_filter", "no choices"), result["metadata"]["warnings"], strict=True
    ):
        assert f"({reason})" in warning


@pytest.mark.parametrize("content", ["Oslo", "<think>Hm</think>Oslo"])
def test_logprobs_that_include_thinking_are_not_scored(api, content):
    thinking = chat(content, [{"token": "<think>Hm</think>", "logprob": -3}, *TOKENS])
    result = api.score(prompts=[{"completions": [thinking] * 2}, {"completions": [chat("Oslo", TOKENS)] * 2}])
    assert (result["prediction"], result["scores"]["answer_nll"]) == (
        ["Oslo"] * 2,
        [None, pytest.approx(-HALF)],
    )
    assert "spell" in result["metadata"]["warnings"][0]


def test_own_clusters_and_lexical_spread(api):
    result = api.score(prompts=[{"samples": ["red car", "blue car", "", "bus"], "clusters": [0, 0, 0, "x"]}])
    assert result["details"]["prompts"][0]["clusters"][0]["members"] == [0, 1]
    assert result["scores"]["lexical_spread"] == [pytest.approx(1 - (1 + 1 / 3) / 4)]


def test_labels_are_judged_as_samples_are_compared(api):
    inputs = {"prompts": [{"samples": ["So 1,000.", "It is 1000.0"]}] * 4, "extract": "last_number"}
    made = api.calibrate(
        inputs, labels=[1000, "#### 1,000", ["7", "1000"], "-1000"], guarantee="empirical", alpha=0.5
    )
    assert (made["observed_error"], made["threshold"]) == (0.25, 0)


def observed_error(api, prompts, labels, **options):
    inputs = {"prompts": prompts, **options}
    return api.calibrate(inputs, labels=labels, guarantee="empirical", alpha=0.99)["observed_error"]


@pytest.mark.parametrize(
    ("extract", "sample", "right", "wrong"),
    [
        ("last_number", "It takes 3 1/4 hours.", [r"3\frac{1}{4}", 3.25, "13/4"], ["9 1/4", "1/4", 4]),
        ("last_number", "So 2.", [2, "#### 2"], [r"5\sqrt{2}", "x > 2", "(1, 2)", "width + 2", "2%"]),
        ("boxed", r"\boxed{\dfrac{1}{2}}", ["0.5", r"$\frac12$"], [r"- \frac{1}{2}", r"\boxed{2}"]),
        ("last_line", "So:\n$7{,}200$", [7200], ["7200!", "-7200"]),
        (None, "True.", [True, "true"], [False]),
    ],
)
def test_a_label_is_read_whole(api, extract, sample, right, wrong):
    labels = [*right, *wrong]
    error = observed_error(api, [{"samples": [sample] * 2}] * len(labels), labels, extract=extract)
    assert error == pytest.approx(len(wrong) / len(labels))


def test_flags_are_not_true_statements(api):
    inputs = {"responses": [{"claims": ["Cats purr."], "samples": ["Cats purr."]}]}
    assert "correct" in api.calibrate(inputs, 422, labels=[[True]])["detail"]


def test_probabilities_that_sum_to_over_1_explain_no_mass(api):
    result = api.score(prompts=[{"samples": [{"text": text, "logprob": -0.1} for text in ("b", "b.", "c")]}])
    assert (result["scores"]["unexplained_mass"], result["scores"]["answer_nll"]) == ([None], [0.1])
    assert "over 1" in result["metadata"]["warnings"][0]


def test_an_unfinished_sample_supports_no_claim(api):
    cut = {"text": "Cats purr.", "finish_reason": "length"}
    response = {"text": "Cats purr.", "samples": ["<think>Do they?</think>Cats purr.</s>", cut]}
    result = api.score(responses=[response])
    assert result["scores"]["support"] == [0.5]
    assert "length" in result["metadata"]["warnings"][0]
    assert api.score(responses=[response], allow_truncated=True)["scores"]["support"] == [1]


@pytest.mark.parametrize(
    ("kind", "options", "scores", "outdated"),
    [
        (SamplesRequest, {"equivalence": "normalized", "extract": None}, ["disagreement"], False),
        (SamplesRequest, {"equivalence": "nli", "extract": None}, ["semantic_entropy", "epistemic"], False),
        (SamplesRequest, {"equivalence": "exact", "extract": "boxed"}, ["disagreement"], True),
        (SamplesRequest, {"equivalence": "embedding", "extract": None}, ["disagreement"], True),
        (SamplesRequest, {"equivalence": "exact", "extract": None}, ["disagreement", "answer_nll"], True),
        (SamplesRequest, {"label_match": "contains"}, ["disagreement"], True),
        (ClaimsRequest, {"corroboration": "lexical"}, ["doubt"], True),
        (ClaimsRequest, {"corroboration": "nli"}, ["doubt"], False),
    ],
)
def test_which_older_calibrations_are_outdated(kind, options, scores, outdated):
    assert kind.is_outdated(1, options, scores) == outdated
    assert not kind.is_outdated(kind.scoring_revision, options, scores)


def test_a_gate_on_logprobs_needs_them(api):
    sure = {"samples": [{"text": "a", "logprob": -0.1}] * 2}
    api.calibrate({"prompts": [sure] * 30}, correct=[True] * 30, score="unexplained_mass")
    assert api.reasons(prompts=[sure, {"samples": ["a", "a"]}]) == [None, "unscorable"]
    assert api.reasons(prompts=[{"samples": ["a", "a"]}]) == ["unscorable"]


@pytest.mark.parametrize(
    ("prompt", "pointer"),
    [
        ({"samples": ["a", 3]}, "/prompts/0/samples/1"),
        ({"samples": [{"text": "a", "logprob": 0.7}]}, "/prompts/0/samples/0/logprob"),
        ({"samples": ["a"], "groups": [0, 1]}, "/prompts/0/groups"),
        ({"completions": [chat("a"), {"hello": 1}]}, "/prompts/0/completions/1"),
        ({"completions": []}, "/prompts/0/completions"),
    ],
)
def test_bad_prompts_name_the_field(api, prompt, pointer):
    assert api.score(422, prompts=[prompt])["errors"][0]["pointer"] == pointer


def test_claims_have_spans_and_an_empty_response_has_none(api):
    result = api.score(
        responses=[
            {"text": None, "samples": ["x"]},
            {"text": "Cats purr. Fish sing.", "samples": ["Cats purr."]},
        ]
    )
    assert result["details"]["claims"] == [
        {"response": 1, "span": [0, 10]},
        {"response": 1, "span": [11, 21]},
    ]
    assert result["details"]["responses"] == [
        {"reliability": None, "fabricated": [], "decision": None},
        {"reliability": 0.5, "fabricated": ["Fish sing."], "decision": None},
    ]


def test_the_response_is_the_unit_for_claims(api):
    long = {"claims": ["Cats purr."] * 500, "samples": ["Cats purr."]}
    empty = {"claims": [], "samples": ["x"]}
    refusal = api.calibrate({"responses": [long] * 3 + [empty] * 50}, 422, correct=[True] * 1500)
    assert "scorable responses" in refusal["detail"]
    short = {"claims": ["Cats purr.", "Fish sing."], "samples": ["Cats purr."]}
    for truth in ({"correct": [[True, False]] * 60}, {"labels": ["cats purr"] * 60}):
        made = api.calibrate({"responses": [short] * 60}, **truth)
        assert (made["n"], made["answer_rate"]) == (60, 0.5)
        assert "on average over the responses" in made["statement"]
    assert api.reasons(responses=[short, empty]) == [None, "above_threshold"]
    assert api.calibrate({"responses": [long] * 9 + [empty]}, guarantee="false_alarm")["n"] == 9


def test_no_model_is_loaded_unless_the_operator_names_one(api):
    assert "DEMUR_NLI_MODEL" in api.score(503, prompts=[{"samples": ["a"]}], equivalence="nli")["detail"]
    assert (
        "DEMUR_EMBEDDING_MODEL"
        in api.score(503, prompts=[{"samples": ["a"]}], equivalence="embedding")["detail"]
    )


def test_fusion_does_not_depend_on_the_order_of_its_sources(api):
    rng = np.random.default_rng(0)
    evidence = [{"name": f"s{i}", "H": rng.normal(size=2).tolist(), "y": 1, "R": 1} for i in range(12)]
    one, other = (
        api.call("/fuse", {"prior": {"mean": [0, 0], "cov": 1}, "evidence": e})
        for e in (evidence, evidence[::-1])
    )
    assert one == other
    assert sum(one["details"]["attribution"].values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("prior", "source", "status"),
    [
        ({}, {"H": [[1, 0, 0]]}, 422),
        ({}, {"R": 0}, 422),
        ({}, {"step": 1}, 422),
        ({"dynamics": [[1e90, 0], [0, 1]], "steps": 9}, {"step": 8}, 422),
        ({"dynamics": [[1, 0], [0, 1]], "steps": 10**9}, {}, 413),
    ],
)
def test_fusion_refuses(api, prior, source, status):
    evidence = [{"H": [[1, 0]], "y": [1], "R": 1} | source]
    api.call("/fuse", {"prior": {"mean": [0, 0], "cov": 1} | prior, "evidence": evidence}, status)


def test_wrong_answers_are_found_on_real_samples(real_data):
    scores, correct = language.score_questions(language.read(real_data("qa_samples.jsonl.gz")))
    for name, least in zip(language.SCORES, (0.915, 0.925, 0.94), strict=True):
        assert roc_auc_score(~correct, np.nan_to_num(scores[name], nan=1)) >= least
    answered, missed = language.gate([scores["disagreement"]], correct, certified=True, draws=300)
    assert answered >= 0.4
    assert missed <= language.DELTA


def test_inaccurate_sentences_are_found_in_real_biographies(real_data):
    auroc, flagged, _ = language.check_claims(
        language.read(real_data("longform_wikibio.jsonl.gz")), "lexical"
    )
    assert auroc >= 0.81
    assert flagged <= 0.25
