import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from demur_core import arrays
from demur_core.calibration import conformal, intervals, sets
from demur_core.errors import NotEnoughEvidenceError

SIZES = [9, 19, 1000]


def at_least(shares, target):
    return np.mean(shares) >= target - 3 * np.std(shares) / np.sqrt(len(shares))


def test_the_rank_is_exact_for_every_whole_percent():
    for percent in range(1, 100):
        for n in range(1, 300):
            assert conformal.conformal_rank(n, percent / 100) == -(-(n + 1) * (100 - percent) // 100)


@pytest.mark.parametrize("n", SIZES)
def test_false_alarms_are_alpha_and_barely_less(n):
    rng = np.random.default_rng(n)
    quiet = [conformal.conformal_threshold(rng.random(n), 0.1) for _ in range(4000)]  # uniform: P = t
    assert at_least(quiet, 0.9)
    assert np.mean(quiet) < 0.905


def test_unscorable_items_count_as_alarms():
    rng = np.random.default_rng(0)
    draws = np.where(rng.random((500, 1000)) < 0.05, np.nan, rng.random((500, 1000)))
    assert at_least([0.95 * conformal.conformal_threshold(scores, 0.1) for scores in draws], 0.9)
    with pytest.raises(NotEnoughEvidenceError, match="cannot be scored"):
        conformal.conformal_threshold(draws[0], 0.01)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("method", ["lac", "aps", "raps"])
def test_sets_cover_for_an_overconfident_model(method, n):
    rng = np.random.default_rng(n)
    truth = rng.dirichlet(np.ones(5), size=20_000)
    labels = (rng.random((20_000, 1)) > truth.cumsum(1)).sum(1)
    scores = sets.nonconformity(truth**3 / (truth**3).sum(1, keepdims=True), method)[
        np.arange(20_000), labels
    ]
    covered = [
        (scores <= conformal.conformal_threshold(rng.choice(scores, n), 0.1)).mean() for _ in range(1500)
    ]
    assert at_least(covered, 0.9)


@pytest.mark.parametrize("n", [9, 19, 99])
@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("zeros", [0.1, 0.5, 0.9])
def test_intervals_cover_with_a_wrong_and_often_zero_variance(n, outputs, zeros):
    rng, covered = np.random.default_rng(n), []
    for _ in range(1200):
        std = rng.exponential(size=(n + 200, outputs)) * (rng.random((n + 200, 1)) >= zeros)
        targets, mean = rng.standard_t(3, size=std.shape) * (0.3 + 3 * std), np.zeros_like(std)
        lower, upper = intervals.scale_floors(std[:n], outputs)
        scores = intervals.residual_scores(targets[:n], mean[:n], intervals.interval_scale(std[:n], lower))
        threshold = conformal.conformal_threshold(scores, 0.1)
        low, high = intervals.interval_ends(mean, intervals.interval_scale(std, upper), threshold)
        covered.append(((low <= targets) & (targets <= high))[n:].all(1).mean())
    assert at_least(covered, 0.9)


def test_a_target_on_the_edge_is_inside_its_interval():
    mean, targets = (grid.reshape(-1, 1) / 10 for grid in np.mgrid[:40, :40])
    scale = np.full_like(mean, 0.3)
    low, high = intervals.interval_ends(mean, scale, intervals.residual_scores(targets, mean, scale)[:, None])
    assert ((low <= targets) & (targets <= high)).all()


def test_nonconformity_by_hand():
    probs = np.array([[0.2, 0.5, 0.2, 0.1], [np.nan] * 4])
    for method, want in {
        "lac": [0.8, 0.5, 0.8, 0.9],
        "aps": [0.5, 0, 0.5, 0.9],
        "raps": [0.51, 0, 0.51, 0.93],
    }.items():
        assert_allclose(sets.nonconformity(probs, method), [want, [np.nan] * 4])


def test_each_class_gets_its_own_threshold_and_a_rare_one_none():
    labels = np.array([0, 1] * 9 + [2])
    scores = np.arange(19.0)
    assert sets.per_class_thresholds(scores, labels, "abcd", 0.1).tolist() == [16, 17, np.inf, np.inf]


@pytest.mark.parametrize("size", [5, 100])
def test_a_class_that_often_cannot_be_scored_is_refused(size):
    scores = np.concatenate([np.zeros(100), np.where(np.arange(size) % 3 == 0, np.nan, 0)])
    with pytest.raises(NotEnoughEvidenceError, match="class b cannot be scored"):
        sets.per_class_thresholds(scores, np.repeat([0, 1], [100, size]), "ab", 0.1)


@pytest.mark.parametrize("method", ["lac", "aps"])
def test_nonconformity_of_many_rows_takes_little_more_memory_than_its_result(monkeypatch, method):
    probs = np.random.default_rng(0).dirichlet(np.ones(50), 4000)
    whole = sets.nonconformity(probs, method)
    monkeypatch.setattr(arrays, "_BLOCK_ELEMENTS", 5000)
    tracemalloc.start()
    blocked = sets.nonconformity(probs, method)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array_equal(blocked, whole)
    assert peak < 1.5 * probs.nbytes


@pytest.mark.parametrize("method", ["lac", "aps", "raps"])
@pytest.mark.parametrize("width", [2, 3, 120])
def test_sets_agree_with_the_nonconformity_where_a_threshold_sits_on_tied_scores(width, method):
    rng = np.random.default_rng(width)
    weights = np.exp(np.round(rng.normal(size=(200, width))) * rng.choice([1, 30], (200, 1)))
    probs = weights / weights.sum(1, keepdims=True)
    probs[0], probs[1] = np.nan, probs[1] / 2
    scores = sets.nonconformity(probs, method)
    of_each_class = np.append(scores[2, 1:], np.inf)
    for thresholds in [*rng.choice(scores[1:].ravel(), 30), *scores[1:30].min(1), 0, 1, of_each_class]:
        assert np.array_equal(sets.members(probs, method, np.array(thresholds)), scores <= thresholds)


@pytest.mark.parametrize("shape", [(9,), (9, 3), (9, 40, 20)])
def test_a_sum_in_order_adds_term_by_term_whatever_the_shape(shape):
    values = np.random.default_rng(0).normal(size=shape)
    assert np.array_equal(arrays.sum_in_order(values), values.cumsum(0)[-1])
