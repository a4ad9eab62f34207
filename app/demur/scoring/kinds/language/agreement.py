"""The scores of one prompt: how far its samples agree, and how probable its prediction was."""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from demur.reading.formats.completions.generation import Generation
from demur.scoring.kinds.language import value_scores
from demur.scoring.kinds.language.answers import Answer, Reading
from demur.scoring.kinds.language.faults import failures
from demur.scoring.kinds.language.prompts import Prompt
from demur_core.language import json_values, samples, tokens

_UNMEASURED = (
    "log-probs are missing, are a marker or placeholders, or do not spell the answer alone, so are not scored"
)
_ONLY_VALUE = f"{_UNMEASURED}, except by value_nll"
_OVERFULL = (
    "the probabilities sum to over 1, so unexplained_mass is null; "
    "send each whole sequence's log-prob with its end token, not a mean per token"
)
_ALONE = "the answer has neither samples nor log-probs, so nothing can be scored"
# A leaf's pointer repeats its parents' keys, so a short answer can have very long ones.
_POINTER_ROOM, _POINTER_ROOM_PER_LETTER = 10_000, 50


class Scored(NamedTuple):
    scores: dict[str, float]  # entropies in nats
    faults: list[str]


def _room_for_pointers(answer: str) -> int:
    return _POINTER_ROOM + _POINTER_ROOM_PER_LETTER * len(answer)


def _is_document(text: str) -> bool:
    """Say whether a text is a JSON object or array, though it may be compared as text."""
    text = json_values.without_fence(text)
    return text.startswith(("{", "[")) and json_values.is_json(text)


