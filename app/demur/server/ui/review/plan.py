"""The way to a name's next gate: how many labels it should have, how many count, and what makes it."""

import json
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from demur.deciding.audit.records import Record, in_order
from demur.deciding.audit.sample import forms_like_the_first
from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.guarantees.table import GUARANTEES
from demur.engine.operations.base import Resources
from demur.scoring.kept import Layout
from demur.scoring.kinds.table import KINDS
from demur.scoring.runtime import Runtime
from demur.store.audit_rows import Audit
from demur.store.audits import Audits
from demur.store.pacing import with_rests
from demur_core.calibration import label_counts
from demur_core.calibration.conformal import as_written
from demur_core.errors import NotEnoughEvidenceError

LEAST_LEVEL, MOST_LEVEL = 0.001, 0.5
_USUAL_LEVEL = 0.1
_MOST_READ, _MOST_BYTES_READ = 3000, 2**25  # of labelled records, from which the rest are estimated


class Levels(NamedTuple):
    """The alpha and delta that a gate is planned for."""

    alpha: float
    delta: float
    unread: list[str]  # those that were asked for as something other than a level

    @classmethod
    def of(cls, asked: Mapping[str, str], definition: Definition | None) -> "Levels":
        """Read those that were asked for. By default they are the present version's."""
        levels, unread = {}, []
        for name in ("alpha", "delta"):
            levels[name] = getattr(definition and definition.guarantee, name, None) or _USUAL_LEVEL
            if text := asked.get(name, "").strip():
                if (level := _level(text)) is None:
                    unread.append(name)
                else:
                    levels[name] = level
        return cls(levels["alpha"], levels["delta"], unread)


def _level(text: str) -> float | None:
    try:
        level = float(text.removesuffix("%").replace(",", "."))  # below 1, a comma can mean only one thing
    except ValueError:
        return None
    if text.endswith("%"):
        level = round(level / 100, 12)
    return level if LEAST_LEVEL <= level <= MOST_LEVEL else None


class Plan(NamedTuple):
    body: dict[str, Any]  # for /calibrate
    guarantee: str
    least: int  # labels, with fewer of which no gate can be made
    target: int
    by_segment: list[tuple[str | None, int]]  # the labels that count, the most first
    has_subjects: bool
    lacks_tolerance: bool

    @property
    def n_counted(self) -> int:
        return self.by_segment[0][1] if self.by_segment else 0

    @property
    def is_adaptive(self) -> bool:
        return "adaptive" in self.body

    @property
    def command(self) -> str:
        words = ["demur", "calibrate"]
        for option, value in self.body.items():
            flag = option.replace("_", "-")
            if isinstance(value, bool) and option != "positive":
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                for each in value if isinstance(value, list) else [value]:
                    words += [f"--{flag}", str(each)]
        return shlex.join(words)

    @property
    def quoted_body(self) -> str:
        return shlex.quote(json.dumps(self.body))


