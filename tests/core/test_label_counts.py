"""The numbers of labels that are advised for a gate."""

import numpy as np
import pytest
from scipy import stats

from demur_core.calibration.conformal import conformal_threshold
from demur_core.calibration.cuts import cuts_of
from demur_core.calibration.label_counts import for_a_conformal_gate, to_certify
from demur_core.calibration.selective import certify
from demur_core.errors import NotEnoughEvidenceError


@pytest.mark.parametrize(("alpha", "delta"), [(0.2, 0.1), (0.05, 0.1), (0.02, 0.01)])
def test_the_advised_number_lets_a_decent_model_answer_most_items(alpha, delta):
    least, advised = to_certify(alpha, delta)
    assert (1 - alpha) ** least <= delta < (1 - alpha) ** (least - 1)
    assert stats.binom.cdf(9, advised, alpha) <= delta < stats.binom.cdf(9, advised - 1, alpha)

    rng, answered = np.random.default_rng(0), 0
    for _ in range(100):  # the model errs 1.25 times as often as alpha allows, mostly where it is unsure
        scores = rng.random(advised)
        correct = rng.random(advised) > 5 * alpha * scores**3
        try:
            answered += certify([cuts_of(scores, correct)], alpha, delta).threshold
        except NotEnoughEvidenceError:
            continue
    assert answered / 100 > 0.5


@pytest.mark.parametrize(("alpha", "chance"), [(0.2, 0.1), (0.05, 0.1), (0.1, 0.01)])
def test_with_the_advised_number_a_conformal_gate_seldom_strays(alpha, chance):
    least, advised = for_a_conformal_gate(alpha, chance)
    rng = np.random.default_rng(0)
    assert conformal_threshold(rng.random(least), alpha, "items") < 1
    with pytest.raises(NotEnoughEvidenceError):
        conformal_threshold(rng.random(least - 1), alpha, "items")
    own_rates = np.array([1 - conformal_threshold(rng.random(advised), alpha, "items") for _ in range(2000)])
    assert np.mean(own_rates > 1.5 * alpha) <= chance + 3 * np.sqrt(chance / 2000)
