"""Finds the class that a labeller means, however they or their spreadsheet spelt it.

The classes are those of an audited request. A label may differ from one in case or in how a number is
written, but it is never matched to a class that it only resembles.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from demur.cli.files.audit.rows import VERDICTS
from demur.cli.files.results.cells import canonical
from demur.errors import excerpt
from demur.scoring.kept import Layout

_THOUSANDS = re.compile(r"([1-9]\d{0,2})[.,](\d{3})")  # 1,000 may be one or a thousand


class ClassMatcher:
    """Matches what people write to a model's classes, as its requests name them."""

    def __init__(self, names: Iterable[Any], takes_column_numbers: bool = False) -> None:
        self.names = list(names)
        self._by_spelling = {str(name): name for name in self.names}
        self._by_meaning = defaultdict(list)
        for name in self.names:
            self._by_meaning[_meaning(name)].append(name)
        has_numbers = any(isinstance(meaning, Decimal) for meaning in self._by_meaning)
        # Where some class is named by a number, 1 could be either a name or a column.
        if takes_column_numbers and not has_numbers:
            for number, name in enumerate(self.names):
                self._by_meaning[Decimal(number)].append(name)

    @classmethod
    def of(cls, layout: Layout, counts_from_zero: bool = False) -> "ClassMatcher":
        """Make the matcher for the classes of the audited request that `layout` describes.

        With `counts_from_zero`, a class may be given by its column's number. That does not hold where Demur
        chose the columns' order itself (`order_is_guessed`).
        """
        names = layout.class_names or range(layout.shapes["probs"][0])
        return cls(names, counts_from_zero and not layout.order_is_guessed)

    def find(self, given: Any) -> Any:
        """Return the class that is meant, or None if it is none of them or could be several."""
        if str(given) in self._by_spelling:
            return self._by_spelling[str(given)]
        if self._may_be_in_thousands(given):
            return None
        alike = self._by_meaning.get(_meaning(given), [])
        if len(alike) == 1:
            return alike[0]
        # Classes named true and false take any word for those, such as yes, 0 or a spreadsheet's FALSCH.
        flag = VERDICTS.get(canonical(given).casefold())
        if flag is not None and set(self._by_meaning) == {"false", "true"}:
            return self._by_meaning[str(flag).lower()][0]
        # Classes 0 and 1 take only these two words.
        if str(given).lower() in ("false", "true") and self.names == [0, 1]:
            return int(bool(flag))
        return None

    def about_unknown(self, given: Any) -> str:
        """Word the refusal of a name that `find` could not match."""
        if self._may_be_in_thousands(given):
            return f"{given!r} could hold decimals or thousands. Write the class's number as plain digits"
        return (
            f"{excerpt(given, 40)!r} is not one of the classes: {excerpt(', '.join(self._by_spelling), 200)}"
        )

    def _may_be_in_thousands(self, given: Any) -> bool:
        """Say whether a text such as 1,000 names a class when it is read as 1000."""
        parts = _THOUSANDS.fullmatch(str(given).strip())
        if parts is None:
            return False
        digits = "".join(parts.groups())
        return Decimal(digits) in self._by_meaning


def _meaning(name: Any) -> Hashable:
    """Return one value for Cat and cat, and one for 007, 7 and 7,0."""
    text = canonical(name).casefold()
    with suppress(InvalidOperation):
        number = Decimal(text.replace(",", "."))
        if number.is_finite() and "_" not in text:
            return number
    return text
