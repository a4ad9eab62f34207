from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from demur_core import fusion
from demur_core.errors import InputError


def random_problem(rng, n_sources, size=4, rank=4):
    root = rng.normal(size=(size, rank))
    sources = []
    for rows in rng.integers(1, 4, n_sources):
        noise = rng.normal(size=(rows, rows))
        sources.append((rng.normal(size=(rows, size)), rng.normal(size=rows), noise @ noise.T + np.eye(rows)))
    return rng.normal(size=size), root @ root.T, sources


def fused(mean, cov, sources):
    evidence = [fusion.Evidence(h, y, fusion.covariance_root(r, len(y), "R", True)) for h, y, r in sources]
    return fusion.fuse(fusion.Gaussian(mean, fusion.covariance_root(cov, len(mean), "cov")), evidence)


def kalman(mean, cov, sources):
    """One source at a time, in Joseph form; also each one's gain and the summed chi-square."""
    gains, chi_square = [], 0
    for h, y, r in sources:
        s, innovation = h @ cov @ h.T + r, y - h @ mean
        k = cov @ h.T @ np.linalg.inv(s)
        kept = np.eye(len(mean)) - k @ h
        mean, cov = mean + k @ innovation, kept @ cov @ kept.T + k @ r @ k.T
        gains.append((np.linalg.slogdet(s)[1] - np.linalg.slogdet(r)[1]) / 2)
        chi_square += innovation @ np.linalg.solve(s, innovation)
    return mean, cov, np.array(gains), chi_square


@pytest.mark.parametrize("rank", [4, 2])
def test_fusion_agrees_with_a_kalman_filter_and_shapley_with_every_order(rank):
    rng = np.random.default_rng(rank)
    for n_sources in (1, 2, 4):
        mean, cov, sources = random_problem(rng, n_sources, rank=rank)
        got, (want_mean, want_cov, gains, chi_square) = fused(mean, cov, sources), kalman(mean, cov, sources)
        assert_allclose(got.posterior.mean, want_mean, atol=1e-9)
        assert_allclose(got.posterior.covariance, want_cov, atol=1e-9)
        assert_allclose(got.information_gain, gains.sum())
        assert_allclose(got.conflict_p_value, stats.chi2.sf(chi_square, sum(len(y) for _, y, _ in sources)))
        shares = np.zeros(n_sources)
        for order in permutations(range(n_sources)):
            shares[list(order)] += kalman(mean, cov, [sources[i] for i in order])[2]
        assert_allclose(got.attribution, shares / shares.sum())


def test_sampled_attribution_is_close_to_the_exact_one(monkeypatch):
    problem = random_problem(np.random.default_rng(0), 11)
    sampled = fused(*problem).attribution
    monkeypatch.setattr(fusion, "_EXACT_SOURCES", 11)
    assert_allclose(sampled, fused(*problem).attribution, atol=0.005)


@pytest.mark.parametrize("n_sources", [10, 12])
@pytest.mark.parametrize("prior_variance", [1.0, 1e12])
def test_sources_that_read_separate_coordinates_each_get_their_own_gain(n_sources, prior_variance):
    widths, noises = 1 + np.arange(n_sources) % 3, 1.0 + np.arange(n_sources)
    reads = np.split(np.eye(widths.sum()), widths.cumsum()[:-1])
    sources = [(h, np.zeros(len(h)), np.array(noise)) for h, noise in zip(reads, noises, strict=True)]
    own = widths * np.log1p(prior_variance / noises)
    assert_allclose(
        fused(np.zeros(widths.sum()), np.array(prior_variance), sources).attribution, own / own.sum()
    )


def test_a_very_wide_prior_loses_no_accuracy():
    twins = [(np.eye(1), np.array([y]), np.array(1e-8)) for y in (1.0, 1.0001)]
    got = fused(np.zeros(1), np.array(1e14), twins)
    assert_allclose([*got.posterior.mean, *got.posterior.variances], [1.00005, 5e-9])
    assert_allclose(got.attribution, [0.5, 0.5])


def test_a_trajectory_has_the_covariance_of_its_recursion():
    a, q = np.array([[1, 0.1], [0, 0.9]]), 0.2 * np.eye(2)
    got = fusion.trajectory(fusion.Gaussian(np.ones(2), np.eye(2)), a, linalg.sqrtm(q), 3)
    second = a @ a.T + q
    assert_allclose(got.covariance[4:], np.hstack([a @ a, a @ second, a @ second @ a.T + q]))
    assert_allclose(got.mean[4:], a @ a @ np.ones(2))


@pytest.mark.parametrize(
    "noise", [0, [1, -1], [[1, 1], [1, 1]], [[1, 0.5], [0, 1]], [[1, 9], [9, 1]], [1, 1, 1]]
)
def test_noise_that_is_no_positive_definite_matrix_is_refused(noise):
    with pytest.raises(InputError):
        fusion.covariance_root(np.array(noise, float), 2, "R", definite=True)
