"""Finding how a calibration's episodes keep time."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from demur.deciding.learned.stored import Rhythm
from demur.scoring.items.episodes import Episodes
from demur_core.errors import NotEnoughEvidenceError
from demur_core.learned import rhythm


def usual_inputs(lengths: Sequence[Mapping[str, int]]) -> list[str]:
    """Those that most of the episodes have."""
    counts = Counter(name for each in lengths for name in each)
    return sorted(name for name, count in counts.items() if count > len(lengths) / 2)


def find_rhythm(episodes: Episodes, lengths: Sequence[Mapping[str, int]], inputs: Sequence[str]) -> Rhythm:
    table = np.array([[each[name] for name in inputs] for each in lengths if each.keys() >= {*inputs}])
    if table.size == 0:
        raise NotEnoughEvidenceError("The episodes share too few streams. Send the same ones for each.")
    periods = rhythm.find_periods(table, episodes.options.stride)
    ticks = [list(map(rhythm.ticks_in, row, periods)) for row in table.tolist()]
    return Rhythm(
        periods=dict(zip(inputs, periods, strict=True)),
        lag=rhythm.usual_lag([max(each) - min(each) for each in ticks], periods),
        control_steps=float(max(map(episodes.control_step, periods, inputs))),
    )
