"""Holds what a report says, and writes that as an HTML page and as Markdown.

Each sort of report gives a `Report`: advice, a verdict, headline figures, and blocks that each have a plot or
a table. Much of their text is the user's own, so all of it is escaped on its way into a page.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from demur.cli.files.report.sections import Section
from demur.cli.files.report.wording import number, percent, readable
from demur.engine.analysis.evaluation.outcomes import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 30
_LONG_TEXT = 30  # characters
_NO_GUARANTEE = (
    "These figures describe this file, and are no guarantee. A score or an alpha that was picked by looking "
    "at it is flattered by it, so for a promise to rely on, give the command a fresh file."
)
# The tables' columns that hold shares, which a page shows as percentages.
_SHARES = frozenset(
    {"accuracy", "precision", "recall", "ece", "share", "share_kept", "answer_rate", "observed_error"}
    | {"covered", "covered_when_pooled", "missed_per_image", "missed_of_all", "pixel_share", "pixel_error"}
)

# Begins a stage of the work by its title, and gives the function that is told how many of how many are done.
BeginStage = Callable[[str], Callable[[int, int], None]]
Draw = Callable[["Figure"], None]


class ReportOptions(NamedTuple):
    """What the command asks of a report."""

    path: Path
    reading: Mapping[str, Any]  # the options that were given for reading the file, by name
    alpha: float  # that the advice is for
    scores: Sequence[str] = ()  # of episodes
    per_task: bool = True  # of episodes
    bins: int = 10  # of a classifier's reliability plots


class Advice(NamedTuple):
    """A gate to make, or the reason why there can be none yet."""

    title: str
    text: str
    command: str | None = None


class Headline(NamedTuple):
    """A figure that the page shows large, on a card."""

    title: str
    value: str
    meaning: str


class Metric(NamedTuple):
    """How one of a report's metrics is shown as a headline."""

    name: str
    title: str
    write: Callable[[Any], str]
    meaning: str


class Formatted(str):
    """A number that is already written out. A table aligns it as a number."""


class Plot(NamedTuple):
    """A plot that is yet to be drawn."""

    name: str  # of its files
    draw: Draw


class Block(NamedTuple):
    """A titled part of the page."""

    title: str
    reading: str  # how to read it
    plot: Plot | None = None
    table: Sequence[Mapping[str, Any]] = ()  # beside a plot, it is folded away


class Report(NamedTuple):
    """All that is said of one file."""

    advice: list[Advice]
    verdict: str  # how the model does with no gate
    headlines: list[Headline]
    notes: list[str]
    blocks: list[Block]
    tables: dict[str, Table]  # each becomes a CSV file
    pages: Mapping[str, str] = MappingProxyType({})  # further files, by name
    summary: Sequence[Mapping[str, Any]] = ()  # a table for the terminal

    @property
    def caveat(self) -> str:
        """What the advised commands do not promise, if there are any."""
        return _NO_GUARANTEE if any(advice.command for advice in self.advice) else ""

    @property
    def advice_lines(self) -> list[str]:
        """The advice for a terminal, with each command on a line of its own."""
        lines: list[str] = []
        for title, text, command in self.advice:
            lines += ["", f"{title}. {text}"]
            if command:
                lines.append(command)
        return [*lines, "", self.caveat] if self.caveat else lines


def headlines_of(values: Mapping[str, Any], metrics: Iterable[Metric]) -> list[Headline]:
    """Return a headline for each of the metrics that has a value."""
    headlines = []
    for name, title, write, meaning in metrics:
        value = values.get(name)
        if value is not None and not math.isnan(value):
            headlines.append(Headline(title, write(value), meaning))
    return headlines


def blocks_of(
    sections: Iterable[Section], tables: Mapping[str, Table], plots: Mapping[str, Draw]
) -> list[Block]:
    """Return a block for each section that has something to show: its plot, or else its table."""
    blocks = []
    for plot, table, title, reading in sections:
        if plot in plots:
            blocks.append(Block(title, reading, Plot(plot, plots[plot])))
        elif not plot and tables.get(table):
            blocks.append(Block(title, reading, table=_for_the_page(tables[table])))
    return blocks


def _for_the_page(table: Table) -> Table:
    """Leave out the columns that are empty, and put first those that a phone should show unscrolled."""
    columns = [column for column in table[0] if any(row[column] is not None for row in table)]
    if "class" in columns and "recall" in columns:
        columns.sort(key=lambda column: column not in ("class", "precision", "recall"))
    return [{column: row[column] for column in columns} for row in table]


