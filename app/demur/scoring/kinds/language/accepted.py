"""Reading the accepted answers that language calibrations come with."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from demur.reading.formats.completions.replies import refusing_other_shapes
from demur.reading.formats.completions.tool_calls import canonical_calls, joined_calls, read_call
from demur.reading.wire.fields import at_path
from demur.scoring.kinds.labels import check_one_per_item, column
from demur_core.errors import InputError
from demur_core.language import json_values

_EXPECTED = "must be an accepted text, a tool call {name, arguments}, or a list of them"


class Accepted(NamedTuple):
    texts: list[str]
    tool_calls: list[str]  # each as canonical JSON
    values: Sequence[str] = ()  # likewise, where an answer may be any JSON value
    whole_list: str | None = None  # and the label itself, if it is a list that may be such a value


def read_accepted_answers(labels: Any, n_prompts: int, may_be_json: bool = False) -> list[Accepted]:
    """A number stands for its digits, and true and false for those words."""
    answers = []
    for number, label in enumerate(listed_labels(labels, n_prompts, "items")):
        with at_path("labels", number), refusing_other_shapes(_EXPECTED):
            answers.append(_read_json_answers(label) if may_be_json else _read_answers(label))
    return answers


def read_true_statements(labels: Any, n_responses: int) -> list[list[str]]:
    statements = []
    for number, label in enumerate(listed_labels(labels, n_responses, "responses")):
        texts = label if isinstance(label, list) else [label]
        if not all(type(text) in (str, int, float) for text in texts):
            raise InputError(
                ("labels", number),
                "must be true statements; flags that say which claims are true go in correct",
            )
        statements.append([stripped for text in texts if (stripped := str(text).strip())])
    return statements


def listed_labels(labels: Any, count: int, of: str) -> list[Any]:
    if not isinstance(labels, list):
        values = column(labels, "labels", count).tolist()
        return [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    check_one_per_item(len(labels), count, "labels", of)
    return labels


def _read_answers(label: Any) -> Accepted:
    accepted = Accepted([], [])
    # A list of calls is one answer. Read as alternatives, half of it would count as right.
    for answer in label if isinstance(label, list) and not _is_calls(label) else [label]:
        if isinstance(answer, bool):
            accepted.texts.extend((str(answer).lower(), str(answer)))
        elif type(answer) not in (str, int, float):
            accepted.tool_calls.append(_read_calls(answer))
        elif text := str(answer).strip():
            accepted.texts.append(text)
            if text.startswith(("{", "[")):
                with suppress(AttributeError, RecursionError, TypeError, ValueError):
                    accepted.tool_calls.append(_read_calls(json.loads(text)))
    return accepted


def _read_json_answers(label: Any) -> Accepted:
    """A text stands for itself, and for the JSON that it spells."""
    members = label if isinstance(label, list) else [label]
    plain = _read_answers([each for each in members if isinstance(each, str | int | float)])
    calls = plain.tool_calls
    with suppress(AttributeError, TypeError, ValueError):
        calls = _read_answers(label).tool_calls
    written = []
    for text in plain.texts:
        with suppress(ValueError):
            written.append(json_values.spell(json_values.parse(json_values.without_fence(text))))
    spells_documents = len(written) == len(members) and all(each[0] in "{[" for each in written)
    is_array = isinstance(label, list) and not (members and spells_documents)
    return Accepted(
        plain.texts, calls, [*map(_spell, members), *written], _spell(label) if is_array else None
    )


def _spell(value: Any) -> str:
    return json_values.spell(json_values.parse(json.dumps(value)))


def _is_calls(label: list[Any]) -> bool:
    return bool(label) and all(isinstance(answer, dict) for answer in label)


def _read_calls(answer: Any) -> str:
    calls = joined_calls(map(read_call, answer if isinstance(answer, list) else [answer]))
    if not calls or (spelt := canonical_calls(calls)) is None:
        raise ValueError("not tool calls")
    return spelt
