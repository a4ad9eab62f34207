"""`value_nll`, `field_nll` and `ignore`.

A model's output is written here with «marks» around what must count. It is cut into tokens at random bytes,
and the expected score is added up from the marks alone.
"""

import json
import random
import re
from itertools import pairwise

import language
import numpy as np
import pytest
from commands import invoke, table
from sklearn.metrics import roc_auc_score

from demur import Engine, InvalidRequestError, MisfitError

ENGINE = Engine()


def unmarked(output):
    return re.sub("[«»]", "", output)


def tokenized(output, seed=0, longest=4):
    """Give the tokens' bytes and log-probs, and the score of those that overlap a marked part."""
    rng, data, is_marked = random.Random(seed), b"", []
    for number, part in enumerate(re.split("[«»]", output)):
        data += part.encode()
        is_marked += [number % 2] * len(part.encode())
    cuts = [0]
    while cuts[-1] < len(data):
        cuts.append(cuts[-1] + rng.randint(1, longest))
    tokens = [(data[start:end], -rng.randint(1, 999) / 256) for start, end in pairwise(cuts)]
    counted = [any(is_marked[start:end]) for start, end in pairwise(cuts)]
    return tokens, -sum(logprob for (_, logprob), counts in zip(tokens, counted, strict=True) if counts)


def entries(tokens):
    return [
        {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}
        for data, logprob in tokens
    ]


def chat(content, tokens, calls=(), **message):
    listed = [{"function": {"name": name, "arguments": json.dumps(arguments)}} for name, arguments in calls]
    message |= {"role": "assistant", "content": content, "tool_calls": listed}
    return {
        "choices": [{"message": message, "logprobs": {"content": entries(tokens)}, "finish_reason": "stop"}]
    }


def score(answer, **options):
    return ENGINE.score({"prompts": [{"answer": answer}], **options})


def value_nll(answer, **options):
    scored = score(answer, **options)
    assert bool(scored["metadata"]["warnings"]) == (scored["scores"]["value_nll"] == [None])
    return scored["scores"]["value_nll"][0]


def pieces(*texts):
    """Give tokens whose log-probs are -1, -2, -4 and so on, so that a sum tells which were counted."""
    return [(text.encode(), -(2.0**number)) for number, text in enumerate(texts)]


NUMBER, BOX, LINE = ({"extract": method} for method in ("last_number", "boxed", "last_line"))
TEXTS = [
    (" «Oslo, 挪威 😀 it is»\n", {}),
    ("<think>Oslo? Oslo.</think>\n\n«Oslo»", {}),
    ("«It is.» <think>Or not.</think> «Oslo»", {}),
    ("<|channel|>analysis<|message|>48<|end|><|start|>assistant<|channel|>final<|message|>«48»", {}),
    ("<think>42</think>42 and 0 make «42».", NUMBER),
    ("2 by 1 is «2» m^2.", NUMBER),
    ("3 by 3 is «3» cm³.", NUMBER),
    ("From 5 it falls to **«\u22125»** 😀", NUMBER),
    ("It costs $«1,200.50» a year.", NUMBER),
    (r"So $\dfrac{«1}{2»}$.", NUMBER),
    (r"So $«7{,}200»$ in all.", NUMBER),
    (r"It is $«2\sqrt{2»}$.", NUMBER),
    (r"It is $«30^\circ»$.", NUMBER),
    ("About «3 million» people.", NUMBER),
    ("It is «15%».", NUMBER),
    ("6*3=<<6*3=18>>«18» eggs", NUMBER),
    ("The area is «π».", NUMBER),
    (r"\boxed{7}. Wait, \boxed{ «\frac{7}{2}» }, not 7.", BOX),
    (r"(a) \boxed{«1»} (b) \boxed{«2»}", BOX),
    (r"5 - 10 is $«-»\boxed{«5»}$.", BOX),
    (r"It is \boxed{«5»}«%».", BOX),
    ("Oslo\nor\n<answer>«Oslo»</answer>\n---", LINE),
    ('{"a": "x", "b": "«x»", "c": "x"}', {"pointer": "/b"}),
    ('{"b": {"b": [[1, 1], [1, «1.0»]]}, "c": 1}', {"pointer": "/b/b/1/1"}),
    (r'{"q": "\"a\": \"b\\", "\u0061": "«b\n\ud83d\ude00\/»"}', {"pointer": "/a"}),
    ('{"a/b": {"~": «true», "": true}}', {"pointer": "/a~1b/~0"}),
    ('{"mood": "😀😀", "city": "«北京»"}', {"pointer": "/city"}),
    ('<think>{"a": 5}</think>```json\n{"a": «5»}\n```', {"pointer": "/a"}),
    ('{"a": "</think>", "b": «[1, {}]»}', {"pointer": "/b"}),
    (r'{"a": "\"9\" and\n\u00e9 make «9»."}', {"pointer": "/a"} | NUMBER),
    ('{"a": «-1e3»}', {"pointer": "/a"} | NUMBER),
    ('```json\n«{"a": [1]}»\n```', {"equivalence": "json"}),
    ('{"a": 1}\n«{"a": 1}»', {"equivalence": "json"} | LINE),
]


