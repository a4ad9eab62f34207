"""A log, scored and judged as the service would."""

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

_HARDLY_ANY = 0.02


class JudgedLog:
    """A log's items with their scores and verdicts. `notes` has what scoring and judging noticed."""

    def __init__(self, source: Source, runtime: Runtime) -> None:
        log: Log = source.details
        labelled = self.labelled = source.labelled("verdicts", runtime)
        request, measured = labelled.request, labelled.measured
        self._log, self._labels = log, source.truth.get("labels")
        self.correct, self.bundles = labelled.truth.correct, measured.items.bundles
        self._predictions = list(() if measured.prediction is None else measured.prediction)
        self._has_samples = measured.counts.get("n_samples", 0) > ("answer" not in log.keys)
        self._is_choice = measured.items.classes is not None
        self.countings = measured.items.countings
        self.noun = "answers" if self.bundles is None else "claims"
        self.notes = list(map(source.places.worded, measured.warnings))

        # Those that a gate can take, and that something has.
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
        self.notes += diagnosis.doubts(labelled._replace(scores=[self.score]), judges=True)
        if (draw := measured.items.draws.name) is not None:
            self.notes.append(
                f"The answer rates count each {draw} once: their error is the average {draw}'s."
            )

    def needs(self, score: str) -> str:
        if self.bundles is not None:
            return "passages" if "passages" in self._log.keys else "samples"
        if self._is_choice or score == "mean_top_entropy":
            return "top_logprobs"
        if score in ("answer_nll", *tokens.NLL_SCORES, tokens.VALUE_NLL) or not self._has_samples:
            # Without a served answer, the samples choose the prediction.
            return (
                "log-probs" if "answer" in self._log.keys or not self._has_samples else "samples, log-probs"
            )
        if score in samples.MASS_SCORES:
            return "samples, log-probs"
        return "samples, groups" if score in samples.GROUP_SCORES else "samples"

    def describe(self, item: int) -> dict[str, Any]:
        number = item if self.bundles is None else int(self.bundles.of_item[item])
        record, keys = self._log.records[number], self._log.keys
        described: dict[str, Any] = {"line": record.line}
        described |= {role: _as_text(record.get(keys[role])) for role in ("id", "question") if role in keys}
        described[self.noun.removesuffix("s")] = _as_text(self._predictions[item])
        return described if self._labels is None else described | {"label": _as_text(self._labels[number])}

    def _hardly_any_match(self) -> str:
        if all(isinstance(each, bool) for each in self._labels or ()):
            return "The labels are true and false. If they say whether each answer was right, give --correct."
        return (
            "Hardly any answer matches its label. For sentences, give --label-match contains or "
            "--extract; for JSON, --equivalence json or --pointer."
        )


def _as_text(value: object) -> str | None:
    if value is None or value is ABSENT or isinstance(value, str):
        return value if isinstance(value, str) else None
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    return json.dumps(value, ensure_ascii=False)
