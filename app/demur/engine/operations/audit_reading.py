"""Reading from the store what a calibration from the audit needs: its items, and those to set beside them."""

import random
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from demur.deciding.audit.records import Record, as_microseconds, in_order
from demur.deciding.audit.sample import N_COMPARED, AuditSample, Unlabelled, sample_from
from demur.deciding.calibration.request import CalibrateRequest
from demur.scoring.runtime import Runtime

if TYPE_CHECKING:  # a helper process has a stand-in, and no database library
    from demur.store.audits import Audits


def audit_sample(audits: "Audits", asked: CalibrateRequest, runtime: Runtime) -> AuditSample:
    """Read the items that were decided after `since` or, without it, after their segment's last violation."""
    name, audit = asked.name, audits.read(asked.name)
    times = audit.violation_times() if asked.since is None else {"": as_microseconds(asked.since)}
    since = times.get("", 0)

    def counting(records: Sequence[Record]) -> list[Record]:
        if times.keys() <= {""}:
            return list(records)
        return [each for each in records if each.at > times.get(each.content().bundle.segment or "", 0)]

    labelled = counting(list(in_order(audits.page, name, is_labelled=True, after=since)))
    drawn = audits.draw_waiting(name, N_COMPARED, since)
    passed_over = _passed_over(audits, name, labelled) if drawn and labelled else []
    return sample_from(
        asked, labelled, Unlabelled(counting(drawn), counting(passed_over)), since or None, runtime
    )


def _passed_over(audits: "Audits", name: str, labelled: Sequence[Record]) -> list[Record]:
    """Find the waiting records among labelled ones, in the order in which they are drawn or were served."""
    found: dict[str, Record] = {}
    period = labelled[0].at, labelled[-1].at
    for order in ("lot", "at"):
        gaps = list(pairwise(sorted(getattr(record, order) for record in labelled)))
        some = random.Random(period[0]).sample(gaps, min(len(gaps), N_COMPARED))
        found |= {record.id: record for record in audits.lying_between(name, order, some, period)}
    return list(found.values())