@pytest.mark.parametrize(("output", "options"), TEXTS)
def test_only_the_tokens_of_the_prediction_count(output, options):
    for seed in range(8):
        tokens, expected = tokenized(output, seed, longest=1 + seed % 5)
        reply = chat(unmarked(output), [*tokens, (b"<|im_end|>", -9)])
        assert value_nll(reply, **options) == pytest.approx(expected)


def test_every_leaf_of_random_documents_is_found():
    rng = random.Random(0)
    leaves = [1, 1.5, "1", "a", 'a "b" \\', "é😀", "<think>", "", None, True, [], {}]

    def value(depth):
        if depth and rng.random() < 0.7:
            members = [value(depth - 1) for _ in range(rng.randint(1, 3))]
            return rng.choice([members, dict(zip(["a", "1", 'é"/'], members, strict=False))])
        return rng.choice(leaves)

    def with_one_leaf_marked(node, pointer=""):
        if not (isinstance(node, dict | list) and node):
            yield pointer, node, "@"
            return
        for key in node if isinstance(node, dict) else range(len(node)):
            for path, leaf, marked in with_one_leaf_marked(
                node[key], f"{pointer}/{key}".replace('"/', '"~1')
            ):
                copy = node.copy()
                copy[key] = marked
                yield path, leaf, copy

    for seed in range(40):
        document, style = [value(3)], {"ensure_ascii": seed % 2 == 0, "indent": [None, 1][seed % 3 == 0]}
        text, expected = json.dumps(document, **style), {}
        for pointer, leaf, marked in with_one_leaf_marked(document):
            spelt = json.dumps(leaf, **style)
            inside = f'"«{spelt[1:-1]}»"' if isinstance(leaf, str) and leaf else f"«{spelt}»"
            expected[pointer] = tokenized(json.dumps(marked, **style).replace('"@"', inside), seed)[1]
        scored = score(chat(text, tokenized(text, seed)[0]), equivalence="json")
        assert scored["details"]["prompts"][0]["field_nll"] == pytest.approx(expected)


ARGUMENTS = {"city": "Oslo's", "days": [1, 1], "exact": True}
IN_JSON = '{"city": "Oslo\'s", "days": [1, 1], "exact": true}'
DRAFT = f'<think>I could send {{"name": "plan", "arguments": {IN_JSON}}}</think>'
TEMPLATES = [
    f'<tool_call>\n{{"name": "«plan»", "arguments": «{IN_JSON}»}}\n</tool_call>',
    f'{DRAFT}<tool_call>{{"name": "«plan»", "arguments": «{IN_JSON}»}}</tool_call>',
    f'<|python_tag|>{{"type": "function", "name": "«plan»", "parameters": «{IN_JSON}»}}',
    f'[TOOL_CALLS][{{"arguments": «{IN_JSON}», "name": "«plan»", "id": "a1"}}]',
    f"I will plan it.[TOOL_CALLS]«plan»[ARGS]«{IN_JSON}»",
    f"<|tool_call_begin|>functions.«plan»:0<|tool_call_argument_begin|>«{IN_JSON}»<|tool_call_end|>",
    f"<\uff5ctool▁call▁begin\uff5c>function<\uff5ctool▁sep\uff5c>«plan»\n```json\n«{IN_JSON}»\n```",
    f"<|channel|>analysis<|message|>plan {IN_JSON}<|end|><|start|>assistant<|channel|>commentary "
    f"to=functions.«plan» <|constrain|>json<|message|>«{IN_JSON}»<|call|>",
    "<tool_call>\n<function=«plan»>\n<parameter=«days>\n[1, 1]\n</parameter>\n<parameter=city>\nOslo's\n"
    "</parameter>\n<parameter=exact>\nTrue»\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>«plan»\n<arg_key>«city</arg_key>\n<arg_value>Oslo's</arg_value><arg_key>days</arg_key>"
    "<arg_value>[1, 1]</arg_value><arg_key>exact</arg_key><arg_value>true»</arg_value></tool_call>",
    '<invoke name="«plan»"><parameter name="«city">Oslo\'s</parameter><parameter name="days">[1, 1]'
    '</parameter><parameter name="exact">true»</parameter></invoke>',
    "[«plan»(«city='Oslo\\'s', days=[1, 1], exact=True»)]",
    '<|tool_call>call:«plan{city:<|"|>Oslo\'s<|"|>,days:[1,1],exact:true}»<tool_call|>',
]


