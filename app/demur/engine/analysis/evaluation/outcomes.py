"""Holds judged predictions, with everything that the tables of /evaluate and of a report are made from.

It also works out which of them are evidence for a guarantee, and which are independent. A *draw* is one
independent piece of evidence, such as a subject's rows, and a *counting* is one way to divide the
rows into draws: as they came, or with exact copies as one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from demur.engine.analysis.evaluation.splits import is_training
from demur.scoring.items.draws import Draws
from demur.scoring.items.views import Bundles, ClassView
from demur_core import evaluation
from demur_core.arrays import Flags, Floats, Integers

Table = list[dict[str, Any]]
MODEL_UNCERTAINTY = "model_uncertainty"


@dataclass(frozen=True)
class TopLabels:
    """A classifier's predictions and their confidence."""

    predicted: Integers
    confidence: Floats
    names: Sequence[Any]
    has_positive: bool  # whether there are two classes, and the second is known to be the positive one

    @classmethod
    def of(cls, view: ClassView) -> "TopLabels":
        """Take the top label of each row of probabilities."""
        return cls(view.predicted, view.probs.max(axis=1), view.all_names, has_positive=True)

    def named(self, columns: Integers) -> list[Any]:
        """Return the names of the classes in those columns."""
        return [self.names[number] for number in columns.tolist()]


@dataclass(frozen=True)
class HeldOut:
    """The items that may count as evidence for a guarantee, and what among them is independent."""

    items: Integers
    countings: list[Draws]  # of those items, as a calibration would count them
    remarks: list[str]

    @property
    def are_independent(self) -> bool:
        """Whether there are any items, and each is a draw by itself."""
        return len(self.items) > 0 and self.countings[-1].name is None


@dataclass(frozen=True)
class EvaluationRows:
    """Holds whether each item was right, how unsure the model was of it, and whatever else is known."""

    correct: Flags
    # Demur's score as "uncertainty", and perhaps the model's own. NaN counts as least sure.
    uncertainties: dict[str, Floats]
    classes: TopLabels | None = None
    truth: Integers | None = None  # the true classes, as places in `classes.names`
    bundles: Bundles | None = None  # the images or responses that the items came in
    # Any of id, rating, segment, subject, time, noise and split.
    columns: dict[str, "pd.Series[Any]"] = field(default_factory=dict)
    probs: Floats | None = None
    # Where the uncertainty that a gate reads depends on its alpha, as an episode's warm-up does.
    uncertainty_at: Callable[[float], Floats] | None = None
    copies: Integers | None = None  # where there are many: each item's set of exact copies

    def __len__(self) -> int:
        return len(self.correct)

    @property
    def confidence(self) -> Floats | None:
        """The probability of each predicted class, for a classifier."""
        return None if self.classes is None else self.classes.confidence.clip(max=1)

    def counts(self, group: Integers, n_groups: int) -> evaluation.ClassCounts | None:
        """Count a classifier's hits and misses by class within each group. `group` numbers each row's."""
        if self.classes is None or self.truth is None:
            return None
        # With a class to spare, F1 is the mean over the classes and not that of an arbitrary second one.
        n_classes = len(self.classes.names)
        if not self.classes.has_positive:
            n_classes = max(n_classes, 3)
        return evaluation.ClassCounts.of(group, n_groups, self.truth, self.classes.predicted, n_classes)

    @cached_property
    def held_out(self) -> HeldOut:
        """The evidence for a guarantee. Training rows prove nothing, and a subject's rows count once."""
        items = np.flatnonzero(~self._is_training())
        remarks = []
        if len(items) < len(self):
            remarks.append(
                f"The answer rates leave out the {len(self) - len(items)} rows of training splits."
            )

        if "subject" in self.columns:
            name, keys = "subject", self.columns["subject"].to_numpy()
        elif self.bundles is not None:
            name, keys = self.bundles.name, self.bundles.of_item
        elif self._repeats_inputs and "id" in self.columns:
            name, keys = "id", self.columns["id"].to_numpy()
        elif self._repeats_inputs:
            remarks.append(
                "There are no answer rates: inputs may recur at each noise level, and no id says which."
            )
            return HeldOut(items[:0], [], remarks)
        else:
            name, keys = "item", np.arange(len(self))
        countings = [_draws(name, keys[items])]
        if countings[0].name is not None and ("subject" in self.columns or self.bundles is None):
            remarks.append(
                f"The answer rates count each {name} once: their error is that of the average {name}."
            )
        if self.copies is not None and name != "id":
            countings.append(_draws("distinct input", self.copies[items]))
            remarks.append("Many inputs are exact copies, so the answer rates also count each of them once.")
        return HeldOut(items, countings, remarks)

    def _is_training(self) -> Flags:
        if "split" not in self.columns:
            return np.zeros(len(self), np.bool_)
        split_of, splits = pd.factorize(self.columns["split"], use_na_sentinel=False)
        return np.asarray(np.array(list(map(is_training, splits)), np.bool_)[split_of])

    @property
    def _repeats_inputs(self) -> bool:
        """Whether there are several levels of noise, at each of which the same inputs may recur."""
        return "noise" in self.columns and self.columns["noise"].nunique(dropna=False) > 1

    @property
    def labels(self) -> "pd.Series[Any]":
        """The true classes by name; where none are known, whether each item was right."""
        if self.classes is None or self.truth is None:
            return pd.Series(
                pd.Categorical.from_codes(self.correct.astype(np.int8), pd.Index(["wrong", "right"]))
            )
        names = list(self.classes.names)
        return pd.Series(pd.Categorical.from_codes(self.truth, pd.Index(names, dtype=object)))

    @property
    def remarks(self) -> list[str]:
        """The sentences that qualify the figures, for a reply's warnings or a report's notes."""
        remarks = []
        for source, values in self.uncertainties.items():
            n_missing = np.count_nonzero(np.isnan(values))
            if n_missing:
                name = source.replace("_", " ")
                remarks.append(f"{n_missing} of the items have no {name}, and count as the least sure.")
        rating = self.columns.get("rating")
        if rating is not None and not pd.api.types.is_numeric_dtype(rating):
            remarks.append("The ratings are text, which has no order, so there is no rank correlation.")
        return remarks + self.held_out.remarks

    @property
    def measures(self) -> pd.DataFrame:
        """The numbers that are averaged within groups."""
        confidence = {} if self.classes is None else {"confidence": self.confidence}
        return pd.DataFrame(confidence | self.uncertainties)


def _draws(name: str, keys: Any) -> Draws:
    """Make one draw of the items that share a key. The draws have no name if no key repeats."""
    draw_of, distinct = pd.factorize(keys, use_na_sentinel=False)
    return Draws(name if len(distinct) < len(keys) else None, draw_of, draw_of)


def rows_of(columns: pd.DataFrame | dict[str, Any]) -> Table:
    """Turn columns into rows of plain Python values, with None for what is undefined."""
    frame = pd.DataFrame(columns).replace([np.inf, -np.inf], np.nan).astype(object)
    values = frame.where(frame.notna(), None).to_numpy().tolist()
    return [dict(zip(map(str, frame.columns), row, strict=True)) for row in values]
