"""The result of scoring, which holds arrays until a reply needs them in some other form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.deciding.calibration.version import Version
from demur.scoring.items.decisions import REASONS, DecisionRows, Decisions, Reason
from demur.scoring.items.episodes import Episodes
from demur.scoring.kinds.measurement import ALL_FIELDS, MOMENTS, GateDecisions, Measurement
from demur_core.arrays import Array, doubles, host, host_tensor, is_tensor, to_device
from demur_core.caching import computed_once
from demur_core.row_scores import Unit

_FEW = 16
_WITHOUT_NUMBERS = frozenset({"kind", "metadata", "decisions"})


class Tally(NamedTuple):
    """A reply's decisions, counted."""

    calibration: str
    version: int
    by_reason: dict[Reason | None, int]  # None counts the answers
    episodes: tuple[int, int] | None = None  # those that began, and those that were first stopped
    unknown_segments: Sequence[str] = ()  # those that the version abstained on, never having seen them


def _moment(name: str) -> computed_once[Array | None]:
    def read(result: "UQResult") -> Array | None:
        return result._numbers(result.parts[name])

    read.__name__ = name
    return computed_once(read)


class UQResult:
    """A scoring reply with its keys as attributes, as `Engine.score_arrays` gives it.

    Numbers are NumPy arrays or, where the input was a tensor, tensors on its device. NaN stands for null. An
    attribute that `fields` did not name, or that does not apply, is None.
    """

    def __init__(
        self,
        kind: str,
        measured: Measurement,
        score: str,
        unit: Unit,
        fields: frozenset[str] = ALL_FIELDS,
        version: Version | None = None,
        decisions: Decisions | None = None,
        chance_wrong: Array | None = None,
    ) -> None:
        items, warnings, self._decided = measured.items, measured.warnings, None
        if version is not None and decisions is not None:
            self._decided = GateDecisions(version.reference if version.number else None, decisions)
            warnings = warnings + version.warnings_on(items)
        scores = measured.shown_scores or items.scores
        self.kind, self._measured, self._score, self._scores = kind, measured, score, scores
        self._version = version
        self._has_decisions = version is not None and "decisions" in fields
        self.torch_device: Any = None  # that of the input, if it was a tensor
        self.metadata: dict[str, Any] = {
            "score": score,
            "unit": unit,
            "device": measured.device,
            "warnings": warnings,
            "calibration": None if version is None else dict(version.as_used),
            "n_items": len(items),
            **measured.counts,
        }
        # As they were measured, for a reply to be made from.
        self.parts: dict[str, Any] = _NO_PARTS.copy()
        self.has_numbers = not fields <= _WITHOUT_NUMBERS
        if not self.has_numbers:
            return
        for name in fields.intersection(measured.moments):
            self.parts[name] = measured.moments[name]
        self.parts["chance_wrong"] = chance_wrong
        if "prediction" in fields:
            self.parts["prediction"] = measured.prediction
        if "uncertainty" in fields:
            self.parts["uncertainty"] = scores[score]
        if "scores" in fields:
            self.parts["scores"] = scores
        if "details" in fields and measured.details is not None:
            self.parts["details"] = measured.details(self._decided)
        if (maps := measured.pixels) is None:
            return
        if "pixel_uncertainty" in fields:
            self.parts["pixel_uncertainty"] = doubles(maps.scored.doubt)
        if "mask" in fields and version is not None and decisions is not None and version.gives_masks:
            self.parts["mask"] = maps.mask(decisions, flags_positives=version.guarantee == "recall")

    mean, epistemic_var, aleatoric_var, total_var, probs, probs_var = map(_moment, MOMENTS)

    @computed_once
    def prediction(self) -> Any:
        """The class, value or answer of each item. Text, and entries of several lengths, are in a list."""
        predicted, unknown = self.parts["prediction"], self.unknown
        if isinstance(predicted, Sequence) and set(map(type, predicted)) == {int}:
            predicted = np.array(predicted)
        if isinstance(predicted, Sequence):
            entries = list(predicted)
            if any(isinstance(each, np.ndarray) for each in entries):
                entries = self._entries(entries)
            return entries if unknown is None else without(entries, unknown)
        if predicted is not None and unknown is not None:
            predicted = np.where(unknown, np.nan, predicted)
        return self._numbers(predicted)

    @computed_once
    def uncertainty(self) -> Array | None:
        """The chosen score, `[B]`; higher is less sure."""
        if self.parts["uncertainty"] is None or not self._is_on_a_gpu:
            return self._numbers(self.parts["uncertainty"])
        return self._score_table[list(self._scores).index(self._score)]

    @computed_once
    def chance_wrong(self) -> Array | None:
        """`[B]`: the share of wrong ones among the calibration's items with such a score."""
        return self._numbers(self.parts["chance_wrong"])

    @computed_once
    def mask(self) -> Array | None:
        """`[B,H,W]` flags, from a gate on pixels: those that are answered, or that may be positive."""
        return self._numbers(self.parts["mask"])

    @computed_once
    def pixel_uncertainty(self) -> Array | None:
        """`[B,H,W]`: 1 less each pixel's top probability."""
        return self._numbers(self.parts["pixel_uncertainty"])

    @computed_once
    def scores(self) -> Mapping[str, Array] | None:
        """Each score by its name, `[B]`."""
        if (scores := self.parts["scores"]) is None:
            return None
        if self.torch_device is None:
            return dict(scores.items())
        if not self._is_on_a_gpu:
            return {name: host_tensor(scores[name]) for name in scores}
        return dict(zip(scores, self._score_table.unbind(), strict=False))

    @computed_once
    def details(self) -> dict[str, Any] | None:
        """What is particular to the kind."""
        details: dict[str, Any] | None = self._with_numbers(self.parts["details"])
        return details

    @computed_once
    def answered(self) -> Array | None:
        """`[B]` flags: true where the gate answers. With a calibration they come whatever `fields` says."""
        return None if self._decided is None else self._numbers(self._decided.decisions.answered)

    @computed_once
    def sets(self) -> Array | None:
        """`[B, C]` flags for the classes in each item's set, where the gate gives sets."""
        return None if self._decided is None else self._numbers(self._decided.decisions.given_sets())

    @computed_once
    def intervals(self) -> Array | None:
        """The prediction's shape by 2, where the gate gives intervals. An item that has none has NaN."""
        return None if self._decided is None else self._numbers(self._decided.decisions.given_intervals())

    @computed_once
    def decisions(self) -> list[dict[str, Any]] | None:
        """The decision on each item, as `Engine.score` gives it."""
        rows = self.decision_rows()
        return None if rows is None else rows.each()

    @property
    def unknown(self) -> Array | None:
        """Flags for the items that have no prediction and no probabilities, if there are any."""
        return self._measured.unknown

    def decision_rows(self) -> DecisionRows | None:
        """Give the decisions for a reply, if it has any."""
        if self._decided is None or not self._has_decisions:
            return None
        calibration, decisions = self._decided
        rows = decisions.rows(self._measured.items.class_view, calibration)
        return rows if decisions.audit_ids is None else rows.with_audit_ids(decisions.audit_ids.of_item)

    def tally(self) -> Tally | None:
        """Count the decisions, whether or not the reply shows them."""
        if self._decided is None:
            return None
        decisions, used = self._decided.decisions, self.metadata["calibration"]
        codes, items = decisions.codes, self._measured.items
        episodes = items.begun_and_stopped(decisions) if isinstance(items, Episodes) else None
        unknown: Sequence[str] = ()
        if decisions.closed is not None:  # a recall gate that is out of service keeps every object
            codes = np.where(codes == 0, decisions.closed[items.bundle_of_item], codes)
            unknown = self._unknown_segments()
        if len(codes) == 1:
            return Tally(used["name"], used["version"] or 0, {REASONS[codes.item()]: 1}, episodes, unknown)
        counts = (
            Counter(codes.tolist()) if len(codes) <= _FEW else dict(enumerate(np.bincount(codes).tolist()))
        )
        by_reason = {REASONS[code]: count for code, count in counts.items() if count}
        return Tally(used["name"], used["version"] or 0, by_reason, episodes, unknown)

    def _unknown_segments(self) -> list[str]:
        """Name the first few of the request's segments that a gate with segments has never seen."""
        definition = None if self._version is None else self._version.definition
        segments = self._measured.items.segments
        if definition is None or segments is None or not definition.gate.description.segments:
            return []
        known = definition.segments or {}
        return [name for name in segments.names if name not in known][:_FEW]

    @property
    def _is_on_a_gpu(self) -> bool:
        if self.torch_device is None:
            return False
        return self.torch_device.type != "cpu" or bool(self._measured.on_device)

    @computed_once
    def _score_table(self) -> Array:
        """A tensor whose first rows are the scores, so that those that a GPU lacks reach it in one copy."""
        table = self._on_device(self._scores)
        return self._as_tensor(np.array(list(self._scores.values())) if table is None else table)

    def _as_tensor(self, values: Array) -> Array:
        if isinstance(values, np.ndarray) and self.torch_device.type == "cuda":
            # CUDA has read the array when this returns, and does not wait for work that was queued since.
            return to_device(values, "cpu").to(self.torch_device, non_blocking=True)
        return to_device(values, self.torch_device)

    def _on_device(self, on_host: object) -> Array | None:
        """Find a GPU's own copy. Scores that were replaced or added to since they were measured have none."""
        return next((copy for original, copy in self._measured.on_device if original is on_host), None)

    def _numbers(self, values: Array | None) -> Array | None:
        """Give an array in the input's form. One that a GPU still holds is not sent there again."""
        if values is None or self.torch_device is None:
            return host(values) if is_tensor(values) else values
        copy = self._on_device(values)
        return self._as_tensor(values if copy is None else copy)

    def _entries(self, entries: Sequence[Any]) -> list[Any]:
        """Give each array of a list in the input's form. Flat ones of one type reach a GPU in one copy."""
        if self.torch_device is None or not _are_flat_and_alike(entries):
            return list(map(self._with_numbers, entries))
        joined = self._as_tensor(np.concatenate(entries))
        return list(joined.split(list(map(len, entries))))

    def _with_numbers(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._with_numbers(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return self._entries(value)
        return self._numbers(value) if isinstance(value, np.ndarray) else value

    def __getstate__(self) -> dict[str, Any]:
        """Pickle every attribute, and none of what they are made from."""
        parts = {name: getattr(self, name) for name in self.parts}
        others = ("kind", "metadata", "answered", "sets", "intervals", "decisions", "_has_decisions")
        return parts | {"parts": parts} | {name: getattr(self, name) for name in others}

    def __repr__(self) -> str:
        filled = [name for name, part in self.parts.items() if part is not None]
        filled += ["decisions"] * self._has_decisions
        return f"<UQResult of {self.metadata['n_items']} {self.kind} items, with {', '.join(filled)}>"


_NO_PARTS = dict.fromkeys(
    ("prediction", *MOMENTS, "uncertainty", "chance_wrong", "mask", "pixel_uncertainty", "scores", "details")
)


def _are_flat_and_alike(entries: Sequence[Any]) -> bool:
    are_flat = all(isinstance(each, np.ndarray) and each.ndim == 1 for each in entries)
    return are_flat and len({each.dtype for each in entries}) == 1


def without(entries: Sequence[Any], unknown: Array) -> list[Any]:
    """Put None in the place of each flagged entry."""
    return [None if is_unknown else each for each, is_unknown in zip(entries, unknown.tolist(), strict=True)]
