"""Reads the truth that items come with, and the names of their classes.

The truth is `correct`, a flag for each item, or `labels`: a class, a set of classes or a true value. A kind's
`judge` calls these with a view of its items, which holds their predictions and their classes' names.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, PlainValidator

from demur.errors import excerpt
from demur.reading.wire.fields import AlsoAsTensor, as_identifier, at_path
from demur.reading.wire.tensors import decode_tensor, is_encoded
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Bundles, ClassView, TargetView
from demur.scoring.kinds.rollouts.outcomes import require_known
from demur_core import checks
from demur_core.arrays import Flags, Floats, Integers
from demur_core.errors import InputError

_BYTES_PER_NUMBER = 24  # in JSON


def _distinct(names: list[str | int]) -> list[str | int]:
    """Refuse class names of which one comes twice."""
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError((), f"names {excerpt(repeated[0])!r} more than once; give each column its own name")
    return names


def _as_class_name(value: object) -> str | int:
    return value if isinstance(value, bool) else as_identifier(value)


_ClassName = Annotated[
    bool | str | int, PlainValidator(_as_class_name, json_schema_input_type=str | int | bool)
]
ClassNames = Annotated[
    Annotated[list[_ClassName], Field(fail_fast=True), AlsoAsTensor, AfterValidator(_distinct)] | None,
    Field(description="A name per column. Predictions, sets and labels then use the names."),
]


ClassLabel = bool | int | str
Positive = Annotated[
    ClassLabel | Annotated[list[ClassLabel], Field(min_length=1, fail_fast=True)] | None, AlsoAsTensor
]


def positive_columns(positive: ClassLabel | list[ClassLabel], view: ClassView) -> list[int]:
    """Find the columns of the classes that are not to be missed."""
    names = positive if isinstance(positive, list) else [positive]
    columns = view.columns_of(names)
    for name, place in zip(names, columns, strict=True):
        if place is None:
            known = excerpt(", ".join(map(repr, view.all_names[:50])), 200)
            raise InputError(("positive",), f"{excerpt(repr(name))} is none of the classes: {known}")
    return sorted({place for place in columns if place is not None})


def class_name_room(names: Sequence[str | int] | None, rows: int, lists_classes: bool) -> int:
    """Count the room that class names take in a reply, as so many numbers.

    Each row has one name as its prediction and, with `lists_classes`, may have a set of them all.
    """
    if not names or rows == 1:  # one row repeats nothing, and its call has no time to spare
        return 0
    sizes = [len(str(name).encode()) for name in names]
    bytes_per_row = max(sizes)
    if lists_classes:
        bytes_per_row += sum(sizes)
    return rows * bytes_per_row // _BYTES_PER_NUMBER


def check_class_count(names: Sequence[str | int] | None, n_classes: int) -> None:
    """Refuse `classes` unless they have one name for each column."""
    if names is not None and len(names) != n_classes:
        raise InputError(("classes",), f"has {len(names)} names for {n_classes} columns; give one per column")


def check_one_per_item(count: int, n_items: int, name: str, of: str = "items") -> None:
    """Refuse the field `name` unless its `count` of entries is `n_items`. `of` is what to call the items."""
    if count != n_items:
        empty = ", even those with no boxes" if of == "images" else ""
        raise InputError(
            (name,), f"has {count} entries for {n_items} {of}; give one for each, in order{empty}"
        )


def column(values: Any, name: str, n_items: int) -> NDArray[Any]:
    """Read the field `name` as one number for each item. It may be sent as `[B]` or `[B, 1]`."""
    with at_path(name):
        tensor = decode_tensor(values)
    if tensor.ndim == 0 or tensor.shape[1:] not in ((), (1,)):
        raise InputError((name,), f"must be one value per item, [{n_items}], not shape {list(tensor.shape)}")
    check_one_per_item(len(tensor), n_items, name)
    return tensor.flatten()


def read_correct(correct: Any, items: Items, are_episodes: bool = False) -> Flags:
    """Read a flag for each item. Where items come in images or responses, each of those may have a list."""
    are_lists = isinstance(correct, list) and correct and all(isinstance(entry, list) for entry in correct)
    if items.bundles and are_lists:
        correct = _joined_flags(correct, items.bundles)
    if are_episodes or isinstance(items, Episodes):
        return _read_outcomes(correct, len(items))
    return checks.flags(column(correct, "correct", len(items)), "correct")


def _joined_flags(lists: list[list[Any]], bundles: Bundles) -> list[Any]:
    """Join the bundles' lists of flags, and refuse one that has not a flag for each of its items."""
    check_one_per_item(len(lists), len(bundles.sizes), "correct", f"{bundles.name}s")
    joined = []
    for number, (flags, size) in enumerate(zip(lists, bundles.sizes, strict=True)):
        if len(flags) != size:
            raise InputError(("correct", number), f"has {len(flags)} flags for {size} {bundles.items}")
        joined += flags
    return joined


def _read_outcomes(correct: Any, n_episodes: int) -> Flags:
    """Read whether each episode succeeded. A null or a NaN among the flags is an unknown outcome."""
    if isinstance(correct, list):
        correct = [float(each) if isinstance(each, bool) else each for each in correct]
    given = column(correct, "correct", n_episodes)
    require_known(np.isnan(given), "is null")
    return checks.flags(given, "correct")


def _has_several_columns(labels: Any) -> bool:
    """Say whether labels have several values for each item, going by the first of a list."""
    if isinstance(labels, list):
        return len(labels) > 0 and isinstance(labels[0], list) and len(labels[0]) > 1
    if not is_encoded(labels):
        return False
    with at_path("labels"):
        return decode_tensor(labels).shape[1:] not in ((), (1,))


