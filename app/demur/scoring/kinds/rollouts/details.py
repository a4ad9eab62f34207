"""What a reply says of each episode."""

from typing import Any

import numpy as np

from demur.scoring.kinds.rollouts.streams import Episode
from demur_core.arrays import Floats
from demur_core.rollouts import motion
from demur_core.rollouts.episode import Steps, Update

_NO_MOTION = None, None, None


def describe(episode: Episode, steps: Steps, update: Update, is_streamed: bool) -> dict[str, Any]:
    actions, tcp = update.progress.motions.get("actions"), update.progress.motions.get("tcp")
    position, velocity, acceleration = _NO_MOTION if actions is None else actions.instabilities()
    tcp_position, tcp_velocity, tcp_acceleration = _NO_MOTION if tcp is None else tcp.instabilities()
    whole_tcp = "tcp" in steps.streams and not is_streamed and episode.state is None
    return {
        "id": episode.id,
        "position_instability": position,
        "velocity_instability": velocity,
        "acceleration_instability": acceleration,
        "tcp_position_instability": tcp_position,
        "tcp_velocity_instability": tcp_velocity,
        "tcp_acceleration_instability": tcp_acceleration,
        "tcp_jerk": motion.jerk(steps.streams["tcp"]) if whole_tcp else None,
        "execution_variability": update.execution_variability,
        "steps": update.values,
        "state": None,
    }


def shown_peaks(peaks: Floats) -> Floats:
    """They never fall, so any that are not yet scored come first."""
    return np.where(peaks == -np.inf, np.nan, peaks) if len(peaks) and peaks[0] == -np.inf else peaks
