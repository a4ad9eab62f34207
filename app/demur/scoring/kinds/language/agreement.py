"""Scores one prompt: how far its samples agree, and how probable its prediction was.

`SamplesRequest` makes a `SampleSet` for each prompt. The *prediction* is the served answer if the prompt has
one, and else the first sample of the largest cluster. A *fault* is a warning's text about one prompt.

The *served answer* is the reply that the user will get. A *cluster* is the generations that share a meaning,
and its *mass* is the summed probability of its distinct ones. *Groups* say which paraphrase or model gave
each sample.
"""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from demur.reading.formats.completions.generation import Generation
from demur.scoring.kinds.language import value_scores
from demur.scoring.kinds.language.answers import Answer, AnswerReader
from demur.scoring.kinds.language.faults import failure_warnings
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
# Characters. A JSON leaf's pointer repeats its parents' keys, so a short answer can have very long ones.
_POINTER_ROOM = 10_000
_POINTER_ROOM_PER_LETTER = 50


class PromptScores(NamedTuple):
    """Holds a prompt's scores by name, and the faults that explain any that are missing."""

    scores: dict[str, float]  # entropies in nats
    faults: list[str]


def _room_for_pointers(answer: str) -> int:
    """Return the most characters that the pointers to an answer's leaves may take in a reply."""
    return _POINTER_ROOM + _POINTER_ROOM_PER_LETTER * len(answer)


def _is_document(text: str) -> bool:
    """Say whether a text is a JSON object or array, though it may be compared as text."""
    text = json_values.without_fence(text)
    return text.startswith(("{", "[")) and json_values.is_json(text)


def _clusters_with_served(meanings: Sequence[Hashable], served: Answer) -> samples.Clusters:
    """Cluster a served answer, which is first, with its samples. The answer's cluster is its own."""
    members = samples.Clusters.of(meanings).members
    if not served.text:
        return samples.Clusters(members, None)
    return samples.Clusters(members, next(cluster for cluster in members if cluster[0] == 0))