@pytest.mark.parametrize("output", TEMPLATES)
def test_a_call_is_found_in_any_templates_markup(output):
    for seed in range(4):
        tokens, expected = tokenized(output, seed)
        assert value_nll(chat(None, tokens, [("plan", ARGUMENTS)])) == pytest.approx(expected)
    before, _, after = unmarked(output).rpartition("1]")
    tokens, expected = tokenized(f"{before}«1»]{after}")
    scored = score(chat(None, tokens, [("plan", ARGUMENTS)]), pointer="/days/1")
    assert (scored["metadata"]["score"], scored["uncertainty"]) == ("value_nll", [pytest.approx(expected)])
    assert scored["details"]["prompts"][0]["field_nll"]["/0/arguments/days/1"] == pytest.approx(expected)
    for other in (ARGUMENTS | {"days": [1, 11]}, ARGUMENTS | {"city": "Oslo"}, {"city": "Oslo's"}, {}):
        assert value_nll(chat(None, tokens, [("plan", other)])) is None


def test_several_calls_each_have_their_own_tokens():
    tokens = pieces("[", "f", "(a=", "1", "), ", "f", "(a=", "1", "), ", "g", "()]")
    scored = score(chat(None, tokens, [("f", {"a": 1}), ("f", {"a": 1}), ("g", {})]))
    assert scored["uncertainty"] == [2 + 4 + 8 + 32 + 64 + 128 + 512]
    fields = scored["details"]["prompts"][0]["field_nll"]
    assert [fields[each] for each in ("/0/name", "/0/arguments/a", "/1/arguments/a")] == [2, 8, 128]


def test_a_forced_call_has_only_its_arguments_tokens():
    reply = chat(None, pieces('{"a":', "1", "}"), [("f", {"a": 1})])
    assert (value_nll(reply), value_nll(reply, pointer="/a")) == (None, 2)


F = [("f", {"a": 1})]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (chat("42", pieces("<think>", "42", "</think>", "42"), reasoning_content="42"), 8),
        (chat("42", pieces("So 42", "</think>", "\n", "42")), 8),
        (chat("42", pieces("<think>", "So 42", "42"), reasoning="So 42"), 4),
        (chat("42", pieces("42"), reasoning_content="So 42"), 1),
        (chat("<think>So 42</think>42", pieces("42")), 1),
        (chat('{"a": 1}', pieces("</think>", "```json\n", '{"a": 1}', "\n```")), 4),
        (chat(None, pieces("<think>f(a=1)", "f", "(a=1)"), F, reasoning="f(a=1)"), 6),
        # Only the reasoning, or the text beside a call, has tokens.
        (chat("42", pieces("So ", "42"), reasoning_content="So 42"), None),
        (chat("42", pieces("42", "</think>")), None),
        (chat("42", pieces("<think>", "42")), None),
        (chat(None, pieces("I call ", "f(a=1)"), F, reasoning_content="I call f(a=1)"), None),
        (chat("I call f(a=1)", pieces("I call ", "f(a=1)"), F), None),
        (chat(None, pieces("f(a=1)", "</think>"), F), None),
        (chat(None, pieces("f(a=1)", " or so, ", "f(a=1)", "g()"), [*F, ("g", {})]), None),
        # The tokens spell another text.
        (chat("42", pieces("1", "42")), None),
        (chat("42", pieces("42", "0")), None),
        (chat("42", pieces("token_id:4", "token_id:2")), None),
    ],
)
def test_reasoning_is_never_taken_for_the_answer(reply, expected):
    assert value_nll(reply) == expected


