"""The versions in use: the active ones, and those that callers have lately asked for by number."""

from contextlib import suppress

from demur.deciding.calibration.version import Version
from demur.errors import DemurError
from demur.server.live.counts import Snapshot
from demur.store.calibrations import Calibrations

PINNED_SECONDS = 900


def pinned_versions(calibrations: Calibrations, live: Snapshot) -> list[Version]:
    """Those that are not active, whichever worker served them."""
    cache, found = calibrations.cache, []
    for name, number in sorted(live.pinned_since(live.at - PINNED_SECONDS)):
        if number == 0 or is_active(calibrations, name, number):  # 0 stands for no version
            continue
        version = cache.peek(reference := f"{name}@{number}")
        if version is None and cache.is_current:
            with suppress(DemurError):  # it may have been deleted
                version = cache.load(reference)
        if version is not None:
            found.append(version)
    return found


def is_active(calibrations: Calibrations, name: str, number: int) -> bool:
    """Now, which a version that was read earlier cannot say."""
    active = calibrations.cache.peek(name)
    return active is not None and active.number == number
