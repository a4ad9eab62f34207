"""Multiple choice: a reply's first token, read as a classifier's row."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from demur.errors import excerpt
from demur.reading.formats.completions.generation import Generation
from demur.reading.formats.completions.logprobs import ROUNDING, Top, is_measured, trimmed
from demur.reading.wire.fields import AlsoAsTensor, Identifier
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import ClassView
from demur.scoring.kinds.labels import judge_classes
from demur.scoring.kinds.language.accepted import listed_labels
from demur.scoring.kinds.language.faults import as_warnings, failures
from demur.scoring.kinds.language.prompts import Prompt
from demur.scoring.kinds.measurement import Measurement, rounded_scores
from demur_core import classification
from demur_core.errors import InputError
from demur_core.language import containment, spelling, tokens
from demur_core.row_scores import SCORES, Unit

MAX_CHOICES = 1000

_NO_TOPS = "the reply has no top_logprobs for its first token, or only placeholders, so is not scored"
_NO_OPTION = "no option is among the first token's top_logprobs, or they sum to over 1, so it is not scored"
# With less, the model would rather say something else, and shares of the rest overstate how sure it is.
_LEAST_MASS = 0.5
_TOO_LITTLE = (
    f"the options together hold under {_LEAST_MASS:.0%} of the first token's probability, so the reply is "
    "not scored; ask the model to answer with the option alone"
)
_SPLIT = "an option takes several tokens, so the reply is not scored; use letters as the choices"
_OTHER = (
    "the served answer is not its most probable option, so has no scores; "
    "use temperature 0, or send the reply as completions and serve the prediction"
)
_NO_CHOICE = "the reply does not begin with an option; serve the prediction, and not its text"
_IN_PROSE = (
    'the reply only begins like an option, as "Cairo" and "A good guess" do, so is not scored; '
    "ask the model to answer with the option alone"
)
_JOINED = re.compile(r"['\u2019./-]?[^\W_]|,\d{3}|[+#]")
# English articles, and the like: "I think", "No one knows". But "A is right" names an option.
_ALSO_WORDS = frozenset({"a", "an", "the", "i", "no"})
_NEXT_WORD = re.compile(r"""[^\S\n]++(?!(?:is|because|seems)\b)["'*\u201c]*+[^\W_]""")
# The beginning of an option may hold this much beside the options' total, and be passed over.
_NEGLIGIBLE = 0.01
# A reply in words is searched for its option, within these bounds.
_MOST_SOUGHT, _MOST_LETTERS = 30, 300


def _distinct(choices: list[str | int]) -> list[str | int]:
    spelt = _spelt(choices)
    if "" in spelt or len(set(spelt)) < len(spelt):
        raise InputError((), "must not be blank, and must differ once trimmed")
    return choices


Choices = Annotated[
    list[Identifier],
    Field(min_length=2, max_length=MAX_CHOICES, fail_fast=True),
    AlsoAsTensor,
    AfterValidator(_distinct),
]


def _spelt(choices: Sequence[str | int]) -> list[str]:
    return [str(choice).strip() for choice in choices]


def first_top(generation: Generation) -> Top | None:
    """The top tokens where the reply begins, with the sampled one among them once."""
    return generation.first_token and generation.first_token.top_with_itself


def n_top_asked(generation: Generation) -> int | None:
    """How many `top_logprobs` the reply was asked for, or None if that cannot be told."""
    token, top = generation.first_token, first_top(generation)
    if token is None or top is None:
        return None
    if not is_measured(token.logprob):
        return len(top.texts)
    # A sampled token that comes last may be one of those asked for, or one more that was added to them.
    n_likelier = sum(logprob > token.logprob + ROUNDING for logprob in top.logprobs)
    return None if n_likelier == len(top.texts) - 1 > 0 else len(top.texts)


class _Row(NamedTuple):
    masses: Sequence[float] = ()  # empty where it cannot be scored
    written: int | None = None  # the option that the reply's text gives
    fault: str | None = None


def _read_row(generation: Generation, options: list[str]) -> _Row:
    if (top := first_top(generation)) is None:
        return _Row(fault=_NO_TOPS)
    texts = top.trimmed
    masses = tokens.option_masses(texts, top.logprobs, options)
    if not (total := sum(masses)) > 0:
        return _Row(fault=_NO_OPTION)
    first = next(filter(None, map(trimmed, generation.tokens or ())), "")
    written = _written_option(generation.text or "", first, options)
    unseen = tuple(option for option, mass in zip(options, masses, strict=True) if mass == 0)
    beginnings = (
        text
        for text, logprob in zip(texts, top.logprobs, strict=True)
        if text and math.exp(logprob) > _NEGLIGIBLE * total and text not in options
    )
    is_split = written is not None and options[written] != first and options[written].startswith(first or " ")
    if is_split or any(option.startswith(text) for text in beginnings for option in unseen):
        return _Row(fault=_SPLIT)
    if _only_spells_an_option(generation.text or "", first, options):
        return _Row(fault=_IN_PROSE)
    if total < _LEAST_MASS and not math.isclose(total, _LEAST_MASS):
        return _Row(fault=_TOO_LITTLE)
    return _Row(masses, written, _NO_CHOICE if first and first not in options else None)


