"""What users see of a version."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, create_model, with_config
from typing_extensions import TypedDict

from demur.deciding.calibration.definition import Definition, Figures
from demur.deciding.calibration.version import State, Version
from demur.deciding.guarantees.table import GuaranteeName
from demur.scoring.items.traits import plain_values

_figures: dict[str, Any] = {
    name: (float | None, Field(default=None, description=field.description))
    for name, field in Figures.model_fields.items()
}


@with_config(ConfigDict(extra="ignore"))
class SegmentSummary(TypedDict):  # a model would take several times as long, for thousands of them
    n: Annotated[
        int, Field(description="The draws that its own threshold rests on; with none, all that it had.")
    ]
    score: Annotated[str | list[str] | None, Field(description="What its threshold is on.")]
    threshold: Annotated[float | list[float | None] | None, Field(description="Null if it certified none.")]
    at_most: float | None
    answer_rate: float | None
    observed_error: float | None
    state: Literal["holding", "violated", "uncalibrated"]


class CalibrationSummary(create_model("ShownFigures", **_figures)):  # type: ignore[misc]
    """Of an `unreadable` version, only the name, number, date and warnings are known."""

    model_config = ConfigDict(extra="forbid", json_schema_serialization_defaults_required=True)

    name: str
    version: int | None = Field(description="Null for a dry run.")
    is_active: bool = Field(description="Whether the bare name means this version.")
    state: State = Field(description="Only one that is `holding` keeps its promise, in every segment.")
    created_at: str
    kind: str | None = None
    guarantee: GuaranteeName | None = None
    alpha: float | None = None
    delta: float | None = Field(default=None, description="Null but for a fixed `error` gate.")
    adaptive: bool | None = Field(
        default=None,
        description="If so, `threshold` is the one that it began with, and its status has today's.",
    )
    at_most: float | None = Field(
        default=None,
        description="Where `alpha` is an average over calibration sets: this very calibration's rate, at 90% "
        "confidence. Of several segments or classes, the highest.",
    )
    by_subject: bool | None = Field(default=None, description="If so, its feedback needs `subjects`.")
    score: str | list[str] | None = None
    threshold: float | list[float | None] | None = Field(
        default=None,
        description="A list for several scores, or per class, with null for a class that has none. "
        "Null where each segment has its own.",
    )
    threshold_classes: list[Any] | None = Field(
        default=None, description="`error`'s, in the thresholds' order."
    )
    positive: Any = Field(default=None, description="`recall`: the class or classes; null for all.")
    segments: dict[str, SegmentSummary] | None = None
    per_segment: bool | None = None
    n: int | None = Field(
        default=None, description="The draws that the threshold rests on; for `false_alarm`, the good ones."
    )
    warm_up: int | list[int] | None = Field(
        default=None,
        description="For rollouts: the steps of its own that each score's signal may take to start.",
    )
    two_valued_columns: list[int] | None = Field(
        default=None,
        description="For rollouts: the action columns whose switching between two values does not count.",
    )
    longest_episode: int | None = Field(default=None, description="For rollouts, in control steps.")
    novelty: float | None = Field(default=None, description="The share of usual items stopped as `novel`.")
    novelty_threshold: float | None = Field(default=None, description="Null where each segment has its own.")
    statement: str | None = Field(default=None, description="The promise, in plain words.")
    warnings: list[str]
    on_violation: Literal["suspend", "report"] | None = None
    context: str | None = None
    tolerance: float | None = None
    options: dict[str, JsonValue] = Field(default={}, description="Scoring with the calibration uses these.")
    facts: dict[str, JsonValue] = Field(
        default={}, description="A request must have the same shapes and inputs."
    )


class CalibrationList(BaseModel):
    calibrations: list[CalibrationSummary]


def summarise(version: Version) -> CalibrationSummary:
    definition, fault = version.definition, [version.fault] if version.fault else []
    known = {
        "name": version.name,
        "version": version.number or None,
        "is_active": version.is_active,
        "state": version.state,
        "created_at": version.created_at.replace("+00:00", "Z"),
    }
    if definition is None:
        return CalibrationSummary(**known, warnings=fault)
    gate, guarantee = definition.gate, definition.guarantee
    gates = gate.own_gates()
    warm_ups = [
        steps
        for score in gate.description.scores
        if (steps := gate.description.warm_ups.get(score)) is not None
    ]
    return CalibrationSummary(
        **known,
        **dict(definition.figures),
        **definition.model_dump(
            include={"kind", "statement", "on_violation", "context", "tolerance", "options"}
        ),
        facts=plain_values(definition.traits),
        guarantee=guarantee.name,
        alpha=guarantee.alpha,
        delta=None if definition.is_adaptive else getattr(guarantee, "delta", None),
        adaptive=definition.is_adaptive,
        at_most=max(version.rates.at_most.values(), default=None),
        by_subject=definition.by_subject,
        score=definition.shown_score,
        threshold=gate.description.shown_threshold,
        threshold_classes=next(
            (list(found) for each in gates if (found := each.description.certified_classes)), None
        ),
        positive=getattr(guarantee, "positive", None),
        segments=definition.segments
        and {name: _segment(version, definition, name) for name in definition.segments},
        per_segment=None if definition.segments is None else len(gate.description.segments) > 0,
        n=gate.n,
        longest_episode=_control_steps(definition.longest, version.options.get("stride", 1)),
        novelty=(definition.learned and definition.learned.novelty and definition.learned.novelty.share)
        or None,
        novelty_threshold=gate.description.novelty_threshold,
        warm_up=warm_ups[0] if len(warm_ups) == 1 else warm_ups or None,
        two_valued_columns=[each.column for each in version.options.get("two_valued", ())] or None,
        warnings=definition.warnings + definition.remarks + (fault or version.refutation()),
    )


def _control_steps(longest: dict[str, int] | None, stride: int) -> int | None:
    if not longest:
        return None
    return max(steps * (stride if name == "chunk_magnitude" else 1) for name, steps in longest.items())


def _segment(version: Version, definition: Definition, name: str) -> SegmentSummary:
    assert definition.segments is not None
    figures, gate = definition.segments[name], definition.gate.for_segment(name)
    summary: SegmentSummary = {
        "n": figures.n,
        "score": None,
        "threshold": None,
        "at_most": None,
        "answer_rate": figures.answer_rate,
        "observed_error": figures.observed_error,
        "state": "uncalibrated",
    }
    if gate is None:
        return summary
    scores = gate.description.scores or definition.scores
    is_refuted = version.refuted.whole or name in version.refuted.segments
    summary["score"] = scores[0] if len(scores) == 1 else scores
    summary["threshold"] = gate.description.shown_threshold
    summary["at_most"] = version.rates.at_most.get(None if gate is definition.gate else name)
    summary["state"] = "violated" if is_refuted else "holding"
    return summary
