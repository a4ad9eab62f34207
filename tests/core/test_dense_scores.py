import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.distance import cdist

import demur_core
from demur_core import classification, distributions, duq, regression, tokens
from demur_core.arrays import BFLOAT16, copy_back, host, to_device
from demur_core.errors import InputError, TooLargeError

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def close(got, want):
    assert_allclose(host(got), want, rtol=1e-5, atol=1e-9)


def random_logits(rng, shape, dtype):
    """Flat to very sure rows, some with masked classes and some with ties."""
    logits = rng.normal(size=shape) * rng.choice([0.01, 1, 8, 40], size=(*shape[:-1], 1))
    if rng.random() < 0.3:
        logits = logits.round()
    logits[..., 1:][rng.random(logits[..., 1:].shape) < rng.choice([0, 0.4])] = -np.inf
    return torch.tensor(logits).to(dtype)


def reference_scores(probs):
    classes = probs.shape[-1]
    *_, second, first = np.moveaxis(np.sort(probs), -1, 0)
    entropy, gini = stats.entropy(probs, base=2, axis=-1), 1 - (probs**2).sum(-1)
    return {
        "entropy": entropy,
        "max_prob": first,
        "margin": first - second,
        "gini": gini,
        "entropy_norm": entropy / math.log2(classes),
        "max_prob_inv": (1 - first) / (1 - 1 / classes),
        "margin_inv": 1 - first + second,
        "gini_norm": gini / (1 - 1 / classes),
    }


@pytest.mark.parametrize("dtype", DTYPES)
def test_logits_agree_with_scipy(dtype, device):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = rng.choice([1, 2, 7]), rng.integers(1, 6), rng.choice([2, 3, 10, 1000])
        logits = random_logits(rng, shape, dtype)
        result = classification.score_logits(logits.to(device))
        passes = special.softmax(logits.double().numpy(), axis=-1)
        want = reference_scores(passes.mean(0))
        want["energy"] = -special.logsumexp(logits.double().numpy(), axis=-1).mean(0)
        if shape[0] > 1:
            want["expected_entropy"] = stats.entropy(passes, base=2, axis=-1).mean(0)
            want["mutual_information"] = want["entropy"] - want["expected_entropy"]
            want["variation_ratio"] = 1 - stats.mode(passes.argmax(-1)).count / shape[0]
            close(result.probs_var, passes.var(0))
        assert result.scores.keys() == want.keys()
        assert result.probs.device.type == device.type
        close(result.probs, passes.mean(0))
        for name in want:
            close(result.scores[name], want[name])


