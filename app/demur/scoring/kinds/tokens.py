"""The `tokens` kind: the logits of every position of a generated sequence, over a whole vocabulary.

Each token gets scores such as its entropy, and a sequence's scores sum those up over the positions that its
mask keeps. The maths is in `demur_core.tokens`.
"""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from demur.reading.cost import Cost
from demur.reading.wire.fields import DeviceTensor, at_path
from demur.reading.wire.tensors import decode_tensor
from demur.scoring.items.scored import Items
from demur.scoring.items.traits import GateDependencies, Traits
from demur.scoring.items.truth import Truth
from demur.scoring.kinds import probabilities
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.copies import row_fingerprints
from demur.scoring.kinds.labels import check_one_per_item
from demur.scoring.kinds.measurement import Measurement, rounded_scores
from demur.scoring.runtime import Runtime, device_of
from demur_core import checks, tokens
from demur_core.arrays import Integers
from demur_core.errors import InputError
from demur_core.row_scores import WIDE

_WIDEST_IN_A_BLOCK = 2**20  # a wider row may be copied whole, so it is costed as slow
_LIKE_PROBABILITIES = "These logits look like probabilities. If they are, send their logarithms."


class _TokensForm(NamedTuple):
    """Holds what a request's traits are made from, which is the same for all its sequences."""

    vocabulary_size: int
    has_token_ids: bool


