"""Plans a name's next gate, for the review page: how many labels it needs, how many count, and what makes it.

Only labels that calibrating would use are counted, and they are counted as it does: by *draw*, which is a
subject (such as a patient) where the items have subjects, and else an item.

A *record* is an item as the audit stores it. Its *form* says what its input was like, and its *bundle* holds
the predictions of its row, image or response.
"""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from demur.deciding.audit.records import WHOLE_GATE, Record, late_enough
from demur.deciding.audit.sample import forms_like_the_first
from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.guarantees.table import GUARANTEES
from demur.engine.operations.base import Resources
from demur.scoring.kept import Layout
from demur.scoring.kinds.table import KINDS
from demur.scoring.runtime import Runtime
from demur.store.audit_rows import Audit, ReadLimit
from demur.store.pacing import with_rests
from demur_core.calibration import label_counts
from demur_core.calibration.conformal import as_written
from demur_core.errors import NotEnoughEvidenceError

LEAST_LEVEL = 0.001
MOST_LEVEL = 0.5
_USUAL_LEVEL = 0.1
# So many of the newest labelled records are read, and as many again stand for all the older ones.
_MOST_READ = ReadLimit(n_records=1500, n_bytes=2**24)


class Levels(NamedTuple):
    """Holds the alpha and delta that a gate is planned for."""

    alpha: float
    delta: float
    unread: list[str]  # the names of those for which something other than a level was typed

    @classmethod
    def of(cls, settings: Mapping[str, str], definition: Definition | None) -> "Levels":
        """Read the levels in the page's settings. By default they are the present version's."""
        guarantee = None if definition is None else definition.guarantee
        levels = {}
        unread = []
        for name in ("alpha", "delta"):
            text = settings.get(name, "").strip()
            typed = _read_level(text)
            if text and typed is None:
                unread.append(name)
            levels[name] = typed or getattr(guarantee, name, None) or _USUAL_LEVEL
        return cls(levels["alpha"], levels["delta"], unread)


def _read_level(text: str) -> float | None:
    """Read a level such as 0.05 or 5%, or return None if it is no number or is out of range."""
    try:
        level = float(text.removesuffix("%").replace(",", "."))  # below 1, a comma can mean only one thing
    except ValueError:
        return None
    if text.endswith("%"):
        level = round(level / 100, 12)
    return level if LEAST_LEVEL <= level <= MOST_LEVEL else None


class Plan(NamedTuple):
    """Says what the next gate would be, and how far the labels are toward it."""

    body: dict[str, Any]  # for /calibrate
    guarantee: str
    least: int  # labels, with fewer of which no gate can be made
    target: int
    by_segment: list[tuple[str | None, int]]  # the labels that count, the most first
    is_estimated: bool  # some of those labels are known only from a sample
    has_subjects: bool
    lacks_tolerance: bool  # the labels are true values, and nothing says how near to one counts as right

    @property
    def n_counted(self) -> int:
        """The labels that count, in the segment that has most."""
        return self.by_segment[0][1] if self.by_segment else 0

    @property
    def is_adaptive(self) -> bool:
        """Whether the next gate would follow its audit's labels."""
        return "adaptive" in self.body

    @property
    def command(self) -> str:
        """The `demur calibrate` command that does what `body` does."""
        words = ["demur", "calibrate"]
        for option, value in self.body.items():
            words += _as_arguments(option, value)
        return shlex.join(words)


def _as_arguments(option: str, value: object) -> list[str]:
    """Write one field of a body as arguments of the command."""
    flag = option.replace("_", "-")
    if isinstance(value, list):
        return [word for entry in value for word in (f"--{flag}", str(entry))]
    if not isinstance(value, bool) or option == "positive":  # a class may be named True
        return [f"--{flag}", str(value)]
    return [f"--{flag}" if value else f"--no-{flag}"]


