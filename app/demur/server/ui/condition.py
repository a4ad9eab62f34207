"""A version's state in the words of someone on call: what it does now, and whether to act."""

from typing import Literal, NamedTuple

from demur.deciding.calibration.version import NoVersion, Version
from demur.errors import excerpt
from demur.server.ui.words import count, share
from demur.store.overview import FeedbackSeen

Tone = Literal["bad", "good", "plain"]


class Condition(NamedTuple):
    label: str
    tone: Tone
    meaning: str


def trouble_of(version: Version) -> Condition | None:
    """It needs nothing from the store."""
    if isinstance(version, NoVersion):
        return None
    definition, refuted = version.definition, version.refuted
    if definition is None or version.is_outdated:
        label = "unreadable" if definition is None else "outdated"
        return Condition(label, "bad", f"It abstains on every call. {version.fault}")
    if not version.violated:
        return None
    n_segments = len(definition.gate.description.segments)
    is_whole = refuted.whole or len(refuted.segments) >= n_segments
    names = excerpt(", ".join(sorted(refuted.segments)), 80)
    part = (
        "" if is_whole else f" for {count(len(refuted.segments))} of {count(n_segments)} segments ({names})"
    )
    cause, remedy = f"Feedback refuted its promise{part}", "Calibrate again on fresh data."
    if definition.on_violation == "report":
        effect = "but it goes on answering, as on_violation is report"
        return Condition("refuted, still answering", "bad", f"{cause}, {effect}. {remedy}")
    if version.kind == "detections" and definition.guarantee.answer_keeps_the_object:
        remedy = f"Where it abstains on an image, it keeps every object. {remedy}"
    if is_whole:
        return Condition("suspended", "bad", f"{cause}, so it abstains on every call. {remedy}")
    return Condition("partly suspended", "bad", f"{cause}, so it abstains on those. {remedy}")


def condition_of(version: Version, watch: FeedbackSeen | None) -> Condition:
    """`watch` is None where the feedback cannot be read."""
    if (trouble := trouble_of(version)) is not None:
        return trouble
    if isinstance(version, NoVersion):
        return Condition(
            "no gate yet", "plain", "It abstains on every call, and its audit picks items to label."
        )
    definition = version.usable_definition()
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
