"""What the review page asks, saves and advises. test_pages_in_a_browser.py has it in Chromium."""

import json
import re
import shlex
import time
from html import unescape

import numpy as np
import pytest
from commands import invoke
from gallery import calibrate, refute, values
from populations import POPULATIONS
from review_form import Form, audit, image, many_classes, stored

from demur.errors import StoreUnavailableError
from demur.scoring.kinds.table import KINDS
from demur.server.ui.review import plan
from demur.store.audit_rows import ReadLimit
from demur.store.audits import Audits

_TOP = [{"token": "B", "logprob": -0.2}, {"token": "A", "logprob": -2.0}]
CHOSE_B = {
    "choices": [{"message": {"content": "B"}, "logprobs": {"content": [{**_TOP[0], "top_logprobs": _TOP}]}}]
}
PETS = {"logits": [[4, 0, 0], [0, 4, 0], [0, 0, 4], [4, 1, 0]], "classes": ["cat", "dog", "fox"]}


@pytest.fixture
def engine(api):
    return api.app.state.engine


def review(api, name="gate", query="", **options):
    return Form(api.get(f"/ui/{name}/review{query}", **options))


def commands(form):
    blocks = re.findall(r'<pre class="command">(.*?)</pre>', form.html)
    return [shlex.split(unescape(re.sub("<[^>]+>", "", block))) for block in blocks]


def label(engine, ids, field, truths):
    engine.label("gate", {"items": [{"id": i, field: t} for i, t in zip(ids, truths, strict=True)]})


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if kind.is_audited])
def test_every_audited_kind_can_be_labelled_and_nothing_is_preselected(api, engine, kind):
    ids = audit(engine, "gate", POPULATIONS[kind].sample(5)[0])
    form = review(api)
    assert (sorted(form.ids), [field for field in form.fields if "checked" in field]) == (sorted(ids), [])
    after = form.submit(api, {field["name"]: "right" for field in form.fields if field["value"] == "right"})
    assert "5 labels saved" in after.words
    assert "Nothing is waiting" in after.words
    assert len(stored(engine, "gate")) == 5


def test_the_page_is_the_same_whatever_the_scores_and_the_decisions(api, engine):
    inputs, labels = POPULATIONS["logits"].sample(600)
    pages = []
    for name, logits in (("sure", [19, 0, -3]), ("lost", [0.02, 0, 0.01])):
        engine.calibrate({"name": name, "inputs": inputs, **labels})
        (audit_id,) = audit(engine, name, {"logits": [logits]})
        html = review(api, name).html.replace(audit_id, "").replace(name, "")
        pages.append(re.sub(r"\d\d:\d\d(:\d\d)?", "", html[html.index("<body>") :]))
        action = api.get(f"/calibrations/{name}/audit").json()["items"][0]["decision"]["action"]
        assert action == {"sure": "answer", "lost": "abstain"}[name]
    assert pages[0] == pages[1]


def test_right_is_stored_as_the_true_class(api, engine):
    a, b, c, d = audit(engine, "gate", PETS)
    after = review(api).submit(api, {a: "right", b: "2", c: "wrong", d: "out"})
    assert stored(engine, "gate") == {
        "#0": ("label", "cat"),
        "#1": ("label", "fox"),
        "#2": ("correct", False),
    }
    assert ("3 labels saved. 1 item was left out" in after.words, after.ids) == (True, [d])

    a, b = audit(engine, "two", {"probs": [[0.9, 0.1], [0.2, 0.8]]})
    review(api, "two").submit(api, {a: "wrong", b: "wrong"})
    assert stored(engine, "two") == {"#0": ("label", 1), "#1": ("label", 0)}


def test_a_faulty_entry_comes_back_as_typed_and_the_others_are_saved(api, engine):
    a, b, c, d, e = audit(engine, "gate", many_classes(30, rows=5))
    typed = {f"{a}.true": " kind 17 ", f"{b}.true": '"><Kind', f"{c}.true": "Kind 9", f"{e}.true": "Kind 1"}
    again = review(api).submit(api, typed | {c: "right", d: "right", e: "out"}, 422)
    assert stored(engine, "gate") == {"#0": ("label", "Kind 17"), "#3": ("label", "Kind 3")}
    assert sorted(again.ids) == [b, c, e]
    assert (again.values[f"{b}.true"], again.values[c]) == (['"><Kind'], ["right"])
    assert "is none of the classes" in again.words
    assert "marked right, but the truth given is not the prediction" in again.words
    again.submit(api, {f"{b}.true": "Kind 2", c: "wrong", f"{e}.true": ""})
    assert [stored(engine, "gate").get(note) for note in ("#1", "#2", "#4")] == [
        ("label", "Kind 2"),
        ("label", "Kind 9"),
        None,
    ]


