"""Holds what the user says about a file: which columns or keys hold what, and which rows count.

The commands make a layout from their options, and hand it to the reader for that kind of file. A role is what
a column is for, such as label or segment, whatever the file calls it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from demur.cli.files.independence import SubjectAndSplit
from demur.engine.analysis.evaluation.times import DateOrder

# What a robot's episode may record at each step: executed actions, planned ones, the tool's position, several
# models' actions, and an embedding.
STREAMS = ("actions", "chunks", "tcp", "ensemble", "features")


@dataclass(frozen=True, kw_only=True)
class FileLayout:
    """Holds what may be said of any file."""

    sampling: SubjectAndSplit = field(default_factory=SubjectAndSplit)
    may_assume: bool = False  # a report may take an unnamed column for the split or the subject
    encoding: str = "utf-8"
    skip_incomplete: bool = False


@dataclass(frozen=True, kw_only=True)
class TableLayout(FileLayout):
    """Holds what may be said of any table."""

    optional: dict[str, str] = field(default_factory=dict)  # a role, such as segment, and its column
    tab: str | None = None  # the sheet of a workbook
    join: Path | None = None  # a second table, with the ratings

    @property
    def own_columns(self) -> dict[str, str]:
        """The optional columns that are in this table, and not in the joined one."""
        return {role: name for role, name in self.optional.items() if not (self.join and role == "rating")}


@dataclass(frozen=True)
class ClassifierLayout(TableLayout):
    """Names the columns of a classifier's table, or of a multi-label classifier's."""

    label: str
    probs: Sequence[str]
    positive: str | None = None  # the class of a single column of probabilities
    classes: Sequence[str] = ()  # the class of each column, where there are several
    dates: DateOrder | None = None
    prediction: str | None = None  # the column of predicted labels; the one --prob is then their confidence
    positive_is_sought: bool = False  # `positive` is what recall must find, and may be one of several classes
    is_sigmoid: bool = False  # requests will give a probability for each output, and not for each class
    are_logits: bool = False  # the columns in `probs` hold logits, and so will requests
    further_labels: Sequence[str] = ()  # where each of a multi-label's classes has its own column

    @property
    def label_columns(self) -> list[str]:
        """The columns that hold names of classes: the labels, and any predictions."""
        return [self.label] if self.prediction is None else [self.label, self.prediction]


@dataclass(frozen=True)
class RegressionLayout(TableLayout):
    """Names the columns of a regressor's table."""

    label: str
    outputs: dict[str, str]  # any of prediction, variance, std, lower and upper, and its column
    tolerance: float | None = None
    is_surely_regression: bool = False  # an option says so, however much the numbers look like classes


@dataclass(frozen=True)
class CocoLayout(FileLayout):
    """Says how to judge COCO results. Its columns are keys of the annotations' images."""

    annotations: Path
    match_iou: float | None = None
    optional: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ImageLayout(FileLayout):
    """Names the keys of each image's npz file. One that is not named goes by its usual names."""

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
    """Names the keys of a language model's log."""

    # A role, such as answer, label or segment, and its key. A prompt's own fields need none.
    keys: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # of the request, such as equivalence


@dataclass(frozen=True)
class EpisodeLayout(FileLayout):
    """Names the keys of recorded episodes, and says how to tell which of them failed."""

    # A role, and its key. The roles are the streams, `task`, `id`, `success` and `success_step`.
    keys: dict[str, str] = field(default_factory=dict)
    signals: tuple[str, ...] = ()  # the keys of the user's own measures, as --signal names them
    options: dict[str, Any] = field(default_factory=dict)  # of the request
    failed: str | None = None  # a list of ids, or a file of them
    all_succeeded: bool = False
    min_reward: float | None = None
    intervened: Literal["skip", "failed", "keep"] | None = None
    stretch: int | None = None  # cut each recording into pieces of this many steps
    free_runs: bool = False  # read only the episodes that were chosen beforehand to go on past any alarm
    until_success: bool = False  # end each success at its first successful step
