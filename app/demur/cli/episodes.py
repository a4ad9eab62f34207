"""Defines `demur episodes`, which reports on a robot's recorded episodes and calibrates its alarm.

Each dataclass here is a group of options (see `options.py`). The work is done in `files/episodes/`.
"""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from demur.cli.console import opened_engine, print_lines, print_report, short_errors, stages
from demur.cli.options import (
    Context,
    Name,
    Out,
    RowOptions,
    StoringOptions,
    given,
    option,
    picked,
    with_groups,
)
from demur.errors import FileError

if TYPE_CHECKING:
    from demur.cli.files.episodes.recordings import Recordings
    from demur.cli.files.report.pages import BeginStage

episodes = typer.Typer(
    help="Report on a robot's recorded episodes, and calibrate its alarm.", no_args_is_help=True
)

_Recorded = Annotated[
    Path,
    typer.Argument(help="A LeRobot dataset's folder (v2 or v3), or JSON Lines with an episode on each line."),
]

_of_outcome = partial(option, panel="Which episodes failed")
_key = partial(option, metavar="KEY", panel="What to read")
_of_scoring = partial(option, metavar="N", panel="How to score")


@dataclass(frozen=True, kw_only=True)
class AlarmOptions:
    """Holds the options that say what an alarm watches, and how often it may be wrong."""

    alpha: Annotated[float, option("The share of successful episodes that may be stopped.")] = 0.05
    score: Annotated[
        list[str] | None,
        option(
            "A score to watch; repeat it for more. A report compares them, by default all. "
            "An alarm stops on any, and by default chooses one."
        ),
    ] = None
    per_task: Annotated[bool, option("Set a threshold for each task, or one for all together.")] = True

    def check(self, novelty: float | None = None) -> None:
        """Refuse an --alpha or a --novelty that is no possible share."""
        if not 0 < self.alpha < 1:
            raise FileError("--alpha must lie between 0 and 1, such as 0.05.")
        if novelty is not None and not 0 < novelty < self.alpha:
            raise FileError("--novelty is taken out of --alpha, so it must lie between 0 and that.")


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """Holds the options that go into each request as they are."""

    stride: Annotated[int | None, _of_scoring("The rows of a chunk executed between queries.", min=1)] = None
    action_keys: Annotated[
        list[str] | None,
        _of_scoring(
            "Repeat it for each key of an action dict, in column order.", "--action-key", metavar="KEY"
        ),
    ] = None
    columns: Annotated[
        list[int] | None, _of_scoring("Repeat it for each action column that counts, from 0.", "--column")
    ] = None
    angles: Annotated[
        list[int] | None, _of_scoring("An action column that wraps at a full turn.", "--angle")
    ] = None
    angle_unit: Annotated[
        Literal["radians", "degrees"] | None,
        _of_scoring("The unit of each --angle; radians by default.", metavar=None),
    ] = None
    quaternions: Annotated[list[int] | None, _of_scoring("A quaternion's first column.", "--quaternion")] = (
        None
    )
    stall_tolerance: Annotated[
        float | None, _of_scoring("An action this near to the one before repeats it.", metavar="NUMBER")
    ] = None


