"""Every gate that a stored version may hold."""

from typing import Annotated

from pydantic import Field

from demur.deciding.gates.intervals import BoxGate, IntervalGate, QuantileGate
from demur.deciding.gates.sets import FlagGate, SetGate
from demur.deciding.gates.thresholds import ClassGate, KeepGate, MaskGate, ThresholdGate
from demur.deciding.gates.wrappers import AdaptiveGate, NoveltyGate, SegmentGate

_Plain = (
    ThresholdGate
    | ClassGate
    | SetGate
    | IntervalGate
    | QuantileGate
    | FlagGate
    | KeepGate
    | BoxGate
    | MaskGate
)
PlainGate = Annotated[_Plain, Field(discriminator="rule")]


class UnlessNovel(NoveltyGate[PlainGate]):
    """Named, so that it can be pickled for a helper process."""


OwnGate = Annotated[_Plain | UnlessNovel | AdaptiveGate, Field(discriminator="rule")]


class BySegment(SegmentGate[OwnGate]):
    """Likewise."""


AnyGate = Annotated[_Plain | UnlessNovel | AdaptiveGate | BySegment, Field(discriminator="rule")]
