"""Says what the review page asks about an item, and which label a person's entries amount to.

An audit keeps a random sample of live items, each as a *record*, whose *layout* gives its classes and the
shapes of its arrays. `Questions.about` makes the `Question` for one, whose `rows` the form shows and whose
`read` takes the form back. Nothing here reads an item's scores or its decision, so neither can reach the page
and sway whoever labels.
"""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from demur.deciding.audit.labels import field_needed_by
from demur.deciding.audit.records import MICROSECONDS, Label, Record
from demur.engine.operations.base import Resources
from demur.errors import UnknownCalibrationError, excerpt
from demur.scoring.kept import Layout
from demur.scoring.kinds.table import KINDS
from demur.server.ui.review.sketch import Sketch, sketch_of

Entries = Mapping[str, Sequence[str]]  # a form's values, by the names of its fields

# The values of the buttons that stand for no class.
_RIGHT = "right"
_WRONG = "wrong"
_NONE = "none"
_LEFT_OUT = "out"

# With more classes or outputs than these, the truth is typed into one box.
_MOST_BUTTONS = 10
_MOST_TICK_BOXES = 40
_MOST_NUMBER_BOXES = 12

_MOST_SUGGESTIONS = 2000
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_LINK = re.compile(r"https?://[!-~]+", re.IGNORECASE)  # only ASCII, so that it leads where it seems to


class EntryError(Exception):
    """What was entered for an item makes no label. The message says what to change."""


class Control(NamedTuple):
    """One field of the form."""

    type: Literal["radio", "checkbox", "text", "lines"]
    name: str
    text: str
    value: str = ""
    key: str = ""  # on the keyboard, that chooses it


class Row(NamedTuple):
    """One thing to judge: an item's prediction, or one of its objects or claims."""

    shown: str | None
    controls: list[Control]


class Question(ABC):
    """An item as the form shows it. Each subclass takes one sort of label.

    A label is either the truth, such as a class, or a *verdict*: just right or wrong. `needed_field` is
    "label" where only the truth will do.
    """

    def __init__(self, record: Record, layout: Layout, needed_field: str | None) -> None:
        content = record.content()
        self.id = record.id
        self.at = record.at / MICROSECONDS
        self.note = content.note
        self.segment = content.bundle.segment
        self._layout = layout
        self._predictions = content.bundle.predictions
        _, self._arrays = layout.columns_in(content.bundle.numbers)
        self._takes_verdict = needed_field != "label"

    @property
    def hint(self) -> str:
        """The advice that stands under the item, if any."""
        return ""

    @property
    def sketch(self) -> Sketch | None:
        """The drawing of the item's boxes, if it is an image that has some."""
        return None

    @property
    def suggestions(self) -> tuple[str, ...]:
        """The names that its text box offers."""
        return ()

    @property
    def link(self) -> str | None:
        """The note, if it is nothing but a web address."""
        address = (self.note or "").strip()
        return address if _LINK.fullmatch(address) else None

    @cached_property
    def rows(self) -> list[Row]:
        """The things to judge, each with its controls."""
        return [Row(self._prediction(), [*self._controls(), _leave_out(self.id)])]

    def read(self, entries: Entries) -> Label | None:
        """Return the label that was entered, or None if the item was left out."""
        chosen = _choice_in(entries, self.id)
        given = [text.strip() for text in entries.get(self._truth_field, ())]
        if not any(given):
            if chosen in ("", _LEFT_OUT):
                return None
            given = []
        if chosen == _LEFT_OUT:
            raise EntryError("It is marked to be left out, and has an entry too. Clear that, or choose.")
        return self._label(chosen, given)

    @abstractmethod
    def _controls(self) -> list[Control]:
        """List the fields in which the label is entered."""

    @abstractmethod
    def _label(self, chosen: str, given: list[str]) -> Label:
        """Make a label of the button that was chosen, and of what was typed or ticked."""

    @property
    def _truth_field(self) -> str:
        """The name of the field in which the truth is typed or ticked."""
        return f"{self.id}.true"

    def _prediction(self) -> str | None:
        """Write the prediction for a person, or return None for a kind that has none."""
        return _as_text(self._predictions[0])


class Verdict(Question):
    """Asks only whether the prediction is right."""

    def _controls(self) -> list[Control]:
        return _right_and_wrong(self.id)

    def _label(self, chosen: str, given: list[str]) -> Label:
        return Label("correct", _is_right(chosen))