def read_classes(labels: Any, view: ClassView) -> Integers:
    """Read each item's true class as its column. Of two columns, false is the first and true the second."""
    if _has_several_columns(labels):
        raise InputError(
            ("labels",), 'must be one class per item. For multi-label outputs, add activation: "sigmoid"'
        )
    n_items, n_classes = view.probs.shape
    if view.names is None:
        return _read_class_numbers(labels, n_items, n_classes)
    return _read_class_names(labels, n_items, view.names)


def _read_class_numbers(labels: Any, n_items: int, n_classes: int) -> Integers:
    """Read labels that are column numbers."""
    if isinstance(labels, list) and labels and isinstance(labels[0], str):
        raise InputError(("labels", 0), "is text; send column numbers, or name the columns in classes")
    numbers = column(labels, "labels", n_items)
    if numbers.dtype == np.bool_ and n_classes != 2:
        raise InputError(("labels",), f"name two classes, true and false, but there are {n_classes} columns")
    return checks.indices(numbers, "labels", n_classes)


def _read_class_names(labels: Any, n_items: int, names: Sequence[object]) -> Integers:
    """Read labels that are among `names`, and return their columns."""
    if not isinstance(labels, list):
        labels = column(labels, "labels", n_items).tolist()
    check_one_per_item(len(labels), n_items, "labels")
    column_of = {name: number for number, name in enumerate(names)}
    words = [str(name).lower() for name in names]
    if sorted(words) == ["false", "true"]:
        column_of |= {False: words.index("false"), True: words.index("true")}
    readable = (str, int, float, bool) if len(names) == 2 else (str, int, float)
    columns = np.array([column_of.get(label, -1) if type(label) in readable else -1 for label in labels])
    if (columns < 0).any():
        raise InputError(("labels", int(columns.argmin())), "must be one of the names in classes")
    return columns


def judge_classes(items: Items, labels: Any) -> Truth:
    """Judge each item's predicted class against its label. An item with no probabilities is wrong."""
    view = items.classes
    assert view is not None
    true_classes = read_classes(labels, view)
    has_prediction = ~np.isnan(view.probs[:, 0])
    return Truth.of((true_classes == view.predicted) & has_prediction, classes=true_classes)


def read_label_sets(labels: Any, view: ClassView) -> Flags:
    """Read each multi-label item's true classes as `[B, C]` flags, from such flags or from lists of names."""
    n_items, n_classes = view.probs.shape
    if not isinstance(labels, list):
        with at_path("labels"):
            tensor = decode_tensor(labels)
        if tensor.shape != view.probs.shape:
            raise InputError(
                ("labels",), f"must be {[n_items, n_classes]} flags, not shape {list(tensor.shape)}"
            )
        return _in_known_order(checks.flags(tensor, "labels"), view)
    check_one_per_item(len(labels), n_items, "labels")
    rows = []
    for item, row in enumerate(labels):
        with at_path("labels", item):
            rows.append(decode_tensor(row).tolist() if is_encoded(row) else row)
        if not isinstance(rows[-1], list):
            raise InputError(("labels", item), f"must be a list: of its classes, or of {n_classes} flags")
    are_flags = all(len(row) == n_classes and row.count(0) + row.count(1) == n_classes for row in rows)
    if are_flags:
        return _in_known_order(np.array(rows, np.bool_), view)
    return _flags_of_names(rows, view)


def _flags_of_names(rows: Sequence[list[Any]], view: ClassView) -> Flags:
    """Turn each item's list of class names, or of column numbers, into its row of flags."""
    n_items, n_classes = view.probs.shape
    columns: dict[object, int] = {name: number for number, name in enumerate(view.all_names)}
    flags = np.zeros((n_items, n_classes), np.bool_)
    for item, row in enumerate(rows):
        for place, name in enumerate(row):
            number = columns.get(name) if type(name) in (str, int, float) else None
            if number is None or flags[item, number]:
                known = "a column number" if view.names is None else "one of the names in classes"
                raise InputError(
                    ("labels", item, place),
                    f"must be {known}, given once; or send {n_classes} flags in every row",
                )
            flags[item, number] = True
    return flags


def _in_known_order(flags: Flags, view: ClassView) -> Flags:
    """Return flags that go by column, or refuse them if the columns' order is only a guess."""
    if view.order_is_guessed:
        raise InputError(
            ("labels",),
            "are flags, and a pipeline's rows do not give their order; send lists of names, "
            "or give classes in the flags' order",
        )
    return flags


def judge_label_sets(view: ClassView, labels: Any) -> Truth:
    """Judge multi-label items, each of which is right only if every one of its classes is."""
    flags = read_label_sets(labels, view)
    return replace(Truth.of((flags == view.predicted).all(axis=1)), flags=flags)


def read_targets(labels: Any, view: TargetView) -> Floats:
    """Read each item's true values, as `[B, D]`."""
    n_items, n_outputs = view.outputs.shape
    if n_outputs == 1:
        return _true_values(column(labels, "labels", n_items))[:, None]
    with at_path("labels"):
        targets = decode_tensor(labels)
    if targets.shape != (n_items, n_outputs):
        raise InputError(
            ("labels",), f"must be {[n_items, n_outputs]} like the mean, not shape {list(targets.shape)}"
        )
    return _true_values(targets)


def _true_values(targets: NDArray[Any]) -> Floats:
    """Refuse flags, which are verdicts under the wrong key and would be read as 1 and 0."""
    if targets.dtype == np.bool_:
        raise InputError(("labels",), "must be the true value; send right or wrong as correct")
    return checks.finite(targets, "labels")
