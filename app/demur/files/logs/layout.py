"""Which keys of a log hold what."""

from dataclasses import dataclass, field
from typing import Any

from demur.files.independence import Sampling


@dataclass(frozen=True)
class LogLayout:
    """What the user says about the file."""

    # A role, such as answer, label or segment, and its key. A prompt's own fields need none.
    keys: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # of the request, such as equivalence
    sampling: Sampling = field(default_factory=Sampling)
    may_assume: bool = False  # a split or a subject that no option names, as a report may
    encoding: str = "utf-8"
    skip_incomplete: bool = False
