"""Lists a gate's thresholds for a calibration's page, each with what it is on and whose it is.

Most thresholds are on a named score. Those of sets, intervals, boxes and masks are on some other quantity,
which is put in words here.
"""

from typing import NamedTuple

from demur.deciding.calibration.definition import Definition
from demur.deciding.gates.base import Gate
from demur.deciding.gates.intervals import BoxGate, IntervalGate, QuantileGate
from demur.deciding.gates.sets import FlagGate, SetGate
from demur.deciding.gates.thresholds import MaskGate
from demur.deciding.gates.wrappers import AdaptiveGate, NoveltyGate
from demur.errors import excerpt
from demur.server.ui.words import number

_SET_SCORES = {
    "lac": "1 \N{MINUS SIGN} a class's probability",
    "aps": "the summed probability of the likelier classes",
    "raps": "the summed probability of the likelier classes, plus 0.01 for each",
}


class Threshold(NamedTuple):
    """One threshold of a gate."""

    value: float | None  # None for a class that has none, or for an adaptive gate that is closed
    on: str  # a score's name, or some other quantity in words
    of_class: str | None = None  # such as "predicted class cat", where each class has its own
    if_none: str = "none, so it abstains"

    @property
    def written(self) -> str:
        """The value as a page shows it, or what it means that there is none."""
        return self.if_none if self.value is None else number(self.value)


def thresholds_of(definition: Definition, gate: Gate) -> list[Threshold]:
    """List the thresholds of a gate that has no segments, or of one segment's gate."""
    description = gate.description
    quantity = description.scores[0] if description.scores else _unnamed_quantity(definition, gate)
    shown = description.shown_threshold
    if not isinstance(shown, list):
        return [Threshold(shown, quantity)]
    if description.certified_classes:
        by_class = zip(description.certified_classes, shown, strict=True)
        return [Threshold(value, quantity, f"predicted class {name}") for name, value in by_class]
    if description.scores:
        return [Threshold(value, score) for score, value in zip(description.scores, shown, strict=True)]
    names = definition.classes and definition.classes.names
    return [
        Threshold(value, quantity, f"true class {name}", "none, so it is in every set")
        for name, value in zip(names or range(len(shown)), shown, strict=False)
    ]


def quantity_of(definition: Definition) -> str:
    """Say in words what a version's thresholds are on, such as "the score entropy"."""
    scores = definition.gate.description.scores
    if len(scores) > 1:
        return f"the scores {', '.join(scores)}"
    if scores:
        return f"the score {scores[0]}"
    return _unnamed_quantity(definition, definition.gate.own_gates()[0])


def _unnamed_quantity(definition: Definition, gate: Gate) -> str:
    """Describe what the threshold is on, for a gate that reads no score."""
    match gate:
        case AdaptiveGate() | NoveltyGate():
            return _unnamed_quantity(definition, gate.gate)
        case SetGate():
            return _SET_SCORES[gate.method]
        case FlagGate():
            return f"1 \N{MINUS SIGN} the probability of {_positive_classes(definition)}"
        case IntervalGate() if any(gate.scale_floor):
            return "the distance from the prediction, in standard deviations"
        case IntervalGate():
            return "the distance from the prediction"
        case QuantileGate():
            return "the distance beyond the predicted quantiles"
        case BoxGate():
            return "the distance beyond the box, as a share of its width or height"
        case MaskGate() if definition.guarantee.name == "recall":
            return f"each pixel's probability of {_positive_classes(definition)}"
        case MaskGate():
            return "each pixel's uncertainty (1 \N{MINUS SIGN} its top probability)"
    return "the gate's own measure"


def _positive_classes(definition: Definition) -> str:
    """Name the classes that a `recall` gate must not miss."""
    positive = getattr(definition.guarantee, "positive", None)
    if positive is None:
        return "each class"
    names = positive if isinstance(positive, list) else [positive]
    return "class " + excerpt(" or ".join(map(str, names)))
