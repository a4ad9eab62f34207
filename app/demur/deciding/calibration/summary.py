"""What users see of a version: the reply of `/calibrate`, and of the routes that list calibrations.

`summarise` draws it from the stored definition, and from what feedback has refuted since. The classes'
docstrings and descriptions are part of the API's schema.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, create_model, with_config
from typing_extensions import TypedDict

from demur.deciding.calibration.definition import Definition, Figures
from demur.deciding.calibration.version import State, Version
from demur.deciding.gates.base import Gate
from demur.deciding.guarantees.table import GuaranteeName
from demur.scoring.items.traits import plain_values

# The fields of `Figures`, each made optional, since an unreadable version has none.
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
    """Describe a version for its user."""
    definition = version.definition
    faults = [version.fault] if version.fault else []
    always_known = {
        "name": version.name,
        "version": version.number or None,
        "is_active": version.is_active,
        "state": version.state,
        "created_at": version.created_at.replace("+00:00", "Z"),
    }
    if definition is None:
        return CalibrationSummary(**always_known, warnings=faults)

    gate = definition.gate
    guarantee = definition.guarantee
    segments = None
    per_segment = None
    if definition.segments is not None:
        segments = {name: _segment(version, definition, name) for name in definition.segments}
        per_segment = len(gate.description.segments) > 0
    novelty = None
    if definition.learned and definition.learned.novelty:
        novelty = definition.learned.novelty.share
    return CalibrationSummary(
        **always_known,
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
        threshold_classes=_threshold_classes(gate),
        positive=getattr(guarantee, "positive", None),
        segments=segments,
        per_segment=per_segment,
        n=gate.n,
        longest_episode=_control_steps(definition.longest, version.options.get("stride", 1)),
        novelty=novelty,
        novelty_threshold=gate.description.novelty_threshold,
        warm_up=_warm_up(gate),
        two_valued_columns=[entry.column for entry in version.options.get("two_valued", ())] or None,
        warnings=definition.warnings + definition.remarks + (faults or version.refutation()),
    )


def _threshold_classes(gate: Gate) -> list[Any] | None:
    """List the predicted classes in the order of their thresholds, where each has its own."""
    for part in gate.own_gates():
        if part.description.certified_classes:
            return list(part.description.certified_classes)
    return None


def _warm_up(gate: Gate) -> int | list[int] | None:
    """Give the warm-up of an episode gate's score, or a list of them where it reads several."""
    warm_ups = gate.description.warm_ups
    steps = [warm_ups[score] for score in gate.description.scores if score in warm_ups]
    if len(steps) == 1:
        return steps[0]
    return steps or None


def _control_steps(longest: dict[str, int] | None, stride: int) -> int | None:
    """Give the longest episode's length in control steps. A chunk of actions lasts `stride` of those."""
    if not longest:
        return None
    return max(steps * (stride if name == "chunk_magnitude" else 1) for name, steps in longest.items())


def _segment(version: Version, definition: Definition, name: str) -> SegmentSummary:
    """Describe one segment, which may have its own gate, share the whole mix's, or have none."""
    assert definition.segments is not None
    figures = definition.segments[name]
    gate = definition.gate.for_segment(name)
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
