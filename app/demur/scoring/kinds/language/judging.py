"""Whether each prediction is one of its prompt's accepted answers."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from demur.errors import Message, Option
from demur.scoring.kinds.language.accepted import Accepted
from demur.scoring.kinds.language.answers import Answer, Reading
from demur.scoring.kinds.language.equivalence import Equivalence
from demur_core.arrays import Flags
from demur_core.language import containment, json_values

LabelMatch = Literal["same", "contains"]


def judge_answers(
    predictions: Sequence[Answer],
    labels: Sequence[Accepted],
    questions: Sequence[str | None],
    reading: Reading,
    equivalence: Equivalence,
    label_match: LabelMatch,
) -> Flags:
    judged = [
        (answer, _without_ignored(_with_values_of_calls(accepted, answer, reading), reading))
        for answer, accepted in zip(predictions, labels, strict=True)
    ]
    compared = [
        [answer.text, *_read_labels(accepted, answer, reading)] if answer.text and not answer.exact else []
        for answer, accepted in judged
    ]
    meaning_sets = equivalence.resolve(compared, questions, first_only=True)
    # Once a label's list is seen to be an array, one of its members is half an answer, and no alternative.
    lists_are_arrays = any(
        answer.exact and answer.exact == ("json", accepted.whole_list) for answer, accepted in judged
    )
    return np.array(
        [
            (bool(meanings) and meanings[0] in meanings[1:] and not _is_array(accepted, lists_are_arrays))
            or _is_exactly(answer, accepted, lists_are_arrays)
            or (label_match == "contains" and _contains(answer, accepted))
            for (answer, accepted), meanings in zip(judged, meaning_sets, strict=True)
        ],
        np.bool_,
    )


def remarks_on_letters(
    predictions: Sequence[Answer], labels: Sequence[Accepted], correct: Flags
) -> list[str]:
    """Say how many predictions `contains` judged wrong although their one-letter label stands in them."""
    count = 0
    for answer, accepted, is_right in zip(predictions, labels, correct, strict=True):
        letters = [] if is_right else list(filter(containment.is_letter, accepted.texts))
        if letters and answer.text:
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


def _with_values_of_calls(accepted: Accepted, prediction: Answer, reading: Reading) -> Accepted:
    """A label that is a whole call accepts its value at the pointer, but only in a call of the same tool."""
    if reading.pointer is None or prediction.tool is None:
        return accepted
    texts, values = [], []
    for calls in accepted.tool_calls:
        try:
            (call,) = json_values.parse(calls)
            value = json_values.at_pointer(call["arguments"], reading.pointer)
        except (LookupError, ValueError):
            continue
        if call["name"] != prediction.tool:
            continue
        if exact := reading.of_value(value).exact:
            values.append(exact.spelt)
        else:
            texts.append(value.strip() if isinstance(value, str) else json_values.spell(value))
    if not texts and not values:
        return accepted
    return Accepted([*accepted.texts, *texts], accepted.tool_calls, [*accepted.values, *values])


def _without_ignored(accepted: Accepted, reading: Reading) -> Accepted:
    if not reading.ignore:
        return accepted
    return Accepted(
        accepted.texts,
        list(map(reading.counted_in_calls, accepted.tool_calls)),
        list(map(reading.counted_in_json, accepted.values)),
        accepted.whole_list and reading.counted_in_json(accepted.whole_list),
    )


def _read_labels(accepted: Accepted, prediction: Answer, reading: Reading) -> list[str]:
    """As a sample is read. Where that finds nothing, the label is the answer as it stands."""
    read = ((label, reading.of_text(label)) for label in accepted.texts)
    return [
        answer.text or label
        for label, answer in read
        if None in (answer.unit, prediction.unit) or answer.unit == prediction.unit
    ]


def _is_array(accepted: Accepted, lists_are_arrays: bool) -> bool:
    return lists_are_arrays and accepted.whole_list is not None


def _is_exactly(prediction: Answer, accepted: Accepted, lists_are_arrays: bool) -> bool:
    if prediction.exact is None:
        return False
    form, spelt = prediction.exact
    if form == "calls":
        return spelt in accepted.tool_calls
    return spelt == accepted.whole_list or (
        spelt in accepted.values and not _is_array(accepted, lists_are_arrays)
    )


def _contains(prediction: Answer, accepted: Accepted) -> bool:
    if prediction.text is None or prediction.exact or prediction.unit:
        return False
    return any(map(containment.SearchableText(prediction.text).contains, accepted.texts))