class SampleSet:
    """Holds a prompt's generations, each with its answer and its meaning. A served one is first."""

    def __init__(
        self,
        prompt: Prompt,
        generations: Sequence[Generation],
        answers: Sequence[Answer],
        meanings: Sequence[Hashable],
        reader: AnswerReader,
    ) -> None:
        self._reader = reader
        self._groups = prompt.groups
        self._generations = generations
        self._answers = answers
        self._is_served = prompt.answer is not None
        self._first_sample = int(self._is_served)
        self._sampled = answers[self._first_sample :]

        # Calls of different tools never agree. A text names none, so it agrees only while there is just one.
        tools = {answer.tool for answer in answers} - {None}
        self._has_several_tools = prompt.clusters is None and len(tools) > 1
        keys: list[Hashable] = []
        for answer, meaning in zip(answers, meanings, strict=True):
            if not answer.text:
                keys.append(answer.text)
            elif self._has_several_tools and answer.tool is not None:
                keys.append(("tool", answer.tool, meaning))
            else:
                keys.append(meaning)

        self._clusters = samples.Clusters.of(keys[self._first_sample :])  # of the samples alone
        self._pooled = self._clusters  # of all the generations
        if self._is_served:
            self._pooled = _clusters_with_served(keys, answers[0])
        self.prediction = Answer()
        if self._pooled.answer is not None:
            self.prediction = answers[self._pooled.answer[0]]

    def _comparable(self) -> Sequence[Answer]:
        """Return the samples' answers, with a blank for each that is for another tool than the prediction."""
        if not self._has_several_tools:
            return self._sampled
        return [answer if answer.tool == self.prediction.tool else Answer() for answer in self._sampled]

    def failure_warnings(self) -> list[str]:
        """Say why any of the generations gives no answer, once for each cause."""
        if all(answer.text is not None for answer in self._answers):
            return []
        served, sampled = slice(self._first_sample), slice(self._first_sample, None)
        warnings: list[str] = []
        for subject, part in (("the answer", served), ("a sample", sampled)):
            pairs = zip(self._generations[part], self._answers[part], strict=True)
            unanswered = [generation for generation, answer in pairs if answer.text is None]
            warnings += failure_warnings(unanswered, subject)
            faults = dict.fromkeys(answer.fault for answer in self._answers[part] if answer.fault)
            warnings += [f"{subject} {fault}, so counts as failed" for fault in faults]
        return warnings

    def score(self, normalize: samples.Normalize | None, requested: str | None) -> PromptScores:
        """Score the prompt. Without `normalize`, as for numbers, two answers share all or nothing.

        `requested` is the score that the request names, which decides what is worth a warning.
        """
        if self._pooled.answer is None:
            return PromptScores({}, [])
        if self.prediction.exact is not None:
            normalize = None
        texts = [answer.text for answer in self._comparable()]
        if self._is_served:
            served = self.prediction.text or ""
            n_agreeing = len(self._pooled.answer) - 1
            scores = samples.served_scores(served, n_agreeing, self._clusters, texts, normalize)
        else:
            scores = samples.agreement_scores(self._clusters, texts, normalize)
        if self._groups is not None:
            scores |= samples.group_scores(self._clusters, self._groups)
        mass_scores, faults = self._mass_scores()
        scores |= mass_scores

        predicted = self._generations[self._pooled.answer[0]]
        scores |= tokens.nll_scores(predicted.token_logprobs)
        if predicted.token_logprobs:
            top_logprobs = [top.logprobs if top else () for top in predicted.tops]
            scores["mean_top_entropy"] = tokens.mean_top_entropy(top_logprobs)
        if self._is_served:
            scores["answer_nll"] = math.nan if predicted.logprob is None else -predicted.logprob
            if predicted.logprob is not None and math.isnan(predicted.logprob):
                faults = [_UNMEASURED]
        if predicted.logprob is None and len(self._generations) == 1:
            faults = [_ALONE]
        value_nll = value_scores.value_nll(predicted, self.prediction, self._reader)
        scores[tokens.VALUE_NLL] = value_nll
        return PromptScores(scores, self._with_faults_of_value(faults, predicted, value_nll, requested))

    def _with_faults_of_value(
        self, faults: list[str], predicted: Generation, value_nll: float, requested: str | None
    ) -> list[str]:
        """Amend the faults for `value_nll`, which may be the only score that is known, or that is not."""
        is_wanted = requested == tokens.VALUE_NLL or (requested is None and len(self._generations) == 1)
        if not math.isnan(value_nll):
            if _UNMEASURED not in faults:
                return faults
            return [] if is_wanted else [_ONLY_VALUE]
        if _UNMEASURED in faults or _ALONE in faults:
            return faults
        if predicted.listing is not None:
            return [*faults, value_scores.NOT_SPELT]
        if is_wanted and predicted.token_logprobs:
            return [*faults, value_scores.NOT_NAMED]
        return faults

    def _mass_scores(self) -> PromptScores:
        """Score the clusters' probabilities, if the generations have the log-probs for that."""
        samples_or_lone_answer = self._generations[self._first_sample :] or self._generations
        if all(generation.logprob is None for generation in samples_or_lone_answer):
            return PromptScores({}, [])
        logprobs = self._logprobs()
        if any(map(math.isnan, logprobs)) or max(logprobs) == -math.inf:
            return PromptScores({}, [_UNMEASURED])
        masses = samples.log_masses(self._pooled.members, self._spellings(logprobs), logprobs)
        scores = samples.mass_scores(self._pooled, masses, logprobs)
        # Each group has a probability of 1 to give.
        n_groups = len(set(self._groups)) if self._groups else 1
        if np.exp(masses).sum() > tokens.MOST_MASS * n_groups:
            return PromptScores(scores | {"unexplained_mass": math.nan}, [_OVERFULL])
        return PromptScores(scores, [])

    def _logprobs(self) -> list[float]:
        """Return each generation's log-prob: NaN if it is missing, or minus infinity if none is needed."""
        logprobs = []
        for generation, answer in zip(self._generations, self._answers, strict=True):
            logprob = math.nan if generation.logprob is None else generation.logprob
            if answer.text is None and math.isnan(logprob):
                logprob = -math.inf  # a blank sample often comes without one, and then adds no mass
            logprobs.append(logprob)
        if self._is_served and self._generations[0].logprob is None:
            logprobs[0] = -math.inf  # nor does such a served answer
        return logprobs

    def _spellings(self, logprobs: Sequence[float]) -> list[samples.TextOrTokens]:
        """Return what each log-prob is of: the tokens where they are named, and else the text.

        A served answer may come in another form than its samples, and one text must still count once.
        """
        if self._is_served:
            pairs = zip(self._generations, logprobs, strict=True)
            lacks_tokens = [generation.tokens is None for generation, logprob in pairs if logprob > -math.inf]
            if any(lacks_tokens) and not all(lacks_tokens):
                return [(generation.text or "").strip() for generation in self._generations]
        return [generation.tokens or generation.text for generation in self._generations]

    def details(self, as_json: bool) -> dict[str, Any]:
        """Return the prompt's entry in the reply's `details`: its clusters and, for JSON, its fields."""
        n = len(self._sampled)
        clusters = [
            {"text": self._sampled[members[0]].text, "share": len(members) / n, "members": members}
            for members in self._clusters.members
        ]

        details: dict[str, Any] = {"clusters": clusters}
        if as_json or self.prediction.is_calls:
            details["fields"] = self._fields()
        return details | self._field_nll()

    def _field_nll(self) -> dict[str, Any]:
        """Give `field_nll` if the prediction is JSON or calls, or was taken from them, and has tokens."""
        if self._pooled.answer is None:
            return {}
        predicted = self._generations[self._pooled.answer[0]]
        is_structured = self.prediction.exact is not None or self._reader.pointer is not None
        if predicted.listing is None or not (is_structured or _is_document(self.prediction.text or "")):
            return {}
        room = _room_for_pointers(predicted.tool_calls or predicted.text or "")
        return {"field_nll": value_scores.field_nll(predicted, self._reader, room)}

    def _fields(self) -> dict[str, float] | None:
        """Return how far the samples agree with a prediction that is JSON, at each of its leaves."""
        exact = self.prediction.exact
        if exact is None or len(self._answers) < 2:
            return None
        with suppress(ValueError):  # a tool call's arguments may be nested deeper than this reads
            spellings = [answer.exact for answer in self._comparable() if answer.exact]
            in_same_form = [spelling.spelt for spelling in spellings if spelling.form == exact.form]
            parsed = {spelt: json_values.parse(spelt) for spelt in {exact.spelt, *in_same_form}}
            values = [parsed[spelt] for spelt in in_same_form]
            room = _room_for_pointers(exact.spelt)
            return json_values.field_agreement(parsed[exact.spelt], values, len(self._sampled), room)
        return None
