"""When two answers are the same: for clustering samples, and for judging against accepted answers."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Literal

from demur.scoring.kinds.language.answers import Answer
from demur.scoring.runtime import Runtime
from demur_core.errors import TooLargeError
from demur_core.language import maths, meanings, spelling
from demur_core.language.extraction import Extract

EquivalenceName = Literal["normalized", "exact", "json", "embedding", "nli"]
MAX_EMBEDDED_PAIRS, MAX_NLI_PAIRS = 20_000_000, 200_000


class Equivalence:
    """Made for all of a request's sets of answers at once, so that a model sees them in few batches."""

    def __init__(self, name: EquivalenceName, extract: Extract | None, runtime: Runtime) -> None:
        self._name, self._extract = name, extract
        self._embedder = runtime.embedder.get() if name == "embedding" else None
        self._entailment = runtime.entailment.get() if name == "nli" else None
        self.warnings: list[str] = []
        # Clustering and then scoring need each text's spelling. They are kept only as long as the request.
        self.normalize = cache(spelling.normalize)

    def spelling_of(self, answer: str) -> Hashable:
        if self._name == "exact":
            return answer
        if self._extract in ("last_number", "boxed"):
            return maths.canonical(answer)
        if self._extract and maths.is_maths(bare := spelling.without_punctuation(answer)):
            return maths.canonical(bare)
        return self.normalize(answer)

    def _is_prose(self, answer: str) -> bool:
        """A model cannot be trusted to tell one piece of extracted maths from another."""
        return self._extract is None or (self._extract != "last_number" and not maths.is_maths(answer))

    def meanings_of(
        self, answer_sets: Sequence[Sequence[Answer]], questions: Sequence[str | None]
    ) -> list[list[Hashable]]:
        """For each answer, something that it shares with those of its set that mean the same."""
        texts = [[None if each.exact else each.text for each in answers] for answers in answer_sets]
        return list(map(_told_apart, answer_sets, self.resolve(texts, questions)))

    def resolve(
        self,
        answer_sets: Sequence[Sequence[str | None]],
        questions: Sequence[str | None],
        first_only: bool = False,
    ) -> list[list[str | None]]:
        """Each answer as the first one of its set that means the same.

        With `first_only`, a model is asked only which answers mean the same as the set's first.
        """
        firsts = [self._first_with_spelling(answers) for answers in answer_sets]
        if self._name in ("embedding", "nli"):
            distinct = [list(dict.fromkeys(first.values())) for first in firsts]
            for first, meant in zip(firsts, self._by_model(distinct, questions, first_only), strict=True):
                first.update({text: meant.get(spelt, spelt) for text, spelt in first.items()})
        return [
            [None if answer is None else first[answer] for answer in answers]
            for answers, first in zip(answer_sets, firsts, strict=True)
        ]

    def _by_model(
        self, distinct: list[list[str]], questions: Sequence[str | None], first_only: bool
    ) -> list[dict[str, str]]:
        prose = [
            []
            if first_only and texts and not self._is_prose(texts[0])
            else list(filter(self._is_prose, texts))
            for texts in distinct
        ]
        pairs = sum((len(texts) - 1) * (2 if first_only else len(texts)) for texts in prose if texts)
        group = meanings.group_with_first if first_only else meanings.group_by_meaning
        return list(map(group, prose, self._matchers(prose, questions, pairs)))

    def _first_with_spelling(self, answers: Sequence[str | None]) -> dict[str, str]:
        first: dict[Hashable, str] = {}
        return {
            text: first.setdefault(self.spelling_of(text), text) for text in dict.fromkeys(answers) if text
        }

    def _matchers(
        self, distinct: list[list[str]], questions: Sequence[str | None], pairs: int
    ) -> list[meanings.Matcher]:
        if self._embedder is not None:
            check_pairs(pairs, MAX_EMBEDDED_PAIRS, "prompts")
            vectors = self._embedder([text for texts in distinct if len(texts) > 1 for text in texts])
            return [meanings.by_embedding(vectors, self._embedder.least_cosines)] * len(distinct)
        model = self._entailment
        assert model is not None
        check_pairs(pairs, MAX_NLI_PAIRS, "prompts")
        asked = zip(distinct, questions, strict=True)
        if not all(model.fits(f"{question or ''} {text}") for texts, question in asked for text in texts):
            self.warnings.append("Some answers are too long for the NLI model, and match by spelling only.")
        return [meanings.by_entailment(model, question) for question in questions]


def _told_apart(answers: Sequence[Answer], of_texts: Sequence[str | None]) -> list[Hashable]:
    """A bare 5 is the same as 5 km, unless another sample says 5 m."""
    units: dict[str | None, set[str]] = {}
    for answer, meaning in zip(answers, of_texts, strict=True):
        if answer.unit is not None:
            units.setdefault(meaning, set()).add(answer.unit)
    if not units:
        return [answer.exact or meaning for answer, meaning in zip(answers, of_texts, strict=True)]
    return [
        answer.exact or (("unit", meaning, answer.unit) if len(units.get(meaning, ())) > 1 else meaning)
        for answer, meaning in zip(answers, of_texts, strict=True)
    ]


def check_pairs(pairs: int, most: int, field: str) -> None:
    if pairs > most:
        raise TooLargeError(
            (field,), f"may need {pairs} comparisons by the model; the limit is {most} a request"
        )
