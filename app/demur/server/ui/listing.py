"""What the list of calibrations shows. Those that need attention come first."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from demur.deciding.calibration.version import NoVersion, Version
from demur.errors import StoreUnavailableError
from demur.server.live.counts import Key, Snapshot
from demur.server.live.in_use import pinned_versions
from demur.server.ui.condition import Condition, closure_of, condition_of, trouble_of
from demur.server.ui.labelling import Labelling, labelling_by_name
from demur.server.ui.paging import Paging
from demur.server.ui.rates import Rates
from demur.store import overview
from demur.store.audits import Audits
from demur.store.calibrations import Calibrations
from demur.store.overview import FeedbackSeen
from demur.store.pacing import with_rests

_ROWS = 50


class Row(NamedTuple):
    version: Version
    condition: Condition
    rates: Rates
    pinned: list[tuple[Version, Condition]]  # other versions that are in use, and in trouble
    labelling: Labelling | None


def pinned_in_trouble(
    calibrations: Calibrations, live: Snapshot
) -> dict[str, list[tuple[Version, Condition]]]:
    found = defaultdict(list)
    for version in pinned_versions(calibrations, live):
        if (trouble := trouble_of(version, calibrations.cache.audit_shares)) is not None:
            found[version.name].append((version, trouble))
    return dict(found)


def _condition(version: Version, watch: FeedbackSeen | None, audited: Container[str]) -> Condition:
    if version.is_active or isinstance(version, NoVersion):
        return condition_of(version, watch, audited)
    meaning = "No version is active, so only calls that name one are served."
    if (trouble := trouble_of(version, audited)) is not None:
        meaning += (
            f" The newest: {trouble.label}." if version.is_adaptive else f" The newest is {trouble.label}."
        )
    return Condition("staged", "plain", meaning)


def listing(
    calibrations: Calibrations, audits: Audits, live: Snapshot, query: Mapping[str, str]
) -> dict[str, Any]:
    current, pinned = calibrations.cache.current(), pinned_in_trouble(calibrations, live)
    labelling, audited = labelling_by_name(audits), calibrations.cache.audit_shares
    current += map(NoVersion.under, labelling.keys() - {version.name for version in current})
    troubles = {name: f"{versions[0][1].label} (pinned)" for name, versions in pinned.items()}
    for version in with_rests(current):
        if version.is_active and (trouble := trouble_of(version, audited)) is not None:
            troubles[version.name] = trouble.label

    recent = live.last_hour()
    rates = {each.name: Rates.of(each, recent.get((each.name, each.number))) for each in with_rests(current)}
    low = {name for name, each in rates.items() if each.is_low and name not in troubles}
    closed = {each.name for each in with_rests(current) if each.is_active and closure_of(each)}
    quiet = low | closed

    sought = query.get("q", "").strip()
    found = {version.name: version for version in current if sought.lower() in version.name.lower()}
    names = sorted(sorted(found, key=str.lower), key=lambda name: (name not in troubles, name not in quiet))
    paging = Paging.of(query.get("page"), _ROWS, len(names))
    shown = {(name, found[name].number): found[name] for name in names[paging.start : paging.stop]}

    watches: dict[Key, FeedbackSeen | None] = {}
    with suppress(StoreUnavailableError), calibrations.reading() as connection:
        watches = overview.feedback_on(connection, shown)
    rows = [
        Row(
            version,
            _condition(version, watches.get(key), audited),
            rates[version.name],
            pinned.get(version.name, []),
            labelling.get(version.name),
        )
        for key, version in with_rests(shown.items())
    ]
    return {
        "total": len(current),
        "troubles": Counter(troubles.values()),
        "n_low": len(low),
        "others": Counter(row.condition[:2] for row in rows if row.version.name not in troubles),
        "rows": rows,
        "paging": paging,
        "sought": sought,
    }
