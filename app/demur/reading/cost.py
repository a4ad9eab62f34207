"""The estimate of a piece of work, told from its shapes before it starts.

A server reads it to choose where a request runs: on the spot, in a thread or in a helper process.
"""

from typing import NamedTuple


class Cost(NamedTuple):
    """Says how long some work will take, and what it needs."""

    seconds: float  # of one core, reply included; right to within a few times
    uses_store: bool = False
    uses_models: bool = False  # text models, which only a worker holds
    is_bulky: bool = False  # it imports libraries that a worker should not keep, such as pandas
    is_urgent: bool = False  # a robot is waiting for it
