"""Defines the `Source`, which every reader of files gives: a file's contents as a request would hold them.

Reports and calibrations are made from a source, whatever the file's format was. The functions below it are
what the readers share in making one.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from demur.cli.files.independence import SubjectAndSplit, numbered
from demur.cli.files.places import Places
from demur.deciding.calibration.pipeline import InputsWithTruth, score_for_gate, with_truth
from demur.deciding.guarantees.base import TruthNeeded
from demur.engine.analysis.evaluation.request import EvaluateRequest
from demur.reading.wire.fields import at_path
from demur.reading.wire.objects import as_document
from demur.scoring.runtime import Runtime

SourceKind = Literal["classes", "multi-label", "regression", "detections", "pixels", "log", "episodes"]
Calibration = dict[str, Any]  # as /calibrate replies


@dataclass(frozen=True, kw_only=True)
class Source:
    """Holds a model's outputs with their truth, cut to the rows that count."""

    kind: SourceKind
    inputs: dict[str, Any]  # a /score body, with any segments and subjects
    truth: dict[str, Any]  # labels or correct, and any tolerance
    places: Places  # rewords errors about the request so that they name the file's lines
    size: str  # such as "600 rows"
    notes: list[str]  # what reading assumed or left out, to be shown to the user
    how_to_call: Callable[[Calibration], str]  # says how to use a gate that was calibrated on it
    sampling: SubjectAndSplit = field(
        default_factory=SubjectAndSplit
    )  # the subject and the splits that choose these rows
    settings: dict[str, Any] = field(default_factory=dict)  # of /calibrate, where the file settles any
    caveat: str = ""  # what an alarm's promise means for such episodes, where that needs saying
    classes: dict[str, Any] = field(default_factory=dict)  # each as a user spells it, and as a request does
    columns: dict[str, "pd.Series[Any]"] = field(default_factory=dict)  # for a report, such as id
    headings: Sequence[str] = ()  # of the columns of probs or logits, where the file has one for each class
    details: Any = None  # whatever else its kind's report reads

    @property
    def name(self) -> str:
        return self.places.file

    def fields(self, **options: Any) -> dict[str, Any]:
        """Give the data of a /calibrate or /evaluate body, with these further options in its inputs."""
        return {"inputs": self.inputs | options, **self.truth}

    def labelled(self, needs: TruthNeeded, runtime: Runtime | None = None) -> InputsWithTruth:
        """Score the outputs as the service would, and judge them by the truth that a guarantee `needs`."""
        runtime = runtime or Runtime()
        with self.places.in_errors():
            evaluating = EvaluateRequest.parse(as_document(self.fields()))
            request = evaluating.parse_inputs(None)
            with at_path("inputs"):
                gate_input = score_for_gate(request, runtime)
            return with_truth(evaluating, gate_input, needs, runtime)


def what_to_send(data: str, remark: str, made: Calibration) -> str:
    """Write the /score request that uses a calibration. `data` stands for the model's outputs in it."""
    fields = [f'"calibration": {quoted(made["name"])}']
    if made["context"] is not None:
        fields.append(f'"context": {quoted(made["context"])}')
    fields.append(data)
    if made["per_segment"]:
        fields.append('"segments": [...]')
    return f"Send /score {{{', '.join(fields)}}}, {remark}."


def quoted(value: object) -> str:
    """Write a value as it would be typed in JSON or in Python."""
    return json.dumps(value, ensure_ascii=False)


def groupings_of(columns: dict[str, Any]) -> dict[str, Any]:
    """Give a request's segments and subjects, where the file has such columns."""
    groupings: dict[str, Any] = {}
    if "segment" in columns:
        groupings["segments"] = list(columns["segment"])
    if "subject" in columns:
        groupings["subjects"] = numbered(columns["subject"])
    return groupings
