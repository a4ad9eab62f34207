"""Random splits of a calibration's items. They keep a subject, and a set of copies, whole."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.scoring.items.draws import Draws
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Integers
from demur_core.calibration.seeding import seed_from

_SEEDING_COLUMNS = 4
_POPULAR = 2  # times the usual number of copies


def generator_for(items: Items, truth: Truth, features: NDArray[Any] | None = None) -> np.random.Generator:
    """Make a random generator that the data themselves seed."""
    known = [
        *items.scores.values(),
        truth.correct,
        truth.classes,
        truth.targets,
        None if features is None else features[:, :_SEEDING_COLUMNS],
    ]
    return np.random.default_rng(seed_from(*(each for each in known if each is not None)))


def shuffled_draws(items: Items, generator: np.random.Generator) -> tuple[Draws, Integers]:
    """Give the draws that a split must keep whole, and a random order in which to set them aside.

    Popular inputs come last. Set aside, one that is wrong would be hidden from the promise.
    """
    draws = items.countings[-1]
    order = generator.permutation(draws.size)
    if items.copies is None:
        return draws, order
    first_bundles = np.unique(items.draws.of_bundle, return_index=True)[1]
    n_copies = np.bincount(draws.of_bundle[first_bundles])
    is_popular = n_copies > _POPULAR * np.median(n_copies)
    return draws, order[np.argsort(is_popular[order], kind="stable")]
