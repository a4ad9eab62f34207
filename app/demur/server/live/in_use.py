"""Finds the versions that are in use, so that the metrics and the pages can show trouble in any of them.

A version is in use if it is active, or *pinned*: not active, but lately asked for by number, as `name@3`.
"""

from contextlib import suppress

from demur.deciding.calibration.version import Version
from demur.errors import DemurError
from demur.server.live.counts import Snapshot
from demur.store.calibrations import Calibrations

PINNED_SECONDS = 900
_NO_VERSION = 0  # the number under which a name that has only an audit is counted


def pinned_versions(calibrations: Calibrations, live: Snapshot) -> list[Version]:
    """List the pinned versions, whichever worker served them."""
    cache = calibrations.cache
    pinned = []
    for name, number in sorted(live.pinned_since(live.at - PINNED_SECONDS)):
        if number == _NO_VERSION or is_active(calibrations, name, number):
            continue
        reference = f"{name}@{number}"
        version = cache.peek(reference)
        if version is None and cache.is_current:
            with suppress(DemurError):  # it may have been deleted
                version = cache.load(reference)
        if version is not None:
            pinned.append(version)
    return pinned


def is_active(calibrations: Calibrations, name: str, number: int) -> bool:
    """Tell whether a version is active now. Its own `is_active` says only how it stood when it was read."""
    active = calibrations.cache.peek(name)
    return active is not None and active.number == number