def test_multi_label_items(api, engine):
    a, b, c, d = audit(engine, "gate", PETS | {"logits": [[4, -4, 4]] * 4, "activation": "sigmoid"})
    review(api).submit(api, {a: "right", f"{b}.true": ["0", "1"], c: "none", d: "wrong"})
    assert [value for _, value in stored(engine, "gate").values()] == [[1, 0, 1], [1, 1, 0], [0, 0, 0], False]

    (a,) = audit(engine, "wide", many_classes(50, rows=1) | {"activation": "sigmoid"})
    review(api, "wide").submit(api, {f"{a}.true": "Kind 49\r\n\r\nkind 2\r\n"})
    assert np.flatnonzero(stored(engine, "wide")["#0"][1]).tolist() == [2, 49]


@pytest.mark.parametrize(
    ("outputs", "typed", "expected"),
    [
        (1, ["\N{MINUS SIGN}1.5e1 "], -15),
        (1, ["0"], 0),
        (2, ["1", ".5"], [1, 0.5]),
        (13, ["1, 2 " * 6 + "3"], [1, 2] * 6 + [3]),
        *((1, [text], None) for text in ("1,250", "nan", "1e999", "1_0", "3 kg")),
        (2, ["", "1"], None),
    ],
)
def test_true_values(api, engine, outputs, typed, expected):
    (a,) = audit(engine, "gate", {"predictions": [[1.0] * outputs], "variances": [[1.0] * outputs]})
    after = review(api).submit(api, {f"{a}.true": typed}, 422 if expected is None else 200)
    if expected is None:
        assert (after.values[f"{a}.true"], stored(engine, "gate")) == (typed, {})
    else:
        assert stored(engine, "gate") == {"#0": ("label", expected)}


def test_objects_go_from_left_to_right_and_an_empty_image_is_labelled(api, engine):
    street = image(("car", [50, 0, 60, 9], 0.9), ("dog", [0, 0, 9, 9], 0.5), ("bus", [20, 0, 29, 9], 0.7))
    a, b, c = audit(engine, "gate", {"images": [street, image(), street]})
    form = review(api)
    assert re.findall(r"\d\. (\w+), from", form.words) == ["dog", "bus", "car"] * 2
    boxes = re.findall(r'class="box" x="(.*?)" y="(.*?)" width="(.*?)" height="(.*?)"', form.html)
    to_scale = np.array([[0, 0, 9, 9], [20, 0, 9, 9], [50, 0, 10, 9]] * 2) * 400 / 60
    assert np.array(boxes, float) == pytest.approx(to_scale, abs=0.1)
    entries = {f"{a}.0": "wrong", f"{a}.1": "right", f"{a}.2": "right", b: "right", f"{c}.1": "wrong"}
    assert "Only 1 of its 3 objects are marked" in form.submit(api, entries, 422).words
    assert stored(engine, "gate") == {"#0": ("correct", [True, True, False]), "#1": ("correct", [])}


def test_it_asks_for_what_the_deciding_version_can_judge(api, engine):
    def offered(name, kind, truth=None, **options):
        inputs, labels = POPULATIONS[kind].sample(300)
        engine.calibrate({"name": name, "inputs": inputs, "alpha": 0.4, **(truth or labels), **options})
        (a,) = audit(engine, name, POPULATIONS[kind].sample(1, seed=1)[0])
        form = review(api, name)
        return form.choices(a), len(form.choices(f"{a}.true")), form

    assert offered("sets", "logits", guarantee="coverage")[:2] == (["right", "0", "1", "2", "out"], 0)
    assert offered("intervals", "regression")[:2] == (["out"], 1)
    verdicts = ["right", "wrong", "out"]
    assert offered("near", "regression", guarantee="error", tolerance=1)[:2] == (verdicts, 1)
    assert offered("judged", "regression", {"correct": [True] * 300}, guarantee="error")[:2] == (verdicts, 0)
    form = offered("boxes", "detections", guarantee="recall")[2]
    assert (form.ids, "demur audit export" in form.words) == ([], True)

    sets = review(api, "sets")
    assert "Give the true class too" in sets.submit(api, {sets.ids[0]: "wrong"}, 422).words


