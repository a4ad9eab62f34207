"""Demur's replies, as the frozen dataclasses that the client's methods return.

Each field is a key of the reply's JSON. An *item* is what gets one decision: a row, a detected object, a
claim or an episode. In shapes, B counts the items, C the classes, and H and W an image's rows and columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from demur_client.errors import DemurError

Json = dict[str, Any]
Reply = TypeVar("Reply")

# Two decisions with no set and no interval are the same if they agree on these.
_PLAIN_KEYS = ("action", "reason", "step", "by", "warming_up", "calibration", "audit_id")


def from_json(result_class: type[Reply], reply: Json) -> Reply:
    """Build a dataclass from a reply, and pass over any keys that a newer server has added."""
    known = result_class.__dataclass_fields__  # type: ignore[attr-defined]
    if reply.keys() <= known.keys():
        return result_class(**reply)
    return result_class(**{name: reply[name] for name in known if name in reply})


@dataclass(frozen=True)
class Decision:
    """Says whether to use a model's output for one item. It is true only for an answer.

    Example:
        if result.decision:
            act_on(result.prediction[0])
        else:
            ask_a_person(result.decision.reason)
    """

    action: Literal["answer", "abstain"]
    """Whether the output may be used, or the episode may go on."""
    reason: str | None = None
    """Why it abstains, as a code such as `above_threshold` or `timeout`. None for an answer."""
    set: list[Any] | None = None
    """The classes that a `coverage` or `recall` gate returns, most probable first."""
    interval: list[Any] | None = None
    """A regression's `[low, high]` under `coverage`, or one such pair for each output."""
    step: int | None = None
    """The step of an episode that first raised the alarm."""
    detail: str | None = None
    """What went wrong, in words, where a monitor or a cascade abstained because of a fault."""
    by: str | None = None
    """The name of the score that stopped the item. None for an answer."""
    warming_up: bool = False
    """True where an episode goes on only because nothing has been scored yet."""
    calibration: str | None = None
    """The version that decided, as `name@3`. None if no version did."""
    audit_id: str | None = None
    """The id to give `Client.label`, if an audit picked the item."""

    def __bool__(self) -> bool:
        return self.action == "answer"

    @classmethod
    def after(cls, error: Exception) -> "Decision":
        """Return the abstention that stands for an error, with the error's message as its `detail`."""
        if isinstance(error, DemurError):
            return cls("abstain", error.reason, detail=str(error))
        return cls("abstain", "error", detail=repr(error))


def _decisions(sent: list[Json] | Json) -> list[Decision]:
    """Return each item's decision. Equal decisions share one frozen object, which saves time on a batch."""
    if isinstance(sent, dict):  # the compact form: each distinct decision once, and an index for each item
        distinct = _decisions(sent["distinct"])
        return list(map(distinct.__getitem__, sent["of_item"]))
    if len(sent) == 1:
        return [from_json(Decision, sent[0])]
    decisions = []
    shared: dict[tuple[Any, ...], Decision] = {}
    for fields in sent:
        if fields.get("set") is not None or fields.get("interval") is not None:
            decisions.append(from_json(Decision, fields))
            continue
        key = tuple(map(fields.get, _PLAIN_KEYS))
        if key not in shared:
            shared[key] = from_json(Decision, fields)
        decisions.append(shared[key])
    return decisions


