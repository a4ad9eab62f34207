"""The vectorised loops, against the exact code and against NumPy's own functions."""

import math

import numba
import numpy as np
import pytest
import torch
from awkward_rows import assert_agree, awkward_rows

from demur_core import quick_scores
from demur_core.arrays import for_computing, host
from demur_core.classification import score_logits, score_probs
from demur_core.errors import InputError
from demur_core.quick_scores import score_quickly
from demur_core.rounding import rounded
from demur_core.simd import elementary, vectors

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
WIDTHS = [2, 3, 10, 40, 41, 47, 48, 100, 1000, 1025, 5001, 151_936]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", WIDTHS)
def test_one_pass_agrees_within_the_stated_error(width, dtype, device):
    logits = awkward_rows(np.random.default_rng(width), width, dtype).to(device)
    assert_agree(for_computing(logits), unit="nats")
    assert_agree(for_computing(logits.double().softmax(-1).to(dtype)[:11]), are_probs=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", WIDTHS[:-1])
@pytest.mark.parametrize("noise", [0, 1e-3, 1, 50])
def test_several_passes_agree_too(width, dtype, noise, device):
    rng = np.random.default_rng(width)
    passes = awkward_rows(rng, width, torch.float64)[:11] + noise * torch.tensor(
        rng.normal(size=(5, 11, width))
    )
    assert_agree(for_computing(passes.to(device, dtype)))
    assert_agree(for_computing(passes.softmax(-1).to(device, dtype)), are_probs=True)


@pytest.mark.parametrize("shape", [(1, 37, 10), (3, 37, 10), (1, 37, 300), (3, 37, 300)])
def test_neither_the_batch_nor_its_layout_moves_a_bit(shape, monkeypatch, device):
    logits = (4 * torch.randn(shape, generator=torch.Generator().manual_seed(0))).bfloat16().to(device)

    def table_of(passes):
        return score_quickly(for_computing(passes)).scores.table

    whole = table_of(logits)
    monkeypatch.setattr(quick_scores, "_BLOCK_NUMBERS", 64)
    sliced = torch.nn.functional.pad(logits.float(), (1, 2))[..., 1:-2]
    transposed = logits.permute(2, 1, 0).contiguous().permute(2, 1, 0)
    alone = np.concatenate([table_of(logits[:, row : row + 1]) for row in range(37)], axis=1)
    for other in (table_of(logits), table_of(logits.float()), table_of(sliced), table_of(transposed), alone):
        np.testing.assert_array_equal(other, whole)


@pytest.mark.parametrize("width", [10, 50, 3000])
@pytest.mark.parametrize("n_passes", [1, 3])
@pytest.mark.parametrize(
    ("are_probs", "fault"),
    [(False, math.nan), (False, math.inf), (True, math.nan), (True, -1e-3), (True, 0.5), (True, math.inf)],
)
def test_a_fault_is_refused_as_the_exact_code_refuses_it(width, n_passes, are_probs, fault, device):
    for column in (0, width // 2, width - 1):
        outputs = torch.full((n_passes, 11, width), 1 / width, device=device)
        outputs[-1, 9, column] = fault
        with pytest.raises(InputError) as exact:
            (score_probs if are_probs else score_logits)(outputs)
        with pytest.raises(InputError) as quick:
            score_quickly(for_computing(outputs), are_probs)
        assert (quick.value.path, quick.value.problem) == (exact.value.path, exact.value.problem)


@pytest.mark.parametrize("width", [41, 64, 1030, 2100])
def test_passes_vote_for_the_first_of_tied_classes_wherever_it_lies(width):
    rng = np.random.default_rng(width)
    logits = rng.normal(size=(7, 40, width)).astype(np.float32)
    places = [0, 15, 16, width - 17, width - 16, width - 2, width - 1, min(1024, width - 3)]
    np.put_along_axis(logits, rng.choice(places, (7, 40, 2)), 6, axis=2)
    assert_agree(logits)


@pytest.mark.parametrize("width", [10, 50])
def test_whole_numbers_are_read_and_a_masked_row_is_refused(width):
    assert_agree(np.random.default_rng(0).integers(-9, 9, (2, 20, width), np.int8))
    with pytest.raises(InputError, match="throughout"):
        score_quickly(np.full((1, width), -np.inf))


@pytest.mark.parametrize("score", ["max_prob_inv", "entropy", "mutual_information", "energy"])
def test_rows_near_a_threshold_get_their_exact_scores(score, device):
    logits = torch.randn(3, 200, 500, generator=torch.Generator().manual_seed(0)).to(device)
    exact = rounded(host(score_logits(logits).scores[score]))
    thresholds, quick = np.sort(exact[:50]), score_quickly(for_computing(logits))
    assert device.type == "cuda" or not np.array_equal(
        quick.scores[score][:50], exact[:50]
    )  # that sums in float64
    quick.settle_near(score, thresholds)
    assert np.array_equal(quick.scores[score][:50], exact[:50])
    assert np.array_equal(quick.scores[score][:, None] > thresholds, exact[:, None] > thresholds)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 4e-7), (np.float64, 7e-16)])
