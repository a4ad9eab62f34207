"""The compiled loops for sigmoid, DUQ and regression batches, against plain NumPy and the exact code."""

import math

import numpy as np
import pytest

from demur_core import duq, regression
from demur_core.arrays import BFLOAT16
from demur_core.errors import InputError
from demur_core.quick_sigmoids import score_sigmoids_quickly
from demur_core.rounding import rounded
from demur_core.sigmoid import score_sigmoids

TYPES = [np.float64, np.float32, np.float16, BFLOAT16, np.int32]
LOGITS = [0, -0.0, 1e-300, -1e-17, -(2.0**-54), -(2.0**-53), 40, -90, 705, -720, 800, np.inf, -np.inf]
PROBS = [0, 1, 0.5, 0.5 - 2.0**-54, 0.5 + 2.0**-53, 1e-310, 1e-40, 1.0005, 1 - 1e-16, 0.25, 0.1]


def assert_equal(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def plainly_rounded(scores):
    sizes = np.clip(np.abs(scores), 1e-290, 1e11).tolist()
    scales = np.array([float(10 ** (11 - math.floor(math.log10(size)))) for size in sizes])
    return np.rint(scores * scales) / scales


def test_rounding_gives_the_same_bits_beside_any_neighbours():
    rng = np.random.default_rng(0)
    near_powers = 10.0 ** np.arange(-30, 15)[:, None] * (1 + 2.0**-52 * np.r_[-20:20, -50_000:50_000:999])
    usual = rng.normal(size=20_000) * 10.0 ** rng.uniform(-13, 13, 20_000)
    scores = np.r_[usual, rng.random(2000), np.zeros(20), near_powers.ravel(), 10.0 ** np.arange(-320, 290)]
    for arranged in (scores, rng.permutation(scores)):
        assert_equal(rounded(arranged), plainly_rounded(arranged))
    assert np.isnan(rounded(np.tile([np.nan, np.inf, -np.inf], 8))).all()
    assert not np.signbit(rounded(np.full(9, -0.0))).any()


def awkward_outputs(shape, are_probs, dtype):
    rng = np.random.default_rng(shape)
    outputs = rng.normal(size=shape) * rng.choice([0.01, 3, 60], size=(shape[1], 1))
    outputs = 1 / (1 + np.exp(-outputs)) if are_probs else outputs
    special = rng.choice(PROBS if are_probs else LOGITS, shape)
    outputs = np.where(rng.random(shape) < rng.choice([0, 0.3, 1], size=(shape[1], 1)), special, outputs)
    outputs[:, ::7] = outputs[:1, ::7]  # identical passes
    return outputs.clip(-1e9, 1e9).astype(dtype) if dtype == np.int32 else outputs.astype(dtype)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("are_probs", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 203, 1), (1, 99, 3), (1, 40, 37), (2, 99, 1), (5, 99, 19), (70, 30, 2)], ids=str
)
def test_quick_sigmoids_agree_with_the_exact_code_and_decide_as_it_does(shape, are_probs, dtype):
    outputs = awkward_outputs(shape, are_probs, dtype)
    exact, quick = score_sigmoids(outputs, are_probs), score_sigmoids_quickly(outputs, are_probs)
    assert_equal(quick.prediction, exact.prediction)
    assert_equal(quick.probs(), exact.probs)
    assert list(quick.scores) == list(exact.scores)
    alone = score_sigmoids_quickly(outputs[:, -1:], are_probs)
    is_in_float32 = shape[0] > 1 and not are_probs and dtype not in (np.float64, np.int32)
    error = 2e-6 if is_in_float32 else 3e-11
    assert quick.error > 1.5 * error
    for name in exact.scores:
        expected = rounded(exact.scores[name])
        slack = 1e-12 if name in ("margin", "mutual_information") else 1e-290
        if is_in_float32 and name in ("margin", "mutual_information"):
            slack = 2e-6 * exact.scores["entropy"]
        assert (abs(quick.scores[name] - expected) <= error * expected + slack).all(), name
        assert alone.scores[name][0] == quick.scores[name][-1]
        if name in ("margin", "max_prob"):  # no gate reads a confidence
            continue
        for thresholds in (expected[:1], np.unique(expected[::3])):
            settled = score_sigmoids_quickly(outputs, are_probs)
            settled.settle_near(name, thresholds)
            assert_equal(settled.scores[name][:, None] > thresholds, expected[:, None] > thresholds)


def test_rows_on_a_threshold_get_the_exact_scores_last_digit():
    logits = np.random.default_rng(0).normal(size=200_000) * 5
    expected, quick = rounded(score_sigmoids(logits).scores["entropy"]), score_sigmoids_quickly(logits)
    differing = quick.scores["entropy"] != expected
    assert differing.any()
    quick.settle_near("entropy", np.unique(expected[differing]))
    assert_equal(quick.scores["entropy"], expected)


