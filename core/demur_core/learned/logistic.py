"""Learns the chance that an item is wrong, by ridge logistic regression.

The inputs are the item's S scores, its F *features* (a row of the model's own numbers), and its *segment* (a
named group, such as a customer). `fit` is called once by a calibration, and `Logistic.chances` on every
request.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from demur_core.arrays import Flags, Floats, Integers, in_blocks
from demur_core.compiled import compiled
from demur_core.learned.columns import contiguous_copy, inverse_spread, knots_of, normal_rank, project

FOLDS = 5
_FEATURE_PENALTIES = (3e4, 3e3, 300.0, 30.0, 3.0, 0.3)  # the ridge penalties to try, heaviest first
_SCORE_PENALTY = 3.0  # the fixed one, of the scores and the segments
_OVERFITTED = 1.05  # once the loss out of fold is this many times its least, lighter penalties are not tried
_TOLERANCE = 1e-4
_MOST_ITERATIONS = 10_000  # never reached, since the solver would then warn
_STANDARD_ERRORS = 1.5  # by which a learned score's AUROC must beat the usual one's


class Logistic(NamedTuple):
    """Holds a fitted model, as the plain arrays that are stored."""

    knots: Floats  # [S, N_KNOTS]: each score's quantiles, between which its rank is interpolated
    score_centre: Floats  # [S]
    score_scale: Floats  # [S]
    score_weights: Floats  # [2 S, 1]: for each score's rank, and for its size
    feature_centre: Floats  # [F]
    feature_weights: Floats  # [F, 1]
    intercepts: Floats  # for each segment, and last for any other

    def chances(self, scores: Floats, features: NDArray[Any], segments: Integers) -> Floats:
        """Return each item's chance of being wrong, from `[B, S]` scores, `[B, F]` features and segments.

        An item with a null score gets NaN.
        """
        terms = _score_terms(contiguous_copy(scores), self.knots, self.score_centre, self.score_scale)
        logits = project(terms, np.zeros(terms.shape[1]), self.score_weights)[:, 0]
        if features.size:
            (of_features,) = in_blocks(self._feature_logits, features)
            logits += of_features
        return np.asarray(special.expit(logits + self.intercepts[segments]))

    def _feature_logits(self, features: NDArray[Any]) -> list[Floats]:
        """Return what one block of features adds to its items' logits."""
        return [project(contiguous_copy(features), self.feature_centre, self.feature_weights)[:, 0]]


@compiled()
def _score_terms(scores: Floats, knots: Floats, centre: Floats, scale: Floats) -> Floats:
    """Turn `[B, S]` scores into `[B, 2 S]` terms: each one's normal rank, and the asinh of its z-score.

    The rank tells apart the values that crowd near 0, and the size those beyond the knots.
    """
    terms = np.empty((len(scores), 2 * len(centre)))
    for number, row in enumerate(scores):
        for column, value in enumerate(row):
            terms[number, 2 * column] = normal_rank(value, knots[column]) if scale[column] else 0.0
            terms[number, 2 * column + 1] = np.arcsinh((value - centre[column]) * scale[column])
    return terms


def fit(
    scores: Floats, features: Floats, segments: Integers, n_segments: int, wrong: Flags, folds: Integers
) -> tuple[Logistic, Floats]:
    """Fit the model, and return it with each item's logit out of fold.

    `folds` numbers each item's fold. Cross-validation over them sets the features' penalty.
    """
    centre = scores.mean(0)
    feature_centre = features.mean(0)
    knots = knots_of(scores)
    scale = inverse_spread(scores.var(0), centre)
    feature_scale = inverse_spread(features.var(0), feature_centre)
    score_terms = _score_terms(contiguous_copy(scores), knots, centre, scale)
    in_segment = segments[:, None] == np.arange(n_segments)
    terms = np.column_stack([score_terms, in_segment])
    term_centre = terms.mean(0)
    columns = np.column_stack([terms - term_centre, (features - feature_centre) * feature_scale])

    penalties, out_of_fold = _choose_penalties(columns, terms.shape[1], wrong, folds)
    weights, intercept = _solve(columns, penalties, wrong)
    of_terms, of_features = np.split(weights, [terms.shape[1]])
    of_scores, of_segments = np.split(of_terms, [score_terms.shape[1]])
    model = Logistic(
        knots=knots,
        score_centre=centre,
        score_scale=scale,
        score_weights=contiguous_copy(of_scores[:, None]),
        feature_centre=feature_centre,
        feature_weights=contiguous_copy((of_features * feature_scale)[:, None]),
        intercepts=intercept - term_centre @ of_terms + np.append(of_segments, 0),
    )
    return model, out_of_fold


def _choose_penalties(columns: Floats, n_terms: int, wrong: Flags, folds: Integers) -> tuple[Floats, Floats]:
    """Return the columns' penalties that predict best out of fold, and those predictions' logits.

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
        log_loss = np.logaddexp(0, np.where(wrong, -logits, logits)).sum()
        if log_loss < least_loss:
            least_loss = log_loss
            best = (penalties, logits)
        elif log_loss > _OVERFITTED * least_loss:
            break
    return best


def _solve(columns: Floats, penalties: Floats, wrong: Flags) -> tuple[Floats, float]:
    """Return the weights and the intercept, under each column's ridge penalty. Infinity leaves one out."""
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
    """Say whether `scores` have a clearly higher AUROC for being wrong than `usual` do, on the same items.

    `usual` is the score that a gate would read if none were learned. The difference's standard error is that
    of DeLong and others (1988).
    """

    def placements(values: Floats, side: Flags) -> Floats:
        """Return, for each item on one side, the share of the other side under it. A tie counts half."""
        others = np.sort(values[~side])
        twice_under = others.searchsorted(values[side], "left") + others.searchsorted(values[side], "right")
        return np.asarray(twice_under / (2 * len(others)))

    of_wrong = placements(scores, wrong) - placements(usual, wrong)
    of_right = placements(scores, ~wrong) - placements(usual, ~wrong)
    auroc_gain = of_wrong.mean()
    standard_error = np.sqrt(of_wrong.var() / len(of_wrong) + of_right.var() / len(of_right))
    return bool(auroc_gain > _STANDARD_ERRORS * standard_error)
