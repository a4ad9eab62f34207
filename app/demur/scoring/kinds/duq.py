"""The `duq` kind, for deterministic uncertainty quantification (van Amersfoort et al., 2020).

Such a model has a centroid for each class. An input's kernel for a class is near 1 if its embedding lies near
that centroid, so an input whose kernels are all small is unsure. The maths is in `demur_core.duq`.
"""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from demur.reading.cost import Cost
from demur.reading.wire.fields import DeviceTensor, Tensor, one_of
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import GateDependencies, Traits
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import ClassView
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.copies import row_fingerprints
from demur.scoring.kinds.labels import ClassNames, check_class_count, class_name_room, judge_classes
from demur.scoring.kinds.measurement import GateNeeds, Measurement, rounded_scores
from demur.scoring.runtime import Runtime, device_of
from demur_core import duq
from demur_core.arrays import Array, Integers
from demur_core.errors import InputError

_OF_EVERY_CLASS = frozenset({"probs", "mean", "details"})  # the reply's fields that need every kernel


class DuqRequest(ScoreRequest):
    """A DUQ model's RBF kernels, or the embeddings and centroids they come from. An item is a row."""

    kind_name = "duq"
    data_fields = ("kernels", "embeddings")
    table_fields = data_fields
    kept_options = ("unit", "classes", "sigma")
    example: ClassVar = {"kernels": [[0.95, 0.02, 0.01], [0.03, 0.02, 0.02]]}

    kernels: Tensor | None = Field(default=None, description="`[B,C]`, each in [0, 1].")
    embeddings: DeviceTensor | None = Field(default=None, description="`[B,C,n]` or `[B,n]`.")
    centroids: Tensor | None = Field(default=None, description="`[C,n]`; goes with `embeddings`.")
    sigma: float = Field(default=0.1, ge=1e-30, le=1e30, description="The kernel's length scale.")
    classes: ClassNames = None

    def _embedded(self) -> tuple[Array, Array] | None:
        """Return the embeddings and centroids, or None where kernels are given. Refuse any other mix."""
        one_of(self, *self.data_fields)
        if (self.embeddings is None) != (self.centroids is None):
            raise InputError(("centroids",), "must be sent with embeddings, and only with them")
        if self.embeddings is None or self.centroids is None:
            return None
        return self.embeddings, self.centroids

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        return self._input_traits() | super().traits(reads, runtime)

    def _input_traits(self) -> Traits:
        """Report the classes and, for embeddings, their shape and a digest of the centroids."""
        if (embedded := self._embedded()) is None:
            assert self.kernels is not None
            return {"input": "kernels", "n_classes": duq.kernel_classes(self.kernels)}
        embeddings, centroids = embedded
        # As float32, the same centroids hash alike whether they come as decimals or as bytes.
        digest = hashlib.sha256(_as_singles(centroids).tobytes()).hexdigest()
        return {
            "input": "embeddings",
            "n_classes": duq.centroid_classes(embeddings, centroids),
            "embedding_shape": list(embeddings.shape[1:]),
            "centroids_digest": digest[:16],
        }

    def reply_numbers(self, fields: frozenset[str]) -> int:
        """Count each row's scores, its numbers for every class, and its classes' names."""
        if (embedded := self._embedded()) is None:
            assert self.kernels is not None
            classes = duq.kernel_classes(self.kernels)
            rows = len(self.kernels)
        else:
            embeddings, centroids = embedded
            classes = duq.centroid_classes(embeddings, centroids)
            rows = len(embeddings)
        names = class_name_room(self.classes, rows, self.calibration is not None)
        return rows * self.item_numbers(fields, scores=6, moments=3 * classes, classes=classes) + names

    def measuring_cost(self) -> Cost:
        """Estimate the time by the number of kernels, or of the differences that they come from."""
        if (embedded := self._embedded()) is None:
            assert self.kernels is not None
            return Cost(2e-9 * self.kernels.size)
        embeddings, centroids = embedded
        duq.centroid_classes(embeddings, centroids)  # refuses shapes that do not fit
        per_difference = 1e-8 if embeddings.ndim == 3 else 1e-9
        return Cost(per_difference * len(embeddings) * centroids.size + 2e-8 * centroids.size)

    def measure(self, runtime: Runtime) -> Measurement:
        return self._measure(runtime, only_scores=False)

    def measure_for_reply(self, runtime: Runtime, needs: GateNeeds) -> Measurement:
        only_scores = not needs.probs and _OF_EVERY_CLASS.isdisjoint(self.wanted_fields())
        return self._measure(runtime, only_scores)

    def _measure(self, runtime: Runtime, only_scores: bool) -> Measurement:
        """Score the rows. With `only_scores`, the kernels and probabilities of every class are not kept."""
        if (embedded := self._embedded()) is None:
            assert self.kernels is not None
            result = duq.score_kernels(self.kernels, only_scores)
            device = "cpu"
            n_classes = self.kernels.shape[1]
        else:
            embeddings, centroids = embedded
            embeddings = runtime.place(embeddings)
            result = duq.score_embeddings(embeddings, centroids, self.sigma, only_scores)
            device = device_of(embeddings)
            n_classes = len(centroids)
        check_class_count(self.classes, n_classes)
        if result.probs is None:
            view = ClassView.without_probs(result.prediction, n_classes, self.classes)
        else:
            view = ClassView(result.probs, result.prediction, self.classes)
        gated = shown = rounded_scores(result.scores, result.scores.table)
        if result.no_class is not None:  # a row with no prediction must never be answered
            gated = shown | {"duq": np.where(result.no_class, np.nan, shown["duq"])}
        return Measurement(
            Items(gated, classes=view),
            "duq",
            prediction=view.predictions,
            moments=dict.fromkeys(("probs", "mean"), result.probs),
            details=lambda _: {"kernels": result.kernels},
            counts={"n_classes": n_classes},
            device=device,
            shown_scores=shown,
            unknown=result.no_class,
            is_quick=only_scores,
        )

    def data_of(self, bundles: Integers) -> dict[str, Any]:
        field = one_of(self, *self.data_fields)
        return {field: getattr(self, field)[bundles]}

    def row_axis(self) -> int | None:
        return None if self.kernels is None else 0  # `data_of` does not copy the centroids

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        return Measurement(items, "duq", prediction)

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        return judge_classes(measured.items, labels)

    def fingerprints(self) -> Sequence[Hashable]:
        return row_fingerprints(getattr(self, one_of(self, *self.data_fields)))


def _as_singles(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32) + np.float32(0)  # adding 0 turns -0.0 into 0.0
