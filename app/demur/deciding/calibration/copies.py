"""Finding a calibration's exact copies, which may be one input sent many times.

A guarantee takes its *draws* (subjects, or else images, responses or single items) to be independent, and
copies are not. Where there are many, the gate must keep its promise both as they were sent and with each set
of copies as one draw. Inputs are compared by a *fingerprint*, which is equal for equal inputs.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Groups
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.copies import count_copied_outcomes, count_copies, joined, row_fingerprints
from demur_core.arrays import Integers

_MANY = 0.1  # the share of the draws that must be copies for that to matter


def find_copies(request: ScoreRequest, items: Items, truth: Truth, score: str) -> Integers | None:
    """Number each bundle by the set of copies that its draw is in. Give None unless many draws are copies."""
    if not request.merges_copies:
        return None
    draws = items.draws
    fingerprints = _fingerprints_of_bundles(request, items)
    if items.subjects is not None:
        fingerprints = _fingerprints_of_draws(fingerprints, draws.of_bundle)
    n_copies = count_copies(fingerprints)
    if not n_copies and draws.name is None and score in items.scores:
        # No inputs are equal, but their scores and outcomes may still show copies.
        n_copies = count_copied_outcomes(items.scores[score], truth.correct)
        fingerprints = items.scores[score].tolist()
    if n_copies <= _MANY * draws.size:
        return None
    # A draw with no fingerprint is a copy of nothing.
    sets = Groups.named(object() if fingerprint is None else fingerprint for fingerprint in fingerprints)
    return sets.of[draws.of_bundle]


def remark_on_copies(items: Items) -> list[str]:
    """Say how many draws are copies, and what was done about them."""
    if items.copies is None:
        return []
    n_draws = items.draws.size
    n_copies = n_draws - len(np.unique(items.copies))
    return [
        f"{n_copies} of the {n_draws} inputs are exact copies of others. The promise must hold both as they "
        "were sent and with each set of copies counted once."
    ]


def _fingerprints_of_bundles(request: ScoreRequest, items: Items) -> Sequence[Hashable]:
    """Give each bundle the fingerprint of its input and its features, or None if the kind has none."""
    fingerprints = request.fingerprints() or ()
    if len(fingerprints) != items.n_bundles:
        return [None] * items.n_bundles
    if request.features is None or len(request.features) != len(fingerprints):
        return fingerprints
    pairs = zip(fingerprints, row_fingerprints(request.features), strict=True)
    return list(map(joined, pairs))


def _fingerprints_of_draws(fingerprints: Sequence[Hashable], draw_of: Integers) -> Sequence[Hashable]:
    """Give each subject one fingerprint. Two subjects are copies if they hold the same inputs."""
    held: dict[int, set[Hashable]] = defaultdict(set)
    for draw, fingerprint in zip(draw_of.tolist(), fingerprints, strict=True):
        held[draw].add(fingerprint)
    return [joined(frozenset(held[draw])) for draw in range(len(held))]
