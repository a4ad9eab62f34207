"""The part of scoring that gives `chance_wrong`. Only a request whose `fields` name it comes here.

That is the share of wrong ones among the calibration's items with a like score. Its curves are fitted from
the stored scores when a request first asks, and are then kept with the version in memory.
"""

from demur.deciding.calibration.chances import Chances
from demur.deciding.calibration.version import Version
from demur.engine.operations.base import Resources
from demur.errors import StoreUnavailableError
from demur.scoring.items.decisions import Decisions
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.measurement import Measurement
from demur_core.arrays import Floats
from demur_core.errors import InputError

_NO_STORE = "The store is unavailable, so chance_wrong is null for now."


def chances_for(resources: Resources, request: ScoreRequest, version: Version) -> Chances:
    """Fetch the version's curves, and refuse a request that can never have any."""
    if getattr(request, "stream", False):
        raise InputError(("fields",), "names chance_wrong, which is for whole episodes and not for a stream")
    if version.out_of_service or version.refuted.whole:
        return Chances()
    try:
        chances = version.fitted_once.chances or resources.calibrations.chances(version.reference)
    except StoreUnavailableError:  # the decisions need no store, so they still go out
        return Chances(warnings=(_NO_STORE,))
    if chances.problem is not None:
        raise InputError(("fields",), f"names chance_wrong, but {version.reference} {chances.problem}")
    return chances


def chances_are_unfitted(resources: Resources, reference: str) -> bool:
    """Say whether `chances_for` would have to read the store."""
    version = resources.calibrations.cache.peek(reference)
    return version is None or version.fitted_once.chances is None


def estimate(chances: Chances, measured: Measurement, decisions: Decisions, version: Version) -> Floats:
    """Give each item's chance of being wrong, and add any warnings on that to the reply's."""
    measured.warnings += chances.warnings
    return chances.of(measured.items, decisions, version.refuted.segments)
