"""How the audits stand, for the pages that the score key opens: counts and times, and never a note."""

from typing import NamedTuple

from demur.deciding.audit.records import MICROSECONDS
from demur.errors import StoreUnavailableError
from demur.store.audits import Audits


class Labelling(NamedTuple):
    share: float
    keep_days: float
    n_waiting: int
    n_labelled: int
    last_label_at: float | None  # in seconds since 1970


def labelling_by_name(audits: Audits) -> dict[str, Labelling]:
    """Read each audit from the store or, while that is down, as it last stood."""
    try:
        stored = audits.all()
    except StoreUnavailableError:
        stored = list(audits.as_last_swept)
    return {
        audit.name: Labelling(
            audit.share,
            audit.keep_days,
            audit.n_waiting,
            audit.n_labelled,
            audit.last_label_at and audit.last_label_at / MICROSECONDS,
        )
        for audit in stored
    }
