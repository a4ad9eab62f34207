"""Scores a language model's log and judges it against its labels, as the service would, for its report.

An item is an answer or, where responses are checked claim by claim, a claim.
"""

import json
from typing import Any

import numpy as np

from demur.cli.files.logs.log import Log
from demur.cli.files.records import ABSENT
from demur.cli.files.source import Source
from demur.deciding.calibration import diagnosis
from demur.errors import FileError
from demur.scoring.runtime import Runtime
from demur_core.language import samples, tokens

_HARDLY_ANY = 0.02  # with no more right than this, the labels are likely being matched in the wrong way


class JudgedLog:
    """Holds a log's items with their scores, and whether each is correct.

    `scores` has every score that a gate could take, and `score` names the one that `auto` would. `bundles`
    maps claims to their responses, and is None for answers. `notes` has what scoring and judging noticed.
    """

    def __init__(self, source: Source, runtime: Runtime) -> None:
        log: Log = source.details
        labelled = source.labelled("verdicts", runtime)
        self.labelled = labelled
        request = labelled.request
        measured = labelled.measured
        self._log = log
        self._labels = source.truth.get("labels")
        self.correct = labelled.truth.correct
        self.bundles = measured.items.bundles
        self._predictions = list(() if measured.prediction is None else measured.prediction)
        least_samples = 1 if "answer" in log.keys else 2  # without an answer, one sample stands for it
        self._has_samples = measured.counts.get("n_samples", 0) >= least_samples
        self._is_choice = measured.items.classes is not None
        self.countings = measured.items.countings
        self.noun = "answers" if self.bundles is None else "claims"
        self.notes = list(map(source.places.worded, measured.warnings))

        # A gate cannot take a confidence, or a score that no item has.
        self.scores = {
            name: values
            for name, values in measured.items.scores.items()
            if name not in request.confidences and not np.isnan(values).all()
        }
        if not self.scores:
            noticed = " ".join(self.notes[:2])
            raise FileError(
                f"Nothing in {log.name} can be scored. {noticed or 'It needs samples or log-probs.'}"
            )
        best = request.auto_score(measured)
        self.score = best if best in self.scores else next(iter(self.scores))

        if self.correct.mean() <= _HARDLY_ANY and self._labels is not None:
            self.notes.append(self._hardly_any_match())
        self.notes += diagnosis.doubts(labelled._replace(scores=[self.score]), uses_verdicts=True)
        draw = measured.items.draws.name
        if draw is not None:
            self.notes.append(
                f"The answer rates count each {draw} once: their error is the average {draw}'s."
            )

    def needs(self, score: str) -> str:
        """Name what a request must send for this score to be computed."""
        if self.bundles is not None:
            return "passages" if "passages" in self._log.keys else "samples"
        if self._is_choice or score == "mean_top_entropy":
            return "top_logprobs"
        if score in ("answer_nll", *tokens.NLL_SCORES, tokens.VALUE_NLL) or not self._has_samples:
            samples_choose_the_answer = self._has_samples and "answer" not in self._log.keys
            return "samples, log-probs" if samples_choose_the_answer else "log-probs"
        if score in samples.MASS_SCORES:
            return "samples, log-probs"
        return "samples, groups" if score in samples.GROUP_SCORES else "samples"

    def describe(self, item: int) -> dict[str, Any]:
        """Return a table's row for an item: its line, its text, and any id, question and label."""
        number = item if self.bundles is None else int(self.bundles.of_item[item])
        record = self._log.records[number]
        row: dict[str, Any] = {"line": record.line}
        for role in ("id", "question"):
            if role in self._log.keys:
                row[role] = _as_text(record.get(self._log.keys[role]))
        row[self.noun.removesuffix("s")] = _as_text(self._predictions[item])
        if self._labels is not None:
            row["label"] = _as_text(self._labels[number])
        return row

    def _hardly_any_match(self) -> str:
        """Suggest the option that would match these labels to the answers."""
        if all(isinstance(each, bool) for each in self._labels or ()):
            return "The labels are true and false. If they say whether each answer was right, give --correct."
        return (
            "Hardly any answer matches its label. For sentences, give --label-match contains or "
            "--extract; for JSON, --equivalence json or --pointer."
        )


def _as_text(value: object) -> str | None:
    """Write a value of the log for a table's cell."""
    if value is None or value is ABSENT:
        return None
    if isinstance(value, str):
        return value
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    return json.dumps(value, ensure_ascii=False)
