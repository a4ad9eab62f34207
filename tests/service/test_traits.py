"""A calibration does not answer what is plainly unlike its inputs."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special, stats

from demur import Engine
from demur.errors import InvalidRequestError, MisfitError
from demur.reading.wire.body import parse_body
from demur.scoring.items.traits import any_of, differences
from demur_client import Client
from demur_client.encoding import pack

PETS = ["dog", "cat", "fox"]


@pytest.fixture(params=["engine", "http"])
def demur(request):
    """The client in process, or with its bodies packed as they would be sent."""
    engine = Engine()
    if request.param == "engine":
        return Client(engine)

    class OverHttp:
        def perform(self, operation, body, subject):

            return engine.perform(operation, parse_body(pack(body or {}), "application/msgpack"), subject)

    return Client(OverHttp())


def classifier(count, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 4, (count, 3))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("field", ["logits", "probs"])
def test_a_tables_columns_are_put_in_the_calibrations_order(demur, field):
    logits, labels = classifier(300)
    table = pd.DataFrame(logits if field == "logits" else special.softmax(logits, axis=1), columns=PETS)
    demur.calibrate("pets", {field: table}, labels=labels, alpha=0.2)
    expected = demur.score(**{field: table.to_numpy()[:20]}, calibration="pets")
    other = table[:20][sorted(PETS)]
    for same in (
        other,
        pa.table(other),
        [row for _, row in other.iterrows()],
        pd.DataFrame(table[:20].to_numpy()),
    ):
        reply = demur.score(**{field: same}, calibration="pets")
        assert (reply.prediction, reply.probs, reply.decisions) == (
            expected.prediction,
            expected.probs,
            expected.decisions,
        )
    assert demur.score(**{field: other.iloc[0]}, calibration="pets").probs == expected.probs[:1]
    with pytest.raises(Exception, match=r"409.*columns.*wolf"):
        demur.score(**{field: other.rename(columns={"fox": "wolf"})}, calibration="pets")


def test_classes_give_the_order_of_a_table_that_has_their_names(demur):
    table = pd.DataFrame([[0.1, 0.2, 0.7]], columns=["fox", "cat", "dog"])
    assert demur.score(probs=table, classes=PETS).prediction == ["dog"]
    assert demur.score(probs=pd.DataFrame(table.to_numpy()), classes=[2, 1, 0]).prediction == [0]
    passes = [table, table[PETS]]
    assert demur.score(probs=passes).probs_var == [[0, 0, 0]]


@pytest.mark.parametrize(
    "rename", ["p_{}".format, str.upper, "{} (prob)".format, lambda name: name.replace("fox", "z")]
)
def test_names_that_resemble_the_classes_are_not_read_out_of_place(demur, rename):
    table = pd.DataFrame([[0.7, 0.2, 0.1]], columns=PETS)
    assert demur.score(probs=table.rename(columns=rename), classes=PETS).prediction == ["dog"]
    with pytest.raises(Exception, match="in the place of"):
        demur.score(probs=table[PETS[::-1]].rename(columns=rename), classes=PETS)
    with pytest.raises(Exception, match=r"record array|real numbers"):
        demur.score(probs=table.to_records(index=False), classes=PETS)


def test_names_that_only_count_the_columns_are_read_by_place(demur):
    table = pd.DataFrame([[0.7, 0.2, 0.1]])
    assert demur.score(probs=table.add_prefix("p_"), classes=[1, 2, 3]).prediction == [1]
    demur.calibrate("pets", {"probs": pd.concat([table] * 30).set_axis(PETS, axis=1)}, labels=[0] * 30)
    assert demur.score(probs=table.add_prefix("column_"), calibration="pets").decision


def test_a_series_of_sigmoid_outputs_names_items_and_not_columns(demur):
    logits = pd.Series(np.linspace(-9, 9, 60), [f"id-{number}" for number in range(60)])
    demur.calibrate("spam", {"logits": logits, "activation": "sigmoid"}, labels=logits > 0)
    assert demur.score(logits=logits[[*logits.index[:-3:-1]]], calibration="spam").prediction == [1, 1]


def test_features_and_labels_are_read_by_their_names(demur):
    rng = np.random.default_rng(0)
    features = pd.DataFrame(
        {"size": rng.normal(9, 1, 400), "age": rng.random(400), "new": rng.random(400) > 0.5}
    )
    logits = pd.DataFrame(rng.normal(0, 9, (400, 3)), columns=PETS)
    inputs = {"logits": logits, "activation": "sigmoid", "features": features}
    made = demur.calibrate("tags", inputs, labels=(logits > 0)[sorted(PETS)], novelty=0.1)
    assert made.observed_error == 0
    turned = inputs | {"features": features[["new", "age", "size"]]}
    assert (
        demur.score(**turned, calibration="tags").scores == demur.score(**inputs, calibration="tags").scores
    )
    with pytest.raises(Exception, match=r"409.*columns of features"):
        demur.score(**inputs | {"features": features.set_axis([*"abc"], axis=1)}, calibration="tags")


def test_a_regressions_outputs_are_read_by_their_names(demur):
    predictions = pd.DataFrame(np.random.default_rng(0).normal([0, 100], 1, (50, 2)), columns=["x", "y"])
    made = demur.calibrate("xy", {"predictions": predictions}, labels=(predictions + 0.5)[["y", "x"]])
    assert made.threshold == pytest.approx(0.5)
    assert (
        demur.score(predictions=predictions[["y", "x"]], calibration="xy").mean
        == predictions.to_numpy().tolist()
    )
    as_array = {"predictions": predictions.to_numpy()}
    assert demur.feedback("xy", "a", as_array, labels=(predictions + 0.1)[["y", "x"]]).observed_error == 0
    with pytest.raises(Exception, match="labels: has the column 'y_true' in the place of 'x'"):
        demur.calibrate(
            "xy", {"predictions": predictions}, labels=predictions[["y", "x"]].add_suffix("_true")
        )


@pytest.mark.parametrize("digits", [1, 2])
def test_rounded_probabilities_are_not_taken_for_logits(digits):
    logits = np.random.default_rng(0).normal(0, 3, (300, 10))
    rounded, engine = special.softmax(logits, axis=1).round(digits), Engine()
    body = {"name": "a", "inputs": {"logits": logits}, "labels": logits.argmax(axis=1)}
    with pytest.raises(InvalidRequestError, match="as probs"):
        engine.calibrate(body | {"inputs": {"logits": rounded}})
    engine.calibrate(body)
    with pytest.raises(MisfitError, match="probabilities"):
        engine.score({"logits": rounded, "calibration": "a"})


def test_actions_are_put_in_order_whole_and_through_a_monitor(demur):
    rng = np.random.default_rng(0)

    def actions(shake=0.01):
        return pd.DataFrame({"pan": rng.normal(0, shake, 12), "grip": 50.0 * (np.arange(12) % 2)})

    episodes = [{"actions": actions()[["pan", "grip"][:: 1 - 2 * (number % 2)]]} for number in range(30)]
    assert demur.calibrate("arm", {"episodes": episodes}).two_valued_columns == [1]
    for shake, is_fine in ((0.001, True), (1, False)):
        turned = actions(shake)[["grip", "pan"]]
        assert bool(demur.score_rollouts([{"actions": turned}], calibration="arm").decision) is is_fine
        assert bool(demur.monitor("arm", deadline=30).extend(turned)) is is_fine
        monitor = demur.monitor("arm", deadline=30)
        assert all(monitor.step(row) for _, row in turned.iterrows()) is is_fine
    assert demur.monitor("arm", deadline=30).extend(turned.set_axis(["a", "b"], axis=1)).reason == "refused"


def test_probabilities_are_not_taken_for_logits():
    (logits, labels), engine = classifier(200), Engine()
    probs = special.softmax(logits, axis=1)
    with pytest.raises(InvalidRequestError, match="as probs"):
        engine.calibrate({"name": "a", "inputs": {"logits": np.stack([probs, probs])}, "labels": labels})
    logits[0] = 0.5, 0.25, 0.25  # by chance
    made = engine.calibrate(
        {"name": "a", "inputs": {"logits": logits}, "labels": labels, "guarantee": "coverage"}
    )
    with pytest.raises(MisfitError, match="probabilities"):
        engine.score({"logits": probs[:8].astype(np.float16), "calibration": "a"})
    reply = engine.score({"logits": logits, "calibration": "a"})
    assert (reply["decisions"][0]["reason"], reply["decisions"][0]["set"]) == ("unscorable", None)
    assert np.mean([each["action"] == "answer" for each in reply["decisions"]]) == made["answer_rate"]
    assert (
        engine.score({"logits": np.eye(3)[labels], "calibration": "a"})["decisions"][0]["reason"]
        != "unscorable"
    )
    assert "look like probabilities" in engine.score({"logits": probs})["metadata"]["warnings"][0]


def test_sigmoid_and_token_probabilities_are_not_taken_for_logits():
    engine, margins = Engine(), np.random.default_rng(0).normal(0, 6, 100)
    inputs = {"logits": margins, "activation": "sigmoid"}
    engine.calibrate({"name": "spam", "inputs": inputs, "labels": margins > 0})
    with pytest.raises(MisfitError, match="probabilities"):
        engine.score({"logits": special.expit(margins[:20]), "calibration": "spam"})
    for few in (special.expit(margins[:3]), [0.5] * 20):
        assert engine.score({"logits": few, "calibration": "spam"})["decisions"][0]["reason"] != "unscorable"

    logits = np.random.default_rng(0).normal(0, 3, (30, 2, 50))
    engine.calibrate({"name": "text", "inputs": {"token_logits": logits}, "guarantee": "false_alarm"})
    reply = engine.score({"token_logits": special.softmax(logits[0], axis=-1), "calibration": "text"})
    assert reply["decisions"][0]["reason"] == "unscorable"


def reply_of(model, logprob=-0.1):
    choice = {"finish_reason": "stop", "message": {"content": "Oslo"}}
    choice["logprobs"] = {"content": [{"token": "Oslo", "logprob": logprob}]}
    return {"model": model, "choices": [choice]}


def test_a_gate_keeps_the_models_of_answers_and_of_samples_apart():
    def prompts(answer, sampled):
        return [{"answer": reply_of(answer, -n / 99), "completions": reply_of(sampled)} for n in range(1, 31)]

    engine = Engine()
    engine.calibrate({"name": "qa", "inputs": {"prompts": prompts("big", "small")}, "correct": [True] * 30})
    for answer, sampled in (("big", "small"), (None, "small"), ("", None)):
        assert (
            engine.score({"prompts": prompts(answer, sampled), "calibration": "qa"})["decisions"][0]["reason"]
            is None
        )
    for answer, sampled, named in (("small", "small", '"big".*"small"'), ("big", "tiny", '"small".*"tiny"')):
        with pytest.raises(MisfitError, match=named):
            engine.score({"prompts": prompts(answer, sampled), "calibration": "qa"})


def test_class_numbers_that_have_shifted_are_refused():
    def image(*labels):
        return [
            {"box": [20 * n, 0, 20 * n + 9, 9], "label": label, "score": 0.9}
            for n, label in enumerate(labels)
        ]

    def reasons(*labels):
        reply = engine.score({"images": [{"passes": [image(*labels)]}], "calibration": "road"})
        return {each["reason"] for each in reply["decisions"]}

    engine, body = (
        Engine(),
        {"name": "road", "inputs": {"images": [{"passes": [image(1, 2)]}] * 30}, "per_class": True},
    )
    engine.calibrate(body | {"labels": [image(1, 2)] * 30})
    assert (reasons(2), reasons(3)) == ({None}, {"uncalibrated"})
    with pytest.raises(MisfitError, match=r"from 1.*from 0"):
        reasons(0, 1)
    engine.calibrate(body | {"labels": [image(1, 2, 0)] * 30})  # there is a class 0, which was never found
    assert reasons(0) == {"uncalibrated"}
    engine.calibrate(
        body | {"labels": [image(1, 2)] * 30, "per_class": False, "guarantee": "recall", "positive": 1}
    )
    with pytest.raises(MisfitError, match="from 0"):
        reasons(0, 1)


def walk(rng, steps, every=1):
    return {"actions": rng.normal(size=(steps, 2)), "signals": {"p": rng.random(-(-steps // every))}}


@pytest.mark.parametrize(("calibrated", "served"), [(1, 8), (8, 1), (1, 2)])
def test_a_signal_at_another_rate_is_unscorable(calibrated, served):
    engine, rng = Engine(), np.random.default_rng(0)
    episodes = [walk(rng, steps, calibrated) for steps in rng.integers(40, 80, 30)]
    engine.calibrate({"name": "arm", "inputs": {"episodes": episodes}, "score": "max_p"})
    same, other = (walk(rng, 48, every) for every in (calibrated, served))
    same["signals"]["p"] *= 0.5
    other["signals"]["p"] *= 0.5
    reply = engine.score({"episodes": [same, other, {"signals": same["signals"]}], "calibration": "arm"})
    assert [each["reason"] for each in reply["decisions"]] == [None, "unscorable", None]
    assert "steps of signals/p for each of actions" in reply["metadata"]["warnings"][0]

    for every, is_fine in ((calibrated, True), (served, False)):
        monitor = Client(engine).monitor("arm", deadline=30)
        steps = [monitor.extend(rng.normal(size=(every, 2)), signals={"p": [0.1]}) for _ in range(24)]
        assert all(steps) is is_fine


def test_rates_that_vary_between_episodes_are_not_stopped():
    def episodes(rng, count):
        lengths = (60 * rng.lognormal(0, 0.5, count)).astype(int) + 5
        return [{"actions": np.zeros((60, 1)), "signals": {"p": np.zeros(each)}} for each in lengths]

    engine, stopped = Engine(), []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        engine.calibrate({"name": "arm", "inputs": {"episodes": episodes(rng, 19)}, "score": "max_p"})
        decisions = engine.score({"episodes": episodes(rng, 50), "calibration": "arm"})["decisions"]
        stopped += [each["action"] == "abstain" for each in decisions]
    assert np.mean(stopped) < 0.002


@pytest.mark.parametrize("segments", [None, "pour"])
def test_a_refusal_names_the_outlying_episode_and_its_trait(segments):
    rng = np.random.default_rng(0)
    episodes = [walk(rng, 48, 8 if number == 7 else 1) for number in range(19)]
    inputs = {"episodes": episodes, "segments": segments}
    with pytest.raises(
        InvalidRequestError, match=r"the first being 7, lies .* signals/p for each of actions"
    ):
        Engine().calibrate({"name": "arm", "inputs": inputs, "score": "max_p", "alpha": 0.05})


@pytest.mark.parametrize(
    ("kept", "given", "sentence"),
    [
        (True, False, "with own clusters, and it has none"),
        (False, True, "without own clusters, and it has own clusters"),
        (True, any_of([False, True]), "with own clusters, and it has none in some items"),
    ],
)
def test_a_trait_of_yes_or_no_is_put_in_words(kept, given, sentence):
    (found,) = differences({"own clusters": given}, {"own clusters": kept})
    assert f"{found.was}, and it has {found.now}" == sentence


def planning(rng, fails=False, queries=10):
    chunks = np.sin(np.arange(queries * 4).reshape(queries, 4, 1) / 9) + rng.normal(
        0, 0.02 + 0.1 * fails, (queries, 4, 2)
    )
    return {"chunks": chunks, "features": rng.normal(1, 1, (queries, 3))}


@pytest.fixture(scope="module")
def learned_alarm():
    engine, rng, fails = Engine(), np.random.default_rng(0), np.arange(90) % 3 == 0
    inputs = {"episodes": [planning(rng, each) for each in fails], "stride": 4}
    engine.calibrate({"name": "arm", "inputs": inputs, "correct": ~fails, "score": "learned"})
    return engine


@pytest.mark.parametrize(("stream", "query"), [("chunks", 0), ("chunks", 3), ("features", 0)])
def test_a_value_far_outside_all_that_was_recorded_stops_at_once(learned_alarm, stream, query):
    episode = planning(np.random.default_rng(1))
    assert (
        learned_alarm.score({"episodes": [episode], "calibration": "arm"})["decisions"][0]["reason"] is None
    )
    episode[stream][query] *= 1e6
    whole = learned_alarm.score({"episodes": [episode], "calibration": "arm"})["decisions"][0]
    monitor = Client(learned_alarm).monitor("arm", deadline=30)
    steps = [monitor.step(chunk=chunk, features=row) for chunk, row in zip(*episode.values(), strict=True)]
    assert [each.reason for each in steps] == [None] * query + ["novel"] * (10 - query)
    assert (whole["reason"], whole["step"], steps[-1].step) == ("novel", 4 * query, 4 * query)


def test_chunks_of_a_tenth_the_size_stop_a_learned_alarm():
    engine, rng, fails = Engine(), np.random.default_rng(0), np.arange(90) % 3 == 0
    usual, *recorded = (planning(rng, each)["chunks"] + 2 for each in [False, *fails])
    inputs = {"episodes": [{"chunks": chunks} for chunks in recorded], "stride": 4}
    engine.calibrate({"name": "arm", "inputs": inputs, "correct": ~fails, "score": "learned"})
    reply = engine.score({"episodes": [{"chunks": usual}, {"chunks": usual * 0.1}], "calibration": "arm"})
    assert [each["reason"] for each in reply["decisions"]] == [None, "novel"]


def test_a_count_that_was_constant_may_move_by_a_few():
    engine, rng, fails = Engine(), np.random.default_rng(0), np.arange(90) % 3 == 0
    episodes = [{"signals": {"p": rng.normal(3 * each, 1, 10), "contacts": np.ones(10)}} for each in fails]
    engine.calibrate({"name": "arm", "inputs": {"episodes": episodes}, "correct": ~fails, "score": "learned"})
    calm = [{"signals": {"p": np.full(10, -1.0), "contacts": np.full(10, count)}} for count in (0, 2, 9)]
    reply = engine.score({"episodes": calm, "calibration": "arm"})
    assert [each["reason"] for each in reply["decisions"]] == [None, None, "novel"]


def test_a_learned_alarm_does_not_watch_past_twice_its_longest_episode():
    engine, rng, fails = Engine(), np.random.default_rng(0), np.arange(90) % 3 == 0
    episodes = [{"signals": {"p": rng.normal(3 * each, 1, 10)}} for each in fails]
    engine.calibrate({"name": "arm", "inputs": {"episodes": episodes}, "correct": ~fails, "score": "learned"})
    calm = [{"signals": {"p": np.full(steps, -1.0)}} for steps in (20, 21)]
    reply = engine.score({"episodes": calm, "calibration": "arm"})
    assert [each["reason"] for each in reply["decisions"]] == [None, "unscorable"]
    assert "stretch=" in " ".join(reply["metadata"]["warnings"])


def test_stops_for_far_values_count_within_alpha():
    """With tails this heavy, a healthy episode often dwarfs all that were recorded."""

    def episodes(rng, fails):
        sizes = np.exp(np.minimum(rng.exponential(30, (len(fails), 4)), 200))
        return [
            {"signals": {f"s{n}": size * rng.uniform(1, 2, 3) for n, size in enumerate(row)}} for row in sizes
        ]

    engine, fails, alarms = Engine(), np.arange(45) < 5, []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        body = {"name": "arm", "inputs": {"episodes": episodes(rng, fails)}, "correct": ~fails}
        engine.calibrate(body | {"score": "learned", "alpha": 0.3})
        decisions = engine.score({"episodes": episodes(rng, range(100)), "calibration": "arm"})["decisions"]
        alarms.append([np.mean([each["reason"] == why for each in decisions]) for why in ("alarm", "novel")])
    assert np.mean(alarms, axis=0)[1] > 0.04
    assert np.sum(alarms, axis=1).mean() <= 0.3 + 2 * stats.sem(np.sum(alarms, axis=1))


def test_a_stream_that_is_out_of_step_with_its_state_is_refused():
    engine = Engine()

    def send(call, state=None):
        body = {"episodes": [{"signals": {"p": [1]}, "call": call, "state": state}], "stream": True}
        return engine.score(body)["details"]["episodes"][0]["state"]

    first = send(0)
    second = send(1, first)
    assert send(1, first) == second  # a call may be sent again
    for call, state in ((1, None), (2, first), (0, first), (1, second)):
        with pytest.raises(InvalidRequestError, match="state"):
            send(call, state)
