"""The segments that a model tells apart. It treats all others as one."""

from collections.abc import Mapping

import numpy as np

from demur.scoring.items.scored import Items
from demur_core.arrays import Integers

_MOST = 128


def commonest_segments(items: Items, bundles: Integers) -> list[str]:
    if items.segments is None:
        return []
    counts = np.bincount(items.segments.of[bundles])
    places = np.argsort(-counts, kind="stable")[: min(_MOST, np.count_nonzero(counts))]
    return [items.segments.names[place] for place in places.tolist()] if len(places) > 1 else []


def segment_places(items: Items, places: Mapping[str, int]) -> Integers:
    """For each bundle; one past the last for any other."""
    if items.segments is None or not places:
        return np.full(items.n_bundles, len(places))
    return np.array([places.get(name, len(places)) for name in items.segments.names])[items.segments.of]
