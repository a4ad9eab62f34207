"""Reads the labels of language requests, which are the answers or statements that count as right.

A prompt's label is a text, a tool call, a JSON value, or a list of alternatives. `judging` compares a
prediction with what is read here.
"""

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


class AcceptedAnswers(NamedTuple):
    """Holds one prompt's label, in each form with which a prediction may be compared."""

    texts: list[str]
    tool_calls: list[str]  # each as canonical JSON
    values: Sequence[str] = ()  # likewise, where an answer may be any JSON value
    whole_list: str | None = None  # and the label itself, if it is a list that may be such a value


def read_accepted_answers(labels: Any, n_prompts: int, may_be_json: bool = False) -> list[AcceptedAnswers]:
    """Read one label for each prompt. A number stands for its digits, and true and false for those words.

    With `may_be_json`, a label may also be any JSON value.
    """
    read = _read_json_answers if may_be_json else _read_answers
    answers = []
    for number, label in enumerate(listed_labels(labels, n_prompts, "items")):
        with at_path("labels", number), refusing_other_shapes(_EXPECTED):
            answers.append(read(label))
    return answers


def read_true_statements(labels: Any, n_responses: int) -> list[list[str]]:
    """Read one label for each response of claims: a true statement, or a list of them."""
    statements = []
    for number, label in enumerate(listed_labels(labels, n_responses, "responses")):
        texts = label if isinstance(label, list) else [label]
        if not all(type(text) in (str, int, float) for text in texts):
            raise InputError(
                ("labels", number),
                "must be true statements; flags that say which claims are true go in correct",
            )
        stripped = [str(text).strip() for text in texts]
        statements.append([text for text in stripped if text])
    return statements


def listed_labels(labels: Any, count: int, of: str) -> list[Any]:
    """Return the labels, from a list or a tensor, and refuse them unless there are `count`.

    `of` names what they label, for that refusal.
    """
    if not isinstance(labels, list):
        values = column(labels, "labels", count).tolist()
        return [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    check_one_per_item(len(labels), count, "labels", of)
    return labels


def _read_answers(label: Any) -> AcceptedAnswers:
    """Read a label that is a text, a call, or a list of them. A text that spells a call counts as both."""
    accepted = AcceptedAnswers([], [])
    # A list of calls is one answer. Read as alternatives, half of it would count as right.
    has_alternatives = isinstance(label, list) and not _is_calls(label)
    alternatives = label if has_alternatives else [label]
    for answer in alternatives:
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


def _read_json_answers(label: Any) -> AcceptedAnswers:
    """Read a label that may be any JSON value. A text stands for itself, and for the JSON that it spells."""
    members = label if isinstance(label, list) else [label]
    scalars = _read_answers([member for member in members if isinstance(member, str | int | float)])
    calls = scalars.tool_calls
    with suppress(AttributeError, TypeError, ValueError):  # an object need not be a call
        calls = _read_answers(label).tool_calls
    in_texts = []
    for text in scalars.texts:
        with suppress(ValueError):
            in_texts.append(json_values.spell(json_values.parse(json_values.without_fence(text))))
    values = [*map(_spell, members), *in_texts]
    # A list may be one answer that is an array, unless each member is a text that spells a JSON document.
    all_spell_documents = len(in_texts) == len(members) and all(spelt[0] in "{[" for spelt in in_texts)
    whole_list = None
    if isinstance(label, list) and not (members and all_spell_documents):
        whole_list = _spell(label)
    return AcceptedAnswers(scalars.texts, calls, values, whole_list)


def _spell(value: Any) -> str:
    """Write a plain Python value in the one spelling by which JSON answers are compared."""
    return json_values.spell(json_values.parse(json.dumps(value)))


def _is_calls(label: list[Any]) -> bool:
    return bool(label) and all(isinstance(answer, dict) for answer in label)


def _read_calls(answer: Any) -> str:
    """Write a call, or a list of them, as canonical JSON. Raise an error if it is anything else."""
    calls = joined_calls(map(read_call, answer if isinstance(answer, list) else [answer]))
    spelt = canonical_calls(calls)
    if not calls or spelt is None:
        raise ValueError("not tool calls")
    return spelt
