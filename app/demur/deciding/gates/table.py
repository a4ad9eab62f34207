"""Every gate that a stored version may hold, as the unions by which pydantic reads one back.

A plain gate may be wrapped for novelty, or be adaptive. Any of those may be one segment's gate. The two
subclasses here give generic classes a name, so that they can be pickled for a helper process.
"""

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
    """A `NoveltyGate` around a plain gate."""


GateOfSegment = Annotated[_Plain | UnlessNovel | AdaptiveGate, Field(discriminator="rule")]


class BySegment(SegmentGate[GateOfSegment]):
    """A `SegmentGate` whose parts are any other gates."""


AnyGate = Annotated[_Plain | UnlessNovel | AdaptiveGate | BySegment, Field(discriminator="rule")]