@dataclass(frozen=True)
class UQResult:
    """Holds the predictions, uncertainties and decisions that a scoring call returns.

    Each list has one entry for each item, and an undefined number is None. A whole field is None where
    it does not apply to the kind, or where the request's `fields` left it out.
    """

    kind: str
    """The sort of model output that was scored, such as `logits` or `detections`."""
    prediction: list[Any] | None
    """The model's answer for each item, such as a class, a value or a text."""
    mean: list[Any] | None
    """The predicted mean: a regression's value, or a classifier's probabilities averaged over its passes."""
    epistemic_var: list[Any] | None
    """The variance that comes from disagreement between passes."""
    aleatoric_var: list[Any] | None
    """The variance that the model itself puts down to noise in the data."""
    total_var: list[Any] | None
    """The epistemic and the aleatoric variance together."""
    probs: list[Any] | None
    """The class probabilities, `[B,C]`. For pixels they are `[B,C,H,W]`, and come only if `fields` names
    them.
    """
    probs_var: list[Any] | None
    """The variance of each class probability between passes."""
    uncertainty: list[float | None]
    """The chosen score of each item. Higher means less sure."""
    scores: dict[str, list[float | None]]
    """Every score that was measured, by its name."""
    details: Json | None
    """What is particular to the kind, such as the fused `objects` of detections."""
    decisions: list[Decision] | None
    """Whether to answer each item. None without a calibration."""
    metadata: Json
    """Facts about the call as a whole, with its `warnings`."""
    chance_wrong: list[float | None] | None = None
    """The share of wrong ones among the calibration's items with such a score. It is an estimate and no
    promise, and comes only if `fields` names it.
    """
    mask: list[list[list[bool]]] | None = None
    """The `[B,H,W]` pixels that a gate on pixels answers or, under `recall`, flags."""
    pixel_uncertainty: list[list[list[float]]] | None = None
    """One minus each pixel's top probability, `[B,H,W]`. It comes only if `fields` names it."""

    @classmethod
    def parse(cls, reply: Json) -> "UQResult":
        """Build the result from a scoring route's decoded reply."""
        decisions = reply["decisions"]
        if decisions:
            decisions = _decisions(decisions)
        return from_json(cls, reply | {"decisions": decisions})

    @property
    def decision(self) -> Decision:
        """The decision on the only item. For a batch, read `decisions`.

        Raises:
            DemurError: The result holds no decisions, or not exactly one.
        """
        if self.decisions is None:
            raise DemurError("There is no decision without a calibration, or where fields leaves it out.")
        if len(self.decisions) != 1:
            raise DemurError(f"There are {len(self.decisions)} items; read decisions.")
        return self.decisions[0]


