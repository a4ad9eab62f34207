"""Recognises a calibration that was made again from the same rows, in whatever order they came."""

import hashlib
import json

import numpy as np
from pydantic import ValidationError

from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.stored_arrays import unpack


def promise_of(text: str) -> str | None:
    """Give a stored definition's gate and guarantee as text, or None if this release cannot read them."""
    try:
        definition = Definition.model_validate_json(text)
    except ValidationError:
        return None
    # Defaults are left out, so that a field which a later release adds changes nothing.
    parts = definition.model_dump(mode="json", include={"kind", "guarantee", "gate"}, exclude_defaults=True)
    return json.dumps([definition.guarantee.name, parts], sort_keys=True)


def fingerprint(promise: str | None, arrays: bytes) -> str | None:
    """Digest a promise with the scores and outcomes that it rests on. Gives None if either is unreadable."""
    if promise is None:
        return None
    try:
        rows = unpack(arrays)
        columns = rows["scores"], rows["correct"]
    except (ValueError, KeyError):
        return None
    digest = hashlib.sha256(promise.encode())
    for column in columns:
        digest.update(np.sort(column.astype("<f8"), axis=None).tobytes())
    return digest.hexdigest()
