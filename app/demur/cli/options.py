"""The options that several commands take.

A group of options is a dataclass. A command that takes one is given each of its fields as an option.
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
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _parameters(function: Any) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _parameters(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _call(function: Any, values: dict[str, Any]) -> Any:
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
    return {name: options[name] for name in names if name in options}


def option(
    help: str, *flags: str, metavar: str | None = None, panel: str | None = None, **limits: Any
) -> Any:
    """Declare an option. `panel` is the title that --help shows it under."""
    return typer.Option(*flags, help=help, metavar=metavar, rich_help_panel=panel, **limits)


Name = Annotated[str, option("Using a name again adds a version.")]
Out = Annotated[Path, option("Where the report goes.", metavar="DIR")]
Context = Annotated[str | None, option("Requests and monitors must then give the same.")]
Encoding = Annotated[str, option("Of a text file.")]

_of_rows = functools.partial(option, panel="Which rows count")


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Which of any file's rows count, and how its text is encoded."""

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
    split: Annotated[str | None, _of_rows("Each row's split, such as train or test.", metavar="COL")] = None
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
        from demur.cli.files.independence import Sampling

        if self.split is not None and not self.only and not may_assume:
            raise FileError(
                "--split and --only go together: give --only VALUE for rows that the model has not seen."
            )
        return {
            "sampling": Sampling(self.subject, self.independent, self.split, tuple(self.only or ())),
            "may_assume": may_assume,
            "encoding": self.encoding,
            "skip_incomplete": self.skip_incomplete,
        }


@dataclass(frozen=True, kw_only=True)
class Storing:
    """Whether a new calibration is stored and served. These are fields of /calibrate."""

    dry_run: Annotated[bool, option("Show the result, and store nothing.", "--dry-run")] = False
    activate: Annotated[bool, option("If not, the version is served only as name@n.")] = True
