"""Holds what the commands share: opening the store, short errors, progress bars and printed tables.

Text from users' files is printed through `printable`. Results go to standard output, and errors and progress
to standard error.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from demur.errors import FAULTS, DemurError, as_refusal

if TYPE_CHECKING:
    from demur.cli.files.report.pages import BeginStage, Report
    from demur.engine.in_process import Engine


_PIPED_WIDTH = 1000  # columns, so that a table's rows are not wrapped for a file or another program


def printable(text: object) -> str:
    """Return text with its control characters escaped, since they could drive the terminal."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(text)
    )


def complain(message: object) -> None:
    """Print an error on standard error."""
    typer.echo(f"demur: {printable(message)}", err=True)


@contextmanager
def short_errors() -> Iterator[None]:
    """End the command with one line and status 1, and no traceback, on any refusal or failed file."""
    try:
        yield
    except (DemurError, *FAULTS) as error:
        complain(as_refusal(error))
        raise typer.Exit(1) from None
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else error)
        raise typer.Exit(1) from None


@contextmanager
def opened_engine() -> Iterator["Engine"]:
    """Open an engine on the store that DEMUR_DATABASE_URL names, which is made if need be."""
    from demur.server.settings import load_settings

    with short_errors(), load_settings().engine() as engine:
        yield engine


@contextmanager
def existing_engine() -> Iterator["Engine"]:
    """Open the store only if it exists, so that a mistyped URL is not taken for an empty store."""
    from demur.server.settings import load_settings
    from demur.store.opening import require_store

    with short_errors():
        require_store(load_settings().database_url)
    with opened_engine() as engine:
        yield engine


def progress() -> Progress:
    """Make the progress bars that every command shows alike."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    return Progress(*columns, console=Console(stderr=True))


@contextmanager
def stages() -> Iterator["BeginStage"]:
    """Yield `begin(title)`, which ends a long job's last stage and shows a bar for the next.

    It returns the function that is told how many of that stage's parts are done, and how many there are.
    """
    with progress() as bars:

        def end_stages() -> None:
            for task in bars.tasks:
                bars.update(task.id, total=task.total or 1, completed=task.total or 1)

        def begin(title: str) -> Callable[[int, int], None]:
            end_stages()
            task = bars.add_task(title, total=None)
            return lambda done, total: bars.update(task, completed=done, total=total)

        yield begin
        end_stages()


@contextmanager
def bar_on_a_terminal(title: str) -> Iterator[Callable[[int, int], None]]:
    """Give the function that is told how many of how many are done. Its first call shows the bar."""
    bars = progress()
    task = bars.add_task(title)

    def show(done: int, total: int) -> None:
        bars.update(task, completed=done, total=total)
        if bars.console.is_terminal:
            bars.start()

    try:
        yield show
    finally:
        if bars.live.is_started:
            bars.stop()


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))


def print_report(report: "Report", out: Path, *advice: str) -> None:
    """Print the gist of a report, and where to read the rest."""
    print_lines(report.notes)
    if report.summary:
        print_table(report.summary)
    print_lines([report.verdict, *advice, f"Open {out / 'report.html'}"])


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print rows under the first one's keys, with an empty cell for None."""
    table = Table(box=None)
    for name in rows[0]:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text("" if value is None else printable(value)) for value in row.values()))
    console = Console()
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    console.print(table)
