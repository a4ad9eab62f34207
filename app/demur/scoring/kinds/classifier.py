"""Measures a classifier's outputs, once the `logits` kind has read them.

Calibrating takes the exact way, in float64. A reply takes the core's quick loops where they save time, and
scores exactly any row that lies near a threshold, so both ways lead to the same decisions. Either also looks
for outputs that were sent by mistake.

A *pass* is one run of the model. The *moments* are the passes' mean probabilities and their variance. A
*trait* is something that a calibration keeps of its inputs, and holds later requests to.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from demur.scoring.items.scored import Items
from demur.scoring.items.traits import GateDependencies, Traits
from demur.scoring.items.views import ClassView, unknown_probs
from demur.scoring.kinds import probabilities
from demur.scoring.kinds.measurement import MOMENTS, GateNeeds, Measurement, rounded_scores
from demur.scoring.kinds.passes import (
    identical_distributions,
    identical_passes,
    identical_passes_warnings,
    look_like_channels,
    passes_traits,
)
from demur.scoring.runtime import device_of
from demur_core.arrays import Array, Flags, Floats, copy_back, host
from demur_core.calibration.quick_sets import EstimatedProbs
from demur_core.classification import Classification, score_logits, score_probs
from demur_core.quick_kernels import NARROW
from demur_core.quick_scores import QuickScores, score_quickly
from demur_core.quick_sigmoids import QuickSigmoids, score_sigmoids_quickly
from demur_core.row_scores import Unit
from demur_core.sigmoid import score_sigmoids

_VARIANCES = ("probs_var", "epistemic_var", "total_var")
_MANY_OUTPUTS = 4096  # with fewer, exact probabilities take no longer than estimates of them
_DIGITS_OF_A_LOGIT = 9  # that come back right from its probability and the energy
_SEND_AS_PROBS = "calibrate with them as probs"
_LIKE_PROBS = "These logits look like probabilities. If they are, send them as probs."
_LIKE_AN_IMAGE = (
    "These logits were read as passes, [S,B,C], but look like a segmented image, [C,H,W]. "
    "If they are one, send them as pixel_logits, [1,C,H,W]."
)
_LIKE_ONE_ITEM = "These were read as two items. If they are one item's two classes, send the second."


@dataclass(slots=True)
class ClassifierOutputs:
    """Logits or probabilities, of a softmax or of sigmoids, on the device that is to score them."""

    values: Array
    shape: tuple[int, int, int]  # the passes, the rows and the outputs of each row
    are_probs: bool
    is_sigmoid: bool
    unit: Unit
    classes: Sequence[str | int] | None
    order_is_guessed: bool  # as in `ClassView`

    def measure_exactly(self) -> Measurement:
        """Work out every score and every probability in float64."""
        result = self._score_exactly()
        on_device = result.prediction, result.probs, result.probs_var, result.scores.table
        predicted, probs, variance, table = copy_back(*on_device)
        scores = rounded_scores(result.scores.names, table)
        return self._measured(scores, self._view(predicted, probs), _as_moments(probs, variance))

    def measure_quickly(self, needs: GateNeeds, fields: frozenset[str]) -> Measurement:
        """Score with the quick loops, and work out probabilities only if the gate or the reply needs them."""
        shows_probs = not fields.isdisjoint(MOMENTS)
        if needs.exact_scores or not self._gains_by_quick_loops(shows_probs):
            return self.measure_exactly()

        uses_estimates = needs.probs and not shows_probs and self._gains_by_estimates()
        quick = self._score_quickly(keep_means=uses_estimates)
        for name, thresholds in needs.thresholds.items():
            quick.settle_near(name, thresholds)

        view = self._view(quick.prediction)
        moments = {}
        if uses_estimates:
            # Sets are put in order only when the decisions are read. By then the outputs may differ.
            view = view._replace(estimate=EstimatedProbs.of(quick, copy="decisions" in fields))
        elif needs.probs or shows_probs:
            moments = self._moments(quick, needs, fields)
            if needs.probs:
                view = view._replace(probs=host(moments["probs"]))
        measured = self._measured(quick.scores, view, moments)
        measured.is_quick = True
        if isinstance(quick, QuickScores) and quick.on_device is not None:
            table, top = quick.on_device
            measured.on_device = [(quick.scores, table), (quick.prediction, top)]
        return measured

    @property
    def _is_on_host(self) -> bool:
        return isinstance(self.values, np.ndarray)

    def _gains_by_quick_loops(self, shows_probs: bool) -> bool:
        """Say whether the quick loops would score these outputs sooner than the exact code."""
        if self.is_sigmoid:
            return self._is_on_host  # a GPU has no such loops for sigmoids
        if not shows_probs or not self._is_on_host:
            return True
        # The exact code is as quick for one pass of narrow rows, if their probabilities are wanted anyway.
        return self.values.ndim == 3 or self.shape[2] > NARROW

    def _gains_by_estimates(self) -> bool:
        """Say whether prediction sets come sooner from estimated probabilities than from exact ones."""
        n_passes, n_rows, width = self.shape
        if not self._is_on_host or n_passes * n_rows * width < _MANY_OUTPUTS:
            return False
        if self.is_sigmoid:
            return width > 1  # one output is two classes of a distribution
        return n_passes == 1 or width > NARROW  # the loop for narrow rows keeps no means

    def _score_quickly(self, keep_means: bool) -> QuickScores | QuickSigmoids:
        score = score_sigmoids_quickly if self.is_sigmoid else score_quickly
        return score(self.values, self.are_probs, self.unit, keep_means)

    def _score_exactly(self) -> Classification:
        if self.is_sigmoid:
            return score_sigmoids(self.values, self.are_probs, self.unit)
        score = score_probs if self.are_probs else score_logits
        return score(self.values, self.unit)

    def _moments(
        self, quick: QuickScores | QuickSigmoids, needs: GateNeeds, fields: frozenset[str]
    ) -> dict[str, Array]:
        """Work out the mean probabilities and, where it is wanted or comes with them, their variance."""
        wants_variance = self.shape[0] > 1 and not fields.isdisjoint(_VARIANCES)
        if self._is_on_host and not wants_variance:
            return _as_moments(quick.probs(), None)
        if self._is_on_host or needs.probs:
            exact = self._score_exactly()
            return _as_moments(exact.probs, exact.probs_var)

        from demur_core.gpu.reference import mean_and_variance_of_probs

        return _as_moments(*mean_and_variance_of_probs(self.values.reshape(self.shape), self.are_probs))

    def _view(self, predicted: Array, probs: Floats | None = None) -> ClassView:
        """Make the items' view of their classes. Without `probs`, their probabilities are unknown."""
        is_multi_label = predicted.ndim == 2
        if is_multi_label:
            predicted = predicted.astype(np.bool_, copy=False)
        if probs is None:
            probs = unknown_probs(len(predicted), max(self.shape[2], 2))
        return ClassView(probs, predicted, self.classes, is_multi_label and self.order_is_guessed)

    def _measured(
        self, scores: Mapping[str, Floats], view: ClassView, moments: dict[str, Array]
    ) -> Measurement:
        """Gather the results of either way of scoring, and look for outputs that were sent by mistake."""
        n_passes, _, width = self.shape
        is_multi_label = view.predicted.ndim == 2
        items = Items(scores, multi_label=view) if is_multi_label else Items(scores, classes=view)
        identical = self._identical_passes(scores)
        measured = _with_warnings_and_traits(items, view, identical, self._likeness_to_probs(scores))
        measured.moments = moments
        measured.device = device_of(self.values)
        measured.counts = {"n_passes": n_passes, "n_classes": max(width, 2)}
        if self.are_probs and self._may_be_one_items_classes():
            measured.warnings.append(_LIKE_ONE_ITEM)
        are_passes_of_logits = n_passes > 1 and not self.are_probs and not self.is_sigmoid
        if are_passes_of_logits and look_like_channels(self.values, scores["max_prob"]):
            measured.warnings.append(_LIKE_AN_IMAGE)
        return measured

    def _identical_passes(self, scores: Mapping[str, Floats]) -> Flags | None:
        """Flag the rows whose passes are all the same. Return None if there is only one pass."""
        if self.shape[0] == 1:
            return None
        if self.is_sigmoid:
            return identical_passes(self.values)
        return identical_distributions(self.values, scores)

    def _likeness_to_probs(self, scores: Mapping[str, Floats]) -> probabilities.Likeness | None:
        """Say how far the logits look like probabilities. Return None if they were sent as those."""
        if self.are_probs:
            return None
        if self.is_sigmoid:
            return probabilities.of_sigmoid_logits(self.values)
        return probabilities.of_softmax_logits(self.values, self.shape, scores["energy"], scores["max_prob"])

    def _may_be_one_items_classes(self) -> bool:
        """Say whether the outputs are two sigmoid probabilities that sum to 1."""
        n_passes, n_rows, width = self.shape
        if (n_rows, width) != (2, 1):
            return False
        return math.isclose(float(self.values.sum()), n_passes, abs_tol=1e-6)


