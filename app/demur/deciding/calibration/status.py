"""How a version stands: whether it serves, and how far anyone has checked its promise.

The store reads a `Standing`, and `status_of` lays it out as the reply of the status route. A fixed gate is
checked by feedback, whose totals its *watch* holds. An adaptive gate has a *position* instead, for itself or
for each segment. That holds its threshold and its *balance*: alpha for each label that counts, less its
losses. While the balance is under a *floor*, the gate answers nothing.
"""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from demur.deciding.calibration.adaptive import WHOLE
from demur.deciding.calibration.shift import LastCheck
from demur.deciding.calibration.version import State, Version
from demur.deciding.calibration.watch import Totals, refutes_at
from demur.reading.wire.fields import Schema
from demur_core.calibration.adaptive import Position

_REFUTED_ELSEWHERE = (
    "It was refuted by feedback that is not counted here. The refutation was imported, or was remembered "
    "through a delete, a restore or an outage of the store."
)
_AT_THE_FLOOR = "So many of its answers were wrong that its balance reached the floor."
_AUDIT_STOPPED = "Its audit is stopped, so it abstains on every call. Start the audit again."


class ActivateRequest(Schema):
    """The version that the bare name is to mean."""

    example: ClassVar = {"version": 1}

    version: int = Field(ge=1, lt=10**9)


class Standing(NamedTuple):
    """All that the store holds on how a version is doing."""

    version: Version
    active: int | None  # the version that the bare name means
    watch: Totals | None  # None if this release cannot read it
    last_check: LastCheck | None


class SegmentFeedback(TypedDict):  # a model would take several times as long, for thousands of them
    state: State
    n: int
    observed_error: float | None
    tested_rate: float | None
    evidence: float


class FeedbackSoFar(BaseModel):
    n: int = Field(description="The draws that bear on the promise.")
    observed_error: float | None = Field(description="Their rate of what alpha bounds.")
    tested_rate: float | None = Field(
        description="The rate that feedback bets against. Of several segments or classes, the highest."
    )
    evidence: float = Field(description="Against the promise, from 1. With segments, the most against any.")
    refutes_at: float = Field(description="The evidence that refutes: 1000, times the number of segments.")
    last_at: str | None
    segments: dict[str, SegmentFeedback] | None = Field(description="Those that have had feedback.")


class AdaptiveFigures(TypedDict):
    threshold: Annotated[float | None, Field(description="Null while it abstains on everything.")]
    balance: Annotated[float, Field(description="Alpha for each label that counts, less 1 for each loss.")]
    allowance: Annotated[
        float, Field(description="The most by which losses exceed alpha, in any run of labels.")
    ]
    n_labelled: int
    answer_rate: Annotated[float | None, Field(description="Of the labelled items, as they were served.")]
    observed_error: Annotated[float | None, Field(description="Their rate of what alpha bounds.")]


class AdaptiveStatus(AdaptiveFigures):
    """With segments, it has no threshold, the lowest of their balances, and the sum of their allowances."""

    segments: dict[str, AdaptiveFigures] | None


class Status(BaseModel):
    name: str
    version: int = Field(description="The one that this is about.")
    state: State
    active: int | None = Field(description="The version that the bare name means.")
    watched: bool = Field(description="Whether any feedback has counted. If not, `holding` says little.")
    violated_segments: list[str]
    feedback: FeedbackSoFar | None = Field(description="Null if this release cannot read it.")
    adaptive: AdaptiveStatus | None = Field(description="Null for a fixed gate.")
    last_check: LastCheck | None = Field(description="The last check for a shift.")
    warnings: list[str] = Field(
        description="Why it is `violated` or abstains, where the figures do not show that."
    )


def status_of(standing: Standing, is_audited: bool) -> Status:
    """Lay out a version's standing as a reply. `is_audited` says that its name's audit is running."""
    version, active, watch, last_check = standing
    warnings = _why_violated(version, watch)
    if version.is_adaptive and not is_audited:
        warnings.append(_AUDIT_STOPPED)
    has_feedback = watch is not None and watch.n > 0
    has_followed_labels = any(position.n_counted for position in version.positions.values())
    return Status(
        name=version.name,
        version=version.number,
        state=version.state,
        active=active,
        watched=has_feedback or has_followed_labels,
        violated_segments=sorted(version.refuted.segments),
        feedback=None if watch is None else FeedbackSoFar(**feedback_so_far(version, watch)),
        adaptive=adaptive_status(version),
        last_check=last_check,
        warnings=warnings,
    )


def adaptive_status(version: Version) -> AdaptiveStatus | None:
    """Say where an adaptive gate stands, or give None for any other."""
    if version.definition is None or not version.is_adaptive:
        return None
    alpha = version.definition.guarantee.alpha
    positions = version.positions
    if not version.definition.gate.description.segments:
        return {**_figures([positions.get(WHOLE, Position())], alpha), "segments": None}
    segments = {name: _figures([position], alpha) for name, position in positions.items()}
    return {**_figures(list(positions.values()), alpha), "threshold": None, "segments": segments}


def _figures(positions: Sequence[Position], alpha: float) -> AdaptiveFigures:
    """Add up the positions of one or more parts of an adaptive gate."""
    n_labelled = sum(position.n_labelled for position in positions)
    n_counted = sum(position.n_counted for position in positions)
    n_answered = sum(position.n_answered for position in positions)
    n_lost = sum(position.n_lost for position in positions)
    return {
        "threshold": positions[0].threshold if positions else None,
        "balance": min((position.balance for position in positions), default=0),
        "allowance": sum(position.allowance(alpha) for position in positions),
        "n_labelled": n_labelled,
        "answer_rate": n_answered / n_labelled if n_labelled else None,
        "observed_error": n_lost / n_counted if n_counted else None,
    }


def _why_violated(version: Version, totals: Totals | None) -> list[str]:
    """Explain a refutation that the feedback counted here does not account for."""
    if version.is_adaptive:
        return [_AT_THE_FLOOR] if version.violated else []
    if totals is None:
        return []
    refuted_here = {name for name, (_, _, _, violated) in totals.segments.items() if violated}
    is_whole_unexplained = version.refuted.whole and not totals.whole.violated
    if is_whole_unexplained or version.refuted.segments - refuted_here:
        return [_REFUTED_ELSEWHERE]
    return []


def feedback_so_far(version: Version, totals: Totals) -> dict[str, Any]:
    """Give the fields of `FeedbackSoFar`."""
    n_segments = len(version.definition.gate.description.segments) if version.definition else 0
    tested_rates = version.rates.tested
    refuted = version.refuted.segments
    segments: dict[str, SegmentFeedback] = {
        name: {
            "state": "violated" if violated or name in refuted else "holding",
            "n": n,
            "observed_error": total_loss / n if n else None,
            "tested_rate": tested_rates.get(name),
            "evidence": evidence,
        }
        for name, (n, total_loss, evidence, violated) in totals.segments.items()
    }
    return {
        "n": totals.n,
        "observed_error": totals.whole.observed_error,
        "tested_rate": max(tested_rates.values(), default=None),
        "evidence": totals.strongest_evidence,
        "refutes_at": refutes_at(n_segments),
        "last_at": totals.history[-1].until if totals.history else None,
        "segments": segments if n_segments else None,
    }
