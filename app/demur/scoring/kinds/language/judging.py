"""Judges whether each prediction is one of its prompt's accepted answers.

A text is right if it means the same as a label or, under `label_match: "contains"`, holds one. JSON and tool
calls are right if they are spelt exactly as a label is. Labels go through the same options as predictions.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from demur.errors import Message, Option
from demur.scoring.kinds.language.accepted import AcceptedAnswers
from demur.scoring.kinds.language.answers import Answer, AnswerReader
from demur.scoring.kinds.language.equivalence import Equivalence
from demur_core.arrays import Flags
from demur_core.language import containment, json_values

LabelMatch = Literal["same", "contains"]


def judge_answers(
    predictions: Sequence[Answer],
    labels: Sequence[AcceptedAnswers],
    questions: Sequence[str | None],
    reader: AnswerReader,
    equivalence: Equivalence,
    label_match: LabelMatch,
) -> Flags:
    """Return whether each prediction is right."""
    judged = []
    text_sets = []  # a prediction that is compared as text, and then its labels
    for answer, accepted in zip(predictions, labels, strict=True):
        accepted = _with_values_of_calls(accepted, answer, reader)
        accepted = _without_ignored(accepted, reader)
        judged.append((answer, accepted))
        if answer.text and not answer.exact:
            text_sets.append([answer.text, *_read_labels(accepted, answer, reader)])
        else:
            text_sets.append([])
    meaning_sets = equivalence.resolve(text_sets, questions, first_only=True)
    # A label that is a list may be alternatives, or one JSON array. If any prediction equals its whole list,
    # all the lists are taken as arrays, and to match one member is not enough.
    lists_are_arrays = any(
        answer.exact and answer.exact == ("json", accepted.whole_list) for answer, accepted in judged
    )

    correct = []
    for (answer, accepted), meanings in zip(judged, meaning_sets, strict=True):
        is_array = lists_are_arrays and accepted.whole_list is not None
        means_a_label = bool(meanings) and meanings[0] in meanings[1:] and not is_array
        correct.append(
            means_a_label
            or _is_exactly(answer, accepted, is_array)
            or (label_match == "contains" and _contains(answer, accepted))
        )
    return np.array(correct, np.bool_)


def remarks_on_letters(
    predictions: Sequence[Answer], labels: Sequence[AcceptedAnswers], correct: Flags
) -> list[str]:
    """Say how many predictions `contains` judged wrong although their one-letter label stands in them."""
    count = 0
    for answer, accepted, is_right in zip(predictions, labels, correct, strict=True):
        if is_right or not answer.text:
            continue
        letters = list(filter(containment.is_letter, accepted.texts))
        if letters:
            count += any(map(containment.SearchableText(answer.text).mentions, letters))
    if not count:
        return []
    return [
        Message(
            f"{count} predictions count as wrong because contains does not look for a one-letter label in "
            "prose, where A may be an article. For letters, use ",
            Option("choices"),
            " or ",
            Option("extract"),
            ".",
        )
    ]


def _with_values_of_calls(
    accepted: AcceptedAnswers, prediction: Answer, reader: AnswerReader
) -> AcceptedAnswers:
    """Add, for each label that is a whole call of the prediction's tool, its value at the pointer."""
    if reader.pointer is None or prediction.tool is None:
        return accepted
    texts, values = [], []
    for calls in accepted.tool_calls:
        try:
            (call,) = json_values.parse(calls)
            value = json_values.at_pointer(call["arguments"], reader.pointer)
        except (LookupError, ValueError):
            continue
        if call["name"] != prediction.tool:
            continue
        if exact := reader.of_value(value).exact:
            values.append(exact.spelt)
        elif isinstance(value, str):
            texts.append(value.strip())
        else:
            texts.append(json_values.spell(value))
    if not texts and not values:
        return accepted
    return AcceptedAnswers([*accepted.texts, *texts], accepted.tool_calls, [*accepted.values, *values])


def _without_ignored(accepted: AcceptedAnswers, reader: AnswerReader) -> AcceptedAnswers:
    """Spell the labels that are JSON or calls without the parts that `ignore` names."""
    if not reader.ignore:
        return accepted
    return AcceptedAnswers(
        accepted.texts,
        list(map(reader.counted_in_calls, accepted.tool_calls)),
        list(map(reader.counted_in_json, accepted.values)),
        accepted.whole_list and reader.counted_in_json(accepted.whole_list),
    )


def _read_labels(accepted: AcceptedAnswers, prediction: Answer, reader: AnswerReader) -> list[str]:
    """Read the labels as a sample is read, and leave out any in another unit than the prediction's.

    Where `extract` finds nothing in a label, it is the answer as it stands.
    """
    texts = []
    for label in accepted.texts:
        answer = reader.of_text(label)
        if answer.unit is None or prediction.unit is None or answer.unit == prediction.unit:
            texts.append(answer.text or label)
    return texts


def _is_exactly(prediction: Answer, accepted: AcceptedAnswers, is_array: bool) -> bool:
    """Say whether JSON or calls are spelt as a label is. If the label `is_array`, only all of it counts."""
    if prediction.exact is None:
        return False
    form, spelt = prediction.exact
    if form == "calls":
        return spelt in accepted.tool_calls
    return spelt == accepted.whole_list or (spelt in accepted.values and not is_array)


def _contains(prediction: Answer, accepted: AcceptedAnswers) -> bool:
    """Say whether a label stands in a prediction that is plain text."""
    if prediction.text is None or prediction.exact or prediction.unit:
        return False
    return any(map(containment.SearchableText(prediction.text).contains, accepted.texts))