class _OfClasses(Question):
    """Holds what the questions about one class and about several share."""

    @cached_property
    def _classes(self) -> Sequence[Any]:
        """The classes' names or, where they have none, their numbers."""
        return self._layout.class_names or range(self._layout.shapes["probs"][0])

    def _class_controls(self, control_type: Literal["radio", "checkbox"], field: str) -> list[Control]:
        """Offer every class, in the order of the columns. One that is a digit has that as its key."""
        texts = list(map(str, self._classes))
        keys = list("1234567890")
        first_texts = texts[: len(keys)]
        if all(text in keys for text in first_texts):
            keys = first_texts
        key_of_column = dict(enumerate(keys))
        return [
            Control(control_type, field, text, str(column), key_of_column.get(column, ""))
            for column, text in enumerate(texts)
        ]

    def _column_chosen(self, value: str) -> int:
        """Return the column of the class whose button was chosen."""
        if value not in map(str, range(len(self._classes))):
            raise EntryError("That is none of the choices. Choose again.")
        return int(value)

    def _column_typed(self, typed: str) -> int:
        """Find a class by its name. Case counts only where it tells two apart."""
        texts = [str(name).strip() for name in self._classes]
        columns = [column for column, text in enumerate(texts) if text == typed]
        if not columns:
            columns = [column for column, text in enumerate(texts) if text.casefold() == typed.casefold()]
        if len(columns) != 1:
            raise EntryError(f"“{excerpt(typed)}” is none of the classes: {excerpt(', '.join(texts), 120)}")
        return columns[0]

    def _check_agreement(self, chosen: str, is_as_predicted: bool) -> None:
        """Refuse a verdict that the truth given beside it contradicts."""
        if chosen and _is_right(chosen) != is_as_predicted:
            how = "is the prediction" if is_as_predicted else "is not the prediction"
            raise EntryError(f"It is marked {chosen}, but the truth given {how}. Change one of them.")

    def _just_wrong(self) -> Label:
        """Return the label of an item that is marked wrong with no truth given, if that will do."""
        if not self._takes_verdict:
            raise EntryError("Give the true class too. This gate's promise is about that.")
        return Label("correct", False)


class TrueClass(_OfClasses):
    """Asks for one class. Right stands for the predicted one, so that the label serves every guarantee."""

    @cached_property
    def suggestions(self) -> tuple[str, ...]:
        names = self._layout.class_names or ()
        if _MOST_BUTTONS < len(names) <= _MOST_SUGGESTIONS:
            return tuple(map(str, names))
        return ()

    @cached_property
    def _predicted(self) -> int | None:
        """The predicted column, or None if the outputs could not be scored."""
        if np.isnan(self._arrays["probs"][0, 0]):
            return None
        return int(self._arrays["predicted"][0])

    def _prediction(self) -> str | None:
        return "(none)" if self._predicted is None else str(self._classes[self._predicted])

    def _controls(self) -> list[Control]:
        right, wrong = _right_and_wrong(self.id)
        controls = [] if self._predicted is None else [right]
        if len(self._classes) > _MOST_BUTTONS:
            return [*controls, wrong, Control("text", self._truth_field, "True class")]
        if self._has_one_other_class:
            controls.append(wrong)
        controls += self._class_controls("radio", self.id)
        if self._takes_verdict and not self._has_one_other_class:
            controls.append(wrong._replace(text="Wrong, class unknown"))
        return controls

    @property
    def _has_one_other_class(self) -> bool:
        """Whether Wrong can mean only one class."""
        return len(self._classes) == 2 and self._predicted is not None

    def _label(self, chosen: str, given: list[str]) -> Label:
        if given:
            column = self._column_typed(given[0])
            self._check_agreement(chosen, column == self._predicted)
        elif chosen == _RIGHT and self._predicted is not None:
            column = self._predicted
        elif chosen == _WRONG and self._has_one_other_class:
            column = 1 if self._predicted == 0 else 0
        elif chosen == _WRONG:
            return self._just_wrong()
        else:
            column = self._column_chosen(chosen)
        return Label("label", self._classes[column])


