"""The fused kernels, on each device that there is, against the torch reference."""

import math

import numpy as np
import pytest
import torch
from awkward_rows import assert_same_scores, awkward_rows

from demur_core import arrays, classification, regression
from demur_core.arrays import for_computing, host
from demur_core.distributions import score_and_normalise, score_rows
from demur_core.gpu.reference import reference_rows
from demur_core.row_scores import PEAK

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def table_of(logits, device):
    return host(score_rows(for_computing(logits.to(device))).table)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [2, 10, 1023, 1024, 1025, 5001, 32_064, 151_936, 300_000])
def test_the_kernels_agree_with_the_reference(width, dtype, device):
    rng = np.random.default_rng(width)
    for _ in range(1 if width > 10_000 else 10):
        logits = awkward_rows(rng, width, dtype).to(device)
        assert_same_scores(score_rows(for_computing(logits)), reference_rows(logits, False)[0])


@pytest.mark.parametrize("are_probs", [False, True])
def test_the_probabilities_agree_too(are_probs, device):
    values = awkward_rows(np.random.default_rng(0), 50, torch.float64)
    values = values.softmax(-1) * 1.01 if are_probs else values
    got, probs = score_and_normalise(values.numpy(), are_probs)
    want, their_probs = reference_rows(values.to(device), are_probs)
    np.testing.assert_allclose(probs, host(their_probs), atol=1e-300)
    np.testing.assert_allclose(got.table[[*range(8), PEAK]], host(want.table)[[*range(8), PEAK]], atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_every_half_precision_value_is_read_exactly(dtype, device):
    values = torch.arange(2**16, dtype=torch.int32).to(torch.int16)[::7].view(dtype)
    logits = torch.full((len(values), 1024), -math.inf, dtype=dtype)
    logits[:, 5] = values
    np.testing.assert_array_equal(table_of(logits, device)[PEAK], values.double())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fault", [math.nan, -math.nan, math.inf])
def test_a_fault_anywhere_in_a_wide_row_shows_in_its_peak(dtype, fault, device):
    logits = torch.zeros(5, 3000, dtype=dtype)
    logits[range(4), [0, 1023, 1024, 2999]] = fault
    assert np.isfinite(table_of(logits, device)[PEAK]).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("width", [10, 3000, 32_064, 50_257])
def test_neither_the_batch_its_address_nor_its_type_moves_a_bit(width, device):
    logits = awkward_rows(np.random.default_rng(1), width, torch.bfloat16)[:11].to(device)
    whole = table_of(logits, device)
    shifted = torch.nn.functional.pad(logits, (1, 2))[:, 1:-2]
    alone = np.concatenate([table_of(row[None], device) for row in logits], axis=1)
    others = [alone, table_of(shifted, device), table_of(logits.float(), device)]
    if device.type == "cpu":  # on a GPU, float64 takes the reference's path
        others.append(table_of(logits.double(), device))
    for other in others:
        np.testing.assert_array_equal(other, whole)


def test_working_in_blocks_changes_nothing(monkeypatch, device):
    outputs = for_computing(torch.randn(3, 50, 7, generator=torch.Generator().manual_seed(0)).to(device))

    def everything():
        result = classification.score_logits(outputs)
        moments = regression.moments_of_members(outputs, outputs**2)
        return map(host, [*result[:3], result.scores.table, score_rows(outputs[0]).table, moments.total_var])

    whole = everything()
    monkeypatch.setattr(arrays, "_BLOCK_ELEMENTS", 64)
    for got, want in zip(everything(), whole, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12)
