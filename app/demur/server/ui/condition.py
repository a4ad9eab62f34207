"""Says how a version stands, in the words of someone on call: what it does now, and whether to act.

The list and a calibration's page show a `Condition` for each version, and a `Badge` for each segment. These
are finer than the API's `state`. *Trouble* is a condition in which a promise is known to be void.

A *fixed* gate keeps its threshold, and feedback may refute its promise. An *adaptive* gate's threshold
follows the labels of its *audit*, a random sample of its live items. It is *closed* while it has no
threshold, and reaches the *floor* when its losses are too far over what it promised.
"""

from collections.abc import Collection, Container, Mapping
from typing import Literal, NamedTuple

from demur.deciding.calibration.adaptive import WHOLE
from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.version import NoVersion, Version
from demur.errors import excerpt
from demur.server.ui.support import Sample, Verdict, limit_for, pooled, verdict_on_all
from demur.server.ui.terms import Terms
from demur.server.ui.words import count, counted
from demur.store.overview import FeedbackSeen
from demur.store.pacing import with_rests
from demur_core.calibration.adaptive import Position

Tone = Literal["bad", "warn", "good", "plain"]  # red, amber, green and grey

# The evidence against a promise starts at 1, and refutes it at 1,000. That limit and this one are both
# multiplied by the number of segments.
_EVIDENCE_THAT_WARNS = 20
_RECALIBRATE = "Calibrate again on fresh data."


class Badge(NamedTuple):
    """A state's name, with its colour."""

    label: str
    tone: Tone

    def because(self, meaning: str) -> "Condition":
        """Return this state with its explanation."""
        return Condition(self.label, self.tone, meaning)


class Condition(NamedTuple):
    """A state, with what it means for one version and what to do."""

    label: str
    tone: Tone
    meaning: str


HOLDING = Badge("holding", "good")
HOLDING_OVERALL = Badge("holding overall", "plain")
NEAR = Badge("near its promise", "plain")
UNCONFIRMED = Badge("not yet confirmed", "plain")
IN_DOUBT = Badge("in doubt", "warn")
UNCHECKED = Badge("not yet checked", "plain")
FEEDBACK_UNKNOWN = Badge("feedback unknown", "plain")
STILL_ANSWERING = Badge("refuted, still answering", "bad")
UNCALIBRATED = Badge("uncalibrated", "plain")

# Only an adaptive gate, or a segment of one, can be in these states.
FOLLOWING = Badge("following labels", "plain")
NO_LABELS = Badge("no labels yet", "plain")
CLOSED = Badge("closed", "warn")
AUDIT_STOPPED = Badge("audit stopped", "bad")
AT_THE_FLOOR = Badge("reached the floor", "bad")

_OF_FIXED_GATE: dict[Verdict, Badge] = {
    "for": HOLDING,
    "near": NEAR,
    "undecided": UNCONFIRMED,
    "against": IN_DOUBT,
}
_OF_ADAPTIVE_GATE: dict[Verdict, Badge] = _OF_FIXED_GATE | {"near": FOLLOWING, "undecided": FOLLOWING}


def condition_of(version: Version, feedback: FeedbackSeen | None, audited: Container[str]) -> Condition:
    """Say how a version stands.

    `feedback` is None where it cannot be read. `audited` holds the names that have an audit.
    """
    if (trouble := trouble_of(version, audited)) is not None:
        return trouble
    if isinstance(version, NoVersion):
        meaning = "It abstains on every call. Label its audit's items, and then calibrate on them."
        return Condition("no gate yet", "plain", meaning)
    definition = version.usable_definition()
    if version.is_adaptive:
        return _closure_of(version, definition) or _condition_of_open_gate(version, definition)
    if not definition.guarantee.promises:
        return Condition("no promise", "plain", "It promises nothing, so it takes no feedback.")
    if feedback is None:
        return FEEDBACK_UNKNOWN.because("It is not suspended, but its feedback cannot be read.")
    if feedback.n == 0:
        return UNCHECKED.because("No feedback has tested its promise. Label a random sample of its items.")
    return _condition_by_feedback(version, definition, feedback)


def trouble_of(version: Version, audited: Container[str]) -> Condition | None:
    """Say what is wrong with a version whose promise is void, or else return None. It reads no store."""
    if isinstance(version, NoVersion):
        return None
    definition = version.definition
    if definition is None or version.is_outdated:
        label = "unreadable" if definition is None else "outdated"
        return Condition(label, "bad", f"It abstains on every call. {version.fault}")
    if version.is_adaptive:
        return _trouble_of_adaptive_gate(version, definition, version.name in audited)
    if version.violated:
        return _trouble_of_refuted_gate(version, definition)
    return None