@pytest.mark.parametrize("shape", [(1, 50, 1), (1, 50, 5), (1, 3, 40), (3, 50, 5)], ids=str)
@pytest.mark.parametrize(
    ("are_probs", "fault"), [(False, np.nan), (True, np.nan), (True, -1e-9), (True, 1.01)]
)
def test_a_faulty_sigmoid_output_is_named_wherever_it_lies(shape, are_probs, fault):
    for place in [*range(0, math.prod(shape), 7), math.prod(shape) - 1]:
        outputs = np.full(shape, 0.25, np.float32)
        outputs.flat[place] = fault
        with pytest.raises(InputError) as refusal:
            score_sigmoids_quickly(outputs, are_probs)
        assert refusal.value.path[1:] == np.unravel_index(place, shape)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("width", [1, 10, 333])
def test_kernels_give_numpys_top_class_and_score(width, dtype):
    kernels = np.random.default_rng(width).random((50, width)).round(1).astype(dtype)
    kernels[3], kernels[4] = 0, 1
    for zero in (0.0, -0.0):
        kernels[5, 0] = zero
        values, found = kernels.astype(np.float64), duq.score_kernels(np.asfortranarray(kernels), True)
        assert_equal(found.prediction, values.argmax(1))
        assert_equal(found.scores["duq"], 1 - values.max(1))
        assert_equal(found.no_class, values.sum(1) == 0)


@pytest.mark.parametrize("fault", [np.nan, -np.nan, np.inf, -1e-30, 1.0001])
def test_a_faulty_kernel_is_named(fault):
    kernels = np.full((9, 40), 0.5, np.float32)
    kernels[7, 33] = fault
    with pytest.raises(InputError) as refusal:
        duq.score_kernels(kernels, only_scores=True)
    assert refusal.value.path == ("kernels", 7, 33)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(2, 1), (5, 2001), (20, 37, 1), (7, 50, 19), (5000, 3)], ids=str)
def test_members_give_the_bits_of_sums_in_order(shape, dtype):
    rng = np.random.default_rng(shape)
    members = (rng.normal(size=shape) * 10.0 ** rng.integers(-4, 3, shape[1:]) + 100).astype(dtype)
    members[:, ::5] = members[:1, ::5]
    variances = (rng.random(shape) * 9).astype(dtype)

    def mean(values):
        return values.astype(np.float64).cumsum(0)[-1] / len(values)

    offsets = members.astype(np.float64) - members[0].astype(np.float64)
    epistemic = mean((offsets - mean(offsets)) ** 2)
    found = regression.moments_of_members(members, variances)
    assert_equal(found.mean, members[0].astype(np.float64) + mean(offsets))
    assert_equal(found.epistemic_var, epistemic)
    assert_equal(found.total_var, epistemic + mean(variances))
    std, scores = found.stds()
    assert_equal(std, np.sqrt(found.total_var).reshape(shape[1], -1))
    for name, variance in (("total_std", found.total_var), ("epistemic_std", epistemic)):
        assert_equal(scores[name], plainly_rounded(np.sqrt(variance.reshape(shape[1], -1).mean(1))))


@pytest.mark.parametrize("fault", [np.nan, np.inf, -1e101])
@pytest.mark.parametrize("place", [(0, 0), (2, 1500), (slice(None), 2999)], ids=str)
def test_a_faulty_member_is_named(place, fault):
    members = np.zeros((3, 3000))
    members[place] = fault
    with pytest.raises(InputError) as refusal:
        regression.moments_of_members(members)
    assert refusal.value.path[::2] == ("members", place[1])


@pytest.mark.parametrize("fault", [np.nan, np.inf, 1e101, -1e-300])
def test_a_faulty_variance_is_named(fault):
    variances = np.ones((3, 3000))
    variances[1, 2999] = fault
    with pytest.raises(InputError) as refusal:
        regression.moments_of_members(np.ones((3, 3000)), variances)
    assert refusal.value.path == ("variances", 1, 2999)


@pytest.mark.parametrize("shape", [(33,), (33, 3), (5, 40)], ids=str)
@pytest.mark.parametrize("dtype", TYPES)
def test_quantiles_are_paired_as_numpy_pairs_them(shape, dtype):
    rng = np.random.default_rng(0)
    lower, upper = rng.normal(size=shape).astype(dtype), rng.normal(3, 2, shape).astype(np.float32)
    pairs = np.stack([lower.astype(np.float64), upper], -1).reshape(shape[0], -1, 2)
    widths, found = pairs[..., 1] - pairs[..., 0], regression.read_quantiles(lower, upper)
    assert_equal(found.pairs, pairs)
    assert_equal(found.middle, pairs.mean(-1).reshape(shape))
    assert_equal(found.widest, np.abs(widths).max(1))
    assert_equal(found.crossed, (widths < 0).any(1))
