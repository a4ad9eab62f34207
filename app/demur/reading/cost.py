"""What a piece of work will take, told from its shapes before it starts."""

from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float  # of one core, reply included; right to within a few times
    uses_store: bool = False
    uses_models: bool = False  # text models, which only a worker holds
    is_bulky: bool = False  # it imports libraries that a worker should not keep, such as pandas
    is_urgent: bool = False  # a robot is waiting for it