def test_another_labeller_an_expired_item_and_a_second_submit_cost_nothing(api, engine, start_api):
    calibrate(engine, "gate")
    a, b, c = audit(engine, "gate", {"values": [0.01, 0.02, 0.03]})
    form, gone = review(api), f"a{1:029x}"
    label(engine, [a], "correct", [False])
    entries = {"item": [a, gone, b, c], a: "right", b: "right", c: "wrong"}
    with start_api() as replica:
        for server in (replica, api):
            words = form.submit(server, entries).words
            assert "2 labels saved. 1 item had expired. 1 item was already labelled otherwise" in words
            assert [value for _, value in stored(engine, "gate").values()] == [False, True, False]
            assert "Feedback on 3 items" in api.get("/ui/gate").text


def test_a_label_that_comes_between_the_check_and_the_saving(api, engine, monkeypatch):
    a, b = audit(engine, "gate", {"values": [1, 2]})
    form, add_labels = review(api), Audits.add_labels

    def after_another(*arguments):
        monkeypatch.setattr(Audits, "add_labels", add_labels)
        label(engine, [a], "correct", [False])
        return add_labels(*arguments)

    monkeypatch.setattr(Audits, "add_labels", after_another)
    assert "1 label saved. 1 item was already" in form.submit(api, {a: "right", b: "right"}).words
    assert stored(engine, "gate") == {"#0": ("correct", False), "#1": ("correct", True)}


def test_an_outage_or_a_refused_batch_keeps_the_entries(api, engine, monkeypatch):
    (a,) = audit(engine, "gate", {"values": [1]})

    def down(*_):
        raise StoreUnavailableError

    with monkeypatch.context() as outage:
        outage.setattr(Audits, "add_labels", down)
        held = review(api).submit(api, {a: "wrong"}, 503)
    held.submit(api, {})
    assert stored(engine, "gate") == {"#0": ("correct", False)}

    engine.calibrate({"name": "alarm", "guarantee": "false_alarm", "inputs": {"values": list(range(99))}})
    alarms = audit(engine, "alarm", {"values": [*range(60), *range(200, 210)]})[60:]
    again = review(api, "alarm", "?count=100").submit(api, dict.fromkeys(alarms, "right"), 422)
    assert ([again.values[each] for each in alarms], stored(engine, "alarm")) == ([["right"]] * 10, {})


def test_limits_and_refusals(api, engine):
    audit(engine, "gate", {"values": list(range(150))})
    assert [len(review(api, query=f"?count={n}").ids) for n in ("", "x", 7, 999)] == [20, 20, 7, 100]
    path = "/ui/gate/review"
    assert "at most 100 items" in Form(api.post(path, data={"item": list(range(101))}), 413).words
    assert api.post(path, data={"item": "x" * 2**20}).status_code == 413
    assert api.post(path, json={}).status_code == 415
    assert "other has no audit" in Form(api.get("/ui/other/review"), 404).words
    assert [api.get(f"/ui/{name}/review").status_code for name in ("gate@1", "<b>")] == [422, 404]


def test_it_counts_toward_a_gate_and_then_gives_the_commands_that_make_it(api, engine):
    body = values(69)
    ids, verdicts = audit(engine, "gate", body["inputs"]), body["correct"]
    assert "0 of 140 labels for a first gate" in review(api).words
    label(engine, ids[:-1], "correct", verdicts[:-1])
    form = review(api, query="?alpha=20%25")
    assert ("68 of 69 labels" in form.words, commands(form)) == (True, [])
    assert "would spend delta each time" in form.words
    command, curl = commands(form.submit(api, {ids[-1]: "wrong"}))
    assert shlex.join(command) == "demur calibrate --from-audit --name gate --alpha 0.2 --delta 0.1"
    assert curl[:3] == ["curl", "http://localhost/calibrate", "-d"]
    assert api.call(curl[1], json.loads(curl[3]), 201)["answer_rate"] > 0.5
    assert "alpha must be from 0.001 to 0.5" in review(api, query="?alpha=nan").words