@pytest.mark.parametrize("dtype", DTYPES)
def test_rounded_probabilities_agree_with_scipy(dtype, device):
    rng = np.random.default_rng(1)
    for _ in range(30):
        probs = random_logits(rng, (4, rng.choice([2, 10, 300])), torch.float64).softmax(-1).to(dtype)
        exact = probs.double().numpy()
        result = classification.score_probs(probs.to(device))
        for name, want in reference_scores(exact / exact.sum(-1, keepdims=True)).items():
            close(result.scores[name], want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tokens_agree_with_scipy(dtype, device):
    rng = np.random.default_rng(2)
    for vocabulary in (2, 50, 32064, 151936):
        logits = random_logits(rng, (2, 5, vocabulary), dtype)
        exact = logits.double().numpy().copy()
        mask = torch.tensor([[1, 1, 0, 1, 0], [1, 1, 1, 1, 1]])
        ids = torch.zeros(2, 5).where(mask == 1, -100)
        logits[0, 2], logits[0, 4] = math.nan, -math.inf
        result = tokens.score_tokens(
            logits.to(device), mask.to(device), ids if vocabulary == 50 else ids.to(device)
        )
        for item, kept in enumerate(mask.bool().numpy()):
            want = reference_scores(special.softmax(exact[item, kept], axis=-1))
            for name in want:
                close(result.token_scores[name][item][kept], want[name])
            close(result.scores["mean_entropy"][item], want["entropy"].mean())
            close(result.scores["max_gini"][item], want["gini"].max())
            nll = -special.log_softmax(exact[item, kept], axis=-1)[:, 0].sum()
            close(result.scores["nll"][item], nll)
            close(np.log(result.scores["perplexity"][item]), nll / kept.sum())


@pytest.mark.parametrize("dtype", DTYPES)
def test_regression_and_duq_agree_with_numpy_and_scipy(dtype, device):
    generator = torch.Generator().manual_seed(0)
    members, variances = (torch.rand(6, 4, 3, generator=generator).to(dtype) * 300 for _ in range(2))
    exact, noise = members.double().numpy(), variances.double().numpy().mean(0)
    moments = regression.moments_of_members(members.to(device), variances)
    close(moments.mean, exact.mean(0))
    close(moments.total_var, exact.var(0) + noise)
    close(moments.stds()[1]["epistemic_std"], np.sqrt(exact.var(0).mean(-1)))
    interval = regression.credible_interval(members.to(device), 0.8)
    close(interval, np.moveaxis(np.quantile(exact, [0.1, 0.9], axis=0), 0, -1))

    points, centroids = (torch.rand(n, 8, generator=generator).to(dtype) for n in (5, 3))
    distances = cdist(points.double(), centroids.double(), "sqeuclidean") / 8
    for embeddings in (points, points[:, None].expand(5, 3, 8)):
        result = duq.score_embeddings(embeddings.to(device), centroids, sigma=0.3)
        close(result.kernels, np.exp(-distances / 0.18))
        close(result.probs, special.softmax(-distances / 0.18, axis=-1))
        close(result.scores["duq"], 1 - np.exp(-distances.min(-1) / 0.18))


def test_every_device_agrees_with_the_cpu_and_stays_put(device):
    logits = random_logits(np.random.default_rng(3), (3, 8, 100), torch.float32)
    before = logits.clone()
    there = classification.score_logits(logits.to(device))
    for name, value in classification.score_logits(logits.double()).scores.items():
        assert there.scores[name].device.type == device.type
        close(there.scores[name], value.numpy())
    assert torch.equal(logits, before)


@pytest.mark.parametrize("dtype", DTYPES)
def test_very_sure_rows_keep_their_rank(dtype, device):
    gaps = [20.0, 40.0, 50.0, 200.0, 600.0]
    logits = torch.tensor([[gap, 0.0] for gap in gaps], dtype=dtype, device=device)
    scores = classification.score_logits(logits).scores
    assert_allclose(scores["max_prob_inv"].cpu(), 2 * special.expit(np.negative(gaps)), rtol=1e-5)
    for name in ("entropy", "gini", "margin_inv"):
        assert (scores[name].diff() < 0).all()


def test_identical_passes_have_exactly_no_disagreement(device):
    logits = random_logits(np.random.default_rng(4), (50, 10), torch.float32).expand(7, 50, 10)
    result = classification.score_logits(logits.to(device))
    assert not result.scores["mutual_information"].any()
    assert not result.probs_var.any()


def test_arrays_give_arrays_and_tensors_give_tensors():
    logits = torch.tensor([[1.0, 2.0]], dtype=torch.bfloat16, requires_grad=True)
    from_tensor, from_array = classification.score_logits(logits), classification.score_logits(host(logits))
    assert (type(from_tensor.scores["gini"]), type(from_array.scores["gini"])) == (torch.Tensor, np.ndarray)
    assert from_tensor.probs.tolist() == from_array.probs.tolist()


def test_arrays_survive_the_trip_to_a_device_and_their_one_copy_back(device):
    given = [
        np.array([[1, 0]]),
        np.frombuffer(np.arange(6.0).tobytes()).reshape(3, 2),
        np.array([1.5], BFLOAT16),
    ]
    for got, want in zip(copy_back(*(to_device(each, device) for each in given)), given, strict=True):
        assert (got.dtype.kind == "i", got.tolist()) == (want.dtype.kind == "i", want.tolist())


def test_a_sequence_with_no_kept_position_has_no_score():
    result = tokens.score_tokens(torch.zeros(1, 2, 3), torch.zeros(2), torch.zeros(2))
    assert all(np.isnan(score).all() for score in result.scores.values())


def test_mutual_information_is_never_negative():
    assert distributions.mutual_information(torch.tensor(1.0), torch.tensor(1.0000001)) == 0


@pytest.mark.parametrize(
    ("logits", "path"),
    [
        ([[0, 1], [2, math.nan]], ("logits", 1, 1)),
        ([0, math.inf], ("logits", 1)),
        ([[[0, 1], [-math.inf, -math.inf]]], ("logits", 0, 1)),
        ([1.0], ("logits",)),
    ],
)
def test_unusable_logits_are_refused_with_their_index(logits, path, device):
    with pytest.raises(InputError) as refusal:
        classification.score_logits(torch.tensor(logits, device=device))
    assert refusal.value.path == path


def test_duq_refuses_more_kernels_than_its_limit():
    with pytest.raises(TooLargeError):
        duq.score_embeddings(torch.zeros(100_000, 1), torch.zeros(100_000, 1))


def test_the_core_imports_with_only_its_numerical_dependencies():
    program = """
import importlib, pkgutil, sys
for name in ("fastapi", "pydantic", "sklearn", "pandas", "transformers", "ensemble_boxes", "demur", "torch"):
    sys.modules[name] = None
import demur_core
for module in pkgutil.walk_packages(demur_core.__path__, "demur_core."):
    if ".gpu." not in module.name:
        importlib.import_module(module.name)
"""
    folder = Path(demur_core.__file__).parents[1]
    run = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
