"""Works out which class each column of probabilities belongs to, from the labels and the headings.

A wrong pairing would give wrong figures without a sign. So where it would be a guess, these functions raise
`UnclearClassesError`, and the table's reader adds the file and the line.
"""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from demur.cli.files.results.cells import canonical
from demur.errors import FileError, excerpt

# Labels that say by themselves which is the positive class: (negative, positive).
_NEGATIVE_AND_POSITIVE = [
    ("0", "1"),
    ("-1", "1"),
    ("-1", "+1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("negative", "positive"),
    ("neg", "pos"),
]
_NEGATIONS = {"no", "non", "not"}
IF_CONFIDENCE = "if it is the confidence of a predicted label, name that label's column with --prediction"


class UnclearClassesError(Exception):
    """Says that the labels do not settle which class a column belongs to."""

    def __init__(self, problem: str, label: str | None = None) -> None:
        super().__init__(problem)
        self.label = label  # the one whose first row shows the fault


def _words(name: str) -> list[str]:
    """Split a name into its lower-case words and its numbers."""
    return re.findall(r"\d+|[^\W\d_]+", name.casefold())


def _shared_start(names: list[list[str]]) -> int:
    """Count the words at the start that all these names have in common."""
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))))


def stems_of(columns: Sequence[str]) -> list[str]:
    """Take off the start that all headings share, so that is_cat and is_dog give cat and dog."""
    headings = [re.split(r"(?<=[\W_])", column) for column in columns]
    n_shared = _shared_start(headings)
    stems = ["".join(words[n_shared:]) for words in headings]
    return stems if all(stems) else list(columns)


def listed(labels: Sequence[str]) -> str:
    """Quote labels for a message."""
    return excerpt(", ".join(map(repr, labels)), 200)


def _as_in_file(name: str, labels: Sequence[str]) -> str:
    """Return the label that differs from a name only in case, or the name itself if there is none."""
    name = canonical(name)
    return next((label for label in labels if label.casefold() == name.casefold()), name)


def class_called(name: str, classes: Mapping[str, Any]) -> Any:
    """Find the class that --positive names, and give it as a request does."""
    folded = {spelt.casefold(): value for spelt, value in classes.items()}
    found = classes.get(name, folded.get(canonical(name).casefold()))
    if found is None:
        known = excerpt(", ".join(classes), 200)
        raise FileError(f"--positive {excerpt(name)!r} is none of the classes: {known}.")
    return found


def names_class(column: str, label: str) -> bool:
    """Say whether a heading ends with a label, as p_malignant ends with malignant."""
    words = _words(label)
    return bool(words) and _words(column)[-len(words) :] == words


def _negative_and_positive(labels: Sequence[str]) -> list[str] | None:
    """Return [negative, positive] if the labels are of a pair such as no and yes, and else None."""
    folded = {label.casefold() for label in labels}
    for pair in _NEGATIVE_AND_POSITIVE:
        if folded <= set(pair):
            return [_as_in_file(name, labels) for name in pair]
    return None


def predicted_classes(
    in_file: Sequence[str], declared: Sequence[str], positive: str | None
) -> tuple[list[str], bool]:
    """List the classes of a table of predicted labels, and say whether the last is the positive one.

    `in_file` has the table's labels and predictions, and `declared` the names given with --class.
    """
    further = [_as_in_file(name, in_file) for name in declared if name not in in_file]
    classes = list(dict.fromkeys([*in_file, *further]))
    if positive is not None:
        if len(classes) > 2:
            raise UnclearClassesError(f"--positive goes with two classes, but there are {listed(classes)}")
        return two_classes(classes, "", positive), True
    pair = _negative_and_positive(classes)
    if pair and set(classes) <= set(pair):
        return pair, True
    return sorted(classes, key=_numbers_first), False


def _numbers_first(name: str) -> tuple[float, str]:
    """Sort 2 before 10, and numbers before words."""
    return (len(name) if name.isdecimal() else math.inf), name