def samples_of(version: Version, feedback: FeedbackSeen) -> dict[str, Sample]:
    """Return a fixed gate's feedback by segment or, if it has no segments, under the name `WHOLE`."""
    definition = version.usable_definition()
    alpha = definition.guarantee.alpha
    own_rates = version.rates.at_most
    segments = definition.gate.description.segments
    if not segments:
        # Release 0.1.0 kept no history, so the losses of its batches are not known.
        n = sum(period.n for period in feedback.history)
        total_loss = sum(period.total_loss for period in feedback.history)
        return {WHOLE: Sample(n, total_loss, alpha, limit_for(alpha, own_rates.get(None, alpha)))}
    samples = {}
    for name in with_rests(segments):
        n, total_loss = feedback.segments.get(name, (0, 0.0))
        samples[name] = Sample(n, total_loss, alpha, limit_for(alpha, own_rates.get(name, alpha)))
    return samples


def sample_at(position: Position, alpha: float) -> Sample:
    """Return an adaptive gate's labels. It steers toward `alpha`, so it gets the widest limit."""
    return Sample(position.n_counted, position.n_lost, alpha, limit_for(alpha, 1.0))


def badge_for(verdict: Verdict, definition: Definition) -> Badge:
    """Return the state of a gate, or of a segment, that is in service and has had labels."""
    if definition.is_adaptive:
        return _OF_ADAPTIVE_GATE[verdict]
    # Feedback keeps no totals by class, so it cannot confirm a promise that is made for each.
    if verdict == "for" and getattr(definition.guarantee, "per_class", False):
        return HOLDING_OVERALL
    return _OF_FIXED_GATE[verdict]


def _condition_by_feedback(version: Version, definition: Definition, feedback: FeedbackSeen) -> Condition:
    """Say which way the feedback points, for a fixed gate that it has not refuted."""
    samples = samples_of(version, feedback)
    whole = pooled(list(samples.values()))
    terms = Terms.of(definition.guarantee)
    labelled = counted(feedback.n, "subject" if definition.by_subject else "item")
    if whole.rate is None:
        return UNCONFIRMED.because(f"Feedback on {labelled} has not refuted its promise. Keep labelling.")

    seen = f"Feedback on {labelled} shows {terms.against_the_promise(whole.rate)}."
    badge = badge_for(verdict_on_all(list(samples.values())), definition)
    if badge == IN_DOUBT:
        advice = (
            f"That leans against the promise{_for_those('against', samples)}, without refuting it. "
            "Label more now, and calibrate again if it stays so."
        )
    elif feedback.evidence >= _EVIDENCE_THAT_WARNS * len(samples):
        badge = IN_DOUBT
        advice = "But the latest labels, or those of one class, lean against the promise. Label more now."
    elif badge == UNCONFIRMED and whole.rate > terms.alpha:
        advice = "That is a little worse, which chance could explain. Keep labelling."
    elif badge == UNCONFIRMED:
        advice = f"That is too little to confirm it{_for_those('undecided', samples)}. Keep labelling."
    elif badge == NEAR:
        advice = (
            f"The promise is an average over calibrations, and this one is a little short of it"
            f"{_for_those('near', samples)}. A larger calibration would come closer."
        )
    elif badge == HOLDING_OVERALL:
        advice = "That confirms it for all classes together. No single class is confirmed, or in doubt."
    else:
        advice = _confirmation(samples)
    return badge.because(f"{seen} {advice}")


def _confirmation(samples: Mapping[str, Sample]) -> str:
    """Write the sentence that ends a green condition."""
    if len(samples) > 1:
        return "That confirms it in every segment."
    return "That confirms it."


def _trouble_of_refuted_gate(version: Version, definition: Definition) -> Condition:
    """Say what a fixed gate does now that feedback has refuted it, or some of its segments."""
    part = _refuted_part(version, definition)
    cause = f"Feedback refuted its promise{part}"
    if definition.on_violation == "report":
        effect = "but it goes on answering, as on_violation is report"
        return STILL_ANSWERING.because(f"{cause}, {effect}. {_RECALIBRATE}")
    remedy = _RECALIBRATE
    if version.kind == "detections" and definition.guarantee.answer_keeps_the_object:
        remedy = f"Where it abstains on an image, it keeps every object. {remedy}"
    if part:
        return Condition("partly suspended", "bad", f"{cause}, so it abstains on those. {remedy}")
    return Condition("suspended", "bad", f"{cause}, so it abstains on every call. {remedy}")


