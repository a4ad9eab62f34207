"""Commands on a robot's recorded episodes."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.progress import Progress

from demur.cli import columns
from demur.cli.console import opened_engine, print_table, printable, progress, short_errors
from demur.errors import FileError

if TYPE_CHECKING:
    from demur.files.episodes.recordings import Recordings

episodes = typer.Typer(
    help="Report on a robot's recorded episodes, and calibrate its alarm.", no_args_is_help=True
)

_OUTCOME, _READ, _SCORING = "Which episodes failed", "What to read", "How to score"
_REQUEST_OPTIONS = (
    "stride",
    "action_keys",
    "columns",
    "angles",
    "angle_unit",
    "quaternions",
    "stall_tolerance",
    "context",
)


def _option(panel: str, metavar: str | None, help: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, **limits)


Source = Annotated[
    Path,
    typer.Argument(help="A LeRobot dataset's folder (v2 or v3), or JSON Lines with an episode on each line."),
]
Alpha = Annotated[float, typer.Option(help="The share of successful episodes that may be stopped.")]
PerTask = Annotated[bool, typer.Option(help="A threshold for each task, or one for the mix.")]
Stretch = Annotated[
    int | None,
    typer.Option(
        metavar="N", min=1, help="For work with no end: cut every N control steps, as a monitor does."
    ),
]
Success = Annotated[
    str | None,
    _option(
        _OUTCOME, "KEY", "True at some step of a success. By default success, next.success or next.reward."
    ),
]
MinReward = Annotated[
    float | None, _option(_OUTCOME, "NUMBER", "A success is an episode whose reward reaches this.")
]
Failed = Annotated[
    str | None, _option(_OUTCOME, "IDS", "The failed episodes, such as 3,7,10-12, or a file of them.")
]
AllSucceeded = Annotated[bool, _option(_OUTCOME, None, "None failed.", "--all-succeeded")]
Intervened = Annotated[
    Literal["skip", "failed", "keep"] | None,
    _option(
        _OUTCOME,
        None,
        "Where a person took over: leave the episode out, count it as failed there, or ignore the mark.",
    ),
]
Actions = Annotated[
    str | None, _option(_READ, "KEY", "By default, actions or action.", "--actions", "--action")
]
Chunks = Annotated[str | None, _option(_READ, "KEY", "The chunks that the policy predicted.")]
Tcp = Annotated[str | None, _option(_READ, "KEY", "The tool's position.")]
Ensemble = Annotated[str | None, _option(_READ, "KEY", "Several models' actions.")]
Features = Annotated[str | None, _option(_READ, "KEY", "An embedding or hidden state, for a learned score.")]
Signals = Annotated[
    list[str] | None, _option(_READ, "KEY", "A signal of your own; higher is worse. Repeat it.", "--signal")
]
Task = Annotated[
    str | None, _option(_READ, "KEY", "By default, task, or a dataset's own.", "--task", "--segment")
]
Id = Annotated[
    str | None, _option(_READ, "KEY", "Names a line. By default id, or its number from 0.", "--id")
]
SkipIncomplete = Annotated[
    bool, _option(_READ, None, "Leave out, and count, incomplete episodes.", "--skip-incomplete")
]
Stride = Annotated[int | None, _option(_SCORING, "N", "The rows of a chunk executed between queries.", min=1)]
Columns = Annotated[
    list[int] | None,
    _option(_SCORING, "N", "Repeat it for each action column that counts, from 0.", "--column"),
]
ActionKeys = Annotated[
    list[str] | None,
    _option(_SCORING, "KEY", "Repeat it for each key of an action dict, in column order.", "--action-key"),
]
Angles = Annotated[
    list[int] | None, _option(_SCORING, "N", "An action column that wraps at a full turn.", "--angle")
]
AngleUnit = Annotated[Literal["radians", "degrees"] | None, _option(_SCORING, None, "Of --angle.")]
Quaternions = Annotated[
    list[int] | None, _option(_SCORING, "N", "A quaternion's first column.", "--quaternion")
]
StallTolerance = Annotated[
    float | None, _option(_SCORING, "NUMBER", "An action this near to the one before repeats it.")
]


@episodes.command()
def report(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the report goes.")],
    alpha: Alpha = 0.05,
    score: Annotated[
        list[str] | None, typer.Option(help="Repeat it for each to compare. By default, all.")
    ] = None,
    per_task: PerTask = True,
    stretch: Stretch = None,
    success: Success = None,
    min_reward: MinReward = None,
    failed: Failed = None,
    all_succeeded: AllSucceeded = False,
    intervened: Intervened = None,
    subject: columns.Subject = None,
    independent: columns.Independent = False,
    split: columns.Split = None,
    only: columns.Only = None,
    actions: Actions = None,
    chunks: Chunks = None,
    tcp: Tcp = None,
    ensemble: Ensemble = None,
    features: Features = None,
    signals: Signals = None,
    task: Task = None,
    id_: Id = None,
    skip_incomplete: SkipIncomplete = False,
    encoding: columns.Encoding = "utf-8",
    stride: Stride = None,
    action_keys: ActionKeys = None,
    action_columns: Columns = None,
    angles: Angles = None,
    angle_unit: AngleUnit = None,
    quaternions: Quaternions = None,
    stall_tolerance: StallTolerance = None,
) -> None:
    """Set each score beside a bare time limit, on held-out episodes: tables, plots and a page."""
    parameters = dict(locals())
    from demur.files.episodes.folder import prepare_folder, write_report
    from demur.files.episodes.held_out import try_scores
    from demur.files.episodes.report import report_on_episodes, side_by_side

    with short_errors(), progress() as bar:
        recordings = _read(source, parameters, bar)
        prepare_folder(out, [str(source), *filter(None, [failed])])
        trial = try_scores(recordings, score or [], alpha, per_task, _stage(bar, "Calibrating"))
        made = report_on_episodes(recordings, trial, alpha, per_task, _stage(bar, "Drawing"))
        write_report(made, out)
    for line in made.notes:
        typer.echo(printable(line))
    print_table(side_by_side(made.tables["scores"]))
    for line in (made.verdict, f"Open {out / 'report.html'}"):
        typer.echo(printable(line))


@episodes.command()
def calibrate(
    source: Source,
    name: Annotated[str, typer.Option(help="Using a name again adds a version.")],
    alpha: Alpha = 0.05,
    score: Annotated[
        list[str] | None, typer.Option(help="By default, auto. Repeat it, and any of them alarms.")
    ] = None,
    per_task: PerTask = True,
    stretch: Stretch = None,
    novelty: Annotated[
        float | None, typer.Option(help="This part of alpha goes to stopping on unusual --features.")
    ] = None,
    context: Annotated[str | None, typer.Option(help="A monitor must then give the same.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the result, and store nothing.")] = False,
    activate: Annotated[bool, typer.Option(help="If not, the version is served only as name@n.")] = True,
    success: Success = None,
    min_reward: MinReward = None,
    failed: Failed = None,
    all_succeeded: AllSucceeded = False,
    intervened: Intervened = None,
    subject: columns.Subject = None,
    independent: columns.Independent = False,
    split: columns.Split = None,
    only: columns.Only = None,
    actions: Actions = None,
    chunks: Chunks = None,
    tcp: Tcp = None,
    ensemble: Ensemble = None,
    features: Features = None,
    signals: Signals = None,
    task: Task = None,
    id_: Id = None,
    skip_incomplete: SkipIncomplete = False,
    encoding: columns.Encoding = "utf-8",
    stride: Stride = None,
    action_keys: ActionKeys = None,
    action_columns: Columns = None,
    angles: Angles = None,
    angle_unit: AngleUnit = None,
    quaternions: Quaternions = None,
    stall_tolerance: StallTolerance = None,
) -> None:
    """Store an alarm that stops at most alpha of the successful episodes."""
    parameters = dict(locals())
    from demur.files.episodes.calibrating import calibrate_on
    from demur.files.episodes.draws import AUTO, Alarm

    alarm = Alarm(score or [AUTO], alpha, per_task, novelty)
    storing = {"name": name, "dry_run": dry_run, "activate": activate}
    with opened_engine() as engine, progress() as bar:
        recordings = _read(source, parameters, bar)
        show = _stage(bar, "Calibrating")
        lines = calibrate_on(engine, recordings, alarm, storing)
        show(1, 1)
    for line in lines:
        typer.echo(printable(line))


def _stage(bar: Progress, title: str) -> Callable[[int, int], None]:
    """Gives the function that is told how many of how many are done."""
    task = bar.add_task(title, total=None)
    return lambda done, total: bar.update(task, completed=done, total=total)


def _read(source: Path, parameters: dict[str, Any], bar: Progress) -> "Recordings":
    from demur.files.episodes.layout import STREAMS, EpisodeLayout
    from demur.files.episodes.reading import read_episodes
    from demur.files.independence import Sampling

    if not 0 < parameters["alpha"] < 1:
        raise FileError("--alpha must lie between 0 and 1, such as 0.05.")
    if (novelty := parameters.get("novelty")) is not None and not 0 < novelty < parameters["alpha"]:
        raise FileError("--novelty is taken out of --alpha, so it must lie between 0 and that.")
    if parameters["split"] is not None and not parameters["only"]:
        raise FileError("--split and --only go together: give --only VALUE for the split to use.")
    renamed = {"id_": "id", "action_columns": "columns"}
    given = {
        renamed.get(name, name): value for name, value in parameters.items() if value not in (None, [], ())
    }

    def chosen(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names if name in given}

    layout = EpisodeLayout(
        chosen(*STREAMS, "task", "id", "success"),
        tuple(given.get("signals", ())),
        chosen(*_REQUEST_OPTIONS),
        sampling=Sampling(**chosen("subject", "independent", "split"), only=tuple(given.get("only", ()))),
        **chosen("failed", "all_succeeded", "min_reward", "intervened"),
        **chosen("stretch", "encoding", "skip_incomplete"),
    )
    return read_episodes(source, layout, _stage(bar, "Reading"))
