"""Seeds random choices so that they are the same for the same data, and unrelated between data sets.

A fixed seed would always pick the same places, which in a sorted input are no random sample.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def seed_from(*arrays: NDArray[Any]) -> int:
    """Make a seed for `np.random.default_rng` from a digest of the arrays' values.

    >>> seed_from(np.array([1, 2])) == seed_from(np.array([1.0, 2.0])) != seed_from(np.array([2, 1]))
    True
    """
    digest = hashlib.sha256()
    for array in arrays:
        values = np.add(array, 0.0, dtype=np.float64, order="C")  # adding 0 turns -0.0 into 0.0
        values[np.isnan(values)] = np.nan  # NaN has many bit patterns
        digest.update(values.data)
    return int.from_bytes(digest.digest()[:16])