RECORD = '{"mood": "😀", "n": 7}'
START, END = {"token": '{"mood": "', "logprob": -1}, {"token": '", "n": ', "logprob": -8}


@pytest.mark.parametrize(
    ("emoji", "expected"),
    [
        ([{"token": "\\xf0\\x9f", "bytes": [240, 159]}, {"token": "\\x98\\x80", "bytes": [152, 128]}], 4),
        ([{"token": "bytes:\\xf0\\x9f"}, {"token": "bytes:\\x98\\x80"}], 4),
        ([{"token": f"<0x{byte:X}>"} for byte in "😀".encode()], 8),
        ([{"token": "\ufffd", "bytes": [239, 191, 189]}] * 2, 4),
        ([{"token": ""}, {"token": "😀"}], 4),
        (
            [
                {
                    "token": "😀",
                    "id": 1,
                    "bytes": list("😀".encode()),
                    "top_logprobs": [{"id": 1, "bytes": [128]}],
                }
            ],
            None,
        ),
    ],
)
def test_a_character_split_over_tokens_voids_no_other_field(emoji, expected):
    reply = chat(RECORD, [])
    ending = [END, {"token": "7", "logprob": -16}, {"token": "}", "logprob": -32}]
    reply["choices"][0]["logprobs"]["content"] = [START, *(each | {"logprob": -2} for each in emoji), *ending]
    scored = score(reply, pointer="/n")
    assert scored["uncertainty"] == [16]
    assert scored["details"]["prompts"][0]["field_nll"] == {"/mood": expected, "/n": 16}


def test_markers_drafts_and_placeholders_give_no_number():
    def reply(key, value, **more):
        return chat('{"a":1}', [(b'{"a":', key), (b"1", value), (b"}", 0)]) | more

    assert value_nll(reply(-9999, -1), pointer="/a") == 1
    assert value_nll(reply(-1, -9999), pointer="/a") is None
    assert value_nll(reply(0, -1, timings={"draft_n": 3}), pointer="/a") == 1
    assert value_nll(reply(-1, 0, timings={"draft_n": 3}), pointer="/a") is None
    greedy = reply(0, 0)
    for entry in greedy["choices"][0]["logprobs"]["content"]:
        entry["top_logprobs"] = [{"token": entry["token"], "logprob": 0}, {"token": "x", "logprob": -9999}]
    assert value_nll(greedy, pointer="/a") is None


def in_every_format(tokens):
    texts, logprobs = [data.decode() for data, _ in tokens], [logprob for _, logprob in tokens]
    text, listed = "".join(texts), entries(tokens)
    deltas = [{"delta": {"content": each["token"]}, "logprobs": {"content": [each]}} for each in listed]
    chosen = [{"token": each["token"], "logProbability": each["logprob"]} for each in listed]
    gemini = {"content": {"parts": [{"text": text}]}, "logprobsResult": {"chosenCandidates": chosen}}
    message = {"type": "message", "content": [{"type": "output_text", "text": text, "logprobs": listed}]}
    tgis = [{"text": each["token"], "logprob": each["logprob"]} for each in listed]
    return [
        [{"choices": [choice]} for choice in (*deltas, {"delta": {}, "finish_reason": "stop"})],
        {"choices": [{"text": text, "logprobs": {"tokens": texts, "token_logprobs": logprobs}}]},
        {"object": "response", "status": "completed", "output": [message]},
        {"candidates": [gemini | {"finishReason": "STOP"}]},
        {"content": text, "completion_probabilities": listed},
        {"message": {"content": text}, "done": True, "logprobs": listed},
        [{"response": each["token"], "done": each is listed[-1], "logprobs": [each]} for each in listed],
        {"generated_text": text, "details": {"tokens": tgis}},
        {"type": "ai", "content": text, "response_metadata": {"logprobs": {"content": listed}}},
        {"text": text, "tokens": texts, "token_logprobs": logprobs},
    ]