def two_classes(labels: Sequence[str], column: str, positive: str | None) -> list[str]:
    """Return [negative, positive], where `column` is the heading of the positive class's probability.

    `labels` come commonest first. `positive` is what --positive says, if it was given.
    """
    if len(labels) > 2:
        raise UnclearClassesError(
            f"one --prob means two classes, but the labels are {listed(labels)}. Give --prob for each "
            f"class or, {IF_CONFIDENCE}",
            labels[2],
        )
    pair = _negative_and_positive(labels)
    if positive is None:
        mentioned = _labels_in_heading(labels, column)
        if pair and mentioned in ([], [pair[1]], pair):
            return pair
        if pair or len(labels) < 2 or not _names_one_label(column, mentioned):
            raise UnclearClassesError(
                f"which of {listed(labels)} is {column!r} the probability of? Give --positive or, "
                f"{IF_CONFIDENCE}"
            )
        positive = mentioned[-1]
    positive = _as_in_file(positive, labels)
    others = [label for label in pair or labels if label != positive]
    if len(others) > 1:
        raise UnclearClassesError(f"--positive {positive!r} is none of the labels, {listed(labels)}")
    negative = others[0] if others else f"not {positive}"
    return [negative, positive]


def _labels_in_heading(labels: Sequence[str], column: str) -> list[str]:
    """List the labels that a heading starts or ends with, the longest last: "not spam" outweighs "spam"."""
    heading = _words(column)
    mentioned = []
    for label in labels:
        words = _words(label)
        if words and words in (heading[: len(words)], heading[-len(words) :]):
            mentioned.append(label)
    return sorted(mentioned, key=lambda label: len(_words(label)))


def _names_one_label(column: str, mentioned: Sequence[str]) -> bool:
    """Say whether a heading plainly names the last of the labels that it mentions."""
    if not mentioned:
        return False
    other_words = set(_words(column)) - set(_words(mentioned[-1]))
    is_negated = not _NEGATIONS.isdisjoint(other_words)
    is_a_tie = len({len(_words(label)) for label in mentioned}) < len(mentioned)
    return not is_negated and not is_a_tie


def class_of_each_column(labels: Sequence[str], columns: Sequence[str], declared: Sequence[str]) -> list[str]:
    """Return the class of each column of probabilities.

    The names `declared` with --class decide. Without them the headings do, as p_cat names cat. Failing that,
    the labels 0, 1, 2 are the columns in order.
    """
    if declared:
        classes = [_as_in_file(name, labels) for name in declared]
        if len(set(classes)) != len(columns) or len(classes) != len(columns):
            raise UnclearClassesError(f"give one --class for each of the {len(columns)} probability columns")
        for label in labels:
            if label not in classes:
                raise UnclearClassesError(f"the label {label!r} is not among the --class names", label)
        return classes

    by_name = _classes_in_headings(labels, columns)
    by_place = [str(place) for place in range(len(columns))]
    pairings = [by_name]
    if "0" in labels:  # without a 0, the labels may count from 1
        pairings.append(by_place)
    for classes in pairings:
        if set(labels) <= set(classes) and len(set(classes)) == len(classes):
            return classes
    nearest = max((by_name, by_place), key=lambda classes: len(set(classes) & set(labels)))
    stray = next((label for label in labels if label not in nearest), labels[0])
    if set(by_name) < set(labels) and len(set(by_name)) == len(columns):
        raise UnclearClassesError(
            f"the label {excerpt(stray, 40)!r} has no probability column; there are those of "
            f"{listed(by_name)}. Correct the label, or give a --prob for it too",
            stray,
        )
    raise UnclearClassesError(
        f"which probability column belongs to the label {excerpt(stray, 40)!r}? "
        "Give --class for each --prob, in the same order",
        stray,
    )


def _classes_in_headings(labels: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return the label that each heading names or, for a class that no row has, the heading's own words."""
    headings = [_words(column) for column in columns]
    n_shared_first = _shared_start(headings)
    n_shared_last = _shared_start([words[::-1] for words in headings])
    classes = []
    for words in headings:
        stem = words[n_shared_first : len(words) - n_shared_last]
        with_one_more_word = words[-len(stem) - 1 :]  # as in p_class_1, for the label "class 1"
        matches = (label for label in labels if _words(label) in (stem, words, with_one_more_word))
        classes.append(next(matches, " ".join(stem)))
    return classes
