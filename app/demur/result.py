"""The UQResult. The models describe it; replies are built as plain dicts around arrays, for speed."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from demur.calibration.version import Version
from demur.items.decisions import Decisions, Reason
from demur.kinds.measured import Decided, Measured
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
    calibration: str = Field(description="The version that decided, as `name@n`.")


class CalibrationUsed(BaseModel):
    name: str
    version: int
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
    """Every key is always present, and null where it does not apply. Arrays have one entry per item."""

    model_config = ConfigDict(extra="forbid")

    kind: str
    prediction: list[Any] | None
    mean: _Moment
    epistemic_var: _Moment
    aleatoric_var: _Moment
    total_var: _Moment
    probs: _Moment
    probs_var: _Moment
    uncertainty: list[float | None] = Field(description="The chosen score; higher is less sure.")
    scores: dict[str, list[float | None]]
    details: dict[str, Any] | None = Field(description="What is particular to the kind.")
    decisions: list[Decision] | None = Field(description="Null without a calibration.")
    metadata: Metadata


def uq_result(
    kind: str,
    measured: Measured,
    score: str,
    unit: Unit,
    version: Version | None = None,
    decisions: Decisions | None = None,
) -> dict[str, Any]:
    warnings, used, decided = measured.warnings, None, None
    if version is not None and decisions is not None:
        warnings, used, decided = (
            warnings + version.warnings_on(measured.items),
            version.as_used,
            Decided(version.reference, decisions),
        )
    scores, moments = measured.shown_scores or measured.items.scores, measured.moments
    return {
        "kind": kind,
        "prediction": measured.prediction,
        "mean": moments.get("mean"),
        "epistemic_var": moments.get("epistemic_var"),
        "aleatoric_var": moments.get("aleatoric_var"),
        "total_var": moments.get("total_var"),
        "probs": moments.get("probs"),
        "probs_var": moments.get("probs_var"),
        "uncertainty": scores[score],
        "scores": scores,
        "details": measured.details and measured.details(decided),
        "decisions": decided and decided.decisions.rows(measured.items.class_view, decided.calibration),
        "metadata": {
            "score": score,
            "unit": unit,
            "device": measured.device,
            "warnings": warnings,
            "calibration": used,
            "n_items": len(scores[score]),
            **measured.counts,
        },
    }