def test_the_command_suits_the_labels_and_the_present_version(api, engine):
    inputs, labels = POPULATIONS["regression"].sample(61)
    ids = audit(engine, "gate", inputs)
    label(engine, ids[:60], "label", labels["labels"][:60])
    command, curl = commands(review(api, query="?alpha=0.4"))
    assert (command[-2:], api.call(curl[1], json.loads(curl[3]), 201)["guarantee"]) == (
        ["--alpha", "0.4"],
        "coverage",
    )
    api.calibrate(inputs, **labels, guarantee="error", tolerance=2, alpha=0.3, delta=0.2)
    command, curl = commands(review(api))
    assert "--alpha 0.3 --delta 0.2 --guarantee error" in shlex.join(command)
    assert "off by more than 2" in api.call(curl[1], json.loads(curl[3]), 201)["statement"]
    label(engine, ids[60:], "correct", [True])
    assert api.call("/calibrate", json.loads(commands(review(api))[1][3]), 201)["n"] == 61


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("logits", {"per_class": True}),
        ("logits", {"guarantee": "coverage", "method": "aps"}),
        ("logits", {"guarantee": "recall", "positive": [0, 2]}),
        ("regression", {"max_width": 3}),
        ("claims", {"delta": 0.3}),
    ],
)
def test_both_commands_make_the_present_promise_anew(api, engine, tmp_path, kind, options):
    inputs, labels = POPULATIONS[kind].sample(120)
    label(engine, audit(engine, "gate", inputs), "label", labels["labels"])
    made = api.calibrate(inputs, **labels, alpha=0.4, **options)
    command, curl = commands(review(api))
    invoke(tmp_path, command[1:], 0)
    by_command = api.get("/calibrations/gate@2").json()
    for again in (by_command, api.call(curl[1], json.loads(curl[3]), 201)):
        assert (again["statement"], again["threshold"]) == (made["statement"], made["threshold"])


def test_only_the_labels_that_a_new_gate_would_rest_on_count(api, engine):
    calibrate(engine, "gate")
    label(engine, audit(engine, "gate", {"values": [0.1] * 9})[:5], "correct", [True] * 5)
    refute(engine, "gate")
    time.sleep(0.001)
    inputs = {"values": [0.1] * 8, "segments": list("aaaaabbb"), "subjects": list("ppqrstuv")}
    later = audit(engine, "gate", inputs)
    label(engine, later[:7], "correct", [True] * 7)
    form = review(api)
    assert "4 of 140 labels in the fullest segment for a new gate, on items decided since" in form.words
    assert ("a has 4, b has 2" in form.words, form.ids) == (True, later[7:])


def test_a_refuted_segment_leaves_the_others_their_count(api, engine):
    calibrate(engine, "gate", {"segments": list("ab") * 300})
    earlier = audit(engine, "gate", {"values": [0.1] * 9, "segments": list("aaaaabbbb")})
    label(engine, earlier, "correct", [True] * 9)
    refute(engine, "gate", segments="b")
    time.sleep(0.001)
    later = audit(engine, "gate", {"values": [0.1] * 3, "segments": list("abb")})
    label(engine, later, "correct", [True] * 3)
    words = review(api).words
    assert "a has 6, b has 2" in words
    assert "A refuted segment counts only the items decided since its violation" in words


def test_labels_on_an_earlier_model_do_not_count(api, engine):
    label(engine, audit(engine, "gate", many_classes(4, rows=4)), "label", ["Kind 0"] * 4)
    label(engine, audit(engine, "gate", many_classes(5, rows=3)), "label", ["Kind 0"] * 3)
    assert "7 labelled. 3 of 140 labels" in review(api).words