@dataclass(frozen=True)
class Calibration:
    """Describes one version of a calibration: its gate, its promise, and how it did on the labelled data.

    `statement` gives the promise in plain words, and `answer_rate` what it costs. Of a version whose
    `state` is `unreadable`, only the name, number, date and warnings are known.
    """

    name: str
    """The name to give as `calibration` when scoring."""
    version: int | None
    """The version's number under that name. None for a dry run."""
    kind: str
    """The sort of model output that it gates, such as `logits`."""
    guarantee: str
    """The kind of promise, such as `error`, `coverage`, `recall` or `false_alarm`."""
    alpha: float
    """The rate that the promise bounds, such as the share of wrong answers."""
    delta: float | None
    """The chance that the promise is false. Only a fixed `error` gate has one."""
    score: str | list[str]
    """The name of the score that the gate reads, or the names of several."""
    threshold: float | list[float | None] | None
    """The gate's threshold. It is a list for several scores or for one to each class, with None for a
    class that has none. It is None where each segment has its own.
    """
    n: int
    """How many independent examples the threshold rests on. Under `false_alarm`, only good ones count."""
    answer_rate: float
    """The share of the calibration's items that the gate would answer."""
    observed_error: float
    """The rate that `alpha` bounds, as measured on the calibration's own items."""
    statement: str
    """The promise, in plain words."""
    state: str
    """One of `holding`, `violated`, `outdated` and `unreadable`. Only `holding` keeps the promise."""
    created_at: str
    """When the version was made, in ISO 8601."""
    warnings: list[str]
    """What to know before relying on this version."""
    on_violation: str
    """What happens once feedback refutes the promise: `suspend` abstains, and `report` only warns."""
    context: str | None
    """The text that was given to name the model and its settings. Later requests must match it."""
    tolerance: float | None
    """How far from its label a regression still counts as right."""
    options: Json
    """The request options that the version keeps, and applies whenever it scores."""
    facts: Json
    """The shapes and inputs of the calibration's data, which later requests must match."""
    caught: float | None = None
    """Under `false_alarm`, the share of failures that the gate stopped."""
    caught_by_clock: float | None = None
    """For rollouts, the share of failures that a bare time limit at this `alpha` would stop."""
    recall: float | None = None
    """For detections, the share of true boxes that get an answer."""
    mean_iou: float | None = None
    """For detections, the mean IoU of the right answers with their true boxes."""
    pooled_error: float | None = None
    """`observed_error` over all rows, objects, claims or labels together, and not on average."""
    pixel_share: float | None = None
    """For pixels, the share of the labelled ones that the mask holds."""
    longest_episode: int | None = None
    """For rollouts, the length of the calibration's longest episode, in control steps."""
    warm_up: int | list[int] | None = None
    """For rollouts, how many of its own steps each score's signal may take to start."""
    two_valued_columns: list[int] | None = None
    """For rollouts, the action columns whose switching between two values does not count."""
    steps_spared: float | None = None
    """For rollouts, the mean share of a failure's steps that come after its alarm."""
    steps_spared_by_clock: float | None = None
    """What `steps_spared` would be under a bare time limit."""
    adaptive: bool | None = None
    """Whether the threshold follows the audit's labels. If so, `threshold` is the one that it began with,
    and `Client.status` has today's.
    """
    novelty: float | None = None
    """The share of usual items that are stopped as `novel`, if the gate checks for novelty."""
    novelty_threshold: float | None = None
    """The cosine distance over which an item is novel. None where each segment has its own."""
    segments: dict[str, Json] | None = None
    """Each segment's own figures, by its name."""
    per_segment: bool | None = None
    """Whether each segment has a promise of its own. If false, the promise is for their mix."""
    threshold_classes: list[Any] | None = None
    """The classes of an `error` gate with one threshold to each, in the thresholds' order."""
    positive: Any = None
    """Under `recall`, the class or classes not to miss. None means all."""
    is_active: bool = True
    """Whether the bare name means this version."""
    at_most: float | None = None
    """Where `alpha` is an average over calibration sets, a bound on this very version's rate at 90%
    confidence. Of several segments or classes, it is the highest.
    """
    by_subject: bool = False
    """Whether the items were grouped by subject. If so, feedback needs `subjects` too."""

    @property
    def reference(self) -> str:
        """The `name@3` that means this very version, whichever is active.

        Raises:
            DemurError: This is a dry run, which has no version.
        """
        if self.version is None:
            raise DemurError("A dry run stores no version.")
        return f"{self.name}@{self.version}"

    @classmethod
    def parse(cls, reply: Json) -> "Calibration":
        """Build a calibration from a decoded reply."""
        return from_json(cls, reply)

    @classmethod
    def parse_list(cls, reply: Json) -> list["Calibration"]:
        """Build the calibrations of a reply that lists several."""
        return [cls.parse(summary) for summary in reply["calibrations"]]


@dataclass(frozen=True)
class Evaluation:
    """Says how well a score tells right from wrong on labelled data. `Client.evaluate` returns it."""

    metrics: dict[str, float | None]
    """Figures by name, such as `accuracy` and `auroc`. One that is undefined is None."""
    tables: dict[str, list[Json]]
    """Tables by name, each a list of rows."""
    score: str
    """The name of the score that was judged as the uncertainty."""
    warnings: list[str]
    """What to know before relying on the figures."""
    gate: Json | None = None
    """How the calibration that the inputs name does on them. None if they name none."""


@dataclass(frozen=True)
class Feedback:
    """Says how a promise stands after all the feedback so far. `Client.feedback` returns it."""

    state: Literal["holding", "violated", "outdated", "unreadable"]
    """`violated` once feedback has refuted the promise. The last two are as in `Status`."""
    n: int
    """How many independent outcomes bear on the promise so far."""
    evidence: float
    """The evidence against the promise, which starts at 1. With segments, the most against any."""
    counted: bool
    """False if this batch changed nothing, because it was seen before or lacks outcomes."""
    version: int
    """The number of the version that the feedback is about."""
    observed_error: float | None = None
    """The rate that `alpha` bounds, as measured on those `n` outcomes."""
    refutes_at: float = 1000.0
    """The `evidence` that refutes the promise: 1000, times the number of segments."""
    segments: dict[str, Json] | None = None
    """The figures of each segment that has had feedback, by its name."""
    warnings: Sequence[str] = ()
    """What to know about this batch or the promise."""
    tested_rate: float | None = None
    """The rate that the outcomes are tested against. Of several segments or classes, the highest."""
    last_at: str | None = None
    """When feedback last counted, in ISO 8601."""


