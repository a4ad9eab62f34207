"""Every gate that a stored version may hold."""

from typing import Annotated

from pydantic import Field

from demur.deciding.gates.adaptive import AdaptiveGate
from demur.deciding.gates.boxes import BoxGate
from demur.deciding.gates.classes import ClassGate
from demur.deciding.gates.intervals import IntervalGate
from demur.deciding.gates.masks import MaskGate
from demur.deciding.gates.novelty import NoveltyGate
from demur.deciding.gates.quantiles import QuantileGate
from demur.deciding.gates.recall import FlagGate, KeepGate
from demur.deciding.gates.segments import SegmentGate
from demur.deciding.gates.sets import SetGate
from demur.deciding.gates.thresholds import ThresholdGate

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
