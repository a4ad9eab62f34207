"""Defines `demur audit`, whose commands work on the store that DEMUR_DATABASE_URL names.

An audit keeps a random share of the live items that are scored under a calibration's name. People label them,
and those labels then calibrate the gate or test its promise.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from demur.cli.console import existing_engine, opened_engine, print_lines, print_table
from demur.cli.options import Encoding, option
from demur.errors import FileError, NoAuditError

if TYPE_CHECKING:
    from demur.engine.in_process import Engine

audit = typer.Typer(
    help="Have Demur pick live items at random, and take their labels. No calibration is needed to begin.",
    no_args_is_help=True,
)

_Name = Annotated[
    str | None, typer.Argument(metavar="NAME", help="The calibration's name.", show_default=False)
]
# Other commands take --name, so people type it here too.
_NameFlag = Annotated[str | None, typer.Option("--name", hidden=True)]
_COUNTS = ("share", "keep_days", "started_at", "last_label_at", "n_waiting", "n_labelled")


def _read_share(text: str) -> float:
    """Read --share, as a fraction or a percentage."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise typer.BadParameter("give a number such as 0.05, or 5%.") from None
    return number / 100 if text.endswith("%") else number


@audit.command()
def start(
    share: Annotated[
        float,
        option("The chance that each item is picked: 0.05, or 5%.", metavar="NUMBER", parser=_read_share),
    ],
    name: _Name = None,
    keep_days: Annotated[
        float | None, option("An item is erased when it is this old; 30 for a new audit.")
    ] = None,
    flagged_name: _NameFlag = None,
) -> None:
    """Keep a random share of the items that are scored under a name, or change that share."""
    from demur.cli.files.places import Places

    name = _one_name(name, flagged_name)
    with opened_engine() as engine, Places(name).in_errors():
        print_lines([describe(name, engine.start_audit(name, {"share": share, "keep_days": keep_days}))])


@audit.command()
def stop(name: _Name = None, flagged_name: _NameFlag = None) -> None:
    """Stop an audit, and erase its items and their labels."""
    name = _one_name(name, flagged_name)
    with existing_engine() as engine:
        engine.stop_audit(name)
    print_lines([f"Stopped the audit of {name}, and erased its items."])


@audit.command("list", hidden=True)
@audit.command()
def status(name: _Name = None, flagged_name: _NameFlag = None) -> None:
    """Show how many items are waiting and labelled, in one audit or in all."""
    name = name or flagged_name
    with existing_engine() as engine:
        audits = counts_by_name(engine, name)
        if name is not None and not audits:
            raise NoAuditError.of(name)
    if audits:
        print_table([{"name": audited} | counts for audited, counts in audits.items()])
    else:
        typer.echo("There are no audits.")


@audit.command()
def export(
    name: _Name = None,
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE", help="The file to write: .csv, .xlsx or .jsonl. By default, NAME.csv."
        ),
    ] = None,
    count: Annotated[
        int | None,
        option("How many to draw; by default all, up to 100,000.", "--count", "--limit", "-n", min=1),
    ] = None,
    since: Annotated[
        str | None, option("Only items decided after this; by default the last violation.", metavar="TIME")
    ] = None,
    force: Annotated[bool, option("Replace the file if it exists.", "--force")] = False,
    flagged_name: _NameFlag = None,
    flagged_file: Annotated[str | None, typer.Option("--out", "--output", "-o", hidden=True)] = None,
) -> None:
    """Write waiting items, drawn at random, to label elsewhere. Scores and decisions are left out."""
    from demur.cli.files.audit.export import export_waiting

    with existing_engine() as engine:
        name, file = _name_and_file(engine, [name, file], flagged_name, flagged_file)
        name = name or _only_audit(engine)
        path = Path(file or f"{name}.csv")
        if path.exists() and not force:
            raise FileError(f"{path} exists, and may hold labels. Give --force to replace it.")
        print_lines(export_waiting(engine, name, path, count, since))


@audit.command()
def label(
    name: _Name = None,
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="A table or JSON Lines, with id, and correct or label."),
    ] = None,
    encoding: Encoding = "utf-8",
    tab: Annotated[str | None, option("Which sheet of a workbook.", "--sheet")] = None,
    flagged_name: _NameFlag = None,
) -> None:
    """Store the labels of a file from export: all of them, or none.

    The name may be left out, since the file's ids show which audit it is for.
    """
    from demur.cli.files.audit.labelling import audit_holding, store_labels
    from demur.cli.files.audit.rows import read_rows

    with existing_engine() as engine:
        name, file = _name_and_file(engine, [name, file], flagged_name, None)
        if file is None:
            raise FileError("Name the file of labels, as in: demur audit label NAME labels.csv")
        table = read_rows(Path(file), encoding, tab)
        print_lines(store_labels(engine, name or audit_holding(engine, table), table))


def counts_by_name(engine: "Engine", name: str | None = None) -> dict[str, dict[str, Any]]:
    """Give the settings and counts of every audit, or of the one that `name` or `name@3` has."""
    names = _audited_names(engine)
    if name is not None:
        names = [each for each in names if each == name.partition("@")[0]]
    replies = {each: engine.audit(each) for each in names}
    return {each: {key: reply[key] for key in _COUNTS} for each, reply in replies.items()}


def describe(name: str, counts: dict[str, Any]) -> str:
    """Say in a sentence what an audit keeps, and how many items it has."""
    return (
        f"The audit of {name} picks {counts['share'] * 100:g}% of its items, and keeps them for "
        f"{counts['keep_days']:g} days. "
        f"It has {counts['n_waiting']} waiting and {counts['n_labelled']} labelled."
    )


def _audited_names(engine: "Engine") -> list[str]:
    return [each.name for each in engine.resources.audits.all()]


def _one_name(argument: str | None, flag: str | None) -> str:
    """Return the name, which may have come as the argument or as --name."""
    names = [each for each in dict.fromkeys((argument, flag)) if each is not None]
    if len(names) != 1:
        raise typer.BadParameter("give one calibration's name.", param_hint="NAME")
    return names[0]


def _only_audit(engine: "Engine") -> str:
    """Return the name of the store's one audit, for a command that was given no name."""
    names = _audited_names(engine)
    if len(names) != 1:
        raise FileError(f"Give the audit's name. This store has: {', '.join(names) or 'none'}.")
    return names[0]


def _name_and_file(
    engine: "Engine", arguments: list[str | None], name: str | None, file: str | None
) -> tuple[str | None, str | None]:
    """Tell the name from the file. They may come in either order, and either may have come as an option."""
    audited = _audited_names(engine)
    words = [each for each in arguments if each is not None]
    # The likelier name comes first: an audit's, or else a word with no suffix.
    words.sort(key=lambda word: (word not in audited, bool(Path(word).suffix)))
    if name is None and words:
        is_a_file = words[0] not in audited and (Path(words[0]).suffix or Path(words[0]).is_file())
        if len(words) == 2 or file is not None or not is_a_file:
            name = words.pop(0)
    if file is None and words:
        file = words.pop()
    if words:
        raise FileError(f"Give one name and one file; {words[0]} is one too many.")
    return name, file
