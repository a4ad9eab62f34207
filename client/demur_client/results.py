"""Replies, as typed objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from demur_client.errors import DemurError

Json = dict[str, Any]
Reply = TypeVar("Reply")

_PLAIN_KEYS = ("action", "reason", "step", "by", "warming_up", "calibration", "audit_id")


def from_json(kind: type[Reply], reply: Json) -> Reply:
    """Keys that a newer server adds are passed over."""
    known = kind.__dataclass_fields__  # type: ignore[attr-defined]
    if reply.keys() <= known.keys():
        return kind(**reply)
    return kind(**{name: reply[name] for name in known if name in reply})


@dataclass(frozen=True)
class Decision:
    """True only for an answer, so `if decision:` is safe."""

    action: Literal["answer", "abstain"]
    reason: str | None = None
    set: list[Any] | None = None
    interval: list[Any] | None = None
    step: int | None = None
    detail: str | None = None  # what went wrong, where the client abstained by itself
    by: str | None = None  # the score that stopped the item
    warming_up: bool = False  # an episode goes on because nothing has been scored yet
    calibration: str | None = None  # the version that decided, as name@n
    audit_id: str | None = None  # where an audit picked the item, the id by which to label it

    def __bool__(self) -> bool:
        return self.action == "answer"

    @classmethod
    def after(cls, error: Exception) -> "Decision":
        if isinstance(error, DemurError):
            return cls("abstain", error.reason, detail=str(error))
        return cls("abstain", "error", detail=repr(error))


def _decisions(given: list[Json] | Json) -> list[Decision]:
    """Items with the same decision share one object, which cannot be changed."""
    if isinstance(given, dict):  # each one once, and which of them every item has
        return list(map(_decisions(given["distinct"]).__getitem__, given["of_item"]))
    decisions, known = [], dict[tuple[Any, ...], Decision]()
    for each in given:
        if each.get("set") is not None or each.get("interval") is not None or len(given) == 1:
            decisions.append(from_json(Decision, each))
        else:
            key = tuple(map(each.get, _PLAIN_KEYS))
            if key not in known:
                known[key] = from_json(Decision, each)
            decisions.append(known[key])
    return decisions


@dataclass(frozen=True)
class UQResult:
    """Each list has one entry per item. What does not apply, or is undefined, is None."""

    kind: str
    prediction: list[Any] | None
    mean: list[Any] | None
    epistemic_var: list[Any] | None
    aleatoric_var: list[Any] | None
    total_var: list[Any] | None
    probs: list[Any] | None
    probs_var: list[Any] | None
    uncertainty: list[float | None]  # None too, as any of these is, where `fields` left it out
    scores: dict[str, list[float | None]]
    details: Json | None
    decisions: list[Decision] | None
    metadata: Json
    chance_wrong: list[float | None] | None = None  # only where `fields` names it
    mask: list[list[list[bool]]] | None = None  # from a gate on pixels
    pixel_uncertainty: list[list[list[float]]] | None = None  # only where `fields` names it

    @classmethod
    def parse(cls, reply: Json) -> "UQResult":
        return from_json(cls, reply | {"decisions": reply["decisions"] and _decisions(reply["decisions"])})

    @property
    def decision(self) -> Decision:
        """That of the only item."""
        if self.decisions is None:
            raise DemurError("There is no decision without a calibration, or where fields leaves it out.")
        if len(self.decisions) != 1:
            raise DemurError(f"There are {len(self.decisions)} items; read decisions.")
        return self.decisions[0]


@dataclass(frozen=True)
class Calibration:
    name: str
    version: int | None  # None for a dry run
    kind: str
    guarantee: str
    alpha: float
    delta: float | None
    score: str | list[str]
    threshold: float | list[float | None] | None  # None where each segment has its own
    n: int
    answer_rate: float
    observed_error: float
    statement: str
    state: str
    created_at: str
    warnings: list[str]
    on_violation: str
    context: str | None
    tolerance: float | None
    options: Json
    facts: Json
    caught: float | None = None
    caught_by_clock: float | None = None
    recall: float | None = None
    mean_iou: float | None = None
    pooled_error: float | None = None
    pixel_share: float | None = None
    longest_episode: int | None = None
    warm_up: int | list[int] | None = None
    two_valued_columns: list[int] | None = None
    steps_spared: float | None = None
    steps_spared_by_clock: float | None = None
    adaptive: bool | None = None
    novelty: float | None = None
    segments: dict[str, Json] | None = None
    per_segment: bool | None = None
    threshold_classes: list[Any] | None = None
    positive: Any = None
    is_active: bool = True
    at_most: float | None = None  # where alpha is an average: this calibration's own rate, at 90% confidence
    by_subject: bool = False

    @property
    def reference(self) -> str:
        """Names this very version."""
        if self.version is None:
            raise DemurError("A dry run stores no version.")
        return f"{self.name}@{self.version}"

    @classmethod
    def parse(cls, reply: Json) -> "Calibration":
        return from_json(cls, reply)

    @classmethod
    def parse_list(cls, reply: Json) -> list["Calibration"]:
        return [cls.parse(each) for each in reply["calibrations"]]


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float | None]
    tables: dict[str, list[Json]]
    score: str
    warnings: list[str]
    gate: Json | None = None  # a back-test's figures


@dataclass(frozen=True)
class Feedback:
    state: Literal["holding", "violated"]
    n: int
    evidence: float
    counted: bool
    version: int
    observed_error: float | None = None
    refutes_at: float = 1000.0
    segments: dict[str, Json] | None = None
    warnings: Sequence[str] = ()
    tested_rate: float | None = None


@dataclass(frozen=True)
class Status:
    name: str
    version: int
    state: str
    active: int | None  # the version that the bare name means
    watched: bool  # whether any feedback has counted
    violated_segments: list[str]
    feedback: Json | None
    last_check: Json | None
    warnings: list[str] = field(default_factory=list)
    adaptive: Json | None = None  # where an adaptive gate stands


@dataclass(frozen=True)
class ShiftCheck:
    shifted: bool
    p_value: float
    version: int


@dataclass(frozen=True)
class AuditItem:
    """A picked item that waits for its label. An image's or a response's prediction is a list."""

    id: str
    at: str
    kind: str
    note: str | None
    segment: str | None
    prediction: Any
    decision: Decision
    decisions: list[Decision] | None  # of an image's objects, or a response's claims

    @classmethod
    def parse(cls, reply: Json) -> "AuditItem":
        of_items = reply["decisions"] and _decisions(reply["decisions"])
        return from_json(
            cls, reply | {"decision": from_json(Decision, reply["decision"]), "decisions": of_items}
        )


@dataclass(frozen=True)
class Audit:
    name: str
    share: float
    keep_days: float
    started_at: str
    last_label_at: str | None
    n_waiting: int
    n_labelled: int
    items: list[AuditItem]  # up to 100 of the waiting ones, drawn at random

    @classmethod
    def parse(cls, reply: Json) -> "Audit":
        return from_json(cls, reply | {"items": list(map(AuditItem.parse, reply["items"]))})


@dataclass(frozen=True)
class Labels:
    """How an audit stands once it has taken some labels."""

    n_labelled: int
    n_waiting: int
    state: str  # of the active version, or "uncalibrated"
    warnings: list[str]
