"""The chance that an item is wrong, by ridge logistic regression on its scores, features and segment."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from demur_core.arrays import Flags, Floats, Integers, in_blocks
from demur_core.compiled import compiled
from demur_core.learned.columns import inverse_spread, knots_of, normal_rank, own_doubles, project

FOLDS = 5
_FEATURE_PENALTIES = (3e4, 3e3, 300.0, 30.0, 3.0, 0.3)
_SCORE_PENALTY = 3.0
_OVERFITTED = 1.05  # once the loss out of fold is this many times its least, lighter penalties are not tried
_TOLERANCE = 1e-4
_MOST_ITERATIONS = 10_000  # never reached, since the solver would then warn
_STANDARD_ERRORS = 1.5


class Logistic(NamedTuple):
    knots: Floats  # [S, N_KNOTS]
    score_centre: Floats  # [S]
    score_scale: Floats  # [S]
    score_weights: Floats  # [2 S, 1]
    feature_centre: Floats  # [F]
    feature_weights: Floats  # [F, 1]
    intercepts: Floats  # for each segment, and last for any other

    def chances(self, scores: Floats, features: NDArray[Any], segments: Integers) -> Floats:
        """From `[B, S]`, `[B, F]` and `[B]`. An item with a null score gets NaN."""
        terms = _score_terms(own_doubles(scores), self.knots, self.score_centre, self.score_scale)
        logits = project(terms, np.zeros(terms.shape[1]), self.score_weights)[:, 0]
        if features.size:
            centre, weights = self.feature_centre, self.feature_weights
            logits += in_blocks(lambda rows: [project(own_doubles(rows), centre, weights)[:, 0]], features)[0]
        return np.asarray(special.expit(logits + self.intercepts[segments]))


@compiled()
def _score_terms(scores: Floats, knots: Floats, centre: Floats, scale: Floats) -> Floats:
    """A score's rank tells apart the values that crowd near 0, and its size those beyond the knots."""
    terms = np.empty((len(scores), 2 * len(centre)))
    for number, row in enumerate(scores):
        for column, value in enumerate(row):
            terms[number, 2 * column] = normal_rank(value, knots[column]) if scale[column] else 0.0
            terms[number, 2 * column + 1] = np.arcsinh((value - centre[column]) * scale[column])
    return terms


def fit(
    scores: Floats, features: Floats, segments: Integers, n_segments: int, wrong: Flags, folds: Integers
) -> tuple[Logistic, Floats]:
    """Cross-validation over `folds` sets the features' penalty. Also gives each item's logit out of fold."""
    centre, feature_centre = scores.mean(0), features.mean(0)
    knots, scale = knots_of(scores), inverse_spread(scores.var(0), centre)
    feature_scale = inverse_spread(features.var(0), feature_centre)
    score_terms = _score_terms(own_doubles(scores), knots, centre, scale)
    terms = np.column_stack([score_terms, segments[:, None] == np.arange(n_segments)])
    term_centre = terms.mean(0)
    columns = np.column_stack([terms - term_centre, (features - feature_centre) * feature_scale])

    penalties, out_of_fold = _choose_penalties(columns, terms.shape[1], wrong, folds)
    weights, intercept = _solve(columns, penalties, wrong)
    of_terms, of_features = np.split(weights, [terms.shape[1]])
    of_scores, of_segments = np.split(of_terms, [score_terms.shape[1]])
    model = Logistic(
        knots,
        centre,
        scale,
        own_doubles(of_scores[:, None]),
        feature_centre,
        own_doubles((of_features * feature_scale)[:, None]),
        intercept - term_centre @ of_terms + np.append(of_segments, 0),
    )
    return model, out_of_fold


def _choose_penalties(columns: Floats, n_terms: int, wrong: Flags, folds: Integers) -> tuple[Floats, Floats]:
    """Give each column the penalty that predicts best out of fold, and give those predictions' logits.

    The columns after the first `n_terms` are features, which are at first left out.
    """
    are_features = np.arange(columns.shape[1]) >= n_terms
    choices = (np.inf, *_FEATURE_PENALTIES) if are_features.any() else (np.inf,)
    least_loss = np.inf
    for feature_penalty in choices:
        penalties = np.where(are_features, feature_penalty, _SCORE_PENALTY)
        logits = np.empty(len(wrong))
        for fold in np.unique(folds):
            held_out = folds == fold
            weights, intercept = _solve(columns[~held_out], penalties, wrong[~held_out])
            logits[held_out] = columns[held_out] @ weights + intercept
        loss = np.logaddexp(0, np.where(wrong, -logits, logits)).sum()
        if loss < least_loss:
            least_loss, best = loss, (penalties, logits)
        elif loss > _OVERFITTED * least_loss:
            break
    return best


def _solve(columns: Floats, penalties: Floats, wrong: Flags) -> tuple[Floats, float]:
    """Give the weights and the intercept, under a ridge penalty for each column. Infinity leaves one out."""
    from sklearn.linear_model import LogisticRegression  # not at the top, since serving does without it

    weights = np.zeros(len(penalties))
    if wrong.all() or not wrong.any():  # one fold holds every item of the other outcome
        return weights, float(special.logit((wrong.sum() + 0.5) / (len(wrong) + 1)))
    # scikit-learn has one penalty for all columns. Shrinking a column raises its own.
    used = np.isfinite(penalties)
    shrinkage = 1 / np.sqrt(penalties[used])
    solver = LogisticRegression(tol=_TOLERANCE, max_iter=_MOST_ITERATIONS)
    solver.fit(columns.compress(used, axis=1) * shrinkage, wrong)
    weights[used] = solver.coef_[0] * shrinkage
    return weights, float(solver.intercept_[0])


def ranks_better(scores: Floats, usual: Floats, wrong: Flags) -> bool:
    """Whether `scores` have a clearly higher AUROC for being wrong than `usual` (DeLong and others, 1988)."""

    def share_under(values: Floats, side: Flags) -> Floats:
        others = np.sort(values[~side])
        under = others.searchsorted(values[side], "left") + others.searchsorted(values[side], "right")
        return np.asarray(under / (2 * len(others)))

    gains = [share_under(scores, side) - share_under(usual, side) for side in (wrong, ~wrong)]
    error = np.sqrt(sum(each.var() / len(each) for each in gains))
    return bool(gains[0].mean() > _STANDARD_ERRORS * error)
