"""Rows of logits that are hard on a kernel, and how near its scores must come."""

import math

import numpy as np
import torch

from demur_core.arrays import host
from demur_core.classification import score_logits, score_probs
from demur_core.quick_scores import score_quickly
from demur_core.row_scores import ROWS


def awkward_rows(rng, width, dtype):
    rows = rng.normal(size=(14, width)) * rng.choice([1e-6, 0.1, 3, 30], size=(14, 1))
    rows[0], rows[1] = 0, rows[1].round()  # all tied, and many
    rows[2, rng.choice(width, 2, replace=False)] = 200  # a tie at the top
    for row, lead in zip((3, 4, 5, 6), (20, 90, 600, 5000), strict=True):
        rows[row, rng.integers(width)] = rows[row].max() + lead
    rows[7, 1:][rng.random(width - 1) < 0.7] = -math.inf
    rows[8, :-1] = -math.inf
    rows[9] += 3000
    rows[10] = -np.abs(rows[10]) - 1
    rows[11, rng.integers(width)] = torch.finfo(dtype).min
    rows[12] = np.where(np.arange(width) == width // 2, 1e-60, 0)
    return torch.tensor(rows).to(dtype)


def assert_same_scores(got, want):
    assert got.top.tolist() == want.top.tolist()
    for name, mine, theirs in zip(ROWS, host(got.table), host(want.table), strict=True):
        slack = 1e-6 if name == "energy" else 1e-15 if name == "margin" else 1e-290
        np.testing.assert_allclose(mine, theirs, rtol=1e-5, atol=slack, err_msg=name)


def assert_agree(outputs, are_probs=False, unit="bits"):
    quick = score_quickly(outputs, are_probs, unit)
    exact = (score_probs if are_probs else score_logits)(host(outputs), unit)
    assert quick.prediction.tolist() == exact.prediction.tolist()
    assert list(quick.scores) == list(exact.scores)
    for name, values in exact.scores.items():
        # The margin is no uncertainty, and is a difference of the top two probabilities.
        size = {"mutual_information": exact.scores["entropy"], "energy": 1 + abs(values), "margin": 1}
        assert (abs(quick.scores[name] - values) <= quick.error * size.get(name, values) + 1e-280).all(), name
    return quick
