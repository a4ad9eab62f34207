"""Gathers what an adaptive gate's page shows in place of feedback: where it stands, and how it came there.

An adaptive gate's threshold follows its audit's labels. Its *position* is that threshold with its running
counts, and each segment has one of its own. With no threshold it is *closed*, and abstains. Its *balance* is
`alpha` for each label that counts, less the losses, and the *floor* is the balance under which it closes.
`detail.py` adds these variables to those of the page.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from demur.deciding.calibration.adaptive import WHOLE
from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.version import Version
from demur.errors import StoreUnavailableError
from demur.server.ui.adaptive_plots import adaptive_figures
from demur.server.ui.condition import (
    AT_THE_FLOOR,
    AUDIT_STOPPED,
    CLOSED,
    NO_LABELS,
    UNCALIBRATED,
    Badge,
    badge_for,
    sample_at,
)
from demur.server.ui.paging import SEGMENTS_TO_A_PAGE, Paging
from demur.store.adaptive_states import read_history
from demur.store.calibrations import Calibrations
from demur.store.pacing import with_rests
from demur_core.calibration.adaptive import Position


class Part(NamedTuple):
    """Says where a segment stands or, under an empty name, a whole gate."""

    name: str
    badge: Badge
    position: Position | None  # None for a segment that has no gate
    floor: float = 0.0
    allowance: float = 0.0  # the most by which its losses can exceed `alpha` of the labels that count
    answer_rate: float | None = None  # of its labelled items
    loss_rate: float | None = None  # of those that count toward the promise


def adaptive_detail(
    calibrations: Calibrations, version: Version, definition: Definition, query: Mapping[str, str]
) -> dict[str, Any]:
    """Return a page of the segments, and the plots of the one that the query names, or else of the first."""
    is_audited = version.name in calibrations.cache.audit_shares
    gates = definition.gate.description.segments
    names: list[str] = []
    plotted = WHOLE
    if gates:
        names = _segments_in_order(version, definition)
        plotted = query["segment"] if query.get("segment") in gates else names[0]
    paging = Paging.of(query.get("segments"), SEGMENTS_TO_A_PAGE, len(names))
    return {
        "parts": [_part(version, definition, name, is_audited) for name in paging.cut(names)],
        "segment_paging": paging,
        "plotted": _part(version, definition, plotted, is_audited),
        "adaptive_figures": adaptive_figures(definition, _history(calibrations, version, plotted)),
    }


def _segments_in_order(version: Version, definition: Definition) -> list[str]:
    """Put first the segments at the floor, then the closed ones, and last those that have no gate."""
    gates = definition.gate.description.segments
    at_the_floor, closed, others, ungated = [], [], [], []
    for name in with_rests(definition.segments or gates):
        if name not in gates:
            ungated.append(name)
        elif name in version.refuted.segments:
            at_the_floor.append(name)
        elif version.positions.get(name, Position()).threshold is None:
            closed.append(name)
        else:
            others.append(name)
    return at_the_floor + closed + others + ungated


def _part(version: Version, definition: Definition, name: str, is_audited: bool) -> Part:
    gates = definition.gate.description.segments
    if gates and name not in gates:
        return Part(name, UNCALIBRATED, None)

    alpha = definition.guarantee.alpha
    position = version.positions.get(name, Position())
    sample = sample_at(position, alpha)
    if version.is_outdated:
        badge = Badge("outdated", "bad")
    elif version.refuted.whole or name in version.refuted.segments:
        badge = AT_THE_FLOOR
    elif not is_audited:
        badge = AUDIT_STOPPED
    elif position.threshold is None:
        badge = CLOSED
    elif position.n_labelled == 0:
        badge = NO_LABELS
    else:
        badge = badge_for(sample.verdict(max(len(gates), 1)), definition)
    answer_rate = position.n_answered / position.n_labelled if position.n_labelled else None
    return Part(
        name, badge, position, position.floor(alpha), position.allowance(alpha), answer_rate, sample.rate
    )


def _history(calibrations: Calibrations, version: Version, segment: str) -> list[Position]:
    """Read a segment's past positions, oldest first. There are none if the store is down or damaged."""
    try:
        with calibrations.reading() as connection:
            moments = read_history(connection, version.name, version.number, segment)
    except (StoreUnavailableError, TypeError, ValueError):
        return []
    return [moment.position for moment in moments]
