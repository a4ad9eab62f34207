"""What the user says about a file: which of its columns or keys hold what, and which rows count."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from demur.cli.files.independence import Sampling
from demur.engine.analysis.evaluation.times import DateOrder

STREAMS = ("actions", "chunks", "tcp", "ensemble", "features")


@dataclass(frozen=True, kw_only=True)
class FileLayout:
    """What may be said of any file."""

    sampling: Sampling = field(default_factory=Sampling)
    may_assume: bool = False  # a split or a subject that no option names, as a report may
    encoding: str = "utf-8"
    skip_incomplete: bool = False


@dataclass(frozen=True, kw_only=True)
class TableLayout(FileLayout):
    optional: dict[str, str] = field(default_factory=dict)  # a role, such as segment, and its column
    tab: str | None = None
    join: Path | None = None  # a second table, with the ratings

    @property
    def own_columns(self) -> dict[str, str]:
        """The optional columns that are in this table, and not in the joined one."""
        return {role: name for role, name in self.optional.items() if not (self.join and role == "rating")}


@dataclass(frozen=True)
class Layout(TableLayout):
    """Of a classifier's table."""

    label: str
    probs: Sequence[str]
    positive: str | None = None
    classes: Sequence[str] = ()
    dates: DateOrder | None = None
    prediction: str | None = None  # the column of predicted labels; the one --prob is then their confidence
    positive_is_sought: bool = False  # by recall, so that it may also be one class of several
    is_sigmoid: bool = False  # requests will give a probability for each output, and not for each class
    are_logits: bool = False  # the columns in `probs` hold logits, and so will requests
    further_labels: Sequence[str] = ()  # where each of a multi-label's classes has its own column

    @property
    def label_columns(self) -> list[str]:
        return [self.label] if self.prediction is None else [self.label, self.prediction]


@dataclass(frozen=True)
class RegressionLayout(TableLayout):
    label: str
    outputs: dict[str, str]  # any of prediction, variance, std, lower and upper, and its column
    tolerance: float | None = None
    is_surely_regression: bool = False  # an option says so, however much the numbers look like classes


@dataclass(frozen=True)
class CocoLayout(FileLayout):
    """Its columns are keys of the annotations' images."""

    annotations: Path
    match_iou: float | None = None
    optional: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ImageLayout(FileLayout):
    """Of a folder with an npz file for each image. A key that is not named goes by its usual names."""

    outputs_key: str | None = None
    are_probs: bool = False  # what a named `outputs_key` holds
    mask_key: str | None = None
    segment: str | None = None
    classes: Sequence[str] = ()
    activation: str | None = None
    ignore_label: int | None = None
    tolerance: float | None = None

    @property
    def columns(self) -> dict[str, str]:
        """The keys that are named to hold one value in each file, by their role."""
        segment = {} if self.segment is None else {"segment": self.segment}
        return segment | self.sampling.columns


@dataclass(frozen=True)
class LogLayout(FileLayout):
    # A role, such as answer, label or segment, and its key. A prompt's own fields need none.
    keys: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # of the request, such as equivalence


@dataclass(frozen=True)
class EpisodeLayout(FileLayout):
    keys: dict[str, str] = field(
        default_factory=dict
    )  # of a stream, `task`, `id`, `success` or `success_step`
    signals: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)  # of the request
    failed: str | None = None  # a list of ids, or a file of them
    all_succeeded: bool = False
    min_reward: float | None = None
    intervened: Literal["skip", "failed", "keep"] | None = None
    stretch: int | None = None
    free_runs: bool = False  # read only the episodes that were chosen beforehand to go on past any alarm
    until_success: bool = False
