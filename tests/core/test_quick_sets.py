"""Sets from estimated probabilities are those of the exact code, on ties and near-ties too."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special

from demur_core.arrays import BFLOAT16
from demur_core.calibration import quick_sets, sets
from demur_core.calibration.quick_sets import EstimatedProbs
from demur_core.classification import score_logits, score_probs
from demur_core.quick_scores import score_quickly
from demur_core.quick_sigmoids import score_sigmoids_quickly
from demur_core.rounding import rounded
from demur_core.sigmoid import score_sigmoids


def awkward_logits(n_passes, width, float_type):
    """Stack rows that are usual, very sure, flat, tied, a last bit from tied, masked and far from 0."""
    rng = np.random.default_rng(width)
    usual = rng.normal(size=(8, width)) + 0.3 * rng.normal(size=(n_passes, 8, width))
    tied = (2 * usual).round().astype(float_type)
    nudged = np.where(rng.random(tied.shape) < 0.5, np.nextafter(tied, float_type(99)), tied)
    masked = np.where((rng.random((8, width)) < 0.5) & (np.arange(width) > 0), -np.inf, usual)
    scaled = [usual * scale for scale in (3, 30, 1000, 1e-3, 1e-20, 0)]
    return np.concatenate([*scaled, tied, nudged, masked, usual + 1e5], axis=1).astype(float_type)


def thresholds_at(scores, rng):
    """List thresholds that some class meets exactly or just misses, alone and then one for each class."""
    lowest_few = np.sort(scores, axis=1)[:, :4]
    met = np.concatenate([rng.choice(lowest_few.ravel(), 20), rng.choice(scores.ravel(), 10)])
    near = [met * (1 + step) for step in (0, 1e-12, -1e-12, 1e-7, -1e-7)]
    alone = np.concatenate([*near, [-np.inf, 0, 1e-300, 0.5, 1 - 1e-12, 1, 1.05, np.inf]])
    width = scores.shape[1]
    per_class = [scores[row] for row in rng.choice(len(scores), 4)]
    per_class += [np.where(rng.random(width) < 0.3, np.inf, rng.choice(met, width)) for _ in range(4)]
    return [*map(np.array, alone), *per_class]


def estimate_of(outputs, are_probs=False):
    return EstimatedProbs.of(score_quickly(outputs, are_probs, keep_means=True), copy=True)


@pytest.mark.parametrize("method", ["lac", "aps", "raps"])
@pytest.mark.parametrize("are_probs", [False, True])
@pytest.mark.parametrize("float_type", [np.float32, np.float64])
@pytest.mark.parametrize(("n_passes", "width"), [(1, 2), (1, 7), (1, 75), (3, 45)])
def test_sets_and_their_order_are_the_exact_codes(n_passes, width, float_type, are_probs, method):
    outputs = awkward_logits(n_passes, width, float_type)
    if are_probs:
        outputs = (1.01 * special.softmax(outputs.astype(float), -1)).astype(float_type)
    probs = (score_probs if are_probs else score_logits)(outputs).probs
    scores, estimate = sets.nonconformity(probs, method), estimate_of(outputs, are_probs)
    for number, thresholds in enumerate(thresholds_at(scores, np.random.default_rng(0))):
        flags = estimate.members(method, thresholds)
        assert np.array_equal(flags, scores <= thresholds), thresholds
        if number % 13 == 0:
            order = np.argsort(-probs, axis=1, kind="stable")
            assert_array_equal(
                estimate.most_probable_first(flags), order[np.take_along_axis(flags, order, 1)]
            )


@pytest.mark.parametrize("are_probs", [False, True])
@pytest.mark.parametrize("float_type", [np.float32, np.float64])
@pytest.mark.parametrize(("n_passes", "width"), [(1, 2), (1, 75), (3, 5), (3, 45)])
def test_likely_labels_and_their_order_are_the_exact_codes(n_passes, width, float_type, are_probs):
    outputs = awkward_logits(n_passes, width, float_type)
    outputs[:, -1, 0] = np.inf
    if are_probs:
        outputs = special.expit(outputs)
        outputs[:, -2, :2] = 1.0002, 1.0005
    probs, rows = score_sigmoids(outputs, are_probs).probs, np.arange(outputs.shape[1])[::-1]
    estimate = EstimatedProbs.of(score_sigmoids_quickly(outputs, are_probs, keep_means=True), copy=True)
    estimate, scores, order = (
        estimate.take(rows),
        rounded(1 - probs[rows]),
        np.argsort(-probs[rows], 1, "stable"),
    )
    for thresholds in thresholds_at(scores, np.random.default_rng(0)):
        flags = estimate.members("lac", thresholds)
        assert np.array_equal(flags, scores <= thresholds), thresholds
        assert np.array_equal(estimate.most_probable_first(flags), order[np.take_along_axis(flags, order, 1)])


@pytest.mark.parametrize("method", ["lac", "aps"])
@pytest.mark.parametrize("number_type", [np.float16, BFLOAT16, np.int64])
def test_any_type_and_layout_gives_the_same_sets_for_any_rows(number_type, method):
    rng = np.random.default_rng(1)
    logits = np.asfortranarray((3 * rng.normal(size=(90, 1100))).astype(number_type))
    scores, rows = sets.nonconformity(score_logits(logits).probs, method), rng.permutation(90)[:40]
    estimate = estimate_of(logits).take(rows)
    logits[:] = 0
    for threshold in np.sort(scores[rows[0]])[:4]:
        assert_array_equal(estimate.members(method, np.array(threshold)), scores[rows] <= threshold)


@pytest.mark.parametrize(("method", "threshold"), [("lac", 0.99), ("lac", 1e-7), ("aps", 0.9), ("aps", 0.0)])
def test_few_usual_rows_need_their_exact_probabilities(monkeypatch, method, threshold):
    logits = np.random.default_rng(2).normal(scale=4, size=(400, 120)).astype(np.float32)
    logits[::2, 0] += 30
    estimate, redone = estimate_of(logits), []
    exact = estimate.exact
    monkeypatch.setattr(type(estimate), "exact", lambda _, rows: redone.extend(rows) or exact(rows))
    estimate.members(method, np.array(threshold))
    assert len(redone) < 8


@pytest.mark.parametrize(
    ("method", "loop"), [("lac", quick_sets._flag_by_probability), ("aps", quick_sets._flag_by_rank)]
)
def test_the_loops_are_given_no_named_tuples(method, loop):
    """numba 0.60 garbles the long fingerprint of one, by which it chooses the code to run."""
    estimate_of(np.zeros((1, 3), np.float32)).members(method, np.array(0.9))
    assert loop.signatures
    for signature in loop.signatures:
        assert not any(isinstance(argument, numba.types.BaseNamedTuple) for argument in signature)


def test_likely_labels_go_by_the_rounded_improbability():
    probs = np.random.default_rng(3).integers(0, 101, (200, 5)) / 100
    for threshold in (0, 0.01, 0.3, 0.57, 1):
        thresholds = np.array([threshold] * 4 + [-np.inf])
        assert_array_equal(sets.likely_labels(probs, thresholds), rounded(1 - probs) <= thresholds)