@dataclass(frozen=True)
class Status:
    """Says whether a version keeps its promise, and how well that is checked. `Client.status` returns it."""

    name: str
    """The calibration's name."""
    version: int
    """The number of the version that this status is about."""
    state: str
    """One of `holding`, `violated`, `outdated` and `unreadable`."""
    active: int | None
    """The number of the version that the bare name means, if any."""
    watched: bool
    """Whether any feedback has counted. If not, `holding` says little."""
    violated_segments: list[str]
    """The segments whose promise feedback has refuted."""
    feedback: Json | None
    """The figures of the feedback so far, such as `n` and `evidence`; see `Feedback`."""
    last_check: Json | None
    """The `shifted`, `p_value` and time (`at`) of the last `Client.check`, if there was one."""
    warnings: list[str] = field(default_factory=list)
    """Why the version is violated or abstains, where the figures do not show it."""
    adaptive: Json | None = None
    """Where an adaptive gate stands today. None for a fixed gate."""


@dataclass(frozen=True)
class ShiftCheck:
    """Says whether recent scores differ from a calibration's. `Client.check` returns it."""

    shifted: bool
    """Whether `p_value` is under 0.01."""
    p_value: float
    """The p-value of the hypothesis that the scores have not shifted."""
    version: int
    """The number of the version that they were compared with."""


@dataclass(frozen=True)
class AuditItem:
    """Holds an item that an audit picked, and that waits for its label."""

    id: str
    """The id to give `Client.label`. It is the `audit_id` of the item's decision."""
    at: str
    """When the item was decided, in ISO 8601."""
    kind: str
    """The sort of model output, such as `logits`."""
    note: str | None
    """The note that was sent with the item, to help whoever labels it."""
    segment: str | None
    """The item's segment, if it had one."""
    prediction: Any
    """The model's answer. For an image it is a list of `{box, label}`, and for a response its claims."""
    decision: Decision
    """The decision, as it was served."""
    decisions: list[Decision] | None
    """The decisions on an image's objects, or on a response's claims."""

    @classmethod
    def parse(cls, reply: Json) -> "AuditItem":
        """Build an item from one entry of an audit's `items`."""
        decision = from_json(Decision, reply["decision"])
        decisions = reply["decisions"]
        if decisions:
            decisions = _decisions(decisions)
        return from_json(cls, reply | {"decision": decision, "decisions": decisions})


@dataclass(frozen=True)
class Audit:
    """Describes an audit: a random sample of live items that Demur keeps, so that someone can label them."""

    name: str
    """The calibration's name, under which the items are scored."""
    share: float
    """The share of scored items that are picked."""
    keep_days: float
    """For how many days a picked item is kept."""
    started_at: str
    """When the audit began, in ISO 8601."""
    last_label_at: str | None
    """When the last label came, in ISO 8601. None before the first."""
    n_waiting: int
    """How many picked items have no label yet."""
    n_labelled: int
    """How many items have a label."""
    items: list[AuditItem]
    """Up to 100 of the waiting items, drawn at random."""

    @classmethod
    def parse(cls, reply: Json) -> "Audit":
        """Build an audit from a decoded reply."""
        return from_json(cls, reply | {"items": list(map(AuditItem.parse, reply["items"]))})


@dataclass(frozen=True)
class Labels:
    """Says how an audit stands once it has taken some labels. `Client.label` returns it."""

    n_labelled: int
    """How many labelled items the audit now holds in all."""
    n_waiting: int
    """How many picked items still have no label."""
    state: str
    """The state of the active version, such as `holding` or `violated`, or else `uncalibrated`."""
    warnings: list[str]
    """What to know about these labels or the promise."""