@dataclass(frozen=True, kw_only=True)
class RecordingOptions:
    """Holds the options that say what a recording's keys hold, and which episodes failed."""

    stretch: Annotated[
        int | None,
        option(
            "For work with no end: cut every N steps of the fastest stream, as a monitor does.",
            metavar="N",
            min=1,
        ),
    ] = None
    success: Annotated[
        str | None,
        _of_outcome(
            "The key that is true at some step of a success. By default success, next.success or "
            "next.reward.",
            metavar="KEY",
        ),
    ] = None
    min_reward: Annotated[
        float | None, _of_outcome("A success is an episode whose reward reaches this.", metavar="NUMBER")
    ] = None
    failed: Annotated[
        str | None, _of_outcome("The failed episodes, such as 3,7,10-12, or a file of them.", metavar="IDS")
    ] = None
    all_succeeded: Annotated[bool, _of_outcome("No episode failed.", "--all-succeeded")] = False
    intervened: Annotated[
        Literal["skip", "failed", "keep"] | None,
        _of_outcome(
            "Where a person took over: leave the episode out, count it as failed there, or ignore the mark."
        ),
    ] = None
    free_runs: Annotated[
        bool, _of_outcome("Read only the runs chosen beforehand to go on past any alarm.", "--free-runs")
    ] = False
    until_success: Annotated[
        bool, _of_outcome("End each success at its first successful step.", "--until-success")
    ] = False
    success_step: Annotated[
        str | None, _of_outcome("End each success at the step, from 0, that this key holds.", metavar="KEY")
    ] = None
    rows: RowOptions
    actions: Annotated[
        str | None, _key("The executed actions. By default, actions or action.", "--actions", "--action")
    ] = None
    chunks: Annotated[str | None, _key("The chunks that the policy predicted.")] = None
    tcp: Annotated[str | None, _key("The tool's position.")] = None
    ensemble: Annotated[str | None, _key("Several models' actions.")] = None
    features: Annotated[str | None, _key("An embedding or hidden state, for a learned score.")] = None
    signals: Annotated[
        list[str] | None, _key("A signal of your own; higher is worse. Repeat it.", "--signal")
    ] = None
    task: Annotated[
        str | None, _key("Each episode's task. By default task, or a dataset's own.", "--task", "--segment")
    ] = None
    id: Annotated[str | None, _key("Names a line. By default id, or its number from 0.", "--id")] = None
    scoring: ScoringOptions

    def read(self, path: Path, begin: "BeginStage") -> "Recordings":
        """Read the recordings as these options say, as one stage of the command."""
        from demur.cli.files.episodes.reading import read_episodes
        from demur.cli.files.layout import STREAMS, EpisodeLayout

        options = given(self)
        layout = EpisodeLayout(
            keys=picked(options, *STREAMS, "task", "id", "success", "success_step"),
            signals=tuple(self.signals or ()),
            options=given(self.scoring),
            **picked(options, "failed", "all_succeeded", "min_reward", "intervened", "stretch"),
            **picked(options, "free_runs", "until_success"),
            **self.rows.layout_fields(),
        )
        return read_episodes(path, layout, begin("Reading"))


@episodes.command()
@with_groups
def report(
    source: _Recorded, out: Out, alarm_options: AlarmOptions, recording_options: RecordingOptions
) -> None:
    """Find which score would stop failures best, on held-out episodes and beside a bare time limit."""
    from demur.cli.files.report.pages import ReportOptions
    from demur.cli.files.report.write import write_report

    options = ReportOptions(
        source,
        given(recording_options),
        alarm_options.alpha,
        alarm_options.score or (),
        alarm_options.per_task,
    )
    with short_errors(), stages() as begin:
        alarm_options.check()
        recordings = recording_options.read(source, begin)
        made = write_report(recordings.source(), options, out, [source, recording_options.failed], begin)
    print_report(made, out, *made.advice_lines)


@episodes.command()
@with_groups
def calibrate(
    source: _Recorded,
    name: Name,
    alarm_options: AlarmOptions,
    storing: StoringOptions,
    recording_options: RecordingOptions,
    novelty: Annotated[
        float | None, option("This part of alpha goes to stopping on unusual --features.")
    ] = None,
    context: Context = None,
) -> None:
    """Store an alarm that stops at most alpha of the successful episodes."""
    from demur.cli.files.calibrating import calibrate_and_tell
    from demur.cli.files.episodes.draws import AUTO, AlarmSettings, source_for

    alarm = AlarmSettings(alarm_options.score or [AUTO], alarm_options.alpha, alarm_options.per_task, novelty)
    with opened_engine() as engine, stages() as begin:
        alarm_options.check(novelty)
        recordings = recording_options.read(source, begin)
        begin("Calibrating")
        calibration_source = source_for(alarm, engine, recordings, recordings.episodes)
        context = context or recordings.options.get("context")
        lines = calibrate_and_tell(engine, calibration_source, {"name": name, **asdict(storing)}, context)
    print_lines([*calibration_source.notes, *lines])
