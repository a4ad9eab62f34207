"""Which probability column belongs to which label. Where that would be a guess, it is an error."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from demur.cli.files.results.cells import canonical
from demur.errors import FileError, excerpt

# Labels that say by themselves which is the positive class: (negative, positive).
_SIGNED = [
    ("0", "1"),
    ("-1", "1"),
    ("-1", "+1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("negative", "positive"),
    ("neg", "pos"),
]
IF_CONFIDENCE = "if it is the confidence of a predicted label, name that label's column with --prediction"


class UnclearClassesError(Exception):
    def __init__(self, problem: str, label: str | None = None) -> None:
        super().__init__(problem)
        self.label = label  # the one whose first row shows the fault


def _words(name: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", name.casefold())


def _shared_start(names: list[list[str]]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))))


def stems_of(columns: Sequence[str]) -> list[str]:
    """`cat` and `dog` for is_cat and is_dog. The headings themselves, where they share no such start."""
    parts = [re.split(r"(?<=[\W_])", column) for column in columns]
    lead = _shared_start(parts)
    stems = ["".join(each[lead:]) for each in parts]
    return stems if all(stems) else list(columns)


def listed(labels: Sequence[str]) -> str:
    return excerpt(", ".join(map(repr, labels)), 200)


def _as_in_file(name: str, labels: Sequence[str]) -> str:
    return next(
        (label for label in labels if label.casefold() == canonical(name).casefold()), canonical(name)
    )


def class_called(name: str, classes: Mapping[str, Any]) -> Any:
    """Find the class that --positive names, and give it as a request does."""
    folded = {spelt.casefold(): value for spelt, value in classes.items()}
    found = classes.get(name, folded.get(canonical(name).casefold()))
    if found is None:
        known = excerpt(", ".join(classes), 200)
        raise FileError(f"--positive {excerpt(name)!r} is none of the classes: {known}.")
    return found


def names_class(column: str, label: str) -> bool:
    """As p_malignant does."""
    words = _words(label)
    return bool(words) and _words(column)[-len(words) :] == words


def _signed(labels: Sequence[str]) -> list[str] | None:
    folded = {label.casefold() for label in labels}
    return next(
        ([_as_in_file(name, labels) for name in pair] for pair in _SIGNED if folded <= set(pair)), None
    )


def predicted_classes(
    found: Sequence[str], given: Sequence[str], positive: str | None
) -> tuple[list[str], bool]:
    """The labels and predictions in a file, with any that are `given`; and whether the last is positive."""
    classes = list(
        dict.fromkeys([*found, *(name if name in found else _as_in_file(name, found) for name in given)])
    )
    if positive is not None and len(classes) > 2:
        raise UnclearClassesError(f"--positive goes with two classes, but there are {listed(classes)}")
    if positive is not None:
        return two_classes(classes, "", positive), True
    if len(classes) <= 2 and (signed := _signed(classes)) and set(classes) <= set(signed):
        return signed, True
    return sorted(classes, key=lambda name: (len(name) if name.isdecimal() else math.inf, name)), False


def two_classes(labels: Sequence[str], column: str, positive: str | None) -> list[str]:
    """[negative, positive]; `column` is the positive one's probability. Labels come commonest first."""
    if len(labels) > 2:
        raise UnclearClassesError(
            f"one --prob means two classes, but the labels are {listed(labels)}. Give --prob for each "
            f"class or, {IF_CONFIDENCE}",
            labels[2],
        )
    signed = _signed(labels)
    if positive is None:
        words = _words(column)
        named = [
            label
            for label in labels
            if _words(label) and _words(label) in (words[-len(_words(label)) :], words[: len(_words(label))])
        ]
        named.sort(key=lambda label: len(_words(label)))  # "not spam" says more than "spam"
        negated = not {"no", "non", "not"}.isdisjoint(set(words) - set(_words(named[-1]))) if named else False
        if signed and named in ([], signed[1:], signed):
            return signed
        if (
            signed
            or not named
            or negated
            or len(labels) < 2
            or len({len(_words(label)) for label in named}) < len(named)
        ):
            raise UnclearClassesError(
                f"which of {listed(labels)} is {column!r} the probability of? Give --positive or, "
                f"{IF_CONFIDENCE}"
            )
        positive = named[-1]
    positive = _as_in_file(positive, labels)
    others = [label for label in signed or labels if label != positive]
    if len(others) > 1:
        raise UnclearClassesError(f"--positive {positive!r} is none of the labels, {listed(labels)}")
    return [others[0] if others else f"not {positive}", positive]


def class_of_each_column(labels: Sequence[str], columns: Sequence[str], given: Sequence[str]) -> list[str]:
    """As given; else by the columns' names, such as p_cat; else labels 0, 1, 2 are the columns in order."""
    if given:
        classes = [_as_in_file(name, labels) for name in given]
        if len(set(classes)) != len(columns) or len(classes) != len(columns):
            raise UnclearClassesError(f"give one --class for each of the {len(columns)} probability columns")
        if strays := [label for label in labels if label not in classes]:
            raise UnclearClassesError(f"the label {strays[0]!r} is not among the --class names", strays[0])
        return classes

    words = [_words(column) for column in columns]
    lead, tail = _shared_start(words), _shared_start([each[::-1] for each in words])
    stems = [each[lead : len(each) - tail] for each in words]
    by_name = [
        next(
            (label for label in labels if _words(label) in (stem, whole, whole[-len(stem) - 1 :])),
            " ".join(stem),
        )
        for stem, whole in zip(stems, words, strict=True)
    ]
    by_place = [str(place) for place in range(len(columns))]
    for classes in (by_name, by_place) if "0" in labels else (by_name,):  # else they may count from 1
        if set(labels) <= set(classes) and len(set(classes)) == len(classes):
            return classes
    nearest = max((by_name, by_place), key=lambda classes: len(set(classes) & set(labels)))
    stray = next((label for label in labels if label not in nearest), labels[0])
    raise UnclearClassesError(
        f"which probability column belongs to the label {excerpt(stray, 40)!r}? "
        "Give --class for each --prob, in the same order",
        stray,
    )
