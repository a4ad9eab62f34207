"""Reads from the store what a calibration from the audit needs.

That is the labelled records, and two sets of unlabelled ones to compare them with: a random draw, and those
that the labellers passed over. If they differ, the labelled ones are no fair sample.
"""

import random
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from demur.deciding.audit.records import WHOLE_GATE, Record, as_microseconds, in_order, late_enough
from demur.deciding.audit.sample import N_COMPARED, AuditSample, WaitingRecords, sample_from
from demur.deciding.calibration.request import CalibrateRequest
from demur.scoring.runtime import Runtime

if TYPE_CHECKING:  # a helper process has a stand-in, and no database library
    from demur.store.audits import Audits


def audit_sample(audits: "Audits", request: CalibrateRequest, runtime: Runtime) -> AuditSample:
    """Read the items that were decided after `since` or, without it, after their segment's last violation."""
    name = request.name
    audit = audits.read(name)
    if request.since is None:
        start_times = audit.violation_times()
    else:
        start_times = {WHOLE_GATE: as_microseconds(request.since)}
    since = start_times.get(WHOLE_GATE, 0)

    labelled = late_enough(in_order(audits.page, name, is_labelled=True, after=since), start_times)
    drawn = audits.draw_waiting(name, N_COMPARED, since)
    passed_over = _passed_over(audits, name, labelled) if drawn and labelled else []
    unlabelled = WaitingRecords(late_enough(drawn, start_times), late_enough(passed_over, start_times))
    return sample_from(request, labelled, unlabelled, since or None, runtime)


def _passed_over(audits: "Audits", name: str, labelled: Sequence[Record]) -> list[Record]:
    """Sample the waiting records that lie between labelled ones, in the labellers' queue or in time."""
    by_id: dict[str, Record] = {}
    period = labelled[0].at, labelled[-1].at
    for order in ("lot", "at"):  # a record's random place in the queue, and its time
        gaps = list(pairwise(sorted(getattr(record, order) for record in labelled)))
        sampled_gaps = random.Random(period[0]).sample(gaps, min(len(gaps), N_COMPARED))
        by_id |= {record.id: record for record in audits.lying_between(name, order, sampled_gaps, period)}
    return list(by_id.values())
