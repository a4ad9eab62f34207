"""The segments that a learned score tells apart, for items and for episodes alike.

A *segment* is a named group of bundles, such as a customer or a task. A learned score has terms of its own
for each of the commonest, and treats all others as one.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from collections.abc import Mapping

import numpy as np

from demur.scoring.items.scored import Items
from demur_core.arrays import Integers

_MOST_SEGMENTS = 128


def commonest_segments(items: Items, bundles: Integers) -> list[str]:
    """Name the commonest segments among some bundles, or none unless there are several to tell apart."""
    if items.segments is None:
        return []
    counts = np.bincount(items.segments.of[bundles])
    n_kept = min(_MOST_SEGMENTS, int(np.count_nonzero(counts)))
    if n_kept <= 1:
        return []
    commonest = np.argsort(-counts, kind="stable")[:n_kept]
    return [items.segments.names[place] for place in commonest.tolist()]


def segment_places(items: Items, places: Mapping[str, int]) -> Integers:
    """Give each bundle its segment's place, or one past the last if its segment has none."""
    any_other = len(places)
    if items.segments is None or not places:
        return np.full(items.n_bundles, any_other)
    place_of_segment = np.array([places.get(name, any_other) for name in items.segments.names])
    return place_of_segment[items.segments.of]