class TrueLabels(_OfClasses):
    """Asks for all the classes of a multi-label item."""

    @property
    def hint(self) -> str:
        return "Unless it is right, give all of its true classes."

    def _prediction(self) -> str | None:
        return ", ".join(map(str, self._predictions[0] or ())) or "(no class)"

    @property
    def _has_tick_boxes(self) -> bool:
        return len(self._classes) <= _MOST_TICK_BOXES

    def _controls(self) -> list[Control]:
        truth = [Control("lines", self._truth_field, "True classes, one to a line")]
        if self._has_tick_boxes:
            truth = self._class_controls("checkbox", self._truth_field)
        return [*_right_and_wrong(self.id), *truth, Control("radio", self.id, "No class is true", _NONE, "n")]

    def _label(self, chosen: str, given: list[str]) -> Label:
        predicted = set(np.flatnonzero(self._arrays["predicted"][0]).tolist())
        if chosen == _NONE:
            if given:
                raise EntryError("It is marked as having no class, and has some. Change one of them.")
            columns = set()
        elif given:
            columns = self._columns_in(given)
            self._check_agreement(chosen, columns == predicted)
        elif _is_right(chosen):
            columns = predicted
        else:
            return self._just_wrong()
        if self._layout.order_is_guessed:  # Demur chose the columns' order, so a flag for each is refused
            return Label("label", [self._classes[column] for column in sorted(columns)])
        return Label("label", [column in columns for column in range(len(self._classes))])

    def _columns_in(self, given: list[str]) -> set[int]:
        """Return the columns of the classes that were ticked, or typed one to a line."""
        if self._has_tick_boxes:
            return set(map(self._column_chosen, given))
        return {self._column_typed(line.strip()) for line in given[0].splitlines() if line.strip()}


class TrueValues(Question):
    """Asks for a regression's true value, or for one for each output."""

    @property
    def hint(self) -> str:
        if not self._takes_verdict:
            return ""
        return "Give the true value if you can: intervals need it. Right or wrong counts only without one."

    @property
    def _n_outputs(self) -> int:
        return math.prod(self._layout.shapes["mean"])

    def _controls(self) -> list[Control]:
        if self._n_outputs == 1:
            texts = ["True value"]
        elif self._n_outputs <= _MOST_NUMBER_BOXES:
            texts = [f"True value {output + 1}" for output in range(self._n_outputs)]
        else:
            texts = [f"The {self._n_outputs} true values, with spaces between"]
        boxes = [Control("text", self._truth_field, text) for text in texts]
        if not self._takes_verdict:
            return boxes
        return boxes + _right_and_wrong(self.id)

    def _label(self, chosen: str, given: list[str]) -> Label:
        if not given and self._takes_verdict:
            return Label("correct", _is_right(chosen))
        if self._n_outputs > _MOST_NUMBER_BOXES:
            given = re.split(r",?\s+", " ".join(given))
        values = [_number(text) for text in given if text]
        if len(values) != self._n_outputs:
            raise EntryError(f"It has {len(values)} of its {self._n_outputs} true values. Give them all.")
        return Label("label", values[0] if self._n_outputs == 1 else values)


class VerdictOnEach(Question):
    """Asks which of an image's objects, or of a response's claims, are right."""

    @property
    def hint(self) -> str:
        if "boxes" not in self._arrays:
            return ""
        return "Missed objects are not asked about. For recall, label true boxes through demur audit export."

    @cached_property
    def sketch(self) -> Sketch | None:
        if "boxes" not in self._arrays:
            return None
        return sketch_of(self._arrays["boxes"][self._order])

    @property
    def _noun(self) -> str:
        return "objects" if "boxes" in self._arrays else "claims"

    @cached_property
    def _order(self) -> list[int]:
        """The items' numbers, in the order shown. Objects go from left to right, and not by score."""
        numbers = list(range(len(self._predictions)))
        if "boxes" in self._arrays:
            numbers.sort(key=lambda number: self._arrays["boxes"][number].tolist())
        return numbers

    def _shown(self, place: int) -> str | None:
        """Write the claim, or the object with its number in the sketch, that is shown at this place."""
        number = self._order[place]
        if "boxes" not in self._arrays:
            return _as_text(self._predictions[number])
        left, top, right, bottom = (f"{corner:.5g}" for corner in self._arrays["boxes"][number])
        return f"{place + 1}. {self._predictions[number]}, from ({left}, {top}) to ({right}, {bottom})"

    def _controls(self) -> list[Control]:
        """Offer to mark an empty image as seen, or the labelled ones would not be a random sample."""
        return [Control("radio", self.id, "Seen", _RIGHT, "r")]

    @cached_property
    def rows(self) -> list[Row]:
        if not self._order:
            return [Row(f"(no {self._noun})", [*self._controls(), _leave_out(self.id)])]
        return [
            Row(self._shown(place), [*_right_and_wrong(field), _leave_out(field)])
            for place, field in enumerate(self._fields())
        ]

    def _fields(self) -> list[str]:
        """Name the field of each object or claim, in the order shown."""
        return [f"{self.id}.{place}" for place in range(len(self._order))]

    def read(self, entries: Entries) -> Label | None:
        if not self._order:
            return super().read(entries)
        chosen = [_choice_in(entries, field) for field in self._fields()]
        n_judged = sum(choice not in ("", _LEFT_OUT) for choice in chosen)
        if n_judged == 0:
            return None
        if n_judged < len(chosen):
            raise EntryError(
                f"Only {n_judged} of its {len(chosen)} {self._noun} are marked. Mark all, or none."
            )
        by_number = dict(zip(self._order, map(_is_right, chosen), strict=True))
        return Label("correct", [by_number[number] for number in sorted(by_number)])

    def _label(self, chosen: str, given: list[str]) -> Label:
        return Label("correct", [])


