"""Takes the answer out of a generation, as a request's options say where it lies.

The options are `pointer`, `extract`, `equivalence: "json"` and `ignore`. `AnswerReader` holds them, and gives
an `Answer` for each generation. Labels are read by the same steps, so that they can be compared.

A *generation* is one thing that the model wrote: a text, or tool *calls*. A *pointer* is a JSON pointer, such
as /address/city. To *spell* a JSON value is to write it in one canonical way, so that equal values match.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from demur.reading.formats.completions.generation import Generation
from demur.scoring.kinds.language.faults import says_nothing
from demur_core.language import json_values
from demur_core.language.extraction import Extract, extract_answer, extract_quantity
from demur_core.language.reasoning import without_reasoning

_NOT_JSON = "is not JSON, or repeats a key"
_NO_VALUE = "has nothing at the pointer"
_BLANK_VALUE = "has an empty string at the pointer"
_SEVERAL_CALLS = "makes several tool calls, and a pointer needs one"
_ALL_IGNORED = "has nothing but what ignore names"


class ExactSpelling(NamedTuple):
    """The one spelling of an answer that is JSON or calls. Two such answers are the same if these are."""

    form: Literal["calls", "json"]
    spelt: str


class Answer(NamedTuple):
    """What is compared of one generation, or the fault that leaves it nothing to compare."""

    text: str | None = None  # as the prediction shows it; None is no answer
    exact: ExactSpelling | None = None  # without it, the request's equivalence compares the text
    unit: str | None = None  # that `extract` left out of the text
    fault: str | None = None  # why there is no answer in a generation that says something
    tool: str | None = None  # in whose arguments a pointer found it

    @property
    def is_calls(self) -> bool:
        """Whether it is a whole list of tool calls."""
        return self.exact is not None and self.exact.form == "calls"


class AnswerReader(NamedTuple):
    """Reads answers by a request's options, which apply in the order of these fields.

    >>> reader = AnswerReader(pointer="/cost", extract="last_number", as_json=False)
    >>> answer = reader.read(Generation('{"cost": "About $18."}'))
    >>> answer.text, answer.unit
    ('18', '$')
    """

    pointer: str | None
    extract: Extract | None
    as_json: bool
    ignore: Sequence[str] = ()  # pointers into the JSON, or into each call's arguments

    @property
    def ignored_in_value(self) -> list[str]:
        """The pointers of `ignore`, as pointers into the value at `pointer`."""
        return json_values.below(self.ignore, self.pointer or "")

    def read(self, generation: Generation) -> Answer:
        """Return a generation's answer, or the fault that leaves it none.

        One that says nothing at all has no fault here, since `failure_warnings` explains it.
        """
        answer = self._read(generation)
        if answer.text is not None:
            return answer
        if says_nothing(generation):
            return answer._replace(fault=None)
        return answer._replace(fault=answer.fault or f"has nothing that extract {self.extract} can take")

    def _read(self, generation: Generation) -> Answer:
        """Read the answer as the value at the pointer, or else as calls, as JSON or as text."""
        if self.pointer is not None:
            return self._at_pointer(generation, self.pointer)
        if generation.tool_calls:
            return Answer(
                generation.tool_calls, ExactSpelling("calls", self.counted_in_calls(generation.tool_calls))
            )
        if not self.as_json and not self.ignore:
            return self.of_text(generation.text)
        extracted = extract_answer(generation.text, self.extract) if self.extract else generation.text
        try:
            text, value = _document(extracted)
        except ValueError:
            if self.as_json:
                return Answer(fault=_NOT_JSON)
            return self.of_text(generation.text)
        # With `ignore` alone, only an object or an array is compared as JSON.
        if not self.as_json and not isinstance(value, dict | list):
            return self.of_text(generation.text)
        return self._of_json(text, value)

    def _of_json(self, text: str, value: Any) -> Answer:
        """Return a JSON answer without its ignored parts, unless it has no others.

        Were nothing left of them, all answers would agree, and match any label.
        """
        ignored = self.ignored_in_value
        if json_values.is_all_within(value, ignored):
            return Answer(fault=_ALL_IGNORED)
        return Answer(text, ExactSpelling("json", json_values.spell(json_values.without(value, ignored))))

    def counted_in_json(self, spelt: str) -> str:
        """Spell a JSON answer or label without its ignored parts."""
        return json_values.spell(json_values.without(json_values.parse(spelt), self.ignored_in_value))

    def counted_in_calls(self, spelt: str) -> str:
        """Spell a list of calls without their ignored arguments."""
        if not self.ignore:
            return spelt
        try:
            calls = json_values.parse(spelt)
        except ValueError:  # nested deeper than this reads
            return spelt
        for call in calls:
            call["arguments"] = json_values.without(call["arguments"], self.ignore)
        return json_values.spell(calls)

    def unmatched_in(self, answers: Iterable[Answer]) -> list[str]:
        """List the ignored pointers that name nothing in any answer, if any answer is JSON or calls."""
        if not self.ignore:
            return []
        parent = self.pointer or ""
        unmatched = list(self.ignore)
        has_values = False
        for value in _values_of(answers):
            has_values = True
            inside = json_values.below(unmatched, parent)
            matched = {parent + pointer for pointer in inside if json_values.has_part(value, pointer)}
            unmatched = [pointer for pointer in unmatched if pointer not in matched]
            if not unmatched:
                break
        return unmatched if has_values else []

    def of_text(self, text: str | None) -> Answer:
        """Return what `extract` takes from a text or, without that option, all but its reasoning."""
        if self.extract is None:
            return Answer(without_reasoning(text or "") or None)
        quantity = extract_quantity(text, self.extract)
        if quantity is None:
            return Answer()
        return Answer(quantity.number, unit=quantity.unit)

    def _at_pointer(self, generation: Generation, pointer: str) -> Answer:
        """Return the answer at a pointer into the text's JSON, or into a lone call's arguments."""
        tool = None
        try:
            if generation.tool_calls:
                call, *others = json_values.parse(generation.tool_calls)
                if others:
                    return Answer(fault=_SEVERAL_CALLS)
                tool, root = call["name"], call["arguments"]
            else:
                _, root = _document(generation.text)
            value = json_values.at_pointer(root, pointer)
        except ValueError:
            return Answer(fault=_NOT_JSON)
        except LookupError:
            return Answer(fault=_NO_VALUE)
        return self.of_value(value)._replace(tool=tool)

    def of_value(self, value: Any) -> Answer:
        """Return the answer in the JSON value that a pointer found."""
        if isinstance(value, json_values.Number) and self.extract == "last_number":
            value = value.spelt
        if not isinstance(value, str):
            return self._of_json(json_values.spell(value), value)
        if not value.strip():
            return Answer(fault=_BLANK_VALUE)
        if self.extract:
            answer = self.of_text(value)
        elif self.as_json:
            answer = Answer(value)  # in JSON, a string's outer spaces count
        else:
            answer = Answer(value.strip())
        if self.as_json and answer.text:
            return Answer(answer.text, ExactSpelling("json", json_values.spell(answer.text)))
        return answer


def _values_of(answers: Iterable[Answer]) -> Iterator[Any]:
    """Give each answer that is JSON, and the arguments of each call."""
    for answer in answers:
        if answer.exact is None:
            continue
        with suppress(ValueError):
            value = json_values.parse(answer.text or "")
            if answer.is_calls:
                yield from (call["arguments"] for call in value)
            else:
                yield value


def _document(reply: str | None) -> tuple[str, Any]:
    """Return the JSON in a reply, as text and as a parsed value. Raise ValueError if it is not JSON.

    Reasoning is looked for only if the reply as it stands is not JSON, since a string may hold any tag.
    """
    text = json_values.without_fence(reply or "")
    with suppress(ValueError):
        return text, json_values.parse(text)
    text = json_values.without_fence(without_reasoning(reply or ""))
    return text, json_values.parse(text)
