"""A page's worth of a long list. It bounds the time that drawing takes from scoring."""

from typing import NamedTuple

SEGMENTS_TO_A_PAGE = 50


class Paging(NamedTuple):
    number: int
    size: int
    total: int

    @classmethod
    def of(cls, asked: str | None, size: int, total: int) -> "Paging":
        """A list can shrink between two clicks, so a page past its end is its last."""
        number = int(asked) if asked and asked.isdecimal() and len(asked) < 10 else 1
        return cls(max(1, min(number, -(-total // size))), size, total)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def stop(self) -> int:
        return min(self.start + self.size, self.total)
