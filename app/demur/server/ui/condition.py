"""A version's state in the words of someone on call: what it does now, and whether to act."""

from collections.abc import Collection, Container
from typing import Literal, NamedTuple

from demur.deciding.calibration.adaptive import WHOLE
from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.version import NoVersion, Version
from demur.errors import excerpt
from demur.server.ui.words import count, share
from demur.store.overview import FeedbackSeen

Tone = Literal["bad", "warn", "good", "plain"]

# The states that only an adaptive gate, or a segment of one, can be in.
FOLLOWING, NO_LABELS, CLOSED = "following labels", "no labels yet", "closed"
AUDIT_STOPPED, AT_THE_FLOOR = "audit stopped", "reached the floor"


class Condition(NamedTuple):
    label: str
    tone: Tone
    meaning: str


def trouble_of(version: Version, audited: Container[str]) -> Condition | None:
    """`audited` holds the names that have an audit. It needs nothing from the store."""
    if isinstance(version, NoVersion):
        return None
    definition, refuted = version.definition, version.refuted
    if definition is None or version.is_outdated:
        label = "unreadable" if definition is None else "outdated"
        return Condition(label, "bad", f"It abstains on every call. {version.fault}")
    if version.is_adaptive:
        return _trouble_of_adaptive(version, definition, version.name in audited)
    if not version.violated:
        return None
    n_segments = len(definition.gate.description.segments)
    is_whole = refuted.whole or len(refuted.segments) >= n_segments
    part = "" if is_whole else _for_some(refuted.segments, n_segments)
    cause, remedy = f"Feedback refuted its promise{part}", "Calibrate again on fresh data."
    if definition.on_violation == "report":
        effect = "but it goes on answering, as on_violation is report"
        return Condition("refuted, still answering", "bad", f"{cause}, {effect}. {remedy}")
    if version.kind == "detections" and definition.guarantee.answer_keeps_the_object:
        remedy = f"Where it abstains on an image, it keeps every object. {remedy}"
    if is_whole:
        return Condition("suspended", "bad", f"{cause}, so it abstains on every call. {remedy}")
    return Condition("partly suspended", "bad", f"{cause}, so it abstains on those. {remedy}")


def condition_of(version: Version, watch: FeedbackSeen | None, audited: Container[str]) -> Condition:
    """`watch` is None where the feedback cannot be read."""
    if (trouble := trouble_of(version, audited)) is not None:
        return trouble
    if isinstance(version, NoVersion):
        return Condition(
            "no gate yet", "plain", "It abstains on every call, and its audit picks items to label."
        )
    definition = version.usable_definition()
    if version.is_adaptive:
        return closure_of(version) or _condition_of_open_gate(version, definition)
    if not definition.guarantee.promises:
        return Condition("no promise", "plain", "It promises nothing, so it takes no feedback.")
    if watch is None:
        return Condition("feedback unknown", "plain", "It is not suspended, but its feedback cannot be read.")
    if watch.n == 0:
        return Condition("not yet checked", "plain", "No feedback has tested its promise.")
    meaning = f"Feedback on {count(watch.n)} item{'s' * (watch.n > 1)} has not refuted its promise."
    if (seen := watch.observed_error) is not None and seen > definition.guarantee.alpha:
        meaning += f" So far it shows {share(seen)}, over the promised {share(definition.guarantee.alpha)}."
    if (unchecked := len(definition.gate.description.segments) - len(watch.segments)) > 0:
        meaning += f" Not yet checked: {count(unchecked)} of its segments."
    return Condition("holding", "good", meaning)


def closure_of(version: Version) -> Condition | None:
    """Say so if an adaptive gate, or some of its segments, has no threshold for now."""
    if version.definition is None or not version.is_adaptive:
        return None
    parts, positions = version.definition.gate.description.segments or [WHOLE], version.positions
    closed = [name for name in parts if name not in positions or positions[name].threshold is None]
    if not closed:
        return None
    cause, remedy = "Its latest labels allow no threshold", "Keep labelling, since only labels can open it."
    if len(closed) == len(parts):
        return Condition(CLOSED, "warn", f"{cause}, so it abstains on every call. {remedy}")
    part = _for_some(closed, len(parts))
    return Condition("partly closed", "warn", f"{cause}{part}, so it abstains on those. {remedy}")


def _trouble_of_adaptive(version: Version, definition: Definition, is_audited: bool) -> Condition | None:
    refuted, n_segments = version.refuted, len(definition.gate.description.segments)
    is_whole = refuted.whole or 0 < n_segments <= len(refuted.segments)
    if not is_audited and not is_whole:
        remedy = f"Start it again: demur audit start {version.name} --share SHARE"
        return Condition(
            AUDIT_STOPPED, "bad", f"Its audit is stopped, so it abstains on every call. {remedy}"
        )
    if not version.violated:
        return None
    part = "" if is_whole else _for_some(refuted.segments, n_segments)
    if definition.on_violation == "report":
        effect = "As on_violation is report, it answers again only if labels lift the balance."
    else:
        effect = "It abstains on every call." if is_whole else "It abstains on those."
    cause = f"So many answers were wrong that its balance reached the floor{part}."
    return Condition(AT_THE_FLOOR, "bad", f"{cause} {effect} Calibrate again on fresh data.")


def _condition_of_open_gate(version: Version, definition: Definition) -> Condition:
    positions = version.positions.values()
    n_labelled = sum(each.n_labelled for each in positions)
    if n_labelled == 0:
        return Condition(NO_LABELS, "plain", "It stays as it was calibrated until its audit gets labels.")
    meaning = f"It has followed {count(n_labelled)} label{'s' * (n_labelled > 1)}."
    if n_counted := sum(each.n_counted for each in positions):
        seen = share(sum(each.n_lost for each in positions) / n_counted)
        losses = "answers were wrong" if definition.guarantee.name == "error" else "items were missed"
        meaning += f" So far {seen} of the labelled {losses}."
    if unlabelled := sum(each.n_labelled == 0 for each in positions):
        meaning += f" No labels yet: {count(unlabelled)} of its segments."
    return Condition(FOLLOWING, "good", meaning)


def _for_some(segments: Collection[str], n_segments: int) -> str:
    names = excerpt(", ".join(sorted(segments)), 80)
    return f" for {count(len(segments))} of {count(n_segments)} segments ({names})"
