"""The digests by which the store recognises feedback that it has seen, so that nothing counts twice.

A batch is known by its id and by its content, and a subject by its name. The store keeps only digests, and
never users' text. Stored digests are compared with new ones, so what goes into them must not change.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.deciding.calibration.version import Version
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.scored import Items
from demur.scoring.items.views import Groups
from demur_core.calibration.seeding import seed_from


def of_id(batch_id: str | int) -> str:
    """Digest the id that the caller gave a batch."""
    return _digest(str(batch_id))


def of_content(decided: DecisionsWithTruth, outputs: object) -> str:
    """Digest a batch's scores, labels and groups, with the predictions or decisions in `outputs`.

    It is the same however the batch was encoded.
    """
    items, decisions, truth = decided
    arrays = [*items.scores.values(), truth.correct, truth.classes, truth.targets, truth.flags]
    if decisions.outer_boxes is not None:  # only this promise depends on where the boxes lie
        arrays += [items.boxes, truth.true_boxes]
    arrays += truth.pixels or ()
    numbers = seed_from(*(array for array in arrays if array is not None))
    names = [_name_of_each(items.segments), _name_of_each(items.subjects), truth.true_labels]
    return _digest(json.dumps([numbers, names, outputs], default=_as_json))


def of_subjects(items: Items, version: Version) -> Groups | None:
    """Give each bundle the digest of its subject. One in several segments' promises has one in each."""
    if items.subjects is None:
        return None
    segments: list[Any] = [None] * items.n_bundles
    if version.usable_definition().gate.description.segments:
        segments = _name_of_each(items.segments)
    pairs = Groups.named(zip(segments, _name_of_each(items.subjects), strict=True))
    return pairs._replace(names=[_digest(json.dumps([version.reference, *pair])) for pair in pairs.names])


def _name_of_each(groups: Groups | None) -> list[Any]:
    return [] if groups is None else [groups.names[place] for place in groups.of.tolist()]


def _as_json(value: object) -> object:
    """Give JSON a plain value for one that it cannot write."""
    if isinstance(value, Sequence):
        return list(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