def test_every_format_with_log_probs_gives_the_same_score():
    tokens, expected = tokenized('<think>"b": 7</think>{"a": 7, "b": «77»}')
    for reply in in_every_format(tokens):
        assert value_nll(reply, pointer="/b") == pytest.approx(expected)


def test_a_streamed_call_is_scored():
    deltas = [{}, {"name": "f"}, {"arguments": '{"a":'}, {"arguments": "1}"}]
    listed = entries(pieces("[TOOL_CALLS]", "f", '{"a":', "1}"))
    choices = [
        {"delta": {"tool_calls": [{"index": 0, "function": delta}]}, "logprobs": {"content": [entry]}}
        for delta, entry in zip(deltas, listed, strict=True)
    ]
    choices.append({"delta": {}, "finish_reason": "tool_calls"})
    assert value_nll([{"choices": [choice]} for choice in choices]) == 14


PLAIN, REASONED = chat("Oslo", pieces("Oslo")), chat("Oslo", pieces("</think>", "Oslo"))
UNNAMED = {"text": '{"a": 1}', "token_logprobs": [-1, -2]}


@pytest.mark.parametrize(
    ("prompts", "options", "default"),
    [
        ([{"answer": PLAIN}], {}, "mean_nll"),
        ([{"answer": PLAIN}, {"answer": chat("Oslo", [(b"Oslo", -9999)])}], {}, "mean_nll"),
        ([{"answer": PLAIN}, {"answer": REASONED}], {}, "value_nll"),
        ([{"answer": PLAIN}, {"answer": chat(None, pieces("f(a=1)"), F)}], {}, "value_nll"),
        ([{"answer": REASONED, "samples": ["Oslo"]}], {}, "disagreement"),
        ([{"answer": UNNAMED}], {"pointer": "/a"}, "mean_nll"),
        ([{"answer": UNNAMED | {"tokens": ['{"a": ', "1}"]}}], {"pointer": "/a"}, "value_nll"),
    ],
)
def test_it_is_the_default_where_the_whole_reply_is_not_the_answer(prompts, options, default):
    assert ENGINE.score({"prompts": prompts, **options})["metadata"]["score"] == default


def test_json_has_field_nll_even_where_it_is_compared_as_text():
    (details,) = score(chat('{"a": 1}', pieces('{"a": ', "1", "}")))["details"]["prompts"]
    assert details["field_nll"] == {"/a": 2}
    assert "field_nll" not in score(PLAIN)["details"]["prompts"][0]


def test_tokens_that_are_not_named_score_only_a_whole_text():
    assert value_nll(UNNAMED) == 3
    assert value_nll(UNNAMED, pointer="/a") is None


def refund(usd, why, doubt=1.0):
    texts = ['refund{"usd":', str(usd), ',"why":"', why, '"', "}"]
    tokens = list(zip(map(str.encode, texts), [0, -doubt, -5, -7, -3, 0], strict=True))
    return chat(None, tokens, [("refund", {"usd": usd, "why": why})])


def test_ignored_parts_count_in_no_score():
    prompt = {"answer": refund(5, "late"), "completions": [refund(5, "slow"), refund(6, "late")]}
    scored = ENGINE.score({"prompts": [prompt], "ignore": ["/why"]})
    assert (scored["uncertainty"], scored["scores"]["value_nll"]) == ([0.5], [1])
    assert "late" in scored["prediction"][0]
    samples = ['{"a": [1, 2], "b": "x"}', '{"b": "y", "a": [3, 2]}', '{"a": [1, 2]}', '{"a": [2], "b": "x"}']
    for options in ({}, {"equivalence": "json"}, {"pointer": "/a"}):
        scored = ENGINE.score({"prompts": [{"samples": samples}], "ignore": ["/b", "/a/0"], **options})
        assert scored["uncertainty"] == [0.25]


def test_ignoring_all_of_an_answer_leaves_none():
    samples = [['{"why": "x"}', '{"why": "y"}'], ['{"found": [], "why": "x"}'] * 2]
    scored = ENGINE.score({"prompts": [{"samples": each} for each in samples], "ignore": ["/why"]})
    assert scored["uncertainty"] == [None, 0]
    assert "nothing but what ignore names" in scored["metadata"]["warnings"][0]


