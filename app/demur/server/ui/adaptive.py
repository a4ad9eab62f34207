"""What an adaptive gate's page shows in place of feedback: where it stands, and how it came there."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from demur.deciding.calibration.adaptive import WHOLE
from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.version import Version
from demur.errors import StoreUnavailableError
from demur.server.ui.adaptive_plots import adaptive_figures
from demur.server.ui.condition import AT_THE_FLOOR, AUDIT_STOPPED, CLOSED, FOLLOWING, NO_LABELS, Tone
from demur.server.ui.paging import SEGMENTS_TO_A_PAGE, Paging
from demur.store.adaptive_states import read_history
from demur.store.calibrations import Calibrations
from demur.store.pacing import with_rests
from demur_core.calibration.adaptive import Position


class Part(NamedTuple):
    """A segment or, under an empty name, a whole gate."""

    name: str
    label: str
    tone: Tone
    position: Position | None  # None for a segment that has no gate
    floor: float = 0.0
    allowance: float = 0.0
    answer_rate: float | None = None
    error: float | None = None


def adaptive_detail(
    calibrations: Calibrations, version: Version, definition: Definition, query: Mapping[str, str]
) -> dict[str, Any]:
    """Give a page of the segments, and the plots of the one that was asked for, or else of the first."""
    alpha, is_audited = definition.guarantee.alpha, version.name in calibrations.cache.audit_shares
    gates, names, plotted = definition.gate.description.segments, [], WHOLE
    if gates:
        names = _segments_in_order(version, definition)
        plotted = query["segment"] if query.get("segment") in gates else names[0]
    paging = Paging.of(query.get("segments"), SEGMENTS_TO_A_PAGE, len(names))

    def part(name: str) -> Part:
        if gates and name not in gates:
            return Part(name, "uncalibrated", "plain", None)
        return _part(version, name, alpha, is_audited)

    return {
        "parts": [part(name) for name in names[paging.start : paging.stop]],
        "segment_paging": paging,
        "plotted": part(plotted),
        "adaptive_figures": adaptive_figures(definition, _history(calibrations, version, plotted)),
    }


def _segments_in_order(version: Version, definition: Definition) -> list[str]:
    """Put first those at the floor, then the closed ones, and last those that have no gate."""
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


def _part(version: Version, name: str, alpha: float, is_audited: bool) -> Part:
    position = version.positions.get(name, Position())
    state: tuple[str, Tone]
    if version.is_outdated:
        state = "outdated", "bad"
    elif version.refuted.whole or name in version.refuted.segments:
        state = AT_THE_FLOOR, "bad"
    elif not is_audited:
        state = AUDIT_STOPPED, "bad"
    elif position.threshold is None:
        state = CLOSED, "warn"
    elif position.n_labelled == 0:
        state = NO_LABELS, "plain"
    else:
        state = FOLLOWING, "good"
    answer_rate = position.n_answered / position.n_labelled if position.n_labelled else None
    error = position.n_lost / position.n_counted if position.n_counted else None
    label, tone = state
    floor, allowance = position.floor(alpha), position.allowance(alpha)
    return Part(name, label, tone, position, floor, allowance, answer_rate, error)


def _history(calibrations: Calibrations, version: Version, segment: str) -> list[Position]:
    """Give no positions while the store is down, or if they are damaged."""
    try:
        with calibrations.reading() as connection:
            moments = read_history(connection, version.name, version.number, segment)
    except (StoreUnavailableError, TypeError, ValueError):
        return []
    return [moment.position for moment in moments]
