"""From a generation to the answer in it, as a request's options say where that lies."""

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


class Exact(NamedTuple):
    """An answer that is the same as another only if it is spelt the same here."""

    form: Literal["calls", "json"]
    spelt: str


class Answer(NamedTuple):
    text: str | None = None  # as the prediction shows it; None is no answer
    exact: Exact | None = None  # without it, the request's equivalence compares the text
    unit: str | None = None  # that `extract` left out of the text
    fault: str | None = None  # why there is no answer in a generation that says something
    tool: str | None = None  # in whose arguments a pointer found it


class Reading(NamedTuple):
    """The steps are taken in this order."""

    pointer: str | None
    extract: Extract | None
    as_json: bool
    ignore: Sequence[str] = ()  # pointers into the JSON, or into each call's arguments

    @property
    def ignored_in_value(self) -> list[str]:
        """Give `ignore` as pointers into the value at `pointer`."""
        return json_values.below(self.ignore, self.pointer or "")

    def of(self, generation: Generation) -> Answer:
        """The answer, or the fault that leaves none. One that says nothing is for `failures` to explain."""
        answer = self._read(generation)
        if answer.text is not None:
            return answer
        if says_nothing(generation):
            return answer._replace(fault=None)
        return answer._replace(fault=answer.fault or f"has nothing that extract {self.extract} can take")

    def _read(self, generation: Generation) -> Answer:
        if self.pointer is not None:
            return self._at_pointer(generation, self.pointer)
        if generation.tool_calls:
            return Answer(generation.tool_calls, Exact("calls", self.counted_in_calls(generation.tool_calls)))
        if not self.as_json and not self.ignore:
            return self.of_text(generation.text)
        try:
            text, value = _document(
                extract_answer(generation.text, self.extract) if self.extract else generation.text
            )
        except ValueError:
            return Answer(fault=_NOT_JSON) if self.as_json else self.of_text(generation.text)
        if not self.as_json and not isinstance(value, dict | list):
            return self.of_text(generation.text)
        return self._of_json(text, value)

    def _of_json(self, text: str, value: Any) -> Answer:
        """Were nothing left of them, all answers would agree, and match any label."""
        ignored = self.ignored_in_value
        if json_values.is_all_within(value, ignored):
            return Answer(fault=_ALL_IGNORED)
        return Answer(text, Exact("json", json_values.spell(json_values.without(value, ignored))))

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
        parent, unmatched, has_values = self.pointer or "", list(self.ignore), False
        for value in _values_of(answers) if self.ignore else ():
            has_values = True
            inside = json_values.below(unmatched, parent)
            matched = {parent + pointer for pointer in inside if json_values.has_part(value, pointer)}
            if not (unmatched := [pointer for pointer in unmatched if pointer not in matched]):
                break
        return unmatched if has_values else []

    def of_text(self, text: str | None) -> Answer:
        if self.extract is None:
            return Answer(without_reasoning(text or "") or None)
        found = extract_quantity(text, self.extract)
        return Answer() if found is None else Answer(found.number, unit=found.unit)

    def _at_pointer(self, generation: Generation, pointer: str) -> Answer:
        tool = None
        try:
            if generation.tool_calls:
                call, *others = json_values.parse(generation.tool_calls)
                if others:
                    return Answer(fault=_SEVERAL_CALLS)
                tool, value = call["name"], json_values.at_pointer(call["arguments"], pointer)
            else:
                value = json_values.at_pointer(_document(generation.text)[1], pointer)
        except ValueError:
            return Answer(fault=_NOT_JSON)
        except LookupError:
            return Answer(fault=_NO_VALUE)
        return self.of_value(value)._replace(tool=tool)

    def of_value(self, value: Any) -> Answer:
        """The answer in the JSON value that a pointer found."""
        if isinstance(value, json_values.Number) and self.extract == "last_number":
            value = value.spelt
        if not isinstance(value, str):
            return self._of_json(json_values.spell(value), value)
        if not value.strip():
            return Answer(fault=_BLANK_VALUE)
        answer = self.of_text(value) if self.extract else Answer(value.strip())
        if self.as_json and answer.text:
            return Answer(
                text := answer.text if self.extract else value, Exact("json", json_values.spell(text))
            )
        return answer


def _values_of(answers: Iterable[Answer]) -> Iterator[Any]:
    """Give each answer that is JSON, and the arguments of each call."""
    for answer in answers:
        if answer.exact is None:
            continue
        with suppress(ValueError):
            value = json_values.parse(answer.text or "")
            yield from (call["arguments"] for call in value) if answer.exact.form == "calls" else [value]


def _document(reply: str | None) -> tuple[str, Any]:
    """Its text and value. Reasoning is looked for only if it is not JSON: a string may hold any tag."""
    text = json_values.without_fence(reply or "")
    with suppress(ValueError):
        return text, json_values.parse(text)
    text = json_values.without_fence(without_reasoning(reply or ""))
    return text, json_values.parse(text)
