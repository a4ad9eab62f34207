"""Declares and answers POST /dependence, which measures how much some discrete variables tell of each other.

The measure is their total correlation, which is 0 where they are independent. The maths is in `demur_core`.
"""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, Field

from demur.reading.cost import Cost
from demur.reading.wire.fields import AlsoAsLongTensor, Schema
from demur_core import evaluation
from demur_core.errors import InputError
from demur_core.row_scores import NATS_PER, Unit


class DependenceRequest(Schema):
    """Two or more discrete variables, observed together."""

    example: ClassVar = {"variables": [["cat", "cat", "dog", "dog"], [0, 0, 1, 1]]}

    variables: Annotated[list[Annotated[list[Any], AlsoAsLongTensor]], AlsoAsLongTensor] = Field(
        min_length=2, fail_fast=True
    )
    unit: Unit = "bits"

    def cost(self) -> Cost:
        """Estimate the seconds that the work will take."""
        return Cost(sum(1e-4 + 1e-6 * len(values) for values in self.variables))


class Dependence(BaseModel):
    total_correlation: float = Field(description="The sum of the entropies less the joint entropy.")


def analyse(request: DependenceRequest) -> Dependence:
    """Check the variables, number the values of each, and return their total correlation."""
    length = max(1, len(request.variables[0]))
    columns = []
    for number, values in enumerate(request.variables):
        if len(values) != length:
            raise InputError(("variables", number), "must be as long as the first, and not empty")
        for place, value in enumerate(values):
            is_nan = value != value
            if not isinstance(value, str | int | float) or is_nan:
                raise InputError(("variables", number, place), "must be text, a number or a boolean")
        codes: dict[object, int] = {}
        columns.append(np.array([codes.setdefault(value, len(codes)) for value in values]))
    return Dependence(total_correlation=evaluation.total_correlation(columns) / NATS_PER[request.unit])
