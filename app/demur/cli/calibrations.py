"""Commands on the store that DEMUR_DATABASE_URL names. A running server follows them within a second."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from demur.cli.console import existing_engine, opened_engine, print_lines, print_table, printable
from demur.cli.file_commands import back_test
from demur.cli.options import Encoding
from demur.errors import FileError

calibrations = typer.Typer(
    help="List, try, activate, watch, delete, export and import stored calibrations.", no_args_is_help=True
)


@calibrations.command("list")
def list_(
    name: Annotated[str | None, typer.Argument(help="List every version of this name.")] = None,
) -> None:
    """List each name's active version or, where none is, its newest. With a name, list all its versions.

    Watched means that feedback has counted.
    """
    with existing_engine() as engine:
        found = (engine.calibrations() if name is None else engine.calibration_versions(name))["calibrations"]
        watched = [engine.status(f"{each['name']}@{each['version']}")["watched"] for each in found]
    if not found:
        typer.echo("There are no calibrations.")
        return
    shown = ("name", "version", "kind", "guarantee", "alpha", "n", "state")
    print_table(
        [
            {field: each[field] for field in shown}
            | {"alpha": each["alpha"] and f"{each['alpha']:.3g}"}
            | {"answer_rate": each["answer_rate"] and f"{each['answer_rate']:.1%}"}
            | {"watched": "yes" if is_watched else "no", "active": "yes" if each["is_active"] else "no"}
            for each, is_watched in zip(found, watched, strict=True)
        ]
    )


@calibrations.command()
def show(name: Annotated[str, typer.Argument(help="name, or name@3")]) -> None:
    """One version, as JSON."""
    with existing_engine() as engine:
        typer.echo(json.dumps(engine.calibration(name), indent=2))


@calibrations.command()
def activate(name: str, version: int) -> None:
    """Make the bare name mean that version: promote one, or roll back."""
    with existing_engine() as engine:
        made = engine.activate(name, {"version": version})
    typer.echo(
        printable(f"{name} now means {name}@{version}, which is {made['state']}. {made['statement'] or ''}")
    )
    if made["state"] != "holding":
        typer.echo(printable(made["warnings"][-1]))


@calibrations.command()
def status(name: Annotated[str, typer.Argument(help="name, or name@3")]) -> None:
    """Its state, and how much feedback has checked its promise, as JSON."""
    with existing_engine() as engine:
        typer.echo(json.dumps(engine.status(name), indent=2))


@calibrations.command()
def feedback(
    version: Annotated[str, typer.Argument(help="name@3: the version that made the decisions.")],
    file: Annotated[
        Path,
        typer.Argument(
            help="JSON Lines: decision, and correct or label; prediction, segment and subject if needed."
        ),
    ],
    encoding: Encoding = "utf-8",
    random: Annotated[
        bool, typer.Option("--random", help="Vouch that they are a random sample, though all abstained.")
    ] = False,
) -> None:
    """Report a random sample of decisions with their outcomes. The same records count once."""
    from demur.cli.files.calibrating import percent
    from demur.cli.files.logs.decisions import read_decisions

    with existing_engine() as engine:
        log = read_decisions(file, encoding)
        with log.naming_lines():
            reply = engine.feedback(version, log.body | {"random": random})
    draws = "subjects" if "subjects" in log.body else "items"
    rate = percent(reply["observed_error"])
    seen = f"{reply['n']} {draws} have counted so far" + (
        f", with an observed error of {rate}." if rate else "."
    )
    warnings = reply["warnings"] if reply["counted"] else ["These records were counted before."]
    print_lines([*warnings, f"{version} is {reply['state']}. {seen}"])


calibrations.command()(back_test)


@calibrations.command()
def delete(name: str) -> None:
    """Delete every version of a name."""
    with existing_engine() as engine:
        engine.delete_calibration(name)
    typer.echo(f"Deleted {name}.")


@calibrations.command()
def export(
    file: Annotated[Path, typer.Argument(help="The JSON file to write.")],
    names: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write every version, with its scores and feedback, to a file."""
    with existing_engine() as engine:
        if file.exists() and not force:
            raise FileError(f"{file} exists. Give --force to replace it.")
        typer.echo(f"Exported {engine.save(file, names or ())} versions.")


@calibrations.command("import")
def import_(file: Annotated[Path, typer.Argument(help="A file from export.")]) -> None:
    """Add a file's versions under their own numbers: all of them, or none."""
    with opened_engine() as engine:
        typer.echo(f"Imported {engine.load(file)} versions that were not there yet.")
        print_lines(map(_which_is_active, engine.calibrations()["calibrations"]))


def _which_is_active(current: dict[str, Any]) -> str:
    name = current["name"]
    if not current["is_active"]:
        return f"No version of {name} is active."
    return f"{name} means {name}@{current['version']}, which is {current['state']}."