def _with_warnings_and_traits(
    items: Items, view: ClassView, identical: Flags | None, likeness: probabilities.Likeness | None
) -> Measurement:
    """Gather the results, with the warnings and traits that show outputs sent by mistake."""
    warnings = identical_passes_warnings(identical)
    if likeness is not None and likeness.are_all:
        warnings.append(_LIKE_PROBS)

    def traits(reads: GateDependencies) -> Traits:
        of_logits = probabilities.traits_of(likeness, _SEND_AS_PROBS)
        if identical is None:
            return of_logits
        return passes_traits(identical, reads) | of_logits

    particulars = None if identical is None else identical.tolist
    return Measurement(
        items, "max_prob_inv", view.predictions, warnings=warnings, traits=traits, particulars=particulars
    )


def restore_classifier(
    items: Items, particulars: list[Any], are_probs: bool, is_sigmoid: bool
) -> Measurement:
    """Rebuild a measurement from what an audit kept. The particulars flag the rows with identical passes."""
    view = items.class_view
    assert view is not None
    identical = None if particulars[0] is None else np.array(particulars)
    if are_probs:
        return _with_warnings_and_traits(items, view, identical, None)

    # The logits were not kept, but follow from the probabilities.
    if is_sigmoid:
        outputs = view.probs[:, 1] if items.multi_label is None else view.probs
        likeness = probabilities.of_sigmoid_logits(special.logit(outputs))
    else:
        energy = items.scores["energy"]
        max_prob = items.scores["max_prob"]
        with np.errstate(divide="ignore", over="ignore"):
            logits = np.round(np.log(view.probs) - energy[:, None], _DIGITS_OF_A_LOGIT)
        shape = (1, len(logits), logits.shape[1])
        likeness = probabilities.of_softmax_logits(logits, shape, energy, max_prob)
    return _with_warnings_and_traits(items, view, identical, likeness)


def _as_moments(probs: Array, variance: Array | None) -> dict[str, Array]:
    """File the mean probabilities and their variance under each of their names in a reply."""
    return {"probs": probs, "mean": probs} | dict.fromkeys(_VARIANCES, variance)
