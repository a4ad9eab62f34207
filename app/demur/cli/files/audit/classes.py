"""Finding the class that someone means, however they or their spreadsheet spelt it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from demur.cli.files.audit.rows import VERDICTS
from demur.cli.files.results.cells import canonical
from demur.errors import excerpt
from demur.scoring.kept import Layout


class Classes:
    """A model's classes, as its requests name them."""

    def __init__(self, names: Iterable[Any], takes_column_numbers: bool = False) -> None:
        self.names = list(names)
        self._exactly = {str(name): name for name in self.names}
        self._loosely = defaultdict(list)
        for name in self.names:
            self._loosely[_meaning(name)].append(name)
        has_numbers = any(isinstance(meaning, Decimal) for meaning in self._loosely)
        if takes_column_numbers and not has_numbers:
            for number, name in enumerate(self.names):
                self._loosely[Decimal(number)].append(name)

    @classmethod
    def of(cls, layout: Layout, counts_from_zero: bool = False) -> "Classes":
        """With `counts_from_zero`, a column's number may stand for its name."""
        names = layout.class_names or range(layout.shapes["probs"][0])
        return cls(names, counts_from_zero and not layout.order_is_guessed)

    def find(self, given: Any) -> Any:
        """Give the class, or None if it is none of them or could be several."""
        if str(given) in self._exactly:
            return self._exactly[str(given)]
        alike = self._loosely.get(_meaning(given), [])
        if len(alike) == 1:
            return alike[0]
        flag = VERDICTS.get(canonical(given).casefold())
        if flag is not None and set(self._loosely) == {"false", "true"}:
            return self._loosely[str(flag).lower()][0]
        if str(given).lower() in ("false", "true") and self.names == [0, 1]:
            return int(bool(flag))
        return None

    def none_is(self, given: Any) -> str:
        return f"{excerpt(given, 40)!r} is not one of the classes: {excerpt(', '.join(self._exactly), 200)}"


def _meaning(name: Any) -> Hashable:
    """Give the same for Cat and cat, and for 007, 7 and 7,0."""
    text = canonical(name).casefold()
    with suppress(InvalidOperation):
        number = Decimal(text.replace(",", "."))
        if number.is_finite() and "_" not in text:
            return number
    return text