def plan(
    resources: Resources,
    audit: Audit,
    definition: Definition | None,
    levels: Levels,
    waiting: Sequence[Record],
) -> Plan:
    """Plan a gate like the present one or, if there is none, the usual one for such items and labels."""
    start_times = audit.violation_times()
    since = start_times.get(WHOLE_GATE, 0)
    survey = resources.audits.survey_labelled(audit, since, _MOST_READ)
    labelled = late_enough(with_rests(survey.older + survey.newest), start_times)

    kind_name = _kind_of_items(labelled, waiting)
    kind = KINDS.get(kind_name or "")
    if definition is not None and kind_name not in (None, definition.kind):
        definition = None  # the name now serves another sort of model
    usual_guarantee = "error" if kind is None else kind.default_guarantee
    label_fields = {label.field for record in labelled if (label := record.given_label())}
    options = _options_for(definition, usual_guarantee, label_fields)
    guarantee = options.get("guarantee", usual_guarantee)
    is_adaptive = "adaptive" in options

    body: dict[str, Any] = {"from_audit": True, "name": audit.name, "alpha": levels.alpha}
    if guarantee == "error" and not is_adaptive:
        body["delta"] = levels.delta
    least, target = _labels_needed(guarantee, is_adaptive, levels)

    usable = _like_the_newest(labelled, options, resources.runtime)
    counting = [record for record in with_rests(usable) if _counts(record, guarantee, options)]
    weights = survey.weights()
    by_segment, has_subjects = _count_draws(counting, weights, options)
    is_estimated = any(weights[record.id] > 1 for record in counting)

    is_judged_by_distance = kind is not None and kind.takes_tolerance and "label" in label_fields
    needs_tolerance = is_judged_by_distance and GUARANTEES[guarantee].needs != "values"
    lacks_tolerance = needs_tolerance and "tolerance" not in options
    body |= options
    return Plan(body, guarantee, least, target, by_segment, is_estimated, has_subjects, lacks_tolerance)


def _kind_of_items(labelled: Sequence[Record], waiting: Sequence[Record]) -> str | None:
    """Name the kind of the last labelled item or else of a waiting one, or return None if there is none."""
    if labelled:
        return Layout.read(labelled[-1].form).kind
    if waiting:
        return Layout.read(waiting[0].form).kind
    return None


def _options_for(
    definition: Definition | None, usual_guarantee: str, label_fields: Set[str]
) -> dict[str, Any]:
    """Choose the next gate's options: the present version's, as far as the labels allow.

    `label_fields` holds `label` if some labels are the truth, and `correct` if some are only right or wrong.
    """
    options = {} if definition is None else _options_of(definition)
    needs_the_truth = GUARANTEES[options.get("guarantee", usual_guarantee)].needs == "values"
    is_per_pixel = definition is not None and definition.guarantee.is_per_pixel  # an audit keeps no pixels
    if is_per_pixel or (needs_the_truth and "correct" in label_fields):
        options = {"guarantee": "error"}
    if definition is not None and definition.is_adaptive:
        options["adaptive"] = True
    if "label" not in label_fields:
        options.pop("tolerance", None)
    return options


def _labels_needed(guarantee: str, is_adaptive: bool, levels: Levels) -> tuple[int, int]:
    """Return the fewest labels that can make such a gate, and the number to aim for."""
    if is_adaptive:
        to_begin = math.ceil(1 / as_written(levels.alpha))
        return to_begin, to_begin
    if guarantee in ("error", "empirical"):
        return label_counts.to_certify(levels.alpha, levels.delta)
    return label_counts.for_a_conformal_gate(levels.alpha, levels.delta)


def _like_the_newest(labelled: list[Record], options: Mapping[str, Any], runtime: Runtime) -> list[Record]:
    """Leave out the records that calibrating would, such as those of an earlier model."""
    if not labelled:
        return []
    newest_of_each_form = {record.form: record for record in labelled}.values()
    newest_first = sorted(newest_of_each_form, key=lambda record: -record.at)
    bundles = [record.content().bundle for record in newest_first]
    try:
        forms = forms_like_the_first(bundles, CalibrateRequest.model_construct(**options), runtime)
    except NotEnoughEvidenceError:  # another release scored them
        return []
    return [record for record in labelled if record.form in forms]


def _options_of(definition: Definition) -> dict[str, Any]:
    """Return the options, other than its levels, with which a version was made."""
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
        return any(entry is not False for entry in label.value)
    positive = options.get("positive")
    if isinstance(positive, list):
        return label.value in positive
    return bool(label.value == positive)


def _count_draws(
    records: Sequence[Record], weights: Mapping[str, float], options: Mapping[str, Any]
) -> tuple[list[tuple[str | None, int]], bool]:
    """Return each segment's number of draws, the most first, and whether any draw is a subject.

    `weights` says how many items each record stands for. A subject counts once, whatever its weight.
    """
    n_without_subject: dict[str | None, float] = defaultdict(float)
    subjects = defaultdict(set)
    for record in with_rests(records):
        bundle = record.content().bundle
        segment = bundle.segment if options.get("per_segment", True) else None
        if bundle.subject is None:
            n_without_subject[segment] += weights[record.id]
        else:
            subjects[segment].add(bundle.subject)
    counts = Counter({segment: round(n) for segment, n in n_without_subject.items()})
    counts.update({segment: len(names) for segment, names in subjects.items()})
    return counts.most_common(), bool(subjects)
