"""Holding a request to what its calibration was made on: its options, and the traits of its inputs.

A promise holds only for inputs like the calibration's. A *trait* is something about an input that can be
compared, such as its number of classes. `pipeline.py` calls these functions around scoring. A request that
differs as a whole is refused, and single items that differ are abstained on.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from demur.deciding.calibration.version import Version
from demur.errors import Message, MisfitError, Part, Send
from demur.scoring.items.traits import Difference, Traits, difference_of, differences
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.measurement import Measurement

Request = TypeVar("Request", bound=ScoreRequest)


def with_calibrations_options(request: Request, version: Version) -> Request:
    """Give the request the calibration's options and column order. Refuse it if it asks for others."""
    definition = version.definition
    if definition is None:  # it cannot be read, so it abstains on anything
        return version.with_options(request)
    if request.kind_name != definition.kind:
        raise _misfit(difference_of("kind", definition.kind, request.kind_name), version)
    if request.context != definition.context:
        raise _misfit(difference_of("context", definition.context, request.context), version)
    if request.score is not None and request.score not in definition.scores:
        raise _misfit(difference_of("score", definition.shown_score, request.score), version)

    request = request.in_order_of(version.options, definition.traits)
    matched = version.with_options(request)
    if version.is_outdated:  # it abstains on anything, and says why
        return matched

    if request.segments is None and definition.gate.description.segments:
        raise MisfitError(
            f"Calibration {version.reference} has a threshold for each segment. Send segments too."
        )
    if request.segments is None and version.learned is not None and version.learned.reads_segments:
        raise MisfitError(f"The score of {version.reference} was learned with segments. Send segments too.")
    for option in request.__pydantic_fields_set__.intersection(request.kept_options):
        given = getattr(request, option)
        kept = version.options.get(option, type(request).model_fields[option].default)
        if given is not None and given != kept:
            raise _misfit(difference_of(option, kept, given), version)
    return matched


def refuse_if_unlike(traits: Traits, version: Version) -> list[Difference]:
    """Refuse a request that is unlike the calibration's as a whole. Return how single items differ."""
    all_differences = differences(traits, version.traits)
    for difference in all_differences:
        if difference.items is None:
            raise _misfit(difference, version)
    return all_differences


def stop_unlike_items(
    measured: Measurement, known_traits: Traits, known_differences: list[Difference], version: Version
) -> None:
    """Compare the traits that scoring has shown, and mark all the items that differ.

    `known_traits` are those that the request had before it was scored, and `known_differences` theirs.
    """
    items = measured.items
    traits = measured.traits(version.reads) if measured.traits else {}
    for name in version.traits_to_report:
        if name not in known_traits and name not in traits:
            traits[name] = None
    for difference in known_differences + refuse_if_unlike(traits, version):
        items.mark_unlike(difference)
        measured.warnings.append(_warning(difference, version))
    if items.unlike is not None and items.unlike.all():
        # All are to abstain, so a gated score that they lack is no fault. It is added, last, as null.
        nulls = {score: np.full(len(items), np.nan) for score in version.usable_definition().scores}
        items.scores = {**items.scores, **nulls, **items.scores}


def with_advice_to_calibrate(warnings: Sequence[str], request: ScoreRequest) -> list[str]:
    """Reword advice to send an option that a calibration keeps. A request that followed it would get 409."""

    def reworded(part: Part) -> Part:
        if isinstance(part, Send) and part.option.name in request.kept_options:
            return Message("calibrate with ", part.option)
        return part

    advice = []
    for warning in warnings:
        if isinstance(warning, Message):
            warning = Message(*map(reworded, warning.parts))
        advice.append(warning)
    return advice


def _misfit(difference: Difference, version: Version) -> MisfitError:
    return MisfitError(
        f"Calibration {version.reference} was made {difference.was}, and this request has "
        f"{difference.now}. Send the same, or {difference.remedy}."
    )


def _warning(difference: Difference, version: Version) -> str:
    """Say which items are abstained on for a difference, and why."""
    assert difference.items is not None
    count = np.count_nonzero(difference.items)
    first = difference.items.argmax()
    return (
        f"{count} of the items, the first being {first}, are {difference.reason}: {version.reference} was "
        f"made {difference.was}, and that one has {difference.now}. "
        f"Send the same, or {difference.remedy}."
    )
