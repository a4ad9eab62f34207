"""Finds how close two of a model's embeddings must be for their texts to mean the same.

Models differ: all of e5's cosines are over 0.7. So each is tried, when it is loaded, on a few pairs of texts
that differ in one thing or name, and on a few paraphrases.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from demur_core.arrays import Floats

_LOWEST_THRESHOLD = 0.85
# A threshold lies this share of the way from the closest unlike pair to a cosine of 1.
_MARGIN = 0.15

_OTHER_THINGS = (
    ("The car is red.", "The car is blue."),
    ("The wire is made of copper.", "The wire is made of silver."),
    ("She plays the violin.", "She plays the piano."),
    ("The disease is caused by a virus.", "The disease is caused by a fungus."),
    ("Prices rose last year.", "Prices fell last year."),
    ("The river flows north.", "The river flows south."),
    ("oxygen", "nitrogen"),
)
_OTHER_NAMES = (
    ("The capital of Australia is Sydney.", "The capital of Australia is Canberra."),
    ("The capital of Australia is Sydney.", "The capital of Australia is Melbourne."),
    ("The largest planet is Jupiter.", "The largest planet is Saturn."),
    ("The meeting is on Monday.", "The meeting is on Friday."),
    ("It was written by Dickens.", "It was written by Austen."),
)
_PARAPHRASES = (
    ("The capital of Australia is Canberra.", "Canberra is Australia's capital."),
    ("It was written by Dickens.", "Dickens wrote it."),
    ("The largest planet is Jupiter.", "Jupiter is the biggest planet."),
    ("The wire is made of copper.", "The wire is made from copper."),
    ("She plays the violin.", "She is a violin player."),
    ("The disease is caused by a virus.", "A virus causes the disease."),
    ("The meeting is on Monday.", "The meeting takes place on Monday."),
    ("Prices rose last year.", "Last year prices went up."),
)


class LeastCosines(NamedTuple):
    """Holds the lowest cosines at which two texts count as the same."""

    usual: float
    one_word_swapped: float  # the shared words alone bring such a pair close


def probe(embed: Callable[[Sequence[str]], Mapping[str, Floats]]) -> LeastCosines | None:
    """Return thresholds that keep the unlike pairs apart, or None if they also part most paraphrases.

    `embed` gives each text's vector, at unit length.
    """
    vectors = embed(list(chain(*_OTHER_THINGS, *_OTHER_NAMES, *_PARAPHRASES)))

    def cosines(pairs: Sequence[tuple[str, str]]) -> list[float]:
        return [float(vectors[one] @ vectors[other]) for one, other in pairs]

    least = LeastCosines(
        usual=_threshold_above(cosines(_OTHER_THINGS)),
        one_word_swapped=_threshold_above(cosines(_OTHER_THINGS + _OTHER_NAMES)),
    )
    n_joined = sum(cosine > least.usual for cosine in cosines(_PARAPHRASES))
    if least.usual < 1 and 2 * n_joined >= len(_PARAPHRASES):
        return least
    return None


def _threshold_above(cosines: list[float]) -> float:
    highest = max(cosines)
    return max(_LOWEST_THRESHOLD, round(highest + _MARGIN * (1 - highest), 3))
