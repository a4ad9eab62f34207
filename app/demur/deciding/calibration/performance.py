"""How a gate does on labelled items: on the whole, by segment, and in the groups that its promise hides."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from demur.deciding.calibration.definition import Figures, SegmentFigures
from demur.deciding.gates.base import Gate
from demur.deciding.guarantees.base import Guarantee, Subgroups
from demur.errors import Message, Option, excerpt
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.views import Groups
from demur_core.arrays import Floats

_WELL_OVER, _BY_CHANCE, _MOST_NAMED = 1.5, 0.05, 3
_PER_SEGMENT = Option("per_segment", True)


def losses_of(guarantee: Guarantee, judged: DecisionsWithTruth) -> Floats:
    served = judged.in_service()
    return np.empty(0) if served is None else guarantee.losses(*served).values


def mean_of(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


def further_figures(guarantee: Guarantee, judged: DecisionsWithTruth) -> dict[str, float | None]:
    served = judged.in_service()
    if served is None:
        return {}
    found: dict[str, float | None] = {}
    if served.items.subjects is not None:
        found["pooled_error"] = mean_of(losses_of(guarantee, served.without_subjects()))
    return found | guarantee.figures(*served) | served.truth.figures(served.decisions.answered)


def figures(guarantee: Guarantee, judged: DecisionsWithTruth) -> Figures:
    return Figures(
        answer_rate=float(judged.decisions.answered.mean()),
        observed_error=mean_of(losses_of(guarantee, judged)) or 0.0,
        **further_figures(guarantee, judged),
    )


def figures_by_segment(
    guarantee: Guarantee, gate: Gate, judged: DecisionsWithTruth
) -> dict[str, SegmentFigures]:
    found = {}
    for name, part in judged.by_segment():
        own = gate.for_segment(name) if gate.description.segments else None
        found[name] = SegmentFigures(
            n=part.items.draws.size if own is None else own.n,
            answer_rate=mean_of(part.decisions.answered.astype(np.float64)),
            observed_error=mean_of(losses_of(guarantee, part)),
        )
    return found


def hidden_failures(
    guarantee: Guarantee, gate: Gate, judged: DecisionsWithTruth, is_adaptive: bool
) -> Iterator[str]:
    """A warning for each way of grouping the items under which some group fares far worse than promised."""
    if (served := judged.in_service()) is None:
        return
    groupings = list(guarantee.subgroups(*served))
    if served.items.segments and not gate.description.segments:
        losses = {name: losses_of(guarantee, part) for name, part in served.by_segment()}
        segments = Groups(list(losses), np.repeat(np.arange(len(losses)), list(map(len, losses.values()))))
        values = np.concatenate(list(losses.values()))
        groupings.insert(0, Subgroups(segments, values, "Alpha is exceeded in the segment", _PER_SEGMENT))
    for each in groupings:
        if worst := _far_over(each, guarantee.alpha):
            # An adaptive gate takes segments, and refuses every other remedy.
            use = "Use a fixed gate and " if is_adaptive and each.remedy != _PER_SEGMENT else "Use "
            yield Message(f"{each.what} {worst}, which this promise does not bound. ", use, each.remedy, ".")


def _far_over(subgroups: Subgroups, alpha: float) -> str:
    groups = subgroups.groups
    sizes, totals = np.bincount(groups.of), np.bincount(groups.of, subgroups.losses)
    rates, chance = totals / np.maximum(sizes, 1), special.bdtrc(np.floor(totals) - 1, sizes, alpha)
    well_over = min(_WELL_OVER * alpha, (1 + alpha) / 2)
    over = np.flatnonzero((rates >= well_over) & (chance * np.count_nonzero(sizes) < _BY_CHANCE))
    named = [
        f"{excerpt(repr(groups.names[place]))} ({rates[place]:.0%} of {sizes[place]})"
        for place in over[np.argsort(chance[over], kind="stable")][:_MOST_NAMED]
    ]
    return ", ".join(named) + (f" and {len(over) - len(named)} more" if len(over) > len(named) else "")
