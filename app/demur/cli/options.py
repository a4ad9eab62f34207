"""Declares the options that several commands take, and lets a command take options in groups.

A group is a dataclass whose fields are annotated as Typer's options. Typer knows only flat parameters, so
`with_groups` spreads a group's fields out for it, and gathers their values again for the command.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from demur.errors import FileError


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's groups, and hand the command the groups filled in."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        _call(command, values)

    parameters = list(_parameters(command))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameters(function: Any) -> Iterator[inspect.Parameter]:
    """Yield a function's parameters, with each group replaced by its fields at any depth."""
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _parameters(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _call(function: Any, values: dict[str, Any]) -> Any:
    """Call a command or a group's class with its share of the flat values, making its groups first."""
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if is_dataclass(parameter.annotation):
            arguments[name] = _call(parameter.annotation, values)
        else:
            arguments[name] = values[name]
    return function(**arguments)


def given(group: Any) -> dict[str, Any]:
    """Give those of a group's options that differ from their defaults, by name."""
    options: dict[str, Any] = {}
    for field in fields(group):
        value = getattr(group, field.name)
        if is_dataclass(value):
            options |= given(value)
        elif value not in (field.default, [], ()):
            options[field.name] = value
    return options


def picked(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return those of the named options that were given."""
    return {name: options[name] for name in names if name in options}


def option(
    help: str, *flags: str, metavar: str | None = None, panel: str | None = None, **limits: Any
) -> Any:
    """Declare an option. `panel` is the title that --help shows it under."""
    return typer.Option(*flags, help=help, metavar=metavar, rich_help_panel=panel, **limits)


Name = Annotated[str, option("The name that requests will give. Using a name again adds a version.")]
Out = Annotated[Path, option("Where the report goes.", metavar="DIR")]
Context = Annotated[
    str | None, option("A tag such as the model's version. Requests must then give the same.")
]
Encoding = Annotated[str, option("The encoding of a text file, such as cp1252.")]

_of_rows = functools.partial(option, panel="Which rows count")


@dataclass(frozen=True, kw_only=True)
class RowOptions:
    """Holds the options that say which of any file's rows count, and how its text is encoded."""

    subject: Annotated[
        str | None,
        _of_rows(
            "The patient, clip or conversation that each row comes from. Each counts as one draw.",
            metavar="COL",
        ),
    ] = None
    independent: Annotated[
        bool, _of_rows("The rows are unrelated, although an id repeats.", "--independent")
    ] = False
    split: Annotated[
        str | None, _of_rows("The column of each row's split, such as train or test.", metavar="COL")
    ] = None
    only: Annotated[
        list[str] | None, _of_rows("Use just the rows of this split. Repeat it for more.", metavar="VALUE")
    ] = None
    encoding: Encoding = "utf-8"
    skip_incomplete: Annotated[
        bool,
        _of_rows("Leave out, and count, rows or episodes that lack a needed value.", "--skip-incomplete"),
    ] = False

    def layout_fields(self, may_assume: bool = False) -> dict[str, Any]:
        """Give what every layout takes. With `may_assume`, a subject or a split need not be named."""
        from demur.cli.files.independence import SubjectAndSplit

        if self.split is not None and not self.only and not may_assume:
            raise FileError(
                "--split and --only go together: give --only VALUE for rows that the model has not seen."
            )
        return {
            "sampling": SubjectAndSplit(self.subject, self.independent, self.split, tuple(self.only or ())),
            "may_assume": may_assume,
            "encoding": self.encoding,
            "skip_incomplete": self.skip_incomplete,
        }


@dataclass(frozen=True, kw_only=True)
class StoringOptions:
    """Holds the options that say whether a calibration is stored and served. They are /calibrate's too."""

    dry_run: Annotated[bool, option("Show the result, and store nothing.", "--dry-run")] = False
    activate: Annotated[
        bool, option("Serve it under the bare name. If not, it is served only as name@n.")
    ] = True
