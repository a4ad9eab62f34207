"""What a file holds, in the terms of /calibrate and /evaluate."""

import json
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from demur.analysis.evaluation.request import EvaluateRequest
from demur.calibration.pipeline import Labelled, assess, label
from demur.errors import FileError, excerpt
from demur.files.independence import Sampling, numbered
from demur.files.results.cells import canonical
from demur.guarantees.base import Needs
from demur.runtime import Runtime
from demur.wire.objects import as_document


@dataclass(frozen=True)
class Contents:
    inputs: dict[str, Any]
    truth: dict[str, Any]  # labels or correct, and any tolerance
    notes: list[str]
    size: str  # such as "600 rows"
    to_send: str  # the data of a /score body
    meaning: str  # of that data
    classes: dict[str, Any] = field(default_factory=dict)  # each as a user spells it, and as a request does
    columns: dict[str, "pd.Series[Any]"] = field(default_factory=dict)  # for a report, such as id
    sampling: Sampling = field(default_factory=Sampling)  # the options that choose these rows

    def fields(self, context: str | None = None) -> dict[str, Any]:
        """Of a /calibrate body."""
        return {"inputs": self.inputs | {"context": context}, **self.truth}

    def class_called(self, name: str) -> Any:
        """As a request names it."""
        folded = {spelt.casefold(): value for spelt, value in self.classes.items()}
        found = self.classes.get(name, folded.get(canonical(name).casefold()))
        if found is None:
            known = excerpt(", ".join(self.classes), 200)
            raise FileError(f"--positive {excerpt(name)!r} is none of the classes: {known}.")
        return found

    def labelled(self, needs: Needs) -> Labelled:
        """Scored and judged as the service would."""
        asked, runtime = EvaluateRequest.parse(as_document(self.fields())), Runtime()
        return label(asked, assess(asked.parse_inputs(None), runtime), needs, runtime)

    def what_to_send(self, made: dict[str, Any]) -> str:
        """For the calibration that was made from it."""
        fields = {"calibration": made["name"]} | (
            {} if made["context"] is None else {"context": made["context"]}
        )
        segments = ', "segments": [...]' if made["per_segment"] else ""
        body = f"{json.dumps(fields, ensure_ascii=False)[:-1]}, {self.to_send}{segments}}}"
        return f"Send /score {body}, with {self.meaning}."


def groupings_of(columns: dict[str, "pd.Series[Any]"]) -> dict[str, Any]:
    """Give a request's segments and subjects, where the file has them."""
    groupings: dict[str, Any] = {}
    if "segment" in columns:
        groupings["segments"] = columns["segment"].tolist()
    if "subject" in columns:
        groupings["subjects"] = numbered(columns["subject"].tolist())
    return groupings
