"""What the user says about a recording of episodes."""

from dataclasses import dataclass, field
from typing import Any, Literal

from demur.files.independence import Sampling

STREAMS = ("actions", "chunks", "tcp", "ensemble", "features")


@dataclass(frozen=True)
class EpisodeLayout:
    keys: dict[str, str] = field(default_factory=dict)  # of a stream, `task`, `id` or `success`
    signals: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)  # of the request
    failed: str | None = None  # a list of ids, or a file of them
    all_succeeded: bool = False
    min_reward: float | None = None
    intervened: Literal["skip", "failed", "keep"] | None = None
    sampling: Sampling = field(default_factory=Sampling)
    stretch: int | None = None
    encoding: str = "utf-8"
    skip_incomplete: bool = False