def _only_spells_an_option(text: str, first_token: str, options: list[str]) -> bool:
    """Whether the reply begins with an option's letters, as "Cairo" and "A good guess" do, and means none."""
    text = text.lstrip()
    # Where the tokens are not named, any option that the text begins with may have been the first.
    begun = [option for option in options if text.startswith(option) and first_token in ("", option)]
    return bool(begun) and all(_runs_on(option, text[len(option) :]) for option in begun)


def _runs_on(option: str, rest: str) -> bool:
    """Whether what follows makes the option a part of a word or a number, or a word of a sentence."""
    if option.casefold() in _ALSO_WORDS and _NEXT_WORD.match(rest):
        return True
    if (joined := _JOINED.match(rest)) is None:
        return False
    letter = joined[0][-1]
    is_unspaced_script = letter.isalpha() and letter.lower() == letter.upper()  # a new word may begin there
    return not is_unspaced_script


def _written_option(text: str, first_token: str, options: list[str]) -> int | None:
    bare = spelling.without_punctuation(text)
    for said in (bare, first_token):
        if said in options:
            return options.index(said)
    if len(options) > _MOST_SOUGHT:
        return None
    read = containment.SearchableText(text[:_MOST_LETTERS])
    found = [
        n for n, option in enumerate(options) if option.casefold() == bare.casefold() or read.mentions(option)
    ]
    return found[0] if len(found) == 1 else None


def measure_choices(
    prompts: Sequence[Prompt], choices: list[str | int], allow_truncated: bool, unit: Unit
) -> Measurement:
    options, faults = _spelt(choices), []
    probs, served = np.full((len(prompts), len(options)), np.nan), np.full(len(prompts), -1)
    for number, prompt in enumerate(prompts):
        if len(prompt.generations) != 1:
            problem = (
                f"has {len(prompt.generations)} generations; choices reads one reply, so send no samples"
            )
            raise InputError(("prompts", number), problem)
        generation = prompt.generations[0].if_finished(allow_truncated)
        row = _read_row(generation, options)
        failed = [] if row.masses else failures([generation], "the reply")
        faults.append(failed or list(filter(None, [row.fault])))
        if row.masses:
            probs[number] = np.divide(row.masses, math.fsum(row.masses))
            served[number] = -1 if prompt.answer is None or row.written is None else row.written

    known, table = ~np.isnan(probs[:, 0]), np.full((len(SCORES), len(prompts)), np.nan)
    predicted = np.zeros(len(prompts), np.int64)
    if known.any():
        result = classification.score_probs(probs[known], unit)
        predicted[known], probs[known], table[:, known] = result.prediction, result.probs, result.scores.table
    # The scores speak for the most probable option. What is served is judged, and must not go out on them.
    for number in np.flatnonzero((served >= 0) & (served != predicted)).tolist():
        if probs[number, served[number]] < probs[number].max():
            table[:, number] = np.nan
            faults[number].append(_OTHER)
        predicted[number] = served[number]

    view = ClassView(probs, predicted, choices)
    return Measurement(
        Items(rounded_scores(SCORES, table), classes=view),
        "max_prob_inv",
        prediction=[
            name if is_known else None for name, is_known in zip(view.named(predicted), known, strict=True)
        ],
        moments={"probs": probs, "mean": probs},
        unknown=None if known.all() else ~known,
        counts={"n_samples": max(len(prompt.sampled) for prompt in prompts), "n_classes": len(options)},
        warnings=as_warnings(faults, "prompts"),
        particulars=lambda: faults,
    )


def judge_choices(items: Items, choices: list[str | int], labels: Any) -> Truth:
    """A label is one of the choices. Its case and punctuation do not count, unless they tell two apart."""
    by_spelling = dict(zip(_spelt(choices), choices, strict=True))
    loosely = {spelling.normalize(text): choice for text, choice in by_spelling.items()}
    named = []
    for number, label in enumerate(listed_labels(labels, len(items), "items")):
        label = label[0] if isinstance(label, list) and len(label) == 1 else label
        text = str(int(label) if isinstance(label, float) and label.is_integer() else label).strip()
        found = by_spelling.get(text)
        if found is None and len(loosely) == len(choices):
            found = loosely.get(spelling.normalize(text))
        if found is None or not isinstance(label, str | int | float):
            raise InputError(
                ("labels", number), f"must be one of the choices: {excerpt(', '.join(by_spelling))}"
            )
        named.append(found)
    return judge_classes(items, named)
