"""Compiles or loads the learned models' loops ahead of time, so that a robot's first step need not wait.

Each function runs a made-up model of the smallest size, once in a process.
"""

from functools import cache

import numpy as np

from demur_core.learned import detector, novelty, rhythm
from demur_core.learned.columns import N_KNOTS, project
from demur_core.learned.logistic import Logistic
from demur_core.learned.network import Network

_ROW = np.ones(1)
_TABLE = np.ones((1, 1))


@cache
def load_for_items() -> None:
    """Load the loops that apply a logistic model."""
    model = Logistic(np.ones((1, N_KNOTS)), _ROW, _ROW, np.ones((2, 1)), _ROW, _TABLE, _ROW)
    model.chances(_TABLE, _TABLE, np.zeros(1, np.int64))


@cache
def load_for_episodes() -> None:
    """Load the loops that apply a failure detector."""
    terms = np.ones((1, detector.n_terms(0, 1)))
    footing = detector.InputScaling(np.ones((0, N_KNOTS)), terms, terms)
    net = Network(terms.T.copy(), _TABLE, np.ones(2))
    ticks = rhythm.pooled(_TABLE, 0, 1, 1.0)
    detector.follow(footing, net, ticks, segment=0, first=0, peak=0.0, memory=np.zeros(1))
    project(_TABLE, _ROW, _TABLE)


@cache
def load_for_novelty() -> None:
    """Load the loops that find the nearest reference row."""
    novelty.distances(_TABLE, novelty.directions(_TABLE))
