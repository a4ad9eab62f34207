"""A learned score and novelty, on items that come all at once."""

from contextlib import suppress

import numpy as np
import pytest
from populations import POPULATIONS
from scipy import stats

from demur import Engine
from demur.errors import DemurError


def world(count, seed, width=4, telling=True):
    """Inputs, and each one's chance of being wrong: by its value a little, by its first feature a lot."""
    rng = np.random.default_rng(seed)
    values, features = rng.random(count), rng.normal(size=(count, width)).astype(np.float32)
    chance = 1 / (1 + np.exp(-(3 * values + 2.5 * features[:, 0] * telling - 3.5)))
    return {"values": values, "features": features}, chance


def calibrated(inputs, chance, seed=0, **fields):
    engine, correct = Engine(), np.random.default_rng([seed, 1]).random(len(chance)) > chance
    return engine, engine.calibrate({"name": "gate", "inputs": inputs, "correct": correct} | fields)


def reasons(engine, inputs):
    return np.array(
        [str(each["reason"]) for each in engine.score(inputs | {"calibration": "gate"})["decisions"]]
    )


def test_telling_features_answer_more_and_the_same_body_gives_the_same_gate():
    seen = world(3000, 0)
    plain, learned, again = (
        calibrated(*seen, alpha=0.2, score=score)[1] for score in ("value", "learned", "learned")
    )
    assert learned["answer_rate"] > plain["answer_rate"] + 0.3
    assert (learned["n"], again | {"created_at": 0}) == (2400, learned | {"created_at": 0})
    assert "Nothing reads the features" in plain["warnings"][-1]


@pytest.mark.parametrize(
    ("width", "telling", "fields"),
    [
        (4, True, {"score": "learned"}),
        (2000, False, {"score": "learned"}),
        (4, True, {"score": "learned", "novelty": 0.1}),
    ],
)
def test_the_error_promise_holds(width, telling, fields):
    (new, chance), rates, draws = world(3000, 999, width, telling), [], 60 if width < 100 else 30
    for seed in range(draws):
        with suppress(DemurError):  # a refusal promises nothing
            engine, _ = calibrated(*world(700, seed, width, telling), seed, alpha=0.15, **fields)
            rates.append(chance[reasons(engine, new) == "None"].mean())
    assert (
        stats.binomtest(int(np.sum(np.array(rates) > 0.15)), draws, 0.1, alternative="greater").pvalue > 0.01
    )
    assert (len(rates) > 0.8 * draws, np.mean(rates) > 0.08) == (True, True)


def test_novelty_stops_its_share_of_usual_items_and_sets_cover_the_rest():
    def sample(count, seed):
        rng = np.random.default_rng(seed)
        logits = rng.normal(0, 2, (count, 3))
        labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        return {"logits": logits, "features": rng.normal(2, 1, (count, 5))}, labels

    (new, labels), novel, missed = sample(1000, 999), [], []
    for seed in range(60):
        engine, (inputs, own) = Engine(), sample(200, seed)
        engine.calibrate(
            {"name": "gate", "inputs": inputs, "labels": own, "guarantee": "coverage", "novelty": 0.1}
        )
        decisions = engine.score(new | {"calibration": "gate"})["decisions"]
        usual = [
            label not in d["set"]
            for d, label in zip(decisions, labels, strict=True)
            if d["reason"] != "novel"
        ]
        novel.append(1 - len(usual) / 1000), missed.append(np.mean(usual))
    assert np.mean(novel) == pytest.approx(0.1, abs=0.025)
    assert np.mean(missed) == pytest.approx(0.1, abs=0.025)
    (decision,) = engine.score({"logits": [[9, 0, 0]], "features": [[-1] * 5], "calibration": "gate"})[
        "decisions"
    ]
    assert (decision["reason"], decision["by"], decision["set"]) == ("novel", "novelty", None)


@pytest.mark.parametrize("kind", [kind for kind in POPULATIONS if kind != "rollouts"])
def test_every_kind_learns_and_decides_the_same_alone_in_a_batch_and_after_loading(kind, tmp_path):
    population, engine, other = POPULATIONS[kind], Engine(), Engine()
    (inputs, truth), rng = population.sample(400), np.random.default_rng(0)
    body = {"name": "gate", "inputs": inputs | {"features": rng.normal(2, 1, (400, 3))}, **truth}
    engine.calibrate(
        body
        | {
            "guarantee": "error",
            "alpha": 0.3,
            "score": "learned",
            "novelty": 0.1,
            "tolerance": population.tolerance,
        }
    )
    engine.save(tmp_path / "gate.json"), other.load(tmp_path / "gate.json")
    new = population.sample(30, seed=1)[0] | {"features": [*rng.normal(2, 1, (29, 3)).tolist(), [-1, -1, -1]]}
    whole = engine.score(new | {"calibration": "gate"})
    alone = [
        other.score({k: v[n : n + 1] for k, v in new.items()} | {"calibration": "gate"}) for n in range(30)
    ]
    for key in ("uncertainty", "decisions"):
        assert [each for reply in alone for each in reply[key]] == whole[key]
    assert whole["decisions"][-1]["reason"] == "novel"
    assert any(each["action"] == "answer" for each in whole["decisions"])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (None, "features"),
        ([[0, 0, 0]], "features"),
        ([[0] * 4] * 2, "2 rows for 1"),
        ([[0, np.nan, 0, 0]], "features"),
    ],
)
@pytest.mark.parametrize("fields", [{"score": "learned"}, {"novelty": 0.05}])
def test_features_that_do_not_fit_are_refused(fields, features, message):
    engine, _ = calibrated(*world(800, 0), alpha=0.4, **fields)
    with pytest.raises(DemurError, match=message):
        engine.score({"values": [0.1], "features": features, "calibration": "gate"})


def test_with_nothing_to_learn_the_usual_score_is_kept_and_the_reply_says_so():
    engine, made = calibrated(*world(2000, 0, telling=False), alpha=0.15, score="learned")
    assert "Nothing was learned" in made["warnings"][-1]
    new = world(5, 1)[0]
    assert engine.score(new | {"calibration": "gate"})["uncertainty"] == pytest.approx(new["values"])
