"""Defines `demur calibrations`, whose commands work on the store that DEMUR_DATABASE_URL names.

A calibration is a name with numbered versions, written as name@3. The bare name means the active version. A
running server follows any change within a second.
"""

import json
from contextlib import AbstractContextManager, nullcontext, suppress
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from demur.cli.audit import counts_by_name, describe
from demur.cli.console import existing_engine, opened_engine, print_lines, print_table, printable
from demur.cli.file_commands import back_test
from demur.cli.files import adaptive
from demur.cli.files.percentages import to_a_tenth
from demur.cli.options import Encoding
from demur.errors import FileError, UnknownCalibrationError

_COLUMNS = (
    "name",
    "version",
    "kind",
    "guarantee",
    "alpha",
    "n",
    "state",
    "answer_rate",
    "watched",
    "active",
    "adaptive",
)

_Name = Annotated[str, typer.Argument(help="The calibration's name.")]
_NameOrVersion = Annotated[str, typer.Argument(help="A name for its active version, or name@3.")]

calibrations = typer.Typer(
    help="List, try, activate, watch, delete, export and import stored calibrations.", no_args_is_help=True
)


@calibrations.command("list")
def list_(
    name: Annotated[str | None, typer.Argument(help="List every version of this name.")] = None,
) -> None:
    """List each name's active version or, where none is, its newest. With a name, list all its versions.

    The answer_rate is on the calibration's own data. Watched means that feedback has counted.

    Adaptive shows such a gate's threshold today. Waiting and labelled count the audit's items.
    """
    with existing_engine() as engine:
        audits = counts_by_name(engine, name)
        versions = []
        with _unless_only_audited(name, audits):
            reply = engine.calibrations() if name is None else engine.calibration_versions(name)
            versions = reply["calibrations"]
        rows = []
        for version in versions:
            standing = engine.status(f"{version['name']}@{version['version']}")
            rows.append(_row(version, standing, is_audited=version["name"] in audits))
    for uncalibrated in audits.keys() - {row["name"] for row in rows}:
        rows.append(dict.fromkeys(_COLUMNS) | {"name": uncalibrated, "state": "uncalibrated"})
    if not rows:
        typer.echo("There are no calibrations.")
        return

    has_adaptive = any(row["adaptive"] for row in rows)
    for row in rows:
        if not has_adaptive:
            del row["adaptive"]
        if audits:
            counts = audits.get(row["name"], {})
            row.update(waiting=counts.get("n_waiting"), labelled=counts.get("n_labelled"))
    print_table(sorted(rows, key=itemgetter("name")))


def _row(version: dict[str, Any], status: dict[str, Any], is_audited: bool) -> dict[str, Any]:
    """Make a version's row of the list. An unreadable version has None for its figures."""
    answer_rate = version["answer_rate"]
    return {column: version.get(column) for column in _COLUMNS} | {
        "alpha": version["alpha"] and f"{version['alpha']:.3g}",
        "answer_rate": None if answer_rate is None else to_a_tenth(answer_rate),
        "watched": "yes" if status["watched"] else "no",
        "active": "yes" if version["is_active"] else "no",
        "adaptive": adaptive.in_brief(status, is_audited),
    }


def _unless_only_audited(name: str | None, audits: dict[str, Any]) -> AbstractContextManager[None]:
    """Pass over the error for an unknown calibration, if the name at least has an audit."""
    return suppress(UnknownCalibrationError) if name in audits else nullcontext()


@calibrations.command()
def show(name: _NameOrVersion) -> None:
    """Print one version as JSON: its promise, its threshold and its figures."""
    with existing_engine() as engine:
        typer.echo(json.dumps(engine.calibration(name), indent=2))


@calibrations.command()
def activate(name: _Name, version: Annotated[int, typer.Argument(help="The version's number.")]) -> None:
    """Serve this version under the bare name: promote a new one, or roll back."""
    with existing_engine() as engine:
        made = engine.activate(name, {"version": version})
    typer.echo(
        printable(f"{name} now means {name}@{version}, which is {made['state']}. {made['statement'] or ''}")
    )
    if made["state"] != "holding":
        typer.echo(printable(made["warnings"][-1]))