def plan(
    resources: Resources,
    audit: Audit,
    definition: Definition | None,
    levels: Levels,
    waiting: Sequence[Record],
) -> Plan:
    """Plan a gate like the present one or, if there is none, the usual one for such items and labels."""
    audits, since = resources.audits, audit.violated_at or 0
    labelled = _first_labelled(audits, audit.name, since)
    n_labelled = audits.count_labelled(audit.name, since) if since else audit.n_labelled
    examples = [*labelled[-1:], *waiting[:1]]
    layout = Layout.read(examples[0].form) if examples else None
    kind = KINDS.get(layout.kind) if layout else None
    if definition is not None and layout is not None and definition.kind != layout.kind:
        definition = None

    options = {} if definition is None else _options_of(definition)
    usual = "error" if kind is None else kind.default_guarantee
    fields = {label.field for record in labelled if (label := record.given_label())}
    is_per_pixel = definition is not None and definition.guarantee.is_per_pixel
    if is_per_pixel or (
        "correct" in fields and GUARANTEES[options.get("guarantee", usual)].needs == "values"
    ):
        options = {"guarantee": "error"}
    guarantee = options.get("guarantee", usual)
    if is_adaptive := definition is not None and definition.is_adaptive:
        options["adaptive"] = True
    if "label" not in fields:
        options.pop("tolerance", None)
    is_judged_by_distance = kind is not None and kind.takes_tolerance and "label" in fields
    needs_tolerance = is_judged_by_distance and GUARANTEES[guarantee].needs != "values"

    body: dict[str, Any] = {"from_audit": True, "name": audit.name, "alpha": levels.alpha}
    if guarantee == "error" and not is_adaptive:
        body["delta"] = levels.delta
    if is_adaptive:
        least = target = math.ceil(1 / as_written(levels.alpha))
    elif guarantee in ("error", "empirical"):
        least, target = label_counts.to_certify(levels.alpha, levels.delta)
    else:
        least, target = label_counts.for_a_conformal_gate(levels.alpha, levels.delta)
    usable = _like_the_newest(labelled, options, resources.runtime)
    counting = [record for record in with_rests(usable) if _counts(record, guarantee, options)]
    by_segment, has_subjects = _draws(counting, n_labelled / max(len(labelled), 1), options)
    lacks_tolerance = needs_tolerance and "tolerance" not in options
    return Plan(body | options, guarantee, least, target, by_segment, has_subjects, lacks_tolerance)


def _first_labelled(audits: Audits, name: str, since: int) -> list[Record]:
    records, n_bytes = [], 0
    for record in in_order(audits.page, name, is_labelled=True, after=since):
        records.append(record)
        n_bytes += len(record.body)
        if len(records) == _MOST_READ or n_bytes > _MOST_BYTES_READ:
            break
    return records


def _like_the_newest(labelled: list[Record], options: Mapping[str, Any], runtime: Runtime) -> list[Record]:
    """Leave out the records that calibrating would, such as those of an earlier model."""
    if not labelled:
        return []
    newest_of_each_form = {record.form: record for record in labelled}.values()
    newest_first = sorted(newest_of_each_form, key=lambda record: -record.at)
    asked = CalibrateRequest.model_construct(**options)
    try:
        forms = forms_like_the_first([record.content().bundle for record in newest_first], asked, runtime)
    except NotEnoughEvidenceError:  # another release scored them
        return []
    return [record for record in labelled if record.form in forms]


def _options_of(definition: Definition) -> dict[str, Any]:
    """Give the options, other than its levels, with which a version was made."""
    guarantee = definition.guarantee
    options: dict[str, Any] = {"guarantee": guarantee.name}
    options |= guarantee.model_dump(exclude_defaults=True, exclude={"name", "alpha", "delta"})
    options["score"] = definition.scores
    if definition.tolerance is not None:
        options["tolerance"] = definition.tolerance
    if definition.segments and not definition.gate.description.segments:
        options["per_segment"] = False
    return options


def _counts(record: Record, guarantee: str, options: Mapping[str, Any]) -> bool:
    """Say whether a labelled record is one that the guarantee's threshold rests on."""
    label = record.given_label()
    assert label is not None
    if guarantee != "recall" and not record.content().bundle.predictions:  # as in an empty image
        return False
    if guarantee == "false_alarm":
        return label.value is not False or label.field == "label"
    if guarantee != "recall":
        return True
    if isinstance(label.value, list):
        return any(each is not False for each in label.value)
    positive = options.get("positive")
    return label.value in (positive if isinstance(positive, list) else [positive])


def _draws(
    records: Sequence[Record], weight: float, options: Mapping[str, Any]
) -> tuple[list[tuple[str | None, int]], bool]:
    """Count each segment's draws, and say whether any is a subject. A record stands for `weight` items."""
    lone, subjects = Counter[str | None](), defaultdict(set)
    for record in with_rests(records):
        bundle = record.content().bundle
        segment = bundle.segment if options.get("per_segment", True) else None
        if bundle.subject is None:
            lone[segment] += 1
        else:
            subjects[segment].add(bundle.subject)
    counts = Counter({segment: round(count * weight) for segment, count in lone.items()})
    counts.update({segment: len(names) for segment, names in subjects.items()})
    return counts.most_common(), bool(subjects)
