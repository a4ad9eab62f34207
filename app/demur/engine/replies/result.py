"""The result of scoring, which holds arrays until a reply needs them in some other form.

`encoding.py` writes a reply from a result's `parts`, which are as they were measured. A caller of
`Engine.score_arrays` reads its attributes instead, each of which is converted when it is first read.
"""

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

_FEW = 16  # the most decisions that are counted without NumPy, and the most unknown segments that are named
_WITHOUT_NUMBERS = frozenset({"kind", "metadata", "decisions"})


class Tally(NamedTuple):
    """Holds the counts of a reply's decisions, for a server's pages and metrics."""

    calibration: str
    version: int
    by_reason: dict[Reason | None, int]  # None counts the answers
    episodes: tuple[int, int] | None = None  # those that began, and those that were first stopped
    unknown_segments: Sequence[str] = ()  # those that the version abstained on, never having seen them


def _moment(name: str) -> computed_once[Array | None]:
    """Make the attribute of a `UQResult` that gives this mean or variance."""

    def read(result: "UQResult") -> Array | None:
        return result._like_input(result.parts[name])

    read.__name__ = name
    return computed_once(read)


class UQResult:
    """A scoring reply with its keys as attributes, as `Engine.score_arrays` gives it.

    Numbers are NumPy arrays or, where the input was a tensor, tensors on its device. NaN stands for null. An
    attribute that `fields` did not name, or that does not apply, is None.
    """

    has_pixel_maps = False  # whether its parts may hold a number for every pixel of an image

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
        items = measured.items
        warnings = measured.warnings
        self._decided = None
        if version is not None and decisions is not None:
            # A name that has only an audit has version 0.
            calibration = version.reference if version.number else None
            self._decided = GateDecisions(calibration, decisions)
            warnings = warnings + version.warnings_on(items)
        scores = measured.shown_scores or items.scores
        self.kind = kind
        self._measured = measured
        self._score = score
        self._scores = scores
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
        # The reply's keys that hold numbers, as they were measured. One that is not wanted stays None.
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
        maps = measured.pixels
        if maps is None:
            return
        self.has_pixel_maps = True
        if "pixel_uncertainty" in fields:
            self.parts["pixel_uncertainty"] = doubles(maps.scored.doubt)
        if "mask" in fields and version is not None and decisions is not None and version.gives_masks:
            self.parts["mask"] = maps.mask(decisions, flags_positives=version.guarantee == "recall")

    mean, epistemic_var, aleatoric_var, total_var, probs, probs_var = map(_moment, MOMENTS)

    @computed_once
    def prediction(self) -> Any:
        """The class, value or answer of each item. Text, and entries of several lengths, are in a list."""
        predicted = self.parts["prediction"]
        unknown = self.unknown
        if isinstance(predicted, Sequence) and set(map(type, predicted)) == {int}:
            predicted = np.array(predicted)
        if isinstance(predicted, Sequence):
            entries = list(predicted)
            if any(isinstance(entry, np.ndarray) for entry in entries):
                entries = self._entries_like_input(entries)
            return entries if unknown is None else with_nulls(entries, unknown)
        if predicted is not None and unknown is not None:
            predicted = np.where(unknown, np.nan, predicted)
        return self._like_input(predicted)

    @computed_once
    def uncertainty(self) -> Array | None:
        """The chosen score, `[B]`; higher is less sure."""
        if self.parts["uncertainty"] is None or not self._is_on_a_gpu:
            return self._like_input(self.parts["uncertainty"])
        return self._score_table[list(self._scores).index(self._score)]

    @computed_once
    def chance_wrong(self) -> Array | None:
        """The share of wrong ones among the calibration's items with such a score, `[B]`."""
        return self._like_input(self.parts["chance_wrong"])

    @computed_once
    def mask(self) -> Array | None:
        """The pixels that a gate on pixels answers, or that may be positive, as `[B,H,W]` flags."""
        return self._like_input(self.parts["mask"])

    @computed_once
    def pixel_uncertainty(self) -> Array | None:
        """Each pixel's uncertainty, which is 1 less its top probability, `[B,H,W]`."""
        return self._like_input(self.parts["pixel_uncertainty"])

    @computed_once
    def scores(self) -> Mapping[str, Array] | None:
        """Each score by its name, `[B]`."""
        scores = self.parts["scores"]
        if scores is None:
            return None
        if self.torch_device is None:
            return dict(scores.items())
        if not self._is_on_a_gpu:
            return {name: host_tensor(scores[name]) for name in scores}
        return dict(zip(scores, self._score_table.unbind(), strict=False))

    @computed_once
    def details(self) -> dict[str, Any] | None:
        """The numbers that are particular to the kind, such as each token's scores."""
        details: dict[str, Any] | None = self._nested_like_input(self.parts["details"])
        return details

    @computed_once
    def answered(self) -> Array | None:
        """The items that the gate answers, as `[B]` flags.

        With a calibration, `fields` need not name them.
        """
        return None if self._decided is None else self._like_input(self._decided.decisions.answered)

    @computed_once
    def sets(self) -> Array | None:
        """The classes in each item's set, as `[B, C]` flags, where the gate gives sets."""
        return None if self._decided is None else self._like_input(self._decided.decisions.given_sets())

    @computed_once
    def intervals(self) -> Array | None:
        """Each item's interval, where the gate gives those, in the prediction's shape by 2. NaN is none."""
        return None if self._decided is None else self._like_input(self._decided.decisions.given_intervals())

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
        if decisions.audit_ids is None:
            return rows
        return rows.with_audit_ids(decisions.audit_ids.of_item)

    def tally(self) -> Tally | None:
        """Count the decisions, whether or not the reply shows them."""
        if self._decided is None:
            return None
        decisions = self._decided.decisions
        codes = decisions.codes  # each item's place in `REASONS`, which is 0 for an answer
        items = self._measured.items
        episodes = items.begun_and_stopped(decisions) if isinstance(items, Episodes) else None
        unknown: Sequence[str] = ()
        # With no gate in service, `recall` answers every object. Those count under why there was no gate.
        if decisions.closed is not None:
            codes = np.where(codes == 0, decisions.closed[items.bundle_of_item], codes)
            unknown = self._unknown_segments()
        if len(codes) == 1:
            by_reason = {REASONS[codes.item()]: 1}
        elif len(codes) <= _FEW:
            by_reason = {REASONS[code]: count for code, count in Counter(codes.tolist()).items()}
        else:
            counts = np.bincount(codes).tolist()
            by_reason = {REASONS[code]: count for code, count in enumerate(counts) if count}
        used = self.metadata["calibration"]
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
        """Whether the input was a tensor, and either lay on a GPU or was scored on one."""
        if self.torch_device is None:
            return False
        return self.torch_device.type != "cpu" or bool(self._measured.on_device)

    @computed_once
    def _score_table(self) -> Array:
        """A tensor whose first rows are the scores, so that those that a GPU lacks reach it in one copy."""
        table = self._copy_on_gpu(self._scores)
        if table is None:
            table = np.array(list(self._scores.values()))
        return self._as_tensor(table)

    def _as_tensor(self, values: Array) -> Array:
        """Return the values as a tensor on the input's device."""
        if isinstance(values, np.ndarray) and self.torch_device.type == "cuda":
            # CUDA has read the array when this returns, and does not wait for work that was queued since.
            return to_device(values, "cpu").to(self.torch_device, non_blocking=True)
        return to_device(values, self.torch_device)

    def _copy_on_gpu(self, on_host: object) -> Array | None:
        """Find a GPU's own copy. Scores that were replaced or added to since they were measured have none."""
        return next((copy for original, copy in self._measured.on_device if original is on_host), None)

    def _like_input(self, values: Array | None) -> Array | None:
        """Give an array as a tensor if the input was one. What a GPU still holds is not sent there again."""
        if values is None or self.torch_device is None:
            return host(values) if is_tensor(values) else values
        copy = self._copy_on_gpu(values)
        return self._as_tensor(values if copy is None else copy)

    def _entries_like_input(self, entries: Sequence[Any]) -> list[Any]:
        """Convert each entry of a list. Flat arrays of one type reach a GPU in one copy."""
        if self.torch_device is None or not _are_flat_and_alike(entries):
            return list(map(self._nested_like_input, entries))
        joined = self._as_tensor(np.concatenate(entries))
        return list(joined.split(list(map(len, entries))))

    def _nested_like_input(self, value: Any) -> Any:
        """Convert every array inside some mappings and lists, as `_like_input` does."""
        if isinstance(value, Mapping):
            return {key: self._nested_like_input(entry) for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return self._entries_like_input(value)
        return self._like_input(value) if isinstance(value, np.ndarray) else value

    def __getstate__(self) -> dict[str, Any]:
        """Pickle every attribute, and none of what they are made from."""
        parts = {name: getattr(self, name) for name in self.parts}
        others = ("kind", "metadata", "answered", "sets", "intervals", "decisions", "_has_decisions")
        return parts | {"parts": parts} | {name: getattr(self, name) for name in others}

    def __repr__(self) -> str:
        filled = [name for name, part in self.parts.items() if part is not None]
        if self._has_decisions:
            filled.append("decisions")
        return f"<UQResult of {self.metadata['n_items']} {self.kind} items, with {', '.join(filled)}>"


_NO_PARTS = dict.fromkeys(
    ("prediction", *MOMENTS, "uncertainty", "chance_wrong", "mask", "pixel_uncertainty", "scores", "details")
)


def _are_flat_and_alike(entries: Sequence[Any]) -> bool:
    are_flat = all(isinstance(entry, np.ndarray) and entry.ndim == 1 for entry in entries)
    return are_flat and len({entry.dtype for entry in entries}) == 1


def with_nulls(entries: Sequence[Any], unknown: Array) -> list[Any]:
    """Put None in the place of each flagged entry."""
    return [
        None if is_unknown else entry for entry, is_unknown in zip(entries, unknown.tolist(), strict=True)
    ]
