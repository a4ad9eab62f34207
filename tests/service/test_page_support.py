"""When the pages show a gate in green, and what they show in its place."""

import re

import numpy as np
import pytest
from gallery import calibrate, feed
from populations import POPULATIONS
from scipy import integrate, stats
from shown import page, rows, words

from demur.server.ui.support import Sample, limit_for, verdict_on_all


@pytest.fixture
def engine(api):
    return api.app.state.engine


@pytest.mark.parametrize("alpha", [0.02, 0.1, 0.6])
def test_the_rule_matches_odds_that_are_integrated_numerically(alpha):
    rates = np.linspace(0, alpha, 2001)
    for n in (1, 30, 200, 600):
        for wrong in range(0, int(alpha * n) + 1, 1 + n // 100):
            averaged = integrate.trapezoid(stats.binom.pmf(wrong, n, rates), rates) / alpha
            odds = averaged / stats.binom.pmf(wrong, n, alpha) if averaged else 0
            if abs(odds - 10) > 0.1:
                assert (Sample(n, wrong, alpha, alpha).verdict() == "for") == (odds > 10), (n, wrong)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("rate", "size_of_a_loss", "least", "most"), [(0.1, 1, 0, 0.1), (0.1, 0.4, 0, 0.1), (0.05, 1, 0.95, 1)]
)
def test_labelling_until_green_seldom_passes_a_gate_at_its_limit(rate, size_of_a_loss, least, most):
    rng, looks = np.random.default_rng(0), np.arange(20, 1001, 20).tolist()
    totals = size_of_a_loss * rng.binomial(20, rate / size_of_a_loss, (500, len(looks))).cumsum(axis=1)
    ever_green = [
        any(Sample(n, total, 0.1, 0.1).verdict() == "for" for n, total in zip(looks, run, strict=True))
        for run in totals.tolist()
    ]
    assert least <= np.mean(ever_green) <= most


def test_the_labels_foreseen_would_confirm_it():
    needed = Sample(20, 1, 0.1, 0.1).labels_to_confirm()
    verdicts = [Sample(n, 0.05 * n, 0.1, 0.1).verdict() for n in (int(0.8 * needed), needed)]
    assert verdicts == ["undecided", "for"]
    assert Sample(20, 2, 0.1, 0.1).labels_to_confirm() is None


def test_a_rate_worse_than_promised_is_never_green_however_small_the_calibration():
    limit = limit_for(0.1, own_rate=0.9)
    verdicts = [Sample(10_000, lost, 0.1, limit).verdict() for lost in (990, 1010, 1600)]
    assert verdicts == ["for", "near", "against"]


def test_one_slip_among_many_segments_is_chance_and_many_are_not():
    clean, slipped = Sample(3, 0, 0.1, 0.1), Sample(3, 1, 0.1, 0.1)
    assert verdict_on_all([clean] * 50 + [slipped] * 8) == "undecided"
    assert verdict_on_all([clean] * 8 + [slipped] * 50) == "against"


def test_a_gate_is_green_only_once_every_segment_is(api, engine):
    calibrate(engine, "gate", {"segments": ["north", "south"] * 300})
    feed(engine, "gate", 1, wrong=0, count=1, segments="north")
    assert rows(page(api)) == {"gate": "not yet confirmed"}
    feed(engine, "gate", 2, wrong=0, count=900, segments="north")
    assert "too little to confirm it for 1 of 2 segments (south). Keep labelling" in page(api)
    feed(engine, "gate", 3, wrong=3, count=10, segments="south")
    assert "leans against the promise for 1 of 2 segments (south)" in page(api)
    assert re.search("south in doubt .* north holding", words(page(api, "/ui/gate")))
    assert engine.status("gate")["state"] == "holding"
    feed(engine, "gate", 4, wrong=0, count=150, segments="south")
    assert rows(page(api)) == {"gate": "holding"}


def test_a_long_good_past_does_not_keep_a_failing_gate_green(api, engine):
    calibrate(engine, "gate")
    feed(engine, "gate", 1, wrong=20, count=1000)
    assert rows(page(api)) == {"gate": "holding"}
    feed(engine, "gate", 2, wrong=14, count=30)
    assert rows(page(api)) == {"gate": "in doubt"}


def test_labels_on_all_classes_together_do_not_confirm_a_promise_for_each(api, engine):
    inputs, truth = POPULATIONS["logits"].sample(600)
    api.calibrate(inputs, **truth, alpha=0.2, per_class=True)
    engine.feedback("gate", {"id": 1, "inputs": {"logits": [[9, 0, 0]] * 99}, "labels": [0] * 99})
    assert rows(page(api)) == {"gate": "holding overall"}


def test_feedback_on_coverage_reads_as_coverage(api, engine):
    inputs, truth = POPULATIONS["regression"].sample(300)
    api.calibrate(inputs, **truth)
    later = {"predictions": [0] * 20, "variances": [1] * 20}
    engine.feedback("gate", {"id": 1, "inputs": later, "labels": [0] * 15 + [9] * 5})
    shown = words(page(api, "/ui/gate"))
    assert (
        "in doubt version 1, active Feedback on 20 items shows 75% coverage, against the promised 90%"
        in shown
    )
    assert "promised: 90% all so far: 75%" in shown