@pytest.fixture(params=[ReadLimit(10, 2**24), ReadLimit(1500, 1000)], ids=["by count", "by size"])
def few_are_read(request, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_READ", request.param)


def label_values(engine, segments):
    ids = audit(engine, "gate", {"values": [0.1] * len(segments), "segments": list(segments)})
    label(engine, ids, "correct", [True] * len(ids))


def test_labels_that_are_too_many_to_read_are_still_counted(api, engine, few_are_read):
    label(engine, audit(engine, "gate", {"values": [0.1] * 90}), "correct", [True] * 90)
    assert "About 90 of 140 labels" in review(api).words


def test_a_refuted_segment_is_counted_exactly_after_many_labels(api, engine, few_are_read):
    calibrate(engine, "gate", {"segments": list("ab") * 300})
    label_values(engine, "b" * 90)
    refute(engine, "gate", segments="b")
    time.sleep(0.001)
    label_values(engine, "abb")
    assert "b has 2, a has 1" in review(api).words


def test_a_new_model_is_counted_exactly_after_many_labels(api, engine, few_are_read):
    label(engine, audit(engine, "gate", many_classes(4, rows=90)), "label", ["Kind 0"] * 90)
    label(engine, audit(engine, "gate", many_classes(5, rows=3)), "label", ["Kind 0"] * 3)
    assert "93 labelled. 3 of 140 labels" in review(api).words


@pytest.mark.parametrize("keys", [{}, {"api_key": "all", "score_key": "read", "label_key": "mark"}])
def test_only_the_page_itself_may_submit_it_behind_any_proxy(start_api, keys):
    with start_api(root_path="/demur", **keys) as api:
        engine, api.auth = api.app.state.engine, ("", "mark")
        ids = audit(engine, "gate", {"values": list(range(30))})
        reply = api.get("/demur/ui/gate/review?alpha=0.5&count=30")
        assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]
        form, entries = Form(reply), dict.fromkeys(ids, "right")
        assert form.action == "/demur/ui/gate/review"
        for headers in (
            {"origin": "http://localhost:81"},
            {"origin": "null"},
            {"sec-fetch-site": "cross-site"},
            {"sec-fetch-site": "same-site", "origin": "http://localhost"},
        ):
            assert api.post(form.action, data=form.values | entries, headers=headers).status_code == 403
        if keys:
            assert api.post(form.action, data=form.values | entries, auth=("", "read")).status_code == 401
        assert stored(engine, "gate") == {}

        proxied = {"sec-fetch-site": "same-origin", "origin": "https://ml.example"}
        proxied |= {"x-forwarded-proto": "https", "x-forwarded-host": "ml.example"}
        curl = commands(form.submit(api, entries, headers=proxied))[1]
        assert (curl[1], "-H" in curl) == ("https://ml.example/demur/calibrate", bool(keys))


def test_the_other_pages_count_the_audit_and_show_no_note(api, engine):
    api.put("/calibrations/gate/audit", json={"share": 1})
    reply = api.score(calibration="gate", values=[1, 2, 3], notes="a secret")
    api.get("/calibrations/gate/audit")
    listed, own = (Form(api.get(path)) for path in ("/ui", "/ui/gate"))
    assert "1 calibration; nothing in use is suspended" in listed.words
    assert all("no gate yet" in page.words and "3 decisions" in page.words for page in (listed, own))
    assert "3 waiting 0 labelled Review items No label has come yet" in own.words
    assert 'reason="uncalibrated",version="0"} 3.0' in api.get("/metrics").text

    label(engine, [reply["decisions"][0]["audit_id"]], "correct", [True])
    for options, state in (({"activate": False}, "staged"), ({}, "not yet checked")):
        calibrate(engine, "gate", **options)
        listed, own = (Form(api.get(path)) for path in ("/ui", "/ui/gate"))
        assert ("2 waiting, 1 labelled" in listed.words, "The last label came at" in own.words) == (
            True,
            True,
        )
        for page in (listed, own):
            assert (state in page.words, "version 0" in page.words, "secret" in page.html) == (
                True,
                False,
                False,
            )
            assert 'href="/ui/gate/review"' in page.html


@pytest.mark.parametrize(
    ("inputs", "shown", "expected"),
    [
        ({"logits": [[2.0]], "activation": "sigmoid"}, "1", ("label", 1)),
        ({"probs": [[0.1, 0.9]], "classes": [True, False]}, "False", ("label", False)),
        ({"probs": [[0.1, 0.9]], "classes": [7, 3]}, "3", ("label", 3)),
        ({"logits": [[-2, 2]], "activation": "sigmoid"}, "1", ("label", [False, True])),
        ({"probs": [[{"label": "b", "score": 0.9}, {"label": "a", "score": 0.1}]]}, "b", ("label", "b")),
        (
            {
                "probs": [[{"label": "b", "score": 0.9}, {"label": "a", "score": 0.3}]],
                "activation": "sigmoid",
            },
            "b",
            ("label", ["b"]),
        ),
        ({"prompts": [{"answer": CHOSE_B}], "choices": ["A", "B", "C"]}, "B", ("label", "B")),
        (
            {"prompts": [{"samples": ['{"a": "é"}'] * 2}], "equivalence": "json"},
            '{"a": "é"}',
            ("correct", True),
        ),
        ({"token_logits": [[[0, 5], [5, 0]]]}, "1, 0", ("correct", True)),
    ],
)
def test_right_means_the_prediction_that_is_shown(api, engine, inputs, shown, expected):
    (a,) = audit(engine, "gate", inputs)
    form = review(api)
    assert f"Predicted {shown} Right" in form.words
    form.submit(api, {a: "right"})
    assert stored(engine, "gate") == {"#0": expected}
