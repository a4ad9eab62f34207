"""Reads a log of decisions with their outcomes, as the body that `demur calibrations feedback` sends.

Each line has one decision as Demur returned it or, for an image or a response, a list of its items'
decisions.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from demur.cli.files.independence import has_gaps
from demur.cli.files.places import Places
from demur.cli.files.records import JsonLine, read_records
from demur.errors import FileError, InvalidRequestError

# Each key of a line, and the list of the body that gathers its values.
_FIELD_OF = {
    "decision": "decisions",
    "correct": "correct",
    "label": "labels",
    "prediction": "predictions",
    "segment": "segments",
    "subject": "subjects",
}


class DecisionLog(NamedTuple):
    """Holds a log's lines, and the feedback body that was made of them."""

    name: str  # of the file
    records: list[JsonLine]
    body: dict[str, Any]

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Reword a refusal of the body as a `FileError`, with the key and the line that it is about."""
        try:
            yield
        except InvalidRequestError as error:
            field, *within = error.path or [""]
            key = next((key for key in _FIELD_OF if _FIELD_OF[key] == field), None)
            if key is None:
                raise FileError(Places(self.name).worded(error.message)) from None
            if not within:
                raise FileError(f"{self.name}: {key} {error.problem}.") from None
            # Where lines hold lists, the refusal's number may count items and not lines.
            has_one_to_a_line = isinstance(self.body["decisions"][0], dict)
            if not within[0].isdecimal() or not has_one_to_a_line:
                raise
            line = self.records[int(within[0])].line
            raise FileError(f"{self.name}, line {line}: {key} {error.problem}.") from None


def read_decisions(path: Path, encoding: str) -> DecisionLog:
    """Read the log. A key that any line has, every line must have."""
    records = read_records(path, encoding)
    keys = [key for key in _FIELD_OF if key == "decision" or any(key in each.fields for each in records)]
    for record in records:
        for key in keys:
            if key not in record.fields:
                raise FileError(f"{path.name}, line {record.line}: it has no {key}.")
        if "subject" in keys and has_gaps([record.fields["subject"]]):
            raise FileError(f"{path.name}, line {record.line}: its subject has no value.")
    body = {_FIELD_OF[key]: [record.fields[key] for record in records] for key in keys}
    # The id makes the same file count once. It is a hash of all that the records hold, so that two days with
    # the same outcomes still differ by their ids or times.
    digest = hashlib.sha256(json.dumps([each.fields for each in records], sort_keys=True).encode())
    return DecisionLog(path.name, records, body | {"id": digest.hexdigest()})
