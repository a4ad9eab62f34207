"""A scoring reply as the API description has it.

These models only describe. For speed, replies are written by `encoding.py` from the `UQResult` in
`result.py`, so a new key goes in both places.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from demur.scoring.items.decisions import Reason
from demur_core.row_scores import Unit

_Moment = list[float | list[float | None] | None] | None


class Decision(BaseModel):
    action: Literal["answer", "abstain"]
    reason: Reason | None = Field(description="Null for an answer.")
    set: list[str | int | bool] | None = Field(
        description="`coverage` and `recall`: the classes, most probable first."
    )
    interval: list[float | None] | list[list[float | None]] | None = Field(
        description="`coverage`: `[lo, hi]`, or one such pair per output."
    )
    step: int | None = Field(description="In an episode, the step that first raised the alarm.")
    by: str | None = Field(description="The score that stopped the item; null for an answer.")
    warming_up: bool = Field(description="True where an episode goes on because nothing has been scored yet.")
    calibration: str | None = Field(
        description="The version that decided, as `name@n`; null if there is none."
    )
    audit_id: str | None = Field(description="Where an audit picked the item, the id by which to label it.")


class CalibrationUsed(BaseModel):
    name: str
    version: int | None = Field(description="Null where the name has only an audit.")
    statement: str


class Metadata(BaseModel):
    """Also holds the kind's counts, such as `n_passes`."""

    model_config = ConfigDict(extra="allow")

    score: str
    unit: Unit
    device: str
    warnings: list[str]
    calibration: CalibrationUsed | None
    n_items: int


class UQResult(BaseModel):
    """Every key is always present, and null where it does not apply or `fields` left it out.

    Arrays have one entry per item.
    """

    model_config = ConfigDict(extra="forbid")

    kind: str
    prediction: list[Any] | None
    mean: _Moment
    epistemic_var: _Moment
    aleatoric_var: _Moment
    total_var: _Moment
    probs: list[Any] | None = Field(
        description="`[B,C]`. For pixels `[B,C,H,W]`, only where `fields` names it."
    )
    probs_var: _Moment
    uncertainty: list[float | None] | None = Field(description="The chosen score; higher is less sure.")
    chance_wrong: list[float | None] | None = Field(
        description="Only where `fields` names it: the share of wrong ones among the calibration's items "
        "with such a score. It is an estimate, and no promise."
    )
    mask: list[list[list[bool]]] | None = Field(
        description="From a gate on pixels, `[B,H,W]`: those that are answered or, under `recall`, flagged."
    )
    pixel_uncertainty: list[list[list[float]]] | None = Field(
        description="Only where `fields` names it, `[B,H,W]`: 1 less each pixel's top probability."
    )
    scores: dict[str, list[float | None]] | None
    details: dict[str, Any] | None = Field(description="What is particular to the kind.")
    decisions: list[Decision] | None = Field(description="Null without a calibration.")
    metadata: Metadata