def _cell_text(column: str, value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return percent(value) if column in _SHARES else number(value)
    return readable(value)


def html_page(source: str, report: Report, svgs: Mapping[str, str]) -> str:
    """Write the report as one self-contained page. `svgs` has each plot, by its name."""
    name = _html_text(readable(source))
    parts = [f"<h1>Uncertainty report</h1><p>{name}</p>"]
    parts += map(_html_advice, report.advice)
    if report.caveat:
        parts.append(f"<p class=caveat>{_html_text(report.caveat)}</p>")
    parts.append(f"<p class=verdict>{_html_text(report.verdict)}</p>")
    parts.append(f"<div class=cards>{''.join(map(_html_card, report.headlines))}</div>")
    if report.notes:
        notes = "".join(f"<li>{_html_text(note)}</li>" for note in report.notes)
        parts.append(f"<ul class=notes>{notes}</ul>")
    parts += [_html_block(block, svgs) for block in report.blocks]
    style = files(__package__).joinpath("report.css").read_text("utf-8")
    return (
        '<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">'
        f"<title>Uncertainty report: {name}</title><style>{style}</style>"
        f"<main>{''.join(parts)}</main></html>\n"
    )


def _html_text(text: str) -> str:
    return escape(text, quote=False)


def _html_with_flags(text: str) -> str:
    """Escape text, and keep each flag in it on one line. A browser would break it at a hyphen."""
    return re.sub(r"(?<= )--[a-z][a-z-]{1,24}", r"<span class=flag>\g<0></span>", _html_text(text))


def _html_advice(advice: Advice) -> str:
    content = f"<h2>{_html_text(advice.title)}</h2><p>{_html_with_flags(advice.text)}</p>"
    if advice.command is None:
        return f'<section class="advice lacking">{content}</section>'
    command = f"<pre><code>{_html_with_flags(advice.command)}</code></pre>"
    return f"<section class=advice>{content}<p>Run this where the report was made:</p>{command}</section>"


def _html_card(headline: Headline) -> str:
    title, value, meaning = map(_html_text, headline)
    return f"<div><h3>{title}</h3><b>{value}</b><p>{meaning}</p></div>"


def _html_block(block: Block, svgs: Mapping[str, str]) -> str:
    title = _html_text(readable(block.title))
    heading = f"<header><h2>{title}</h2><p>{_html_with_flags(block.reading)}</p></header>"
    if block.plot is None:
        return f"<section>{heading}{_html_table(block.table)}</section>"
    content = f"<figure>{svgs[block.plot.name]}</figure>"
    if block.table:
        content += f"<details><summary>The numbers</summary>{_html_table(block.table)}</details>"
    return f"<section class=plotted>{heading}{content}</section>"


def _html_table(table: Sequence[Mapping[str, Any]]) -> str:
    rows = table[:_MOST_ROWS]
    attributes = {column: _cell_class([row[column] for row in rows]) for column in rows[0]}

    def cell(tag: str, column: str, text: str) -> str:
        return f"<{tag}{attributes[column]}>{escape(text)}</{tag}>"

    lines = ["".join(cell("th", column, column.replace("_", " ")) for column in rows[0])]
    for row in rows:
        lines.append("".join(cell("td", column, _cell_text(column, value)) for column, value in row.items()))
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    html = f"<div class=scroll tabindex=0><table>{body}</table></div>"
    if len(table) > len(rows):
        html += f"<p>The CSV file has all {len(table):,} rows.</p>"
    return html


def _cell_class(values: list[object]) -> str:
    """Return the attribute of a column's cells. Text is aligned left, and sentences get room."""
    texts = [value for value in values if isinstance(value, str) and not isinstance(value, Formatted)]
    if not texts:
        return ""
    if any(" " in text and len(text) > _LONG_TEXT for text in texts):
        return ' class="text long"'
    return " class=text"


def markdown_page(source: str, report: Report) -> str:
    """Write the report as Markdown, which links to the plots' files."""
    parts = [f"# Uncertainty report: {markdown_text(source)}"]
    for title, text, command in report.advice:
        parts += [f"## {markdown_text(title)}", markdown_text(text)]
        if command:
            parts.append(f"    {command}")  # an indented block, which no character in it can end
    figures = [
        {"Figure": title, "Value": value, "Means": meaning} for title, value, meaning in report.headlines
    ]
    parts += [report.caveat, "## With no gate", markdown_text(report.verdict), markdown_table(figures)]
    parts += [f"- {markdown_text(note)}" for note in report.notes]
    for block in report.blocks:
        title = markdown_text(readable(block.title))
        parts += [f"## {title}", markdown_text(block.reading)]
        if block.plot is None:
            parts.append(markdown_table(block.table))
        else:
            parts.append(f"![{title}](plots/{block.plot.name}.svg)")
    return "\n\n".join(filter(None, parts)) + "\n"


def markdown_text(text: str) -> str:
    """Escape whatever Markdown would take for markup, maths or a link."""
    plain = re.sub(r"([\\`*_\[\]|~#$!@]|:(?=/)|(?<=www)\.)", r"\\\1", " ".join(text.split()))
    return _html_text(plain)


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [[column.replace("_", " ") for column in rows[0]], ["---"] * len(rows[0])]
    for row in rows:
        lines.append([markdown_text(_cell_text(column, value)) for column, value in row.items()])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
