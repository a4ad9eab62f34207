"""Whether a batch of feedback can be a fair sample, and whether its labels can be about this gate.

Feedback can suspend a gate, so a batch that would mislead must not count. `feedback.vet` refuses the clear
cases and warns of the doubtful ones. In each function, `served` is the part of the batch that a gate decided.
A *draw* is an independent part of the sample: a subject, or else an image, a response or a single item.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special

from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.version import Version
from demur.deciding.guarantees.base import percent
from demur.errors import InvalidRequestError, Message, MisfitError, Option, Send, excerpt
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur_core.arrays import Flags, Floats
from demur_core.calibration.monitoring import REFUTES

# A batch's answer rate is doubted if it is this far from the gate's, and chance would hardly make it so.
_FAR = 0.2
_BY_CHANCE = 0.005
_TELLING_LOSSES = 30  # the fewest whose mean may raise a doubt
_TELLING_BOXES = 8  # so many true boxes hardly all have unknown classes by chance


def refuse_a_review_queue(served: DecisionsWithTruth, definition: Definition) -> None:
    """Refuse a batch of nothing but abstentions, where a random sample would hardly ever be that."""
    if served.decisions.answered.any():
        return
    has_known_rate, answer_rates = _usual_answer_rates(served, definition)
    n_draws = len(np.unique(served.items.draws.of_item[has_known_rate]))
    if n_draws == 0:
        return
    # A calibration that abstained on none of its n draws may still do so about once in n.
    usual = min(1 - float(answer_rates.mean()) + 1 / (definition.gate.n + 1), 1)
    if usual**n_draws < 1 / REFUTES:
        refusal = (
            f"All {len(served.items)} of these are abstentions, where the gate abstains on about "
            f"{usual:.0%}. A review queue is no random sample, and would refute a promise that holds, so "
            "nothing was counted. If they were drawn at random, "
        )
        raise InvalidRequestError(Message(refusal, Send(Option("random", True)), "."))


def refuse_another_naming(served: DecisionsWithTruth, version: Version) -> None:
    """Refuse true boxes whose classes are not named as the gate's are. They would count as nothing."""
    definition = version.usable_definition()
    items = served.items
    given = [label for labels in served.truth.true_labels or () for label in labels]
    positive = getattr(definition.guarantee, "positive", None)
    sought = set(positive if isinstance(positive, list) else [positive]) - {None}
    known = sought | set(definition.true_classes or ())
    unknown = set(given) - known
    if not sought and items.object_classes is not None:  # the gate then serves any class that is detected
        unknown -= set(items.object_classes.names)
    if not known or not unknown:
        return
    is_of_another_type = set(map(type, unknown)).isdisjoint(map(type, known))
    is_spelt_otherwise = not _folded(unknown).isdisjoint(_folded(known))
    is_shifted = 0 in unknown and 1 in known  # these count from 0, and the calibration's from 1
    is_all_unknown = len(given) >= _TELLING_BOXES and unknown == set(given) and bool(definition.true_classes)
    if is_of_another_type or is_spelt_otherwise or is_shifted or is_all_unknown:
        raise MisfitError(
            f"These labels have classes such as {_some(unknown)}, and {version.reference} was made on "
            f"{_some(known)}. Name and number the classes as it does; nothing was counted."
        )


def doubts_on_outcomes(served: DecisionsWithTruth, version: Version) -> list[str]:
    """Warn of a batch that counts for nothing, or that is far too bad to be of this gate."""
    guarantee = version.usable_definition().guarantee
    losses = guarantee.losses(*served).values
    if len(losses) == 0:
        return ["None of these bears on the promise, so they count for nothing."]
    halfway_to_one = (1 + guarantee.alpha) / 2
    far_over = min(3 * guarantee.alpha + 0.1, halfway_to_one)
    if len(losses) < _TELLING_LOSSES or losses.mean() < far_over:
        return []
    return [
        f"This batch shows {losses.mean():.0%} where {percent(guarantee.alpha)} was promised. Unless the "
        f"inputs have changed, check that it is of {version.reference}, that it is in order, and that "
        "correct holds verdicts and not labels."
    ]


def doubts_on_sampling(served: DecisionsWithTruth, definition: Definition) -> list[str]:
    """Warn of a batch whose share of answers is far from the gate's."""
    has_known_rate, answer_rates = _usual_answer_rates(served, definition)
    n_draws = len(np.unique(served.items.draws.of_item[has_known_rate]))
    if n_draws == 0:
        return []
    share = float(served.decisions.answered[has_known_rate].mean())
    usual = float(answer_rates.mean())
    count = round(share * n_draws)
    if share < usual:
        chance = special.bdtr(count, n_draws, usual)
    else:
        chance = special.bdtrc(count - 1, n_draws, usual)
    if abs(share - usual) < _FAR or chance > _BY_CHANCE:
        return []
    return [
        f"This batch has {share:.0%} answers, where the gate gives about {usual:.0%}. Either the inputs have "
        "shifted, or it is no random sample: one from a review queue can refute a promise that holds."
    ]


def _usual_answer_rates(served: DecisionsWithTruth, definition: Definition) -> tuple[Flags, Floats]:
    """Flag the items whose chance of an answer is known, and give that chance for each of them."""
    items, _, truth = served
    if definition.guarantee.ranks_good_items:  # its calibration may have had no failures
        return truth.correct, np.full(truth.correct.sum(), 1 - definition.guarantee.alpha)
    rates = np.full(len(items), definition.figures.answer_rate)
    if items.segments is not None and definition.segments is not None:
        for name, bundles in items.segments.members().items():
            figures = definition.segments.get(name)
            if figures is not None and figures.answer_rate is not None:
                rates[items.rows_of(bundles)] = figures.answer_rate
    return np.ones(len(items), np.bool_), rates


def _folded(names: Iterable[Any]) -> set[str]:
    """Drop the differences of case, spaces and punctuation between names."""
    return {"".join(filter(str.isalnum, name)).casefold() for name in names if isinstance(name, str)}


def _some(names: Iterable[Any]) -> str:
    return excerpt(", ".join(sorted(map(repr, names))), 80)
