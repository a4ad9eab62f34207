"""Names the outputs of a classifier's table before it is calibrated on.

The calibration keeps those names. If a later request gives a DataFrame, its columns can then be matched by
name, and refused if they are another model's.
"""

from dataclasses import replace

import pandas as pd

from demur.cli.files.source import Source
from demur.errors import FileError, excerpt
from demur.reading.wire.columns import are_numbered, refuse_misplaced
from demur_core.errors import InputError


def with_named_outputs(source: Source) -> Source:
    """Give the source its probabilities or logits as a table, if it has a column for each class."""
    tables = {
        field: pd.DataFrame(source.inputs[field], columns=_column_names(source), copy=False)
        for field in ("probs", "logits")
        if field in source.inputs and source.inputs[field].ndim == 2
    }
    return replace(source, inputs=source.inputs | tables)


def _column_names(source: Source) -> list[str]:
    """Take the file's headings. Where it has none, or --class overrules them, take the classes."""
    headings = list(source.headings)
    classes = list(source.classes)
    if not headings:
        return classes
    if set(headings) == set(classes) and headings != classes and not are_numbered(headings):
        heading, name = next(pair for pair in zip(headings, classes, strict=True) if pair[0] != pair[1])
        raise FileError(
            f"--class gives the column {excerpt(heading)!r} to the class {excerpt(name)!r}, so a DataFrame "
            "with these names could be read in two ways. Rename the columns, or reorder --class."
        )
    try:
        refuse_misplaced(headings, [classes])
    except InputError:
        return classes
    return headings
