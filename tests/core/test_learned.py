"""The fitted models, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

from demur_core.learned import columns, logistic, novelty, rhythm


@pytest.mark.parametrize("count", [1, 8, 9, 600])
def test_novelty_is_the_least_cosine_distance_and_the_same_in_any_batch(count):
    rng = np.random.default_rng(count)
    known, rows = rng.normal(size=(50, 12)), rng.normal(size=(count, 12)) * 10.0 ** rng.integers(-200, 200)
    reference = novelty.directions(known)
    found = novelty.distances(rows, reference)
    assert found == pytest.approx(cdist(rows / np.abs(rows).max(), known, "cosine").min(1), abs=1e-4)
    assert [novelty.distances(row[None], reference)[0] for row in rows] == found.tolist()


def test_whitening_gives_the_principal_components():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 3)) * [5, 3, 2] @ rng.normal(size=(3, 40)) + rng.normal(size=(500, 40))
    expected = PCA(3, whiten=True).fit_transform((rows - rows.mean(0)) / rows.std(0))
    found = columns.project(rows, *columns.whitening(rows, 3))
    assert np.abs(found) == pytest.approx(np.abs(expected), abs=0.01)


def test_the_regression_predicts_as_well_as_scikit_learns():
    rng = np.random.default_rng(0)
    scores, features = rng.normal(size=(6000, 1)), rng.normal(size=(6000, 20))
    wrong = rng.logistic(size=6000) < scores[:, 0] + 2 * features[:, 0] - 1
    segments, table = np.zeros(6000, np.int64), np.hstack([scores, features])
    model, _ = logistic.fit(scores[:600], features[:600], segments[:600], 0, wrong[:600], np.arange(600) % 5)
    expected = LogisticRegressionCV(scoring="neg_log_loss", l1_ratios=(0,), use_legacy_attributes=False)
    expected = expected.fit(table[:600], wrong[:600]).predict_proba(table[600:])
    found = model.chances(scores[600:], features[600:], segments[600:])
    assert log_loss(wrong[600:], found) == pytest.approx(log_loss(wrong[600:], expected), abs=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "case", ["separable", "copied columns", "constant", "wide", "one fold has the errors"]
)
def test_awkward_fits_are_silent_and_repeatable(case):
    rng = np.random.default_rng(0)
    scores, folds, segments = rng.normal(size=(100, 1)), np.arange(100) % 5, np.arange(100) % 3
    wrong = folds == 0 if case == "one fold has the errors" else scores[:, 0] > 0.5
    features = {
        "copied columns": np.tile(scores * 1e90, 200),
        "constant": np.ones((100, 3)),
        "wide": rng.normal(size=(100, 500)),
    }.get(case, wrong[:, None] * 1.0)
    random_state = np.random.get_state()[1].copy()
    (model, logits), (again, _) = (logistic.fit(scores, features, segments, 2, wrong, folds) for _ in "12")
    assert all(map(np.array_equal, model, again))
    assert np.isfinite(logits).all()
    chances = model.chances(scores, features, segments)
    assert chances[wrong].mean() > chances[~wrong].mean()
    assert (np.random.get_state()[1] == random_state).all()


@pytest.mark.parametrize("period", [1, 2.5, 8])
def test_a_tick_is_the_mean_of_the_rows_since_the_one_before(period):
    rows, ends = np.arange(40.0)[:, None], [int(tick * period) + 1 for tick in range(5)]
    expected = [part.mean() for part in np.split(rows, ends)[:5]]
    assert rhythm.pooled(rows, 0, 5, period).ravel().tolist() == expected
    assert rhythm.pooled(rows[ends[1] :], 2, 3, period).ravel().tolist() == expected[2:]
