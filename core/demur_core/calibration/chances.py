"""Fits the chance of being wrong as a rising function of a score, from a calibration's labelled items.

The fit is centred isotonic regression (Oron and Flournoy, 2017) on the scores' ranks. It is an estimate to
show beside a decision, and no guarantee rests on it.
"""

from typing import NamedTuple

import numpy as np

from demur_core.arrays import Flags, Floats

_EVEN_KNOTS = 256


class ChanceCurve(NamedTuple):
    """Holds a curve of straight lines between knots. It is level beyond the first and the last."""

    scores: Floats  # of the knots, in rising order
    chances: Floats  # at each knot

    def at(self, scores: Floats) -> Floats:
        """Return the chance at each score, or NaN where that is not finite."""
        chances = np.interp(scores, self.scores, self.chances)
        # The slope between two knots that nearly coincide can overflow.
        chances = np.clip(chances, self.chances[0], self.chances[-1])
        return np.where(np.isfinite(scores), chances, np.nan)


def fit_chance_curve(scores: Floats, wrong: Flags) -> ChanceCurve | None:
    """Fit the share of wrong items to their `[N]` scores. Return None if no score is finite.

    >>> curve = fit_chance_curve(np.repeat([0.0, 1.0], 12), np.arange(24) >= 18)
    >>> curve.at(np.array([0, 0.5, 7])).round(2).tolist()
    [0.04, 0.26, 0.48]
    """
    from scipy.optimize import isotonic_regression  # slow to import, and few calls need it

    has_score = np.isfinite(scores)
    if not has_score.any():
        return None
    distinct, place_of, counts = np.unique(scores[has_score], return_inverse=True, return_counts=True)
    n_wrong = np.bincount(place_of, wrong[has_score])
    weights = counts.astype(np.float64)

    # Half a wrong item at the bottom and half a right one at the top keep every chance off 0 and 1.
    n_wrong[0] += 0.5
    weights[0] += 0.5
    weights[-1] += 0.5
    steps = isotonic_regression(n_wrong / weights, weights=weights)

    # Each step stands at the mean rank of its items, so that the scale of the scores does not matter.
    n_up_to = counts.cumsum()
    ranks = n_up_to - counts / 2
    starts = steps.blocks[:-1]
    centres = np.add.reduceat(ranks * counts, starts) / np.add.reduceat(counts, starts)
    chances = np.interp(ranks, centres, steps.x[starts])

    # The curve is kept at each step's centre and at evenly spaced ranks, and not at every score.
    even_ranks = np.linspace(0, n_up_to[-1], _EVEN_KNOTS)
    knots = np.unique(n_up_to.searchsorted(np.concatenate([even_ranks, centres])))
    return ChanceCurve(distinct[knots], chances[knots])