def test_a_pointer_that_matches_nothing_is_pointed_out():
    scored = score(refund(5, "late"), ignore=["/why", "/wyh"])
    assert scored["metadata"]["warnings"] == ["No prediction has anything at /wyh, which ignore names."]
    assert score(PLAIN, ignore=["/why"])["metadata"]["warnings"] == []


@pytest.mark.parametrize(
    "options",
    [
        {"ignore": [""]},
        {"ignore": ["why"]},
        {"ignore": ["/a"], "pointer": "/a/b"},
        {"ignore": ["/a"], "choices": ["A", "B"]},
    ],
)
def test_an_ignore_that_makes_no_sense_is_refused(options):
    with pytest.raises(InvalidRequestError, match="ignore"):
        score(PLAIN, **options)


def refunds(count=200):
    """The first half are sure and right. No label gives the model's reason."""
    prompts = [{"answer": refund(5, "late", (1 + number) / count)} for number in range(count)]
    amounts = [5 + (number >= count / 2) for number in range(count)]
    return prompts, [{"name": "refund", "arguments": {"usd": usd, "why": "broken"}} for usd in amounts]


def test_a_calibration_keeps_ignore_and_gates_on_value_nll():
    engine, (prompts, labels) = Engine(), refunds()
    inputs = {"prompts": prompts, "ignore": ["/why", "/note"]}
    made = engine.calibrate(
        {"name": "gate", "inputs": inputs, "labels": labels, "score": "auto", "alpha": 0.1}
    )
    assert made["score"] == "value_nll"
    bare = chat(None, [], [("refund", {"usd": 5})])
    body = {"prompts": [prompts[0], prompts[-1], {"answer": bare}], "calibration": "gate"}
    for served in (engine.score(body), engine.score(body | {"ignore": ["/note", "/why"]})):
        assert [each["reason"] for each in served["decisions"]] == [None, "above_threshold", "unscorable"]
        assert any("each token's log-prob" in warning for warning in served["metadata"]["warnings"])
    with pytest.raises(MisfitError, match="ignore"):
        engine.score(body | {"ignore": ["/usd"]})


@pytest.mark.parametrize("asked", [{}, {"score": "auto"}])
def test_a_calibration_from_the_audit_is_the_same(asked):
    engine, (prompts, labels) = Engine(), refunds()
    inputs = {"prompts": prompts, "ignore": ["/why"]}
    engine.start_audit("gate", {"share": 1})
    decisions = engine.score(inputs | {"calibration": "gate"})["decisions"]
    items = [{"id": each["audit_id"], "label": label} for each, label in zip(decisions, labels, strict=True)]
    engine.label("gate", {"items": items})
    audited = engine.calibrate({"name": "gate", "from_audit": True, "alpha": 0.1, **asked})
    direct = engine.calibrate({"name": "other", "inputs": inputs, "labels": labels, "alpha": 0.1, **asked})
    assert (audited["score"], audited["threshold"]) == ("value_nll", direct["threshold"])
    assert 0.4 < audited["threshold"] < 0.6


def test_the_log_commands_take_ignore(tmp_path):
    lines = [prompt | {"label": label} for prompt, label in zip(*refunds(), strict=True)]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    invoke(tmp_path, ["report", str(log), "--ignore", "/why", "--out", str(tmp_path / "out")], 0)
    (row,) = table(tmp_path, "scores_compared")
    assert (row["score"], row["auroc"]) == ("value_nll", "1.0")
    invoke(tmp_path, ["calibrate", str(log), "--ignore", "/why", "--name", "gate", "--alpha", "0.1"], 0)
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        made = engine.calibration("gate")
    assert (made["score"], made["options"]["ignore"]) == ("value_nll", ["/why"])


def test_one_field_of_five_is_scored_on_real_samples(real_data):
    scores, correct = language.score_fields(language.read(real_data("qa_samples.jsonl.gz")))
    has_score = ~np.isnan(scores["value_nll"])
    assert has_score.mean() > 0.99
    assert roc_auc_score(~correct[has_score], scores["value_nll"][has_score]) >= 0.91
    assert roc_auc_score(~correct[has_score], scores["answer_nll"][has_score]) < 0.75