def _trouble_of_adaptive_gate(version: Version, definition: Definition, is_audited: bool) -> Condition | None:
    """Say so if an adaptive gate has no audit to follow, or has reached its floor."""
    part = _refuted_part(version, definition)
    is_wholly_refuted = version.violated and not part
    if not is_audited and not is_wholly_refuted:
        return AUDIT_STOPPED.because("Its audit is stopped, so it abstains on every call. Start it again.")
    if not version.violated:
        return None
    if definition.on_violation == "report":
        effect = "As on_violation is report, it answers again only if labels lift the balance."
    elif is_wholly_refuted:
        effect = "It abstains on every call."
    else:
        effect = "It abstains on those."
    cause = f"So many answers were wrong that its balance reached the floor{part}."
    return AT_THE_FLOOR.because(f"{cause} {effect} {_RECALIBRATE}")


def _closure_of(version: Version, definition: Definition) -> Condition | None:
    """Say so if an adaptive gate, or some of its segments, has no threshold for now."""
    positions = _positions_of(version, definition)
    closed = [name for name, position in positions.items() if position.threshold is None]
    if not closed:
        return None
    cause = "Its latest labels allow no threshold"
    remedy = "Keep labelling, since only labels can open it."
    if len(closed) == len(positions):
        return CLOSED.because(f"{cause}, so it abstains on every call. {remedy}")
    part = _for_some(closed, len(positions))
    return Condition("partly closed", "warn", f"{cause}{part}, so it abstains on those. {remedy}")


def _condition_of_open_gate(version: Version, definition: Definition) -> Condition:
    """Say which way the labels point, for an adaptive gate that has all its thresholds."""
    positions = _positions_of(version, definition)
    n_labelled = sum(position.n_labelled for position in positions.values())
    if n_labelled == 0:
        return NO_LABELS.because("It stays as it was calibrated until its audit gets labels.")

    alpha = definition.guarantee.alpha
    samples = {name: sample_at(position, alpha) for name, position in with_rests(positions.items())}
    badge = badge_for(verdict_on_all(list(samples.values())), definition)
    sentences = [f"It has followed {counted(n_labelled, 'label')}."]
    if (rate := pooled(list(samples.values())).rate) is not None:
        sentences.append(f"They show {Terms.of(definition.guarantee).against_the_promise(rate)}.")
    if badge == IN_DOUBT:
        sentences.append(f"That is well short of it{_for_those('against', samples)}.")
        sentences.append("Keep labelling, since only labels make it more careful.")
    elif badge == HOLDING:
        sentences.append(_confirmation(samples))
    elif n_unlabelled := sum(position.n_labelled == 0 for position in positions.values()):
        sentences.append(f"No labels yet: {count(n_unlabelled)} of its segments.")
    return badge.because(" ".join(sentences))


def _positions_of(version: Version, definition: Definition) -> dict[str, Position]:
    """Return where each segment of an adaptive gate stands or, under the name `WHOLE`, where it does."""
    names = definition.gate.description.segments or [WHOLE]
    return {name: version.positions.get(name) or Position() for name in names}


def _refuted_part(version: Version, definition: Definition) -> str:
    """Name the refuted segments, or return nothing if the whole gate is refuted."""
    refuted = version.refuted
    n_segments = len(definition.gate.description.segments)
    if refuted.whole or len(refuted.segments) >= n_segments:
        return ""
    return _for_some(refuted.segments, n_segments)


def _for_those(verdict: Verdict, samples: Mapping[str, Sample]) -> str:
    """Name the segments that have this verdict, or return nothing if there are none."""
    if WHOLE in samples:
        return ""
    names = [name for name, sample in with_rests(samples.items()) if sample.verdict(len(samples)) == verdict]
    if not names:
        return ""
    if len(names) == len(samples):
        return f" for its {counted(len(samples), 'segment')}"
    return _for_some(names, len(samples))


def _for_some(segments: Collection[str], n_segments: int) -> str:
    """Write a phrase to follow a claim, such as " for 1 of 2 segments (south)"."""
    names = excerpt(", ".join(sorted(segments)), 80)
    return f" for {count(len(segments))} of {counted(n_segments, 'segment')} ({names})"