class TokensRequest(ScoreRequest):
    """The logits of each generated token: text, or a VLA's action tokens. An item is a sequence."""

    kind_name = "tokens"
    data_fields = ("token_logits",)
    example: ClassVar = {"token_logits": [[3.0, 0.1, 0.2, -1.0], [0.5, 0.4, 2.0, 0.0]], "token_ids": [0, 2]}

    token_logits: DeviceTensor = Field(description="`[T,V]` or `[B,T,V]`.")
    mask: DeviceTensor | None = Field(default=None, description="`[T]` or `[B,T]`; 0 drops a position.")
    token_ids: DeviceTensor | None = Field(default=None, description="`[T]` or `[B,T]`: the tokens drawn.")

    def forms(self, runtime: Runtime) -> Sequence[_TokensForm]:
        _, _, vocabulary = tokens.sequences_positions_vocabulary(self.token_logits)
        return [_TokensForm(vocabulary, self.token_ids is not None)]

    def traits(self, reads: GateDependencies, runtime: Runtime) -> Traits:
        """Report the vocabulary's size and, if the gate depends on it, whether `token_ids` were sent."""
        form = self.forms(runtime)[0]
        traits: Traits = {"vocabulary_size": form.vocabulary_size}
        # Sampled tokens are wrong more often than the most probable ones at the same entropy.
        if reads.predictions or {"nll", "perplexity"}.intersection(reads.all_scores):
            traits["token_ids"] = form.has_token_ids
        return traits | super().traits(reads, runtime)

    def reply_numbers(self, fields: frozenset[str]) -> int:
        """Count each sequence's scores, its tokens' scores and its predicted tokens."""
        sequences, positions, _ = tokens.sequences_positions_vocabulary(self.token_logits)
        per_sequence = self.item_numbers(fields, scores=8, moments=9 * positions)
        if "prediction" in fields:
            per_sequence += positions
        if self.mask is not None:
            per_sequence += 30  # a mask gives each sequence arrays of its own
        return sequences * per_sequence

    def measuring_cost(self) -> Cost:
        """Estimate the time by the number of logits, which is least for wide rows of a narrow type."""
        sequences, positions, vocabulary = tokens.sequences_positions_vocabulary(self.token_logits)
        per_number = 3e-8
        if WIDE <= vocabulary <= _WIDEST_IN_A_BLOCK:
            per_number = 1.5e-9 if self.token_logits.itemsize in (2, 4) else 4e-9
        seconds = per_number * sequences * positions * vocabulary
        if self.mask is not None:
            seconds += 2e-5 * sequences
        return Cost(seconds)

    def measure(self, runtime: Runtime) -> Measurement:
        """Score every token, and each sequence by the tokens that its mask keeps."""
        _, _, vocabulary = tokens.sequences_positions_vocabulary(self.token_logits)
        logits = runtime.place(self.token_logits)
        sequences = tokens.score_tokens(logits, self.mask, self.token_ids, self.unit)
        kept, ids, token_scores, scores, peaks = sequences  # `kept` is the `[B,T]` mask, or None

        def kept_only(values: NDArray[Any]) -> list[NDArray[Any]] | NDArray[Any]:
            """Drop the masked positions of `[B,T]` values."""
            if kept is None:
                return values
            return [row[keep] for row, keep in zip(values, kept, strict=True)]

        def details(_: object) -> dict[str, Any]:
            by_name = rounded_scores(token_scores, token_scores.table)
            return {"tokens": {name: kept_only(values) for name, values in by_name.items()}}

        most_kept_position = 0 if kept is None else int(kept.sum(axis=0).argmax())
        likeness = probabilities.of_token_logits(
            logits, most_kept_position, token_scores["entropy_norm"], peaks
        )

        def particulars() -> list[Any]:
            """Give each sequence its mask, if it has one, and whether it looks like probabilities."""
            masks = [None] * len(ids) if kept is None else kept.tolist()
            flags = [False] * len(ids) if likeness.rows is None else likeness.rows.tolist()
            return list(zip(masks, flags, strict=True))

        measured = _measured(Items(rounded_scores(scores, scores.table)), kept_only(ids), likeness)
        n_tokens = ids.size if kept is None else int(kept.sum())
        measured.counts = {"n_tokens": n_tokens, "vocabulary_size": vocabulary}
        measured.details = details
        measured.particulars = particulars
        measured.device = device_of(logits)
        return measured

    def data_of(self, bundles: Integers) -> dict[str, Any]:
        """Give those sequences' logits, with their rows of any mask and token ids that are `[B,T]`."""
        data = {"token_logits": self.token_logits[bundles]}
        for field, given in (("mask", self.mask), ("token_ids", self.token_ids)):
            if given is not None and given.ndim == 2:
                data[field] = given[bundles]
        return data

    def restore(
        self, items: Items, prediction: list[Any], particulars: list[Any], runtime: Runtime
    ) -> Measurement:
        """Rebuild the measurement from each sequence's mask, and whether it looked like probabilities."""
        like_probabilities = np.array([flag for _, flag in particulars])
        measured = _measured(items, prediction, probabilities.of_flags(like_probabilities))
        measured.particulars = lambda: particulars
        return measured

    def judge(self, measured: Measurement, labels: Any, tolerance: float | None, runtime: Runtime) -> Truth:
        """Call a sequence right when all its kept tokens are. A label lists those, or all T positions."""
        assert measured.prediction is not None
        assert measured.particulars is not None
        vocabulary = self.forms(runtime)[0].vocabulary_size
        if not isinstance(labels, list):
            with at_path("labels"):
                labels = np.atleast_1d(decode_tensor(labels)).tolist()
        check_one_per_item(len(labels), len(measured.items), "labels")
        correct = np.empty(len(labels), dtype=np.bool_)
        for item, (label, (mask, _)) in enumerate(zip(labels, measured.particulars(), strict=True)):
            with at_path("labels", item):
                true_ids = decode_tensor(label)
            if true_ids.ndim != 1:
                raise InputError(("labels", item), "must be a flat list of token ids")
            if mask is not None and len(true_ids) == len(mask):
                true_ids = true_ids[mask]
            try:
                true_ids = checks.indices(true_ids, "", vocabulary)
            except InputError as error:
                raise InputError(("labels", item), f"each kept token id {error.problem}") from None
            correct[item] = np.array_equal(true_ids, measured.prediction[item])
        return Truth.of(correct)

    def fingerprints(self) -> Sequence[Hashable]:
        return row_fingerprints(self.token_logits.reshape(-1, *self.token_logits.shape[-2:]))


def _measured(items: Items, prediction: Any, likeness: probabilities.Likeness) -> Measurement:
    """Gather the results, with the warning and the trait that show probabilities sent as logits."""
    return Measurement(
        items,
        "mean_entropy",
        prediction,
        warnings=[_LIKE_PROBABILITIES] if likeness.are_all else [],
        traits=lambda _: probabilities.traits_of(likeness, "send their logarithms"),
    )
