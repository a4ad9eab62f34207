"""The `regression` kind: predicted values, with what shows their spread.

A request holds one model's `predictions` or an ensemble's `members`, either with any `variances`; or else the
`lower` and `upper` of a quantile regressor. The maths is in `demur_core.regression`.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from demur.reading.cost import Cost
from demur.reading.wire.fields import DeviceTensor, Share, Tensor, one_of
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import GateDependencies, Traits
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import TargetView
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.copies import row_fingerprints
from demur.scoring.kinds.labels import read_targets
from demur.scoring.kinds.measurement import GateNeeds, Measurement
from demur.scoring.kinds.passes import identical_passes, identical_passes_warnings, passes_traits
from demur.scoring.runtime import Runtime, device_of
from demur_core import checks, regression
from demur_core.arrays import Array, Flags, Integers, is_tensor
from demur_core.errors import InputError
from demur_core.quick_members import score_on_gpu
from demur_core.rounding import round_in_place, rounded


class _RegressionForm(NamedTuple):
    """Holds what a request's traits are made from, which is the same for all its rows."""

    n_members: int
    n_outputs: int
    has_quantiles: bool
    has_predictions: bool
    has_variances: bool


class RegressionRequest(ScoreRequest):
    """A regressor's predictions or quantiles, or those of an ensemble's members. An item is a row."""

    kind_name = "regression"
    data_fields = ("predictions", "members", "lower", "upper")
    table_fields = ("predictions", "variances", "lower", "upper")
    default_guarantee = "coverage"
    takes_tolerance = True
    scores_need = "variances, or two members or more"
    example: ClassVar = {"members": [[20.1, 5.0], [19.7, 7.5]], "variances": [[0.2, 1.1], [0.3, 0.9]]}

    predictions: Tensor | None = Field(default=None, description="`[B]` or `[B,D]`, from one model.")
    members: DeviceTensor | None = Field(default=None, description="`[S,B]` or `[S,B,D]`, from S members.")
    variances: DeviceTensor | None = Field(
        default=None, description="Predicted variances, in the same shape."
    )
    lower: Tensor | None = Field(default=None, description="A quantile regressor's, `[B]` or `[B,D]`.")
    upper: Tensor | None = Field(default=None, description="Likewise. `predictions` are then optional.")
    level: Share | None = Field(default=None, description="For `details.credible_interval`.")

    def _means(self) -> tuple[Array, str]:
        """Return the predicted values, and their field's name. For quantiles, `lower` gives their shape."""
        if self.lower is None and self.upper is None:
            name = one_of(self, "predictions", "members")
            return getattr(self, name), name
        if self.lower is None or self.upper is None:
            missing = "lower" if self.lower is None else "upper"
            raise InputError((missing,), "is required: send both quantiles")
        for name in ("members", "variances", "level"):
            if getattr(self, name) is not None:
                raise InputError((name,), "does not go with lower and upper; leave it out")
        return self.lower, "lower"

    def forms(self, runtime: Runtime) -> Sequence[_RegressionForm]:
        """Give one form for all the rows."""
        n_members, _, n_outputs = regression.members_rows_outputs(*self._means())
        has_quantiles = self.lower is not None
        has_predictions = self.predictions is not None
        has_variances = self.variances is not None
        return [_RegressionForm(n_members, n_outputs, has_quantiles, has_predictions, has_variances)]

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        """Report the shape and, where the gate depends on them, which optional fields were sent."""
        form = self.forms(runtime)[0]
        traits: Traits
        if form.has_quantiles:
            traits = {"form": "quantiles", "n_outputs": form.n_outputs}
            # An interval does not depend on the prediction. Whether that is within a tolerance does.
            if reads.all_scores:
                traits["predictions"] = form.has_predictions
        else:
            traits = {"form": "means", "n_members": form.n_members, "n_outputs": form.n_outputs}
            # An interval, which reads no named score, is scaled by the total variance.
            if reads.all_scores != ["epistemic_std"]:
                traits["variances"] = form.has_variances
        return traits | super().traits(reads, runtime)

    @classmethod
    def _column_names_in(cls, document: Mapping[str, Any]) -> dict[Any, list[str]]:
        """Find the column names of the features, and of tables of several outputs.

        Beside `members`, a table's columns are items. A lone output has no order to get wrong.
        """
        names_by_field = super()._column_names_in(document)
        are_outputs = document.get("members") is None
        return {
            field: names
            for field, names in names_by_field.items()
            if field == "features" or (are_outputs and len(names) > 1)
        }

    def reply_numbers(self, fields: frozenset[str]) -> int:
        """Count each row's scores, and the moments and prediction of each of its outputs."""
        _, rows, outputs = regression.members_rows_outputs(*self._means())
        per_row = self.item_numbers(fields, scores=2, moments=6 * outputs)
        if "prediction" in fields:
            per_row += outputs
        return rows * per_row

    def measuring_cost(self) -> Cost:
        """Estimate the time by the number of values, which a credible interval must also sort."""
        means, _ = self._means()
        per_number = 3e-9 if self.level is None else 1.5e-7
        return Cost(per_number * math.prod(means.shape))

    def measure(self, runtime: Runtime) -> Measurement:
        return self.measure_for_reply(runtime, GateNeeds(exact_scores=True))

    def measure_for_reply(self, runtime: Runtime, needs: GateNeeds) -> Measurement:
        """Score the rows. Members' moments stay on their GPU, unless every score must be exact."""
        means, name = self._means()
        if name == "lower":
            return self._measure_quantiles(means)
        members, _, outputs = regression.members_rows_outputs(means, name)
        placed = runtime.place(means) if name == "members" else means
        on_gpu = None  # as it stays for values that lie on the host
        if not needs.exact_scores:
            on_gpu = score_on_gpu(placed, self.variances, needs.thresholds)
        identical: Flags | None
        if on_gpu is None:
            if name == "members":
                moments = regression.moments_of_members(placed, self.variances)
            else:
                moments = regression.moments_of_predictions(placed, self.variances)
            identical = _identical_members(placed, moments) if members > 1 else None
            std, scores = moments.stds()
        else:
            moments, identical, std, scores = on_gpu
        warnings = identical_passes_warnings(identical)
        interval = None
        if self.level is not None and members > 1:
            interval = regression.credible_interval(means, self.level)
        elif self.level is not None:
            warnings.append("A credible interval needs two members or more.")
        return Measurement(
            Items(scores, targets=TargetView(moments.mean, std)),
            "total_std",
            prediction=moments.mean,
            moments=moments._asdict(),
            details=lambda _: {"credible_interval": interval},
            counts={"n_members": members, "n_outputs": outputs},
            warnings=warnings,
            device=device_of(placed),
            traits=lambda reads: passes_traits(identical, reads),
            is_quick=on_gpu is not None,
            particulars=None if identical is None else identical.tolist,
        )

    def _measure_quantiles(self, lower: Array) -> Measurement:
        """Score each row by the width of its widest interval from `lower` to `upper`."""
        pairs, mean, widest, crossed = regression.read_quantiles(lower, self.upper)
        if self.predictions is not None:
            regression.require_shape_of_lower(self.predictions, "predictions", lower)
            mean = checks.finite(self.predictions, "predictions")
        return Measurement(
            Items({"interval_width": round_in_place(widest)}, targets=TargetView(mean, None, pairs)),
            "interval_width",
            prediction=mean,
            moments={"mean": mean},
            details=lambda _: {"credible_interval": None},
            counts={"n_members": 1, "n_outputs": pairs.shape[1]},
            warnings=_crossing_warnings(crossed),
            particulars=crossed.tolist,
        )

    def data_of(self, bundles: Integers) -> dict[str, Any]:
        """Give those rows of every tensor. `level` is dropped, since only a reply's details use it."""
        rows = bundles if self.members is None else (slice(None), bundles)
        data: dict[str, Any] = {"level": None}
        for field in (*self.data_fields, "variances"):
            values = getattr(self, field)
            if values is not None:
                data[field] = values[rows]
        return data

    def row_axis(self) -> int | None:
        if is_tensor(self.members) or is_tensor(self.variances):
            return None
        return 0 if self.members is None else 1

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        """Rebuild the measurement from a flag for each row: its quantiles cross, or its members agree."""
        if self.forms(runtime)[0].has_quantiles:
            warnings = _crossing_warnings(np.array(particulars))
            return Measurement(items, "interval_width", prediction, warnings=warnings)
        identical = None if particulars[0] is None else np.array(particulars)
        return Measurement(
            items,
            "total_std",
            prediction,
            warnings=identical_passes_warnings(identical),
            traits=lambda reads: passes_traits(identical, reads),
        )

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Call a row right when each of its outputs is within the tolerance of the true value."""
        view = measured.items.targets
        assert view is not None
        targets = read_targets(labels, view)
        misses = rounded(np.abs(targets - view.outputs).max(axis=1))  # so that 1.1 is within 0.1 of 1.0
        return Truth.of(misses <= (tolerance or 0), targets=targets)

    def fingerprints(self) -> Sequence[Hashable]:
        means, name = self._means()
        if name == "members":
            means = means.swapaxes(0, 1)  # so that the rows come first
        return row_fingerprints(means)


def _identical_members(members: Array, moments: regression.Moments) -> Flags:
    """Flag the rows on which all members agree. Where none has a variance of 0, they are not read again."""
    assert moments.epistemic_var is not None
    if moments.epistemic_var.min() > 0:
        return np.zeros(len(moments.mean), np.bool_)
    return identical_passes(members)


def _crossing_warnings(crossed: Flags) -> list[str]:
    """Return one warning if `lower` is above `upper` in any row, and else none."""
    if not crossed.any():
        return []
    return [
        f"lower is above upper in {crossed.sum()} of the {len(crossed)} rows, the first being "
        f"{crossed.argmax()}. If that is most of them, they are probably swapped."
    ]