class Questions:
    """Makes the questions about the records of the calibration `name`.

    Its numbered *versions* may need different labels. `name@3` is one of them, and `name` the active one.
    """

    def __init__(self, resources: Resources, name: str) -> None:
        self._calibrations = resources.calibrations
        self._name = name
        self._layout_of = cache(Layout.read)
        self._needed_by = cache(self._field_needed_by)

    def about(self, record: Record) -> Question | None:
        """Return the question that gets the label that a record needs, or None if no form can take that."""
        layout = self._layout_of(record.form)  # a record's `form` is its layout as JSON
        needed = self._needed_by(f"{self._name}@{record.version}")
        kind = KINDS.get(layout.kind)
        if kind is None:
            return None
        truth_question = _question_for_the_truth(layout)
        if truth_question is not None and needed != "correct":
            # The active version's successor will be made from these labels too, whoever decided.
            is_truth_needed = "label" in (needed, self._needed_by(self._name))
            return truth_question(record, layout, "label" if is_truth_needed else None)
        if needed == "label":
            return None
        if kind.bundles_of_items is not None:  # an image's objects, or a response's claims
            return VerdictOnEach(record, layout, needed)
        return Verdict(record, layout, needed)

    def _field_needed_by(self, reference: str) -> str | None:
        """Say whether a version needs "label" (the truth) or "correct" (a verdict), or None for either."""
        try:
            version, _ = self._calibrations.serving(reference)
        except UnknownCalibrationError:
            return None
        return field_needed_by(version)


def lists_of_suggestions(questions: Sequence[Question]) -> dict[tuple[str, ...], int]:
    """Number the lists of class names, so that a page holds each once."""
    distinct = dict.fromkeys(question.suggestions for question in questions if question.suggestions)
    return {names: number for number, names in enumerate(distinct)}


def _question_for_the_truth(layout: Layout) -> type[Question] | None:
    """Return the question that takes the truth of such an item, or None if a form can take only verdicts."""
    if "mean" in layout.shapes:
        return TrueValues
    if "probs" not in layout.shapes:
        return None
    # One predicted class has the shape (), and a multi-label prediction has a flag for each class.
    return TrueLabels if layout.shapes["predicted"] else TrueClass


def _right_and_wrong(field: str) -> list[Control]:
    return [Control("radio", field, "Right", _RIGHT, "r"), Control("radio", field, "Wrong", _WRONG, "w")]


def _leave_out(field: str) -> Control:
    """Return the button that takes a choice back, which radio buttons otherwise do not allow."""
    return Control("radio", field, "Leave out", _LEFT_OUT, "x")


def _choice_in(entries: Entries, field: str) -> str:
    """Return the value of a group of radio buttons, which is empty if none was chosen."""
    values = entries.get(field, [""])
    if len(values) != 1:
        raise EntryError("It has several choices. Choose one.")
    return values[0]


def _is_right(chosen: str) -> bool:
    """Read a verdict, and refuse any other choice."""
    if chosen not in (_RIGHT, _WRONG):
        raise EntryError("That is none of the choices. Choose again.")
    return chosen == _RIGHT


def _number(typed: str) -> float:
    """Read a number. One with a comma is refused, since 1,250 means two things."""
    text = typed.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise EntryError(f"“{excerpt(typed)}” is not a number. Write it like -1250.5, with no comma or unit.")
    return float(text)


def _as_text(prediction: Any) -> str | None:
    """Write a prediction for a person, or return None for a kind that has none."""
    if prediction is None:
        return None
    if isinstance(prediction, float):
        return f"{prediction:.8g}"
    if isinstance(prediction, list) and all(isinstance(value, int | float) for value in prediction):
        return ", ".join(str(_as_text(value)) for value in prediction) or "(nothing)"
    if isinstance(prediction, str):
        return prediction or "(nothing)"
    return json.dumps(prediction, ensure_ascii=False, default=str)