class SampleSet:
    """A prompt's finished generations, each with its answer and its meaning. A served one is first."""

    def __init__(
        self,
        prompt: Prompt,
        generations: Sequence[Generation],
        answers: Sequence[Answer],
        meanings: Sequence[Hashable],
        reading: Reading,
    ) -> None:
        self._reading = reading
        self._groups, self._generations, self._answers = prompt.groups, generations, answers
        self._is_served = prompt.answer is not None
        # Calls of different tools never agree. A text names none, so it agrees only while there is just one.
        tools = {each.tool for each in answers} - {None}
        self._has_several_tools = prompt.clusters is None and len(tools) > 1
        if self._has_several_tools:
            meanings = [
                meaning if answer.tool is None else ("tool", answer.tool, meaning)
                for answer, meaning in zip(answers, meanings, strict=True)
            ]
        meanings = [answer.text and meaning for answer, meaning in zip(answers, meanings, strict=True)]
        self._sampled = answers[self._is_served :]
        self._clusters = self._pooled = samples.Clusters.of(meanings[self._is_served :])
        if self._is_served:
            members = samples.Clusters.of(meanings).members
            own = next(each for each in members if each[0] == 0)
            self._pooled = samples.Clusters(members, own if answers[0].text else None)
        self.prediction = Answer() if self._pooled.answer is None else answers[self._pooled.answer[0]]

    def _comparable(self) -> Sequence[Answer]:
        """The samples' answers, blank where they are for another tool than the prediction."""
        if not self._has_several_tools:
            return self._sampled
        return [each if each.tool == self.prediction.tool else Answer() for each in self._sampled]

    def failures(self) -> list[str]:
        """What to say of the generations that give no answer."""
        said: list[str] = []
        if all(answer.text is not None for answer in self._answers):
            return said
        for subject, part in (
            ("the answer", slice(self._is_served)),
            ("a sample", slice(self._is_served, None)),
        ):
            faults = dict.fromkeys(answer.fault for answer in self._answers[part] if answer.fault)
            read = zip(self._generations[part], self._answers[part], strict=True)
            said += failures((generation for generation, answer in read if answer.text is None), subject)
            said += [f"{subject} {fault}, so counts as failed" for fault in faults]
        return said

    def score(self, normalize: samples.Normalize | None, asked: str | None) -> Scored:
        """Score the prompt. Without `normalize`, as for numbers, two answers share all or nothing.

        `asked` is the score that the request names, which decides what is worth a warning.
        """
        if self._pooled.answer is None:
            return Scored({}, [])
        texts, prediction = [answer.text for answer in self._comparable()], self.prediction
        if prediction.exact is not None:
            normalize = None
        if self._is_served:
            agreeing = len(self._pooled.answer) - 1
            scores = samples.served_scores(prediction.text or "", agreeing, self._clusters, texts, normalize)
        else:
            scores = samples.agreement_scores(self._clusters, texts, normalize)
        if self._groups is not None:
            scores |= samples.group_scores(self._clusters, self._groups)

        chosen, (masses, faults) = self._generations[self._pooled.answer[0]], self._mass_scores()
        scores |= masses | tokens.nll_scores(chosen.token_logprobs)
        if chosen.token_logprobs:
            scores["mean_top_entropy"] = tokens.mean_top_entropy(
                [top.logprobs if top else () for top in chosen.tops]
            )
        if self._is_served:
            scores["answer_nll"] = math.nan if chosen.logprob is None else -chosen.logprob
            if chosen.logprob is not None and math.isnan(chosen.logprob):
                faults = [_UNMEASURED]
        if chosen.logprob is None and len(self._generations) == 1:
            faults = [_ALONE]
        scores[tokens.VALUE_NLL] = value_scores.value_nll(chosen, self.prediction, self._reading)
        return Scored(scores, self._with_faults_of_value(faults, chosen, scores[tokens.VALUE_NLL], asked))

    def _with_faults_of_value(
        self, faults: list[str], chosen: Generation, value_nll: float, asked: str | None
    ) -> list[str]:
        is_wanted = asked == tokens.VALUE_NLL or (asked is None and len(self._generations) == 1)
        if not math.isnan(value_nll):
            if _UNMEASURED not in faults:
                return faults
            return [] if is_wanted else [_ONLY_VALUE]
        if _UNMEASURED in faults or _ALONE in faults:
            return faults
        if chosen.listing is not None:
            return [*faults, value_scores.NOT_SPELT]
        if is_wanted and chosen.token_logprobs:
            return [*faults, value_scores.NOT_NAMED]
        return faults

    def _mass_scores(self) -> Scored:
        if all(each.logprob is None for each in self._generations[self._is_served :] or self._generations):
            return Scored({}, [])
        # A blank sample often comes without a log-prob, and then adds no mass. Nor does such a served answer.
        given = [math.nan if each.logprob is None else each.logprob for each in self._generations]
        logprobs = [
            -math.inf if answer.text is None and math.isnan(logprob) else logprob
            for answer, logprob in zip(self._answers, given, strict=True)
        ]
        if self._is_served and self._generations[0].logprob is None:
            logprobs[0] = -math.inf
        if any(map(math.isnan, logprobs)) or max(logprobs) == -math.inf:
            return Scored({}, [_UNMEASURED])
        masses = samples.log_masses(self._pooled.members, self._spellings(logprobs), logprobs)
        scores = samples.mass_scores(self._pooled, masses, logprobs)
        # Each group has a probability of 1 to give.
        if np.exp(masses).sum() > tokens.MOST_MASS * len(set(self._groups or [0])):
            return Scored(scores | {"unexplained_mass": math.nan}, [_OVERFULL])
        return Scored(scores, [])

    def _spellings(self, logprobs: Sequence[float]) -> list[samples.TextOrTokens]:
        """A served answer may come in another form than its samples, and one text must still count once."""
        measured = (each for each, p in zip(self._generations, logprobs, strict=True) if p > -math.inf)
        if self._is_served and len({each.tokens is None for each in measured}) > 1:
            return [(each.text or "").strip() for each in self._generations]
        return [each.tokens or each.text for each in self._generations]

    def details(self, as_json: bool) -> dict[str, Any]:
        n = len(self._sampled)
        clusters = [
            {"text": self._sampled[members[0]].text, "share": len(members) / n, "members": members}
            for members in self._clusters.members
        ]
        has_fields = as_json or (self.prediction.exact is not None and self.prediction.exact.form == "calls")
        details: dict[str, Any] = {"clusters": clusters}
        if has_fields:
            details["fields"] = self._fields()
        return details | self._field_nll()

    def _field_nll(self) -> dict[str, Any]:
        """Give `field_nll` if the prediction is JSON or calls, or was taken from them, and has tokens."""
        if self._pooled.answer is None:
            return {}
        chosen = self._generations[self._pooled.answer[0]]
        is_structured = self.prediction.exact is not None or self._reading.pointer is not None
        if chosen.listing is None or not (is_structured or _is_document(self.prediction.text or "")):
            return {}
        room = _room_for_pointers(chosen.tool_calls or chosen.text or "")
        return {"field_nll": value_scores.field_nll(chosen, self._reading, room)}

    def _fields(self) -> dict[str, float] | None:
        """How far the samples agree with a prediction that is JSON, at each of its leaves."""
        exact, n = self.prediction.exact, len(self._sampled)
        if exact is None or len(self._answers) < 2:
            return None
        with suppress(ValueError):  # a tool call's arguments may be nested deeper than this reads
            alike = [a.exact.spelt for a in self._comparable() if a.exact and a.exact.form == exact.form]
            values = {spelt: json_values.parse(spelt) for spelt in {exact.spelt, *alike}}
            room = _room_for_pointers(exact.spelt)
            return json_values.field_agreement(values[exact.spelt], [values[each] for each in alike], n, room)
        return None
