"""The `custom` kind: an uncertainty that the caller has worked out.

It is the smallest kind, and the one to copy for a new one. `ScoreRequest` says what each method is for.
"""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

from pydantic import Field

from demur.reading.cost import Cost
from demur.reading.wire.fields import Tensor
from demur.scoring.items.scored import Items
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.copies import row_fingerprints
from demur.scoring.kinds.measurement import Measurement
from demur.scoring.runtime import Runtime
from demur_core import checks
from demur_core.arrays import Integers
from demur_core.errors import InputError


class CustomRequest(ScoreRequest):
    """Your own uncertainty, so that any signal can be calibrated. An item is a value."""

    kind_name = "custom"
    data_fields = ("values",)
    example: ClassVar = {"values": [0.12, 0.87]}

    values: Tensor = Field(description="`[B]`; higher is less sure.")

    def reply_numbers(self, fields: frozenset[str]) -> int:
        return self.item_numbers(fields, scores=8) * self.values.size

    def measuring_cost(self) -> Cost:
        return Cost(1e-9 * self.values.size)

    def measure(self, runtime: Runtime) -> Measurement:
        """Take the values themselves as the one score."""
        if self.values.ndim != 1 or len(self.values) == 0:
            raise InputError(("values",), f"must be a non-empty [B], not shape {list(self.values.shape)}")
        scores = {"value": checks.finite(self.values, "values")}
        return Measurement(Items(scores), default_score="value")

    def data_of(self, bundles: Integers) -> dict[str, Any]:
        return {"values": self.values[bundles]}

    def row_axis(self) -> int:
        return 0

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        return Measurement(items, default_score="value")

    def fingerprints(self) -> Sequence[Hashable]:
        return row_fingerprints(self.values[:, None])
