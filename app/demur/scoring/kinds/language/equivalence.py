"""Says when two answers are the same, for clustering samples and for judging against labels.

Answers that are spelt alike are the same. Under `embedding` or `nli`, a model then joins those that are spelt
differently and mean the same. An *answer set* is the answers of one prompt.
"""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Literal

from demur.scoring.kinds.language.answers import Answer
from demur.scoring.runtime import Runtime
from demur_core.errors import TooLargeError
from demur_core.language import maths, meanings, spelling
from demur_core.language.extraction import Extract

EquivalenceName = Literal["normalized", "exact", "json", "embedding", "nli"]
MAX_EMBEDDED_PAIRS = 20_000_000
MAX_NLI_PAIRS = 200_000


class Equivalence:
    """Compares answers by a request's `equivalence` option.

    It takes all of the request's answer sets at once, so that a model sees them in few batches.
    """

    def __init__(self, name: EquivalenceName, extract: Extract | None, runtime: Runtime) -> None:
        self._name = name
        self._extract = extract
        self._embedder = runtime.embedder.get() if name == "embedding" else None
        self._entailment = runtime.entailment.get() if name == "nli" else None
        self.warnings: list[str] = []
        # Clustering and then scoring need each text's spelling. They are kept only as long as the request.
        self.normalize = cache(spelling.normalize)

    def spelling_of(self, answer: str) -> Hashable:
        """Return what an answer shares with those that are spelt alike, such as a number's value."""
        if self._name == "exact":
            return answer
        if self._extract in ("last_number", "boxed"):
            return maths.canonical(answer)
        if self._extract:
            bare = spelling.without_punctuation(answer)
            if maths.is_maths(bare):
                return maths.canonical(bare)
        return self.normalize(answer)

    def _is_prose(self, answer: str) -> bool:
        """Say whether a model may compare the answer. It cannot be trusted with extracted maths."""
        return self._extract is None or (self._extract != "last_number" and not maths.is_maths(answer))

    def meanings_of(
        self, answer_sets: Sequence[Sequence[Answer]], questions: Sequence[str | None]
    ) -> list[list[Hashable]]:
        """Return each answer's meaning: a key that it shares with the same answers of its set."""
        # An answer with an exact spelling is compared by that alone.
        text_sets = [[None if answer.exact else answer.text for answer in answers] for answers in answer_sets]
        return list(map(_meanings, answer_sets, self.resolve(text_sets, questions)))

    def resolve(
        self,
        answer_sets: Sequence[Sequence[str | None]],
        questions: Sequence[str | None],
        first_only: bool = False,
    ) -> list[list[str | None]]:
        """Replace each answer by the first one of its set that means the same. A None stays None.

        With `first_only`, a model is asked only which answers mean the same as the set's first.
        """
        firsts = [self._first_with_spelling(answers) for answers in answer_sets]
        if self._name in ("embedding", "nli"):
            distinct = [list(dict.fromkeys(first.values())) for first in firsts]
            by_model = self._by_model(distinct, questions, first_only)
            for first, first_with_meaning in zip(firsts, by_model, strict=True):
                for text, spelt_alike in first.items():
                    first[text] = first_with_meaning.get(spelt_alike, spelt_alike)
        return [
            [None if answer is None else first[answer] for answer in answers]
            for answers, first in zip(answer_sets, firsts, strict=True)
        ]

    def _by_model(
        self, distinct: list[list[str]], questions: Sequence[str | None], first_only: bool
    ) -> list[dict[str, str]]:
        """Map the texts of each set to the first that the model takes to mean the same."""
        prose_sets = []
        n_pairs = 0
        for texts in distinct:
            prose = list(filter(self._is_prose, texts))
            if first_only and texts and not self._is_prose(texts[0]):
                prose = []
            prose_sets.append(prose)
            if prose and first_only:
                n_pairs += 2 * (len(prose) - 1)  # each with the first, both ways
            else:
                n_pairs += len(prose) * (len(prose) - 1)
        group = meanings.group_with_first if first_only else meanings.group_by_meaning
        return list(map(group, prose_sets, self._matchers(prose_sets, questions, n_pairs)))

    def _first_with_spelling(self, answers: Sequence[str | None]) -> dict[str, str]:
        """Map each text to the first that is spelt alike."""
        first: dict[Hashable, str] = {}
        return {
            text: first.setdefault(self.spelling_of(text), text) for text in dict.fromkeys(answers) if text
        }

    def _matchers(
        self, distinct: list[list[str]], questions: Sequence[str | None], pairs: int
    ) -> list[meanings.Matcher]:
        """Make the model's matcher for each set, unless it would have too many pairs to compare."""
        if self._embedder is not None:
            check_pairs(pairs, MAX_EMBEDDED_PAIRS, "prompts")
            to_compare = [texts for texts in distinct if len(texts) > 1]
            vectors = self._embedder([text for texts in to_compare for text in texts])
            return [meanings.by_embedding(vectors, self._embedder.least_cosines)] * len(distinct)
        model = self._entailment
        assert model is not None
        check_pairs(pairs, MAX_NLI_PAIRS, "prompts")
        with_questions = zip(distinct, questions, strict=True)
        if not all(
            model.fits(f"{question or ''} {text}") for texts, question in with_questions for text in texts
        ):
            self.warnings.append("Some answers are too long for the NLI model, and match by spelling only.")
        return [meanings.by_entailment(model, question) for question in questions]


def _meanings(answers: Sequence[Answer], first_texts: Sequence[str | None]) -> list[Hashable]:
    """Return each answer's meaning: its exact spelling, or else the first text that means the same.

    Units part those further. A bare 5 is the same as 5 km, unless another sample says 5 m.
    """
    units: dict[str | None, set[str]] = {}
    for answer, text in zip(answers, first_texts, strict=True):
        if answer.unit is not None:
            units.setdefault(text, set()).add(answer.unit)
    keys: list[Hashable] = []
    for answer, text in zip(answers, first_texts, strict=True):
        if answer.exact:
            keys.append(answer.exact)
        elif text in units and len(units[text]) > 1:
            keys.append(("unit", text, answer.unit))
        else:
            keys.append(text)
    return keys


def check_pairs(pairs: int, most: int, field: str) -> None:
    """Refuse a request whose `field` may need more than `most` comparisons by a model."""
    if pairs > most:
        raise TooLargeError(
            (field,), f"may need {pairs} comparisons by the model; the limit is {most} a request"
        )