@calibrations.command()
def status(name: _NameOrVersion) -> None:
    """Print as JSON whether a promise still holds, what its labels have shown, and its audit's counts."""
    with existing_engine() as engine:
        audits = counts_by_name(engine, name)
        standing: dict[str, Any] = {"name": name, "version": None, "state": "uncalibrated"}
        with _unless_only_audited(name, audits):
            standing = engine.status(name)
    if audits:
        standing["audit"] = audits[standing["name"]]
    typer.echo(json.dumps(standing, indent=2))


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
    """Test a promise on a random sample of its decisions, with their outcomes. A file counts once."""
    from demur.cli.files.calibrating import percent
    from demur.cli.files.logs.decisions import read_decisions

    with existing_engine() as engine:
        made = engine.calibration(version)
        if made["adaptive"]:
            raise FileError(
                f"{version} is adaptive, and follows only its audit. "
                f"Label the audit's items instead: demur audit label {made['name']} FILE"
            )
        log = read_decisions(file, encoding)
        with log.naming_lines():
            reply = engine.feedback(version, log.body | {"random": random})
    draws = "subjects" if "subjects" in log.body else "items"
    rate = percent(reply["observed_error"])
    seen = f"{reply['n']} {draws} have counted so far"
    if rate:
        seen += f", with an observed error of {rate}"
    warnings = reply["warnings"] if reply["counted"] else ["These records were counted before."]
    print_lines([*warnings, f"{version} is {reply['state']}. {seen}."])


calibrations.command()(back_test)


@calibrations.command()
def delete(name: _Name) -> None:
    """Delete every version of a name, and its audit."""
    with existing_engine() as engine:
        engine.delete_calibration(name)
    typer.echo(f"Deleted {name}.")


@calibrations.command()
def export(
    file: Annotated[Path, typer.Argument(help="The JSON file to write.")],
    names: Annotated[
        list[str] | None, typer.Argument(help="The calibrations to export; by default all.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    audit: Annotated[
        bool, typer.Option("--audit", help="Include the audits' items and labels, which hold users' text.")
    ] = False,
) -> None:
    """Write every version, with its scores and feedback, to a file."""
    with existing_engine() as engine:
        if file.exists() and not force:
            raise FileError(f"{file} exists. Give --force to replace it.")
        typer.echo(f"Exported {engine.save(file, names or (), audit=audit)} versions.")
        for name, counts in counts_by_name(engine).items():
            if not names or name in names:
                print_lines([_what_an_export_has(name, counts, audit)])


def _what_an_export_has(name: str, counts: dict[str, Any], has_items: bool) -> str:
    """Say what an export holds of one audit."""
    items = f"{counts['n_waiting']} waiting and {counts['n_labelled']} labelled items"
    if has_items:
        return f"It has the audit of {name}, with its {items}."
    return f"It has the settings of the audit of {name}. Its {items} were left out; --audit includes them."


@calibrations.command("import")
def import_(file: Annotated[Path, typer.Argument(help="A file from export.")]) -> None:
    """Add the versions and audits of an exported file: all of them, or none. Versions keep their numbers."""
    from demur.cli.files.records import refuse_other_formats

    with opened_engine() as engine:
        refuse_other_formats(file, "Give the JSON file that demur calibrations export wrote.")
        typer.echo(f"Imported {engine.load(file)} versions that were not there yet.")
        print_lines(map(_which_is_active, engine.calibrations()["calibrations"]))
        print_lines(describe(name, counts) for name, counts in counts_by_name(engine).items())


def _which_is_active(current: dict[str, Any]) -> str:
    """Say which version a name now means."""
    name = current["name"]
    if not current["is_active"]:
        return f"No version of {name} is active."
    return f"{name} means {name}@{current['version']}, which is {current['state']}."