def test_the_elementary_functions_are_as_precise_as_their_lanes(dtype, error):
    @numba.njit
    def apply(values, results):
        for start in range(0, len(values), vectors.BYTES // values.itemsize):
            vector = vectors.load(values, start)
            vectors.store(results[0], start, elementary.exp(0 - vector))
            vectors.store(results[1], start, elementary.log(vector))
            vectors.store(results[2], start, elementary.log1p(vector))

    values = np.geomspace(np.finfo(dtype).smallest_subnormal, 80, 16_000).astype(dtype)
    apply(values, results := np.empty((3, len(values)), dtype))
    doubles = values.astype(np.float64)
    np.testing.assert_allclose(results, [np.exp(-doubles), np.log(doubles), np.log1p(doubles)], rtol=error)


def test_rounding_keeps_twelve_digits_to_the_last_bit():
    """Stored thresholds lie on rounded scores, so this must never change."""

    def one_by_one(score):
        if not math.isfinite(score):
            return math.nan
        exponent = math.floor(math.log10(min(max(abs(score), 1e-290), 1e11)))
        scale = float(10 ** (11 - exponent))
        return float(np.rint(score * scale)) / scale + 0.0

    rng, powers = np.random.default_rng(0), 10.0 ** np.arange(-295, 30)
    sizes = [
        10 ** rng.uniform(-320, 308, 20_000),
        powers,
        np.outer(powers, 1 - 1e-16 * np.geomspace(1, 2000, 30)).ravel(),
        2.0 ** np.arange(-999, 999),
    ]
    scores = np.concatenate([*sizes, -sizes[0], rng.random(20_001), [0, -0.0, math.inf, -math.inf, math.nan]])
    expected = np.array(list(map(one_by_one, scores.tolist())))
    np.testing.assert_array_equal(rounded(scores), expected)
    assert not np.signbit(rounded(np.array([-0.0, -1e-320]))).any()


def test_the_callers_array_stays_writable():
    logits = np.zeros((2, 3, 50), np.float32)
    score_quickly(logits)
    assert logits.flags.writeable


def test_very_many_flat_passes_keep_their_entropy():
    logits = np.random.default_rng(0).normal(0, 0.1, (400, 2, 1000)).astype(np.float32)
    quick, exact = score_quickly(logits).scores, score_logits(logits).scores
    for name in ("expected_entropy", "energy"):
        np.testing.assert_allclose(quick[name], exact[name], rtol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(7,), (300, 2), (300, 120), (1, 9, 5), (5, 300, 10), (9, 130, 120)])
def test_the_probabilities_are_the_exact_codes_to_the_last_bit(shape, dtype):
    rng = np.random.default_rng(0)
    tied = np.round(rng.normal(size=shape) * rng.choice([1, 4, 400], (*shape[:-1], 1))) / 2
    tied[..., 1::3] = -np.inf
    for logits in (torch.tensor(tied), torch.tensor(rng.normal(size=shape))):
        outputs, probs = for_computing(logits.to(dtype)), for_computing(logits.softmax(-1).to(dtype))
        assert np.array_equal(score_quickly(outputs).probs(), score_logits(outputs).probs)
        assert np.array_equal(score_quickly(probs, True).probs(), score_probs(probs).probs)
