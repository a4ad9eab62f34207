"""Puts a guarantee, and each reason to abstain, in the words that the pages use for it.

Inside Demur every guarantee bounds a *loss* by `alpha`. People speak of 90% recall and not of 10% missed, so
the pages turn such a loss round.
"""

from typing import NamedTuple, TypeVar

from demur.deciding.guarantees.base import Guarantee, percent
from demur.scoring.items.decisions import Reason
from demur.server.ui.words import share
from demur_core.arrays import Floats

Rate = TypeVar("Rate", float, Floats)

_MEASURES = {"coverage": "coverage", "recall": "recall", "false_alarm": "false alarms"}


class Terms(NamedTuple):
    """Writes the rates of one guarantee in its own terms."""

    measure: str  # what follows a percentage, such as "recall" or "wrong answers"
    alpha: float

    @classmethod
    def of(cls, guarantee: Guarantee) -> "Terms":
        """Return the terms of a stored guarantee."""
        if guarantee.is_per_pixel and guarantee.name == "error":
            return cls("wrong pixels", guarantee.alpha)
        return cls.named(guarantee.name, guarantee.alpha)

    @classmethod
    def named(cls, guarantee: str, alpha: float) -> "Terms":
        """Return the terms of the guarantee that has this name."""
        return cls(_MEASURES.get(guarantee, "wrong answers"), alpha)

    @property
    def higher_is_better(self) -> bool:
        """Whether the measure is 1 less the loss."""
        return self.measure in ("coverage", "recall")

    @property
    def level(self) -> str:
        """The promised percentage, such as "90%" for recall at an `alpha` of 0.1."""
        return percent(self.alpha, complement=self.higher_is_better)

    @property
    def promise(self) -> str:
        """The promise in short, such as "90% recall" or "at most 5% wrong answers"."""
        if self.higher_is_better:
            return f"{self.level} {self.measure}"
        return f"at most {self.level} {self.measure}"

    def measured(self, loss: Rate) -> Rate:
        """Turn a rate of losses into the measure."""
        return 1 - loss if self.higher_is_better else loss

    def rate(self, loss: float | None) -> str:
        """Write a rate of losses as the measure's percentage."""
        return share(None if loss is None else self.measured(loss))

    def against_the_promise(self, loss: float) -> str:
        """Write a rate of losses beside the promise, as in "87% recall, against the promised 90%"."""
        return f"{self.rate(loss)} {self.measure}, against the promised {self.level}"


# What each reason means, and what to do about it.
REASONS_EXPLAINED: dict[Reason, str] = {
    "above_threshold": (
        "The model was too unsure: the score is over the threshold. That is the gate at work. "
        "For more answers, calibrate with more labels or a higher alpha."
    ),
    "empty_set": (
        "No class was likely enough, or the interval came out inverted. "
        "If that is common, the inputs may have changed: label a sample."
    ),
    "ambiguous_set": (
        "A class other than the prediction could not be ruled out. Have a person check the item."
    ),
    "too_wide": "The interval was wider than max_width. For more answers, calibrate with a larger one.",
    "alarm": "A score was higher than in nearly all the good calibration items. Look at what raised it.",
    "unscorable": (
        "The score could not be worked out, or the item was not in the calibration's form. "
        "Look for NaN or missing fields; the reply's warnings may say more."
    ),
    "novel": (
        "The item was unlike all that the gate was calibrated on. "
        "If such items are usual now, calibrate again with some."
    ),
    "uncalibrated": (
        "There is no threshold for the item: its segment or class had too few labels or none, or no gate is "
        "open yet. Label such items, and calibrate with them."
    ),
    "suspended": "Labels showed that the promise was broken. Calibrate again on fresh data.",
    "outdated": "This release computes the gate's score differently. Calibrate again.",
    "unreadable": "This release cannot read the stored version. Upgrade Demur, or calibrate again.",
}
