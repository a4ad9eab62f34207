"""Cuts a long list into pages. That bounds the time that drawing one takes from scoring."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from demur.server.ui.words import whole_number

Entry = TypeVar("Entry")

SEGMENTS_TO_A_PAGE = 50


class Paging(NamedTuple):
    """Says which page of a list is shown. Pages are numbered from 1."""

    number: int
    size: int  # the entries on a full page
    total: int  # the entries in the whole list

    @classmethod
    def of(cls, requested: str | None, size: int, total: int) -> "Paging":
        """Read a page's number. A list can shrink between two clicks, so a page past its end is its last."""
        n_pages = math.ceil(total / size)
        number = min(whole_number(requested), n_pages)
        return cls(max(number, 1), size, total)

    @property
    def start(self) -> int:
        """The place in the list of the page's first entry."""
        return (self.number - 1) * self.size

    @property
    def stop(self) -> int:
        """The place in the list that follows the page's last entry."""
        return min(self.start + self.size, self.total)

    def cut(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Return this page's part of the whole list."""
        return entries[self.start : self.stop]
