"""A report as HTML and as Markdown. Every value passes through an escape on its way in."""

import base64
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from demur.cli.files.report.sections import Section
from demur.engine.analysis.evaluation.outcomes import Table
from demur.errors import excerpt

_MOST_ROWS = 30
NO_GUARANTEE = (
    "That describes these {0}, and is no guarantee. For one, choose the error that you can afford and run "
    "demur calibrate on other {0}."
)


# Begins a stage of the work by its title, and gives the function that is told how many of how many are done.
Begin = Callable[[str], Callable[[int, int], None]]


class ReportOptions(NamedTuple):
    """What a command asks of a report, beside how to read the file."""

    path: Path
    reading: Mapping[str, Any]  # the options that were given for reading the file, by name
    alpha: float
    scores: Sequence[str] = ()  # of episodes
    per_task: bool = True  # of episodes
    bins: int = 10  # of a classifier's reliability plots


class Headline(NamedTuple):
    title: str
    value: str
    meaning: str


class Formatted(str):
    """A number that is already formatted. It is set as numbers are."""


class Block(NamedTuple):
    title: str
    reading: str  # how to read it
    plot: tuple[str, bytes] | None  # its name, and a PNG
    table: Table  # beside a plot, it is folded away


class Report(NamedTuple):
    """What is to be said of a source. Its reader's notes are added to these."""

    verdict: str
    headlines: list[Headline]
    notes: list[str]
    blocks: list[Block]
    tables: dict[str, Table]  # each becomes a CSV file
    pages: Mapping[str, str] = MappingProxyType({})  # further files, by name
    summary: Sequence[Mapping[str, Any]] = ()  # a table for the terminal
    advice_lines: Sequence[str] = ()


def headlines_of(metrics: Mapping[str, Any], wanted: Iterable[tuple[str, str, str, str]]) -> list[Headline]:
    """Each that is wanted has a metric's name, its title, its format and its meaning."""
    known = {name: value for name, value in metrics.items() if value is not None and not math.isnan(value)}
    return [
        Headline(title, form.format(known[name]), meaning)
        for name, title, form, meaning in wanted
        if name in known
    ]


def blocks_of(
    sections: Iterable[Section], tables: Mapping[str, Table], plots: Mapping[str, bytes]
) -> list[Block]:
    """A section shows its plot, or else its table. One with nothing to show is left out."""
    return [
        Block(title, reading, (plot, plots[plot]) if plot else None, [] if plot else tables[table])
        for plot, table, title, reading in sections
        if (plot in plots if plot else tables.get(table))
    ]


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or isinstance(value, float):
        return "" if value is None else f"{value:.4g}"
    # A control character, such as one that turns the text's direction, is shown and not obeyed.
    spaced = excerpt(" ".join(str(value)[:400].split()), 120)
    return "".join(
        each if each.isprintable() or each in "\u200c\u200d" else ascii(each)[1:-1] for each in spaced
    )


def _html_table(rows: Table) -> str:
    texts = {name for row in rows[:_MOST_ROWS] for name, value in row.items() if type(value) is str}

    def cell(tag: str, name: str, value: object) -> str:
        return f"<{tag}{' class=text' * (name in texts)}>{escape(_shown(value))}</{tag}>"

    head = "".join(cell("th", name, name.replace("_", " ")) for name in rows[0])
    body = "".join(
        f"<tr>{''.join(cell('td', *each) for each in row.items())}</tr>" for row in rows[:_MOST_ROWS]
    )
    more = f"<p>The CSV file has all {len(rows)} rows.</p>" if len(rows) > _MOST_ROWS else ""
    return f"<div class=scroll><table><tr>{head}</tr>{body}</table></div>{more}"


def _html_block(block: Block) -> str:
    title, content = escape(_shown(block.title)), _html_table(block.table) if block.table else ""
    if block.plot is not None:
        image = f'<img alt="{title}" src="data:image/png;base64,{base64.b64encode(block.plot[1]).decode()}">'
        content = image + (content and f"<details><summary>The numbers</summary>{content}</details>")
    return f"<section><h2>{title}</h2><p>{escape(block.reading, quote=False)}</p>{content}</section>"


def html_page(source: str, report: Report) -> str:
    cards = (
        "<div><h3>{}</h3><b>{}</b><p>{}</p></div>".format(*(escape(text, quote=False) for text in headline))
        for headline in report.headlines
    )
    parts = [
        f"<h1>Uncertainty report</h1><p>{escape(source)}</p>",
        f"<p class=verdict>{escape(report.verdict, quote=False)}</p>",
        f"<div class=cards>{''.join(cards)}</div>",
    ]
    if report.notes:
        parts.append(f"<ul class=notes>{''.join(f'<li>{escape(note)}</li>' for note in report.notes)}</ul>")
    parts += map(_html_block, report.blocks)
    style = files(__package__).joinpath("report.css").read_text("utf-8")
    return (
        '<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">'
        f"<title>Uncertainty report: {escape(source)}</title><style>{style}</style>"
        f"<main>{''.join(parts)}</main></html>\n"
    )


def markdown_text(text: str) -> str:
    plain = re.sub(r"([\\`*_\[\]|~#$!@]|:(?=/)|(?<=www)\.)", r"\\\1", " ".join(text.split()))
    return escape(plain, quote=False)


def markdown_table(rows: Table) -> str:
    lines = [[name.replace("_", " ") for name in rows[0]], ["---"] * len(rows[0])]
    lines += [[markdown_text(_shown(value)) for value in row.values()] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def markdown_page(source: str, report: Report) -> str:
    figures = [
        {"Figure": title, "Value": value, "Means": meaning} for title, value, meaning in report.headlines
    ]
    parts = [f"# Uncertainty report: {markdown_text(source)}", report.verdict, markdown_table(figures)]
    parts += [f"- {markdown_text(note)}" for note in report.notes]
    for heading, reading, plot, table in report.blocks:
        title = markdown_text(_shown(heading))
        parts += [
            f"## {title}",
            reading,
            markdown_table(table) if plot is None else f"![{title}](plots/{plot[0]}.png)",
        ]
    return "\n\n".join(parts) + "\n"
