import numpy as np
import pytest
from scipy import stats

from demur_core.calibration import monitoring
from demur_core.calibration.monitoring import REFUTES, Wager


def answers_until_refuted(rng, rate, bound, batches, wager=None):
    wager = start = wager or Wager()
    for size in batches:
        wager = wager.after(
            monitoring.BatchGains.of((rng.random(size) < rate).astype(float), np.full(size, bound))
        )
        if wager.evidence >= REFUTES:
            return wager.n - start.n
    return np.inf


LONG_RUN = [5] * 10 + [50] * 9 + [500] * 19  # 10,000 labels, looked at most often early on


def test_an_error_rate_right_at_alpha_is_almost_never_refuted():
    rng = np.random.default_rng(0)
    refuted = np.mean([answers_until_refuted(rng, 0.05, 0.05, LONG_RUN) < np.inf for _ in range(500)])
    print(f"error: {refuted:.1%} suspended")
    assert refuted <= 0.01


@pytest.mark.parametrize(
    ("guarantee", "n", "scores"), [("coverage", 100, 1), ("false_alarm", 19, 1), ("false_alarm", 100, 2)]
)
def test_a_healthy_conformal_calibration_is_almost_never_refuted(guarantee, n, scores):
    rng, rank = np.random.default_rng(n), int(np.ceil((n + 1) * (1 - 0.1 / scores)))
    bound = scores * monitoring.conformal_miss_bound(n, 0.1 / scores, monitoring.UNLUCKY / scores)
    own_rates = 1 - np.sort(rng.random((500, scores, n)))[..., rank - 1].prod(1)  # uniform scores
    refuted = np.mean([answers_until_refuted(rng, rate, bound, LONG_RUN) < np.inf for rate in own_rates])
    print(f"{guarantee}, n {n}, {scores} scores: {refuted:.1%} suspended")
    assert refuted <= 0.01


def test_the_conformal_bound_is_the_beta_quantile():
    assert monitoring.conformal_miss_bound(100, 0.1, 0.005) == pytest.approx(stats.beta.ppf(0.995, 10, 91))


@pytest.mark.parametrize("good_past", [0, 1_000_000])
def test_three_times_the_error_is_caught_within_500_answers(good_past):
    rng = np.random.default_rng(0)
    past = Wager().after(
        monitoring.BatchGains.of((rng.random(good_past) < 0.03).astype(float), np.full(good_past, 0.05))
    )
    median = np.median([answers_until_refuted(rng, 0.15, 0.05, [10] * 200, past) for _ in range(100)])
    print(f"after {good_past} good answers: caught at a median of {median}")
    assert median <= 500


def test_evidence_is_a_fair_game_at_the_bound():
    wager = Wager().after(monitoring.BatchGains.of(np.array([1.0, 0, 0]), np.full(3, 0.2)))
    lost, won = (
        wager.after(monitoring.BatchGains.of(np.array([x]), np.array([0.2]))).evidence for x in (1.0, 0.0)
    )
    assert 0.2 * lost + 0.8 * won == pytest.approx(wager.evidence)
    assert Wager().evidence == 1


@pytest.mark.parametrize("levels", [2, 10**6])
def test_the_shift_test_is_valid_with_ties_and_finds_a_shift(levels):
    rng = np.random.default_rng(0)
    p_values = [
        monitoring.score_difference(*(rng.integers(levels, size=n) / 1 for n in (200, 60))).p_value
        for _ in range(300)
    ]
    assert np.mean(np.array(p_values) < 0.05) <= 0.07
    assert monitoring.score_difference(rng.integers(levels, size=200) / 1, np.full(60, np.nan)).p_value < 1e-6
